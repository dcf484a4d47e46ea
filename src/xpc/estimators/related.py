"""The estimator for related tables."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from xpc._runtime import checks
from xpc._runtime.files import PathLike, in_file
from xpc._runtime.parallel import SERIAL
from xpc.errors import InputError
from xpc.estimators.queries import NotFittedError
from xpc.formats.model_file import Bundle, write_model
from xpc.formats.stored_options import options_to_json
from xpc.io.containers import Table
from xpc.io.frames import as_table
from xpc.io.subsets import take_rows
from xpc.related.drawing import draw_tables
from xpc.related.entities import ENTITIES, ROWS, as_family
from xpc.related.family import Family
from xpc.related.learning import Declared, learn_family, require_size
from xpc.related.links import Link, column_names, find_links, read_link, table_name
from xpc.related.storage import from_bundle, to_bundle
from xpc.schema import stored

_SPARE = 1.2  # times the entities that are expected to give enough rows


class RelatedTables(BaseEstimator):
    """A model of tables that are linked by keys, in which each row depends on its parent.

    Parameters
    ----------
    links : list of str, optional
        Such as "posts.owner -> users.id", or "lines.a,b -> orders.a,b" for a composite key. By
        default they are found from names and values.
    order : dict, optional
        For a table whose rows form sequences, the columns that sort each parent's rows. An empty
        list stands for the order of the table's rows.
    keys : dict, optional
        For a table, the columns that are unique together, or several lists of them. A key that a
        link points to is known already.
    column_types : dict, optional
        For a table, its `column_types`.
    random_state, n_jobs, verbose
        As for `XPC`.

    Attributes
    ----------
    links_ : list of str
    """

    _statements: list[str] | None = None  # of the database that the tables came from
    _is_single = False  # one table, with the entities split off

    def __init__(
        self,
        *,
        links: Any = None,
        order: Any = None,
        keys: Any = None,
        column_types: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.links, self.order, self.keys, self.column_types = links, order, keys, column_types
        self.random_state, self.n_jobs, self.verbose = random_state, n_jobs, verbose

    def fit(self, tables: Mapping[str, Any], y: Any = None) -> Self:
        """Learn from a dict of frames."""
        given = _as_tables(tables)
        require_size(given)
        if self.links is None:
            links = find_links(given)
        else:
            links = [read_link(link, given) for link in checks.one_or_many(self.links)]
        order = {
            name: column_names(name, checks.one_or_many(columns), given)
            for name, columns in _by_table("order", self.order, given).items()
        }
        keys = {
            name: [column_names(name, key, given) for key in _lists(columns)]
            for name, columns in _by_table("keys", self.keys, given).items()
        }
        types = _by_table("column_types", self.column_types, given)
        declared = Declared(list(dict.fromkeys(links)), order, keys, types)
        workers = checks.workers(self.n_jobs, self.verbose)
        family = learn_family(given, declared, checks.generator(self.random_state), workers)
        return self._adopt(family)

    def _fit_entities(self, X: Any, entity: Any, order: Any, column_types: Any) -> Self:
        """Learn one table, in which the column `entity` says whose each row is."""
        tables, key = as_family(as_table(X), entity)
        link, types = Link(ROWS, (key,), ENTITIES, (key,)), {ROWS: column_types}
        self.set_params(links=[link], order={ROWS: order}, column_types=types).fit(tables)
        self._is_single = True
        return self

    def _draw_rows(self, count: int | None, are_rows: bool, random_state: Any) -> Any:
        """After `_fit_entities`: so many entities, or so many rows, which may cut the last one."""
        real = self._family.members[ROWS if are_rows else ENTITIES].rows
        rng = checks.generator(random_state)
        count = real if count is None else checks.whole_number("n_samples", count, 1)
        if not are_rows:
            return self.synthesize(count / real, rng)[ROWS]
        scale = _SPARE * count / real
        while len(rows := self.synthesize(scale, rng)[ROWS]) < count:
            scale *= 2
        return take_rows(rows, np.arange(count))

    def _adopt(self, family: Family) -> Self:
        self._family, self.links_ = family.with_workers(SERIAL), list(map(str, family.plan.links))
        return self

    def _fitted(self) -> Family:
        if not hasattr(self, "_family"):
            raise NotFittedError.of(self)
        return self._family.with_workers(checks.workers(self.n_jobs, self.verbose))

    def synthesize(self, scale: float = 1.0, random_state: Any = None) -> dict[str, Any]:
        """Tables like the real ones, with `scale` times their root rows, and fresh keys."""
        scale = checks.number("scale", scale, 1e-9, 1e9)
        return draw_tables(self._fitted(), scale, checks.generator(random_state))

    def score_samples(self, tables: Mapping[str, Any], root: str | None = None) -> np.ndarray:
        """The log-probability of each row of a root table, with all that hangs from it.

        By default `root` is the table from which the most rows hang.
        """
        family, given = self._fitted(), _as_tables(tables)
        given = {name: given[table_name(name, given)] for name in family.members}
        sizes = dict.fromkeys(map(family.plan.root_of, family.members), 0)
        for name, member in family.members.items():
            sizes[family.plan.root_of(name)] += member.rows
        root = max(sizes, key=sizes.__getitem__) if root is None else table_name(root, given)
        if root not in sizes:
            raise InputError(f"table {root!r} hangs from another; the roots are {list(sizes)}")
        for link in family.plan.links:
            read_link(link, given)
        return family.scores(given, root)

    def save(self, path: PathLike) -> None:
        """Write the model, atomically, to a file that `xpc.load` reads."""
        family, options = self._fitted(), self.get_params() | {"links": self.links and self.links_}
        header: Any = {"estimator": "RelatedTables", "options": options_to_json(options)}
        header |= {"statements": self._statements, "is_single": self._is_single}
        write_model(to_bundle(family, header), path)

    @classmethod
    def _restored(cls, bundle: Bundle) -> Self:
        found, options = cls(), stored.field(bundle.header, "options", dict)
        stored.require(options.keys() == found.get_params().keys(), "options")
        try:
            for key in ("order", "keys", "column_types"):
                options[key] = options[key] and dict(options[key])
            types = options["column_types"]
            options["column_types"] = types and {name: t and dict(t) for name, t in types.items()}
        except (TypeError, ValueError) as error:
            raise InputError("an option in it is not a list of pairs") from error
        if bundle.header.get("statements") is not None:
            found._statements = list(map(str, stored.field(bundle.header, "statements", list)))
        found.set_params(**options)._adopt(from_bundle(bundle))
        is_single = bundle.header.get("is_single") is True
        found._is_single = is_single and {*found._family.members} == {ROWS, ENTITIES}
        return found


def _as_tables(tables: Any) -> dict[str, Table]:
    if not isinstance(tables, Mapping) or not tables:
        raise InputError(f"tables must be a dict of names and frames, not {type(tables).__name__}")
    found = {}
    for name, frame in tables.items():
        with in_file(f"table {name!r}"):
            found[str(name)] = table = as_table(frame).remembering()
            if isinstance(table.labels, range):
                raise InputError("it needs to be a frame whose columns have names")
    return found


def _by_table(option: str, given: Any, tables: Mapping[str, Table]) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{option} must be a dict by the names of tables; got {given!r}")
    return {table_name(name, tables): value for name, value in (given or {}).items()}


def _lists(columns: Any) -> list[Any]:
    columns = checks.one_or_many(columns)
    is_nested = any(isinstance(column, list | tuple) for column in columns)
    return list(map(checks.one_or_many, columns)) if is_nested else [columns] * bool(columns)
