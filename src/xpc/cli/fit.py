"""`xpc fit`."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import xpc
from xpc.cli.arguments import Jobs, Seed, column_option, option
from xpc.cli.common import (
    about,
    check_output,
    member_lines,
    note,
    open_estimator,
    run_options,
    workers,
    working_clock,
)
from xpc.cli.private import Guarantee
from xpc.cli.related import Relations
from xpc.cli.tables import ColumnTypes, Reader, find_column, table_of
from xpc.errors import InputError

Learner = Literal["auto", "xpc", "expc", "tree", "random", "hclt", "dag"]
_CLASSES = {
    "auto": "AutoCircuit",
    "xpc": "XPC",
    "expc": "EXPC",
    "tree": "ChowLiuTree",
    "random": "RandomCircuit",
    "hclt": "HCLT",
    "dag": "DAGCircuit",
}
_VALIDATING = (None, "auto", "hclt", "dag")
_SHARED_FLAGS = {"data", "output", "reader", "types", "relations", "privacy", "seed", "jobs"}
_REFIT_FLAGS = _SHARED_FLAGS | {"refit", "valid", "weights", "alpha"}


def _refuse(names: Collection[str], reason: str) -> None:
    """Name the first of these flags in an error, if there are any."""
    if names:
        raise InputError(f"--{min(names).replace('_', '-')} {reason}")


def _learner_option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Learner options", show_default=False)


def fit(
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    reader: Reader,
    types: ColumnTypes,
    relations: Relations,
    privacy: Guarantee,
    data: Annotated[
        list[str] | None, typer.Argument(metavar="DATA...", help="Table files, or a database.")
    ] = None,
    model: Annotated[
        Learner | None, typer.Option(case_sensitive=False, help="The learner; auto by default.")
    ] = None,
    valid: Annotated[
        str | None, option("Held-out rows: scored, and used by auto, hclt and dag.", "FILE")
    ] = None,
    refit: Annotated[
        Path | None, option("Keep this model's structure; learn its parameters.", "MODEL")
    ] = None,
    seed: Seed = None,
    jobs: Jobs = None,
    weights: Annotated[str | None, column_option("The column of row weights.", "Columns")] = None,
    weight_type: Annotated[
        str | None, _learner_option("What a weight is: auto, counts or importance.")
    ] = None,
    effort: Annotated[str | None, _learner_option("Of auto: fast, default or best.")] = None,
    target: Annotated[
        list[str] | None, _learner_option("Of auto: a column to predict well; repeatable.")
    ] = None,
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
    given = {name: value for name, value in locals().items() if value is not None}
    from xpc.estimators.queries import model_of

    check_output(output, valid)
    data = data or []
    if privacy.is_given():
        _refuse(given.keys() - (_SHARED_FLAGS - {"seed"}), "does not go with --epsilon")
        private = privacy.learn(data, reader, types, relations, output, jobs)
        return private.set_params(verbose=False, n_jobs=None).save(output)
    if relations.are_given(data):
        _refuse(given.keys() - _SHARED_FLAGS, "does not go with entities or related tables")
        learned = relations.learn(data, reader, types, output, seed, jobs)
        return learned.model.set_params(verbose=False, n_jobs=None).save(output)
    if refit is None:
        estimator = _estimator(model or "auto", given)
        table = types.open(estimator, reader, data, output, weights)
    else:
        types.refuse("--refit")
        _refuse(given.keys() - _REFIT_FLAGS, "does not go with --refit")
        estimator = open_estimator(refit, jobs)
        table = reader.open(model_of(estimator), data, output, weights)
    choosing = {}
    if valid is not None and refit is None and model in _VALIDATING:
        files = reader.files([valid], output, table.files.text_labels(), workers(jobs))
        choosing["X_val"] = table_of(files)
    started = working_clock()
    with about(*data):
        if refit is None:
            if target:
                estimator.set_params(targets=[find_column(table.files, name) for name in target])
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
        held_out = choosing.get("X_val") or reader.open(model_of(estimator), [valid], output)
        with about(valid):
            note(f"Mean log-likelihood of {valid}: {estimator.score(held_out):.4f}")
    estimator.set_params(verbose=False, n_jobs=None).save(output)


def _estimator(model: Learner, given: dict[str, Any]) -> Any:
    estimator = getattr(xpc, _CLASSES[model])(**run_options(given.get("jobs")))
    accepted = estimator.get_params()
    known = {name for other in _CLASSES.values() for name in getattr(xpc, other)().get_params()}
    chosen = {name: value for name, value in given.items() if name in known}
    if "target" in given and "targets" not in accepted:
        raise InputError(f"--target is not an option of --model {model}")
    _refuse(chosen.keys() - accepted.keys(), f"is not an option of --model {model}")
    if "random_state" in accepted:
        chosen["random_state"] = given.get("seed")
    return estimator.set_params(**chosen)
