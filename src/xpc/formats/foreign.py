"""Other tools' formats, chosen by suffix. docs/formats.md describes them."""

from collections.abc import Callable

from xpc._runtime.files import PathLike, format_suffix, open_output
from xpc.circuit.circuit import Circuit
from xpc.circuit.scalar import require_tables
from xpc.circuit.vtree import Vtree
from xpc.errors import InputError, warn
from xpc.formats.deeprob_json import read_json, write_json
from xpc.formats.dot import write_dot
from xpc.formats.jpc import read_jpc, write_jpc
from xpc.formats.psdd import read_psdd, write_psdd
from xpc.formats.vtree_file import read_vtree, write_vtree
from xpc.io.values import listing
from xpc.learn.binned import learn_binned
from xpc.model.learning import ordered_columns
from xpc.model.operations import bare_circuit
from xpc.model.table_model import TableModel
from xpc.schema.column import Column

READERS: dict[str, Callable[[bytes], Circuit | Vtree]] = {
    ".jpc": read_jpc,
    ".json": read_json,
    ".psdd": read_psdd,
    ".vtree": read_vtree,
}
WRITERS = {".jpc": write_jpc, ".json": write_json, ".psdd": write_psdd, ".vtree": write_vtree}


def export(model: TableModel, path: PathLike) -> None:
    """Write a model's circuit for another tool, in the format of the suffix."""
    circuit, schema, suffix = bare_circuit(model), model.learned, format_suffix(path)
    if circuit.leaves and suffix in (".jpc", ".json"):
        warn(
            f"{path} cannot hold Gaussian leaves, so it gets trees over the bins, learned from"
            " the model's own draws; its answers are near the model's, not equal",
            stacklevel=3,
        )
        circuit = learn_binned(circuit, ordered_columns(schema), model.workers)
    if suffix not in (suffixes := [".dot", *WRITERS]):
        raise InputError(
            f"cannot export to {path}: the suffix must be one of {', '.join(suffixes)}"
        )
    if suffix != ".dot":
        require_tables(circuit, f"a {suffix} file")
    text = write_dot(circuit, schema) if suffix == ".dot" else WRITERS[suffix](circuit)
    with open_output(path) as stream:
        stream.write(text.encode())
    if suffix not in (".dot", ".vtree"):
        _warn_of_codes(model, path)


def _warn_of_codes(model: TableModel, path: PathLike) -> None:
    latent = {column.name for column in model.rules.latent}
    columns = model.learned.columns or ()
    if coded := [c.name for c in columns if c.name not in latent and not _holds_codes(c)]:
        warn(
            f"{path} holds codes, not values, for {listing(coded)}: "
            "0, 1, ... in the order of model.categories(column)",
            stacklevel=4,
        )
    if hidden := [c.name for c in columns if c.name in latent]:
        warn(
            f"{path} also holds codes for {listing(hidden)}, which the model's rules use and the"
            " table lacks: a code stands for a bin of a duration, or a column of a one-hot group",
            stacklevel=4,
        )


def _holds_codes(column: Column) -> bool:
    return column.kind != "numeric" and list(column.categories()) == list(range(column.cardinality))
