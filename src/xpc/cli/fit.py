"""`xpc fit`."""

import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import xpc
from xpc.cli.common import DataFile, Jobs, Reader, Seed, about, check_output, note, reads_tables
from xpc.errors import InputError


class Learner(StrEnum):
    """The choices of --model."""

    xpc = "xpc"
    expc = "expc"
    tree = "tree"


_CLASSES = {Learner.xpc: "XPC", Learner.expc: "EXPC", Learner.tree: "ChowLiuTree"}


def _learner_option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Learner options", show_default=False)


def _column_option(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=text, rich_help_panel="Columns")


@reads_tables
def fit(
    data: DataFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    reader: Reader,
    model: Annotated[
        Learner, typer.Option(case_sensitive=False, help="The learner.")
    ] = Learner.expc,
    valid: Annotated[str | None, typer.Option(metavar="FILE", help="Held-out rows.")] = None,
    seed: Seed = None,
    jobs: Jobs = None,
    weights: Annotated[str | None, _column_option("The column of row weights.")] = None,
    categorical: Annotated[list[str] | None, _column_option("Treat as labels; repeatable.")] = None,
    numeric: Annotated[list[str] | None, _column_option("Treat as numbers; repeatable.")] = None,
    ignore: Annotated[list[str] | None, _column_option("Leave out; repeatable.")] = None,
    max_bins: Annotated[int | None, _learner_option("The most bins of a numeric column.")] = None,
    handle_unknown: Annotated[str | None, _learner_option("rare, missing or error.")] = None,
    alpha: Annotated[float | None, _learner_option("The pseudo-count of each cell.")] = None,
    n_estimators: Annotated[int | None, _learner_option("Members of an ensemble.")] = None,
    bootstrap: Annotated[bool | None, _learner_option("Resample for each member.")] = None,
    conjunction_length: Annotated[int | None, _learner_option("Columns in a split.")] = None,
    arity: Annotated[int | None, _learner_option("The most children of a split.")] = None,
    min_samples_leaf: Annotated[int | None, _learner_option("The fewest rows in a region.")] = None,
    max_regions: Annotated[int | None, _learner_option("The most leaf regions.")] = None,
    deterministic: Annotated[bool | None, _learner_option("One path for each row.")] = None,
    structured: Annotated[bool | None, _learner_option("Follow one vtree.")] = None,
    ordering: Annotated[str | None, _learner_option("greedy, random, or COLUMN,COLUMN,...")] = None,
) -> None:
    """Learn a model of a table, and save it."""
    arguments = dict(locals())
    check_output(output, data, valid)
    estimator = _estimator(model, arguments)
    table = reader.read(data, categorical or ())
    with about(data):
        row_weights = None if weights is None else table.pop(find_column(table, weights))
        if table.columns.tolist() == list(range(table.shape[1])):
            table.columns = range(table.shape[1])
        declared = {"categorical": categorical, "numeric": numeric, "ignore": ignore}
        types = {
            find_column(table, n): kind for kind, names in declared.items() for n in names or ()
        }
        estimator.set_params(column_types=types or None)
        if ordering not in (None, "auto", "greedy", "random"):
            estimator.set_params(ordering=[find_column(table, n) for n in str(ordering).split(",")])
        started = time.perf_counter()
        estimator.fit(table, sample_weight=row_weights)
    note(
        f"Fitted {type(estimator).__name__} to {len(table):,} rows of {table.shape[1]:,} columns "
        f"in {time.perf_counter() - started:.2f} s."
    )
    if valid is not None:
        held_out = reader.read_for(estimator, valid)
        with about(valid):
            note(f"Mean log-likelihood of {valid}: {estimator.score(held_out):.4f}")
    estimator.set_params(verbose=False, n_jobs=None).save(output)


def _estimator(model: Learner, arguments: dict[str, Any]) -> Any:
    estimator = getattr(xpc, _CLASSES[model])(n_jobs=arguments["jobs"], verbose=sys.stderr.isatty())
    own = estimator.get_params()
    known = {name for other in _CLASSES.values() for name in getattr(xpc, other)().get_params()}
    chosen = {
        name: value for name, value in arguments.items() if name in known and value is not None
    }
    if foreign := chosen.keys() - own.keys():
        raise InputError(f"--{min(foreign).replace('_', '-')} is not an option of --model {model}")
    if "random_state" in own:
        chosen["random_state"] = arguments["seed"]
    return estimator.set_params(**chosen)


def find_column(table: Any, name: str) -> Any:
    """The label of the column that a user typed: its name in any case, or its position."""
    from xpc.table.names import Names

    labels, name = table.columns.tolist(), name.strip()
    return labels[
        Names(labels).position(int(name) if name.isdecimal() and name not in labels else name)
    ]
