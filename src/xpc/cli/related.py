"""What `fit` and `synthesize` do for entities and for related tables."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import xpc
from xpc._runtime.files import format_suffix, require_local
from xpc.cli.arguments import option
from xpc.cli.common import about, check_output, in_pandas, note, run_options, workers, write_rows
from xpc.cli.tables import ColumnTypes, Reader, find_column
from xpc.errors import InputError

_option = partial(option, panel="Entities and related tables")


class Learned(NamedTuple):
    model: Any  # a fitted `RelatedTables`
    files: dict[str, Any]  # by table, the files that it was read from


@dataclass(frozen=True)
class Relations:
    """The flags that say how rows belong together."""

    entity: Annotated[str | None, _option("Names the person or thing of each row.", "COLUMN")] = (
        None
    )
    order: Annotated[
        list[str] | None, _option("Sorts each parent's rows; repeatable.", "[TABLE.]COLUMN")
    ] = None
    tables: Annotated[Path | None, _option("A folder with a file for each table.", "FOLDER")] = None
    link: Annotated[
        list[str] | None, _option("Found if none is given; repeatable.", "'a.x -> b.y'")
    ] = None

    def are_given(self, data: list[str]) -> bool:
        from xpc.related.sqlite import is_database

        if self.tables and (data or self.entity):
            raise InputError("--tables goes with neither DATA nor --entity")
        if not (self.tables or data):
            raise InputError("name a table or a model, or a folder of tables with --tables")
        is_related = bool(self.tables) or is_database(data[0])
        if is_related and (len(data) > 1 or self.entity):
            raise InputError(f"{data[0]} is a database, which goes with no other file or --entity")
        if (self.link and not is_related) or (self.order and not (is_related or self.entity)):
            raise InputError(
                "--link and --order need --tables or a database; --order also --entity"
            )
        return is_related or bool(self.entity)

    def learn(
        self,
        data: list[str],
        reader: Reader,
        types: ColumnTypes,
        output: Path | None,
        seed: int | None,
        jobs: int | None,
    ) -> Learned:
        from xpc.io.frames import as_table
        from xpc.related.links import qualified
        from xpc.related.sqlite import read_database

        team, options = workers(jobs), {"random_state": seed, **run_options(jobs)}
        if self.entity:
            files = reader.files(data, output, types.categorical or (), team, keeps=True)
            entity = find_column(files, self.entity)
            clocks = [find_column(files, name) for name in self.order or ()]
            model = xpc.RelatedTables(**options)
            with about(*data):
                model._fit_entities(files.read(team), entity, clocks, types.of(files))
            return Learned(model, {"rows": files})
        sources, links, statements = dict[str, Any](), list[Any](self.link or ()), None
        output_file = None if output is None or output.is_dir() else output
        if self.tables:
            for name, path in _table_paths(self.tables).items():
                texts = [
                    c.split(".", 1)[1]
                    for c in types.categorical or ()
                    if c.casefold().startswith(f"{name.casefold()}.")
                ]
                sources[name] = reader.files([str(path)], output_file, texts, team, keeps=True)
            frames = {name: files.read(team) for name, files in sources.items()}
        else:
            check_output(output_file, data[0])
            frames, found, options["keys"], statements = read_database(data[0])
            links = found + links
        tables = {name: as_table(frame) for name, frame in frames.items()}
        order, kinds = dict[str, Any](), dict[str, Any]()
        for name, columns in (qualified(text, tables) for text in self.order or ()):
            order[name] = [*order.get(name, ()), *columns]
        for kind, texts in vars(types).items():
            for name, columns in (qualified(text, tables) for text in texts or ()):
                kinds[name] = kinds.get(name, {}) | dict.fromkeys(columns, kind)
        model = xpc.RelatedTables(links=links or None, order=order, column_types=kinds, **options)
        model.fit(frames)._statements = statements
        note(f"Links: {'; '.join(model.links_) or 'none were found; name them with --link'}")
        return Learned(model, sources)


def synthesize(
    source: list[str],
    reader: Reader,
    types: ColumnTypes,
    relations: Relations,
    count: int | None,
    scale: float | None,
    output: Path | None,
    seed: int | None,
    jobs: int | None,
) -> None:
    """From tables, a database, a table with entities, or a saved model of any of these."""
    from xpc.formats.model_file import is_model_file

    model = None
    if source and is_model_file(source[0]):
        if len(source) > 1 or relations != Relations():
            raise InputError(f"{source[0]} is a model, which has its tables and links already")
        types.refuse("a model")
        model = xpc.load(source[0]).set_params(**run_options(jobs))
    is_single = model._is_single if model else bool(relations.entity)
    if (scale if is_single else count) is not None:
        raise InputError("-n counts the entities of one table, and --scale is for several tables")
    check_output(output, *source) if is_single else _check_destination(output, relations.tables)
    learned = (
        Learned(model, {}) if model else relations.learn(source, reader, types, output, seed, jobs)
    )
    if is_single or output is None:
        rows = learned.model._draw_rows(count, False, seed)
        return write_rows([rows], output, learned.files.get("rows"))
    tables = learned.model.synthesize(1 if scale is None else scale, seed)
    _write_tables(learned, {name: in_pandas(table) for name, table in tables.items()}, output)


def _table_paths(folder: Path) -> dict[str, Path]:
    from xpc.io.files.listing import is_table_file

    require_local(folder)
    if not folder.is_dir():
        raise InputError(f"--tables takes a folder, and {folder} is none")
    paths: dict[str, Path] = {}
    for path in sorted(folder.glob("[!._~]*")):
        name = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
        if (path.is_dir() or is_table_file(path.name)) and paths.setdefault(name, path) != path:
            raise InputError(f"{paths[name]} and {path} would both be the table {name!r}")
    if not paths:
        raise InputError(f"{folder}: the folder has no table, such as a .csv or .parquet file")
    return paths


def _check_destination(output: Path | None, source: Path | None) -> None:
    """Several tables go to a database, or to a folder other than their own."""
    from xpc.related.sqlite import SUFFIXES

    if output is None:
        raise InputError("related tables need -o, with a folder or a .sqlite file")
    if format_suffix(output) in SUFFIXES:
        return check_output(output)
    require_local(output)
    if output.is_file() or (output.suffix and not output.is_dir()) or not output.parent.is_dir():
        raise InputError(f"cannot write tables to {output}: name a folder or a .sqlite file")
    if source and source.resolve() in (output.resolve(), *output.resolve().parents):
        raise InputError(f"{output} is also an input, or lies in one; write to another name")


def _write_tables(learned: Learned, tables: dict[str, Any], output: Path) -> None:
    from xpc.related import sqlite

    if format_suffix(output) in sqlite.SUFFIXES:
        links = learned.model._family.plan.links
        statements = learned.model._statements or sqlite.plain_schema(tables, links)
        return sqlite.write_database(tables, statements, output)
    if odd := [name for name in tables if Path(name).name != name or "\\" in name or "\0" in name]:
        raise InputError(f"the table {odd[0]!r} cannot name a file; write a .sqlite file")
    output.mkdir(exist_ok=True)
    for name, frame in tables.items():
        files = learned.files.get(name)
        source = Path(files.files[0].path).name if files else ""
        suffix = (format_suffix(source) or ".csv") + ".gz" * source.endswith(".gz")
        write_rows([frame], output / f"{name}{suffix}", files)
