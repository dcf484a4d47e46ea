"""`xpc fit`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import xpc
from xpc.cli.column_types import ColumnTypes, declares_types
from xpc.cli.common import (
    DataFiles,
    Jobs,
    Seed,
    about,
    check_output,
    member_lines,
    note,
    open_estimator,
    workers,
    working_clock,
)
from xpc.cli.tables import (
    Reader,
    find_column,
    may_use_cluster,
    reads_tables,
    table_of,
)
from xpc.errors import InputError


class Learner(StrEnum):
    """The choices of --model."""

    auto = "auto"
    xpc = "xpc"
    expc = "expc"
    tree = "tree"
    random = "random"
    hclt = "hclt"
    dag = "dag"


_CLASSES = {
    Learner.auto: "AutoCircuit",
    Learner.xpc: "XPC",
    Learner.expc: "EXPC",
    Learner.tree: "ChowLiuTree",
    Learner.random: "RandomCircuit",
    Learner.hclt: "HCLT",
    Learner.dag: "DAGCircuit",
}
_VALIDATING = (None, Learner.auto, Learner.hclt, Learner.dag)


_REFIT_FLAGS = {"output", "reader", "types", "refit", "valid", "seed", "jobs", "weights", "alpha"}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _learner_option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Learner options", show_default=False)


def _column_option(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=text, rich_help_panel="Columns")


@may_use_cluster
@reads_tables
@declares_types
def fit(
    data: DataFiles,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    reader: Reader,
    types: ColumnTypes,
    model: Annotated[
        Learner | None, typer.Option(case_sensitive=False, help="The learner; auto by default.")
    ] = None,
    valid: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Held-out rows: scored, and used by auto, hclt and dag."),
    ] = None,
    refit: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Keep this model's structure; learn its parameters."),
    ] = None,
    seed: Seed = None,
    jobs: Jobs = None,
    weights: Annotated[str | None, _column_option("The column of row weights.")] = None,
    weight_type: Annotated[
        str | None, _learner_option("What a weight is: auto, counts or importance.")
    ] = None,
    effort: Annotated[str | None, _learner_option("Of auto: fast, default or best.")] = None,
    max_bins: Annotated[int | None, _learner_option("The most bins of a numeric column.")] = None,
    handle_unknown: Annotated[str | None, _learner_option("rare, missing or error.")] = None,
    alpha: Annotated[float | None, _learner_option("The pseudo-count of each cell.")] = None,
    n_estimators: Annotated[int | None, _learner_option("Members of an ensemble.")] = None,
    bootstrap: Annotated[bool | None, _learner_option("Resample for each member.")] = None,
    conjunction_length: Annotated[int | None, _learner_option("Columns in a split.")] = None,
    arity: Annotated[int | None, _learner_option("The most children of a split.")] = None,
    min_samples_leaf: Annotated[int | None, _learner_option("The fewest rows in a region.")] = None,
    max_regions: Annotated[int | None, _learner_option("The most leaf regions.")] = None,
    max_depth: Annotated[int | None, _learner_option("Layers of a random circuit.")] = None,
    leaves: Annotated[str | None, _learner_option("Of xpc, expc: trees or gaussian.")] = None,
    shrinkage: Annotated[float | None, _learner_option("Pseudo-rows from the whole table.")] = None,
    n_split_candidates: Annotated[
        int | None, _learner_option("Splits drawn for each region.")
    ] = None,
    n_hidden: Annotated[int | None, _learner_option("States of a column or a region.")] = None,
    n_blocks: Annotated[int | None, _learner_option("Of dag: blocks of columns.")] = None,
    n_partitions: Annotated[int | None, _learner_option("Of dag: cuts of each region.")] = None,
    max_iter: Annotated[int | None, _learner_option("The most passes of EM.")] = None,
    deterministic: Annotated[bool | None, _learner_option("One path for each row.")] = None,
    structured: Annotated[bool | None, _learner_option("Follow one vtree.")] = None,
    ordering: Annotated[str | None, _learner_option("greedy, random, or COLUMN,COLUMN,...")] = None,
) -> None:
    """Learn a model of a table, and save it."""
    arguments = dict(locals())
    from xpc.estimators.queries import model_of

    check_output(output, valid)
    if refit is None:
        estimator = _estimator(model or Learner.auto, arguments)
        table = types.open(estimator, reader, data, output, weights)
    else:
        types.refuse("--refit")
        given = {name for name, value in arguments.items() if value is not None}
        if foreign := given - _REFIT_FLAGS - {"data"}:
            raise InputError(f"{_flag(min(foreign))} does not go with --refit")
        estimator = open_estimator(refit, jobs)
        table = reader.open(model_of(estimator), data, output, weights)
    choosing = {}
    if valid is not None and refit is None and model in _VALIDATING:
        styles = table.files.styles.items()
        texts = [table.files.labels[at] for at, style in styles if style.type == "string"]
        choosing["X_val"] = table_of(reader.files([valid], output, texts, workers(jobs)))
    started = working_clock()
    with about(*data):
        if refit is None:
            if ordering not in (None, "auto", "greedy", "random"):
                names = str(ordering).split(",")
                estimator.set_params(ordering=[find_column(table.files, name) for name in names])
            estimator.fit(table, **choosing)
        else:
            estimator = estimator.refit(table, alpha=alpha)
    note(
        f"Fitted {type(estimator).__name__} to {table.measure():,} rows of "
        f"{table.width:,} columns in {working_clock() - started:.2f} s."
    )
    for line in member_lines(getattr(estimator, "members_", None)):
        note(f"  {line}")
    if valid is not None:
        held_out = (
            choosing["X_val"] if choosing else reader.open(model_of(estimator), [valid], output)
        )
        with about(valid):
            note(f"Mean log-likelihood of {valid}: {estimator.score(held_out):.4f}")
    estimator.set_params(verbose=False, n_jobs=None).save(output)


def _estimator(model: Learner, arguments: dict[str, Any]) -> Any:
    estimator = getattr(xpc, _CLASSES[model])(n_jobs=arguments["jobs"], verbose=sys.stderr.isatty())
    accepted = estimator.get_params()
    known = {name for other in _CLASSES.values() for name in getattr(xpc, other)().get_params()}
    chosen = {
        name: value for name, value in arguments.items() if name in known and value is not None
    }
    if foreign := chosen.keys() - accepted.keys():
        raise InputError(f"{_flag(min(foreign))} is not an option of --model {model}")
    if "random_state" in accepted:
        chosen["random_state"] = arguments["seed"]
    return estimator.set_params(**chosen)
