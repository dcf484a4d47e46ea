"""The steps that several commands share."""

import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import xpc
from xpc._runtime.files import in_file, require_local
from xpc.errors import InputError


def read_model(path: Path, jobs: int | None = None) -> Any:
    """A `SavedModel`, set to show progress on a terminal. It needs no scikit-learn."""
    from xpc.formats.loading import read_saved

    if not hasattr(saved := read_saved(path), "model"):
        raise _no_model(path, hasattr(saved, "header"))
    unknown = saved.options.get("handle_unknown", "rare")
    return replace(saved, model=replace(saved.model, handle_unknown=unknown, workers=workers(jobs)))


def _no_model(path: Path, is_related: bool) -> InputError:
    related = "entities or related tables, which only synthesize and info take"
    return InputError(f"{path} holds {related if is_related else 'a vtree, not a model'}")


def open_model(path: Path, jobs: int | None = None) -> Any:
    """The `TableModel` in a file."""
    return read_model(path, jobs).model


def open_estimator(path: Path, jobs: int | None = None) -> Any:
    """The estimator in a file, set to show progress on a terminal."""
    estimator = getattr(loaded := xpc.load(path), "estimator_", loaded)  # a detector has one
    if not hasattr(estimator, "circuit_"):
        raise _no_model(path, hasattr(estimator, "links_"))
    return estimator.set_params(**run_options(jobs))


def model_and_data(
    source: list[str], output: Path | None, needs_data: bool = True
) -> tuple[Path | None, list[str]]:
    """The model's file, if the first path names one, and the other paths."""
    from xpc.formats.model_file import is_model_file

    check_output(output, *source)
    if is_model_file(source[0]):
        if needs_data and len(source) == 1:
            raise InputError(f"{source[0]} is a model; name the table after it")
        return Path(source[0]), source[1:]
    return None, source


def run_options(jobs: int | None) -> dict[str, Any]:
    """An estimator's options for its threads, and for progress on a terminal."""
    return {"n_jobs": jobs, "verbose": sys.stderr.isatty()}


def workers(jobs: int | None) -> Any:
    """The threads, progress bars and cluster to work with."""
    from xpc._runtime import checks

    return checks.workers(**run_options(jobs))


def about(*paths: Any) -> Any:
    """A context that names the file in errors about its content."""
    return in_file(f"{paths[0]}{' and the other files' * (len(paths) > 1)}")


def check_output(output: Path | None, *inputs: Any) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if output is None:
        return
    require_local(output)
    if output.is_dir() or not output.parent.is_dir():
        fault = "it is a folder" if output.is_dir() else f"there is no folder {output.parent}"
        raise InputError(f"cannot write {output}: {fault}")
    for path in inputs:
        if path and output.exists() and Path(path).exists() and output.samefile(path):
            raise InputError(f"{output} is also an input; write to another name")


def model_column(model: Any, typed: str) -> Any:
    """The label of the model's column that a user typed: its name in any case, or its position."""
    schema, typed = model.schema, typed.strip()
    is_position = typed.isdecimal() and typed not in schema.input_names
    return schema.names[schema.index(int(typed) if is_position else typed)]


def unused_name(name: str, labels: Any, prefix: str) -> str:
    """A name for a new column that none of a file's has, in any letter case."""
    taken = {str(label).casefold() for label in labels}
    while name.casefold() in taken:
        name = f"{prefix}_{name}"
    return name


def with_columns(frame: Any, added: dict[str, Any], labels: Any) -> Any:
    """The frame with more columns, under names that are not among a file's `labels`."""
    return frame.assign(**{unused_name(name, labels, "xpc"): added[name] for name in added})


def in_pandas(table: Any) -> Any:
    """A table as a pandas frame. A model of a Polars frame draws Polars frames."""
    import pandas as pd

    return table.to_pandas() if hasattr(table, "to_pandas") else pd.DataFrame(table)


def write_rows(tables: Iterable[Any], output: Path | None, like: Any = None) -> None:
    """Write the pieces of a new table, by default to standard output."""
    from xpc.io.files.spelling import write_frames

    write_frames(map(in_pandas, tables), str(output or "-"), like)


def working_clock() -> float:
    """Seconds on a clock that stands still while kernels compile."""
    from xpc._runtime.kernel_cache import seconds_compiling

    return time.perf_counter() - seconds_compiling()


def note(message: str) -> None:
    """Tell the user something that is not the result."""
    print(message, file=sys.stderr)


def member_lines(members: Any) -> list[str]:
    """What AutoCircuit chose."""
    return [f"{m['weight']:4.0%}  {m['members']} x {m['kind']}" for m in members or ()]
