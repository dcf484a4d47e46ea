"""The learner with a guarantee of differential privacy."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from xpc._runtime import checks
from xpc.errors import InputError
from xpc.estimators.base import CircuitModel
from xpc.formats.model_file import SavedModel
from xpc.io.files.raw import RawFiles
from xpc.io.frames import as_table
from xpc.io.sources import as_partitioned
from xpc.private.guarantee import Privacy
from xpc.schema import stored
from xpc.schema.schema import check_handling

EPSILONS, DELTAS, MAX_ROWS_PER_ENTITY = (0.01, 100.0), (1e-12, 1e-4), 10_000


class PrivateCircuit(CircuitModel):
    """A junction tree learned from noisy counts, with (epsilon, delta)-differential privacy.

    Each `fit` spends the whole budget. All that is asked of the model afterwards is free.

    Parameters
    ----------
    epsilon, delta : float
    domain : dict, optional
        What is public of each column: a tuple for a range, or a list of its values.
    entity : column, optional
        Protect all the rows with one value of this column together.
    max_rows_per_entity : int, optional
        Further rows of an entity are dropped. By default it is chosen privately.
    random_state
        The default seed of `sample` and `synthesize`. The noise takes none.
    handle_unknown, n_jobs, verbose
        As for `XPC`.

    Attributes
    ----------
    privacy_
        Its `epsilon`, `delta`, `unit`, what was `public`, and where the budget was `spent`.
    """

    epsilon: float
    delta: float
    domain: Any
    entity: Any
    max_rows_per_entity: int | None
    random_state: Any
    _is_private = True

    def __init__(
        self,
        *,
        epsilon: float = 1.0,
        delta: float = 1e-9,
        domain: dict[Any, Any] | None = None,
        entity: Any = None,
        max_rows_per_entity: int | None = None,
        random_state: Any = None,
        handle_unknown: str = "rare",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from `X`, of which only the column names are public."""
        from xpc.private.learning import Public, learn_private  # OpenDP is an extra

        epsilon = checks.number("epsilon", self.epsilon, *EPSILONS)
        delta = checks.number("delta", self.delta, *DELTAS)
        check_handling(self.handle_unknown)  # now, before the budget is spent
        checks.generator(self.random_state)
        if sample_weight is not None:
            raise InputError(
                "a private model takes no weights, since one row could then outweigh the noise"
            )
        if not isinstance(self.domain, Mapping | None):
            raise InputError(
                f"domain must be a dict of columns to ranges or lists; got {self.domain!r}"
            )
        if (cap := self.max_rows_per_entity) is not None:
            cap = checks.whole_number("max_rows_per_entity", cap, 1, MAX_ROWS_PER_ENTITY)
            if self.entity is None:
                raise InputError("max_rows_per_entity needs entity, the column that names them")
        table = as_partitioned(X)
        public = Public(*_names_and_container(table), self.domain or {}, self.entity, cap)
        model, record = learn_private(table, public, epsilon, delta, self._workers())
        self.privacy_ = Privacy(**record)
        return self._adopt(model)

    def sample(self, n_samples: int = 1, given: Any = None, random_state: Any = None) -> Any:
        return super().sample(n_samples, given, self._seed(random_state))

    def synthesize(
        self,
        n_samples: int | None = None,
        *,
        given: Any = None,
        rules: bool = True,
        random_state: Any = None,
    ) -> Any:
        return super().synthesize(
            n_samples, given=given, rules=rules, random_state=self._seed(random_state)
        )

    def _seed(self, given: Any) -> Any:
        return self.random_state if given is None else given

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        """Not for a private model."""
        raise InputError(
            "a private model cannot learn from more rows, as that would void its guarantee;"
            " fit a new one, which spends a new budget"
        )

    refit = refine = partial_fit = prune = _refuse

    def _learned(self) -> dict[str, Any]:
        domain = self.domain and [[name, _plain(values)] for name, values in self.domain.items()]
        return {"privacy": vars(self.privacy_), "domain": domain or None}

    def _saved(self) -> SavedModel:
        # The options' own form would not tell a range from a list.
        saved = CircuitModel._saved(copy.copy(self).set_params(domain=None))
        return replace(saved, learned=self._learned())

    def _restore_learned(self, record: dict[str, Any]) -> None:
        self.privacy_ = Privacy.from_json(stored.field(record, "privacy", dict))
        pairs = stored.field(record, "domain", list, type(None)) or []
        for pair in pairs:
            is_pair = type(pair) is list and len(pair) == 2
            stored.require(is_pair and type(pair[0]) in (str, int), "'domain'")
        self.domain = dict(pairs) or None


def _names_and_container(table: Any) -> tuple[Any, str]:
    if isinstance(table, RawFiles):
        positions = range(table.width)
        return positions if table.labels == list(positions) else tuple(table.labels), "pandas"
    if table.is_in_memory:
        header = as_table(table.chunk.data)
    else:  # Dask keeps an empty example
        header = as_table(table.data._meta if table.is_frame else np.empty((0, table.width)))
    return header.labels, header.container


def _plain(domain: Any) -> Any:
    def plain(value: Any) -> Any:
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        if pd.isna(value):
            return None
        return value if isinstance(value, str | int | float) else str(value)

    if isinstance(domain, tuple):
        domain = dict(zip(("min", "max"), domain, strict=True))
    if isinstance(domain, Mapping):
        return {end: plain(domain[end]) for end in domain}
    return list(map(plain, domain))
