"""xpc's own model file. docs/model-file.md describes the format."""

import hashlib
import io
import json
import math
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xpc._runtime.checks import MAX_TOTAL_WEIGHT
from xpc._runtime.files import PathLike, atomic_write, format_suffix, open_unzipped
from xpc.circuit.circuit import Circuit
from xpc.circuit.leaves.base import KINDS, Leaf
from xpc.circuit.structure import Structure
from xpc.errors import InputError
from xpc.formats.foreign import READERS
from xpc.formats.migration import upgrade_rules, upgrade_schema
from xpc.kernels.circuit.graph import normalise
from xpc.kernels.rows.packing import frozen
from xpc.model.conditional import Conditional
from xpc.model.missingness import state_counts
from xpc.model.table_model import TableModel
from xpc.rules.rule_set import RuleSet
from xpc.rules.scales import stored_number
from xpc.schema import stored
from xpc.schema.schema import Schema

VERSION = 3
MAX_UNPACKED_BYTES = 1 << 31
MAX_HEADER_BYTES = 1 << 27
_HEADER, _SEAL_LENGTH = "model.json", 64
_NAME_OFFSET = 30  # of the first member of a zip archive
_INTEGER, _FLOAT = "<i4", "<f8"
_LEAF_DTYPES = ("<i4", "<f4", "<f8")


@dataclass(frozen=True)
class SavedModel:
    """What a model file holds."""

    estimator: str
    options: dict[str, Any]
    learned: dict[str, Any]  # what the estimator found out, besides the model
    model: TableModel
    detector: dict[str, Any] | None = None  # the options of an outlier detector around it
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # a detector's, or a chain's


class Bundle(NamedTuple):
    """What the file of related tables holds: its header, and a model file for each table."""

    header: dict[str, Any]
    parts: dict[str, bytes]


def write_model(saved: SavedModel | Bundle, path: PathLike) -> None:
    """Write the file, atomically."""
    if (suffix := format_suffix(path)) in READERS:
        raise InputError(f"{suffix} is another tool's format: use export, or name the file .xpc")
    content = model_bytes(saved) if isinstance(saved, SavedModel) else _sealed(*saved)
    with atomic_write(path) as stream:
        stream.write(content)


def model_bytes(saved: SavedModel) -> bytes:
    model, circuit, structure = saved.model, saved.model.circuit, saved.model.circuit.structure
    leaf_arrays = [leaf.to_arrays() for leaf in circuit.leaves]
    header = {
        "estimator": saved.estimator,
        "options": saved.options,
        "learned": saved.learned,
        "schema": model.schema.to_json(),
        "rules": model.rules.to_json(),
        "missingness": [{"column": j, **found.to_json()} for j, found in model.missingness.items()],
        "rows": model.rows,
        "binding": list(model.binding),
        "kept_share": model.kept_share,
        "ensemble": circuit.is_ensemble,
        "leaves": [
            {
                "kind": leaf.kind,
                "scope": leaf.scope.tolist(),
                "arrays": {name: [array.dtype.str, len(array)] for name, array in arrays.items()},
            }
            for leaf, arrays in zip(circuit.leaves, leaf_arrays, strict=True)
        ],
    }
    if saved.arrays:
        forms = {name: [array.dtype.str, *array.shape] for name, array in saved.arrays.items()}
        header |= {"detector": saved.detector, "arrays": forms}
    members = {
        **{f"arrays/{name}": array.tobytes() for name, array in saved.arrays.items()},
        "nodes": structure.nodes.astype(_INTEGER).tobytes(),
        "children": structure.children.astype(_INTEGER).tobytes(),
        "slots": structure.slots.astype(_INTEGER).tobytes(),
        "counts": circuit.counts.astype(_FLOAT).tobytes(),
        "prior": circuit.prior.astype(_FLOAT).tobytes(),
        # Like bytes of like numbers pack well once they stand together.
        "leaves": b"".join(
            np.frombuffer(array.tobytes(), np.uint8).reshape(-1, array.itemsize).T.tobytes()
            for arrays in leaf_arrays
            for array in arrays.values()
        ),
    }
    # Probabilities pack badly, and nearly always follow from the counts.
    implied = _implied(structure, circuit.counts, circuit.prior)
    if not np.array_equal(implied, circuit.probabilities):
        members["probabilities"] = circuit.probabilities.astype(_FLOAT).tobytes()
    return _sealed(header, members)


def _sealed(header: dict[str, Any], members: dict[str, bytes]) -> bytes:
    text = json.dumps({"format": "xpc", "version": VERSION} | header, allow_nan=False).encode()
    _check_size(len(text), len(text) + sum(map(len, members.values())))
    return pack({_HEADER: text} | members)


def pack(members: dict[str, bytes]) -> bytes:
    """A zip archive whose comment is the SHA-256 of all the bytes before it."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            # A ZipInfo has a fixed date, so equal models give equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
        archive.comment = bytes(_SEAL_LENGTH)
    body = buffer.getvalue()[:-_SEAL_LENGTH]
    return body + hashlib.sha256(body).hexdigest().encode()


def is_model_file(path: PathLike) -> bool:
    """Whether a path names a model, and not a table: by its suffix, or else by how it starts."""
    if format_suffix(path) in (".xpc", *READERS):
        return True
    # Reading from a pipe would use up its rows.
    with suppress(OSError, EOFError, zlib.error):
        if Path(path).is_file():
            with open_unzipped(path) as stream:
                start = stream.read(_NAME_OFFSET + len(_HEADER))
            return start.startswith(b"PK") and start[_NAME_OFFSET:] == _HEADER.encode()
    return False


def holds_tables(path: PathLike) -> bool:
    """Whether a path names the model of related tables."""
    with suppress(OSError, EOFError, zlib.error, zipfile.BadZipFile):
        if Path(path).is_file() and is_model_file(path):
            with open_unzipped(path) as stream, zipfile.ZipFile(stream) as archive:
                return "tables/0" in archive.namelist()
    return False


def read_model(content: bytes) -> SavedModel | Bundle:
    """The model in a file's bytes, checked throughout."""
    members = _unpack(content)
    try:
        header = json.loads(members[_HEADER])
    except (ValueError, RecursionError) as error:
        raise InputError(f"its header is not valid JSON: {error}") from error
    if stored.field(header, "format", str) != "xpc":
        raise InputError("it is not an xpc model file")
    if not 1 <= (version := stored.field(header, "version", int)) <= VERSION:
        raise InputError(
            f"it has format version {version}, and this xpc reads 1 to {VERSION}; upgrade xpc"
        )
    if "tables" in header:
        return Bundle(header, members)
    if is_old := version < VERSION:
        upgrade_schema(header)
    schema = Schema.from_json(stored.field(header, "schema", dict))
    if is_old:
        rules, circuit = upgrade_rules(header, schema, _read_circuit(header, members, schema))
    else:
        rules = RuleSet.from_json(stored.field(header, "rules", dict), schema)
        circuit = _read_circuit(header, members, rules.learned_schema)
    rows = stored.field(header, "rows", int)
    binding = stored.array_field(header, "binding", np.int64)
    stored.require(0 <= rows < 2**63, "model")
    stored.require(np.isin(binding, range(len(rules.constraints))).all(), "model")
    missingness, sizes = {}, state_counts(schema).tolist()
    for record in stored.field(header, "missingness", list):
        stored.require(0 <= (j := stored.field(record, "column", int)) < len(sizes), "'column'")
        missingness[j] = Conditional.from_json(record, sizes, 2)
    kept_share = stored_number(header, "kept_share", 1e-9, 1)
    model = TableModel(rules, circuit, missingness, rows, tuple(binding.tolist()), kept_share)
    if is_old:
        model = model.with_circuit(circuit)
    options, learned = (stored.field(header, key, dict) for key in ("options", "learned"))
    detector, forms = (stored.field(header, k, dict, type(None)) for k in ("detector", "arrays"))
    arrays = {name: _read_array(members, name, forms) for name in forms or ()}
    name = stored.field(header, "estimator", str)
    return SavedModel(name, options, learned, model, detector, arrays)


def _read_array(members: dict[str, bytes], name: str, forms: Any) -> np.ndarray:
    dtype, *shape = stored.field(forms, name, list) or [None]
    stored.require(dtype in (*_LEAF_DTYPES, "<i8") and len(shape) <= 3, "'arrays'")
    stored.require(all(type(size) is int and 0 < size < 2**31 for size in shape), "'arrays'")
    array = _array(members, f"arrays/{name}", dtype)
    stored.require(array.size == math.prod(shape) and np.isfinite(array).all(), "'arrays'")
    return array.reshape(shape)


def _read_circuit(header: dict[str, Any], members: dict[str, bytes], schema: Schema) -> Circuit:
    leaves = _read_leaves(header, members.get("leaves", b""), schema)
    structure = Structure(
        schema.cardinalities,
        _array(members, "nodes", _INTEGER, 2),
        _array(members, "children", _INTEGER).ravel(),
        _array(members, "slots", _INTEGER, 3),
        [leaf.scope for leaf in leaves],
    )
    counts, prior = (_parameters(members, name, structure) for name in ("counts", "prior"))
    if "probabilities" in members:
        probabilities = _parameters(members, "probabilities", structure)
    else:
        probabilities = _implied(structure, counts, prior)
    if np.abs(np.add.reduceat(probabilities, structure.group_start[:-1]) - 1).max(initial=0) > 1e-9:
        raise InputError("a distribution in it does not sum to 1")
    is_ensemble = stored.field(header, "ensemble", bool)
    return Circuit(structure, probabilities, counts, prior, is_ensemble, leaves)


def _read_leaves(header: dict[str, Any], content: bytes, schema: Schema) -> list[Leaf]:
    leaves, stream = [], io.BytesIO(content)
    for record in stored.field(header, "leaves", list, type(None)) or ():
        if (kind := stored.field(record, "kind", str)) not in KINDS:
            raise InputError(f"this xpc has no kind of leaf {kind!r}; upgrade xpc")
        scope, arrays = stored.array_field(record, "scope", np.int64), {}
        known = set(scope.tolist()) & set(range(len(schema.names)))
        stored.require(schema.has_detail and 0 < len(scope) == len(known), "'scope'")
        for name, form in stored.field(record, "arrays", dict).items():
            is_pair = isinstance(form, list) and list(map(type, form)) == [str, int]
            stored.require(is_pair and form[0] in _LEAF_DTYPES, "'arrays'")
            size = np.dtype(form[0]).itemsize
            stored.require(0 <= size * form[1] <= len(content) - stream.tell(), "'arrays'")
            runs = np.frombuffer(stream.read(size * form[1]), np.uint8).reshape(size, -1)
            arrays[name] = np.frombuffer(runs.T.tobytes(), form[0])
            stored.require((np.abs(arrays[name]) <= MAX_TOTAL_WEIGHT**2).all(), "number in a leaf")
        leaves.append(KINDS[kind].from_arrays(schema.all_columns, scope, arrays))
    return leaves


def _implied(structure: Structure, counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return normalise(structure.group_start, counts, prior, counts)


def _check_size(header: int, whole: int) -> None:
    limits = [("header", header, MAX_HEADER_BYTES), ("model", whole, MAX_UNPACKED_BYTES)]
    for what, size, limit in limits:
        if size > limit:
            raise InputError(f"the {what} takes {size:,} bytes unpacked; the limit is {limit:,}")


def _unpack(content: bytes) -> dict[str, bytes]:
    if not content.startswith(b"PK"):
        raise InputError("it is not an xpc model file" if content else "the file is empty")
    seal = hashlib.sha256(memoryview(content)[:-_SEAL_LENGTH]).hexdigest().encode()
    if content[-_SEAL_LENGTH:] != seal:
        raise InputError("its checksum is wrong: it is truncated, altered, or not an xpc model")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = archive.infolist()
            _check_size(archive.getinfo(_HEADER).file_size, sum(e.file_size for e in entries))
            if any(entry.compress_type != zipfile.ZIP_DEFLATED for entry in entries):
                raise InputError("a part of it is not packed with deflate")
            # Asking for the stated size keeps a lying entry from unpacking to more.
            return {entry.filename: archive.open(entry).read(entry.file_size) for entry in entries}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"its archive is damaged: {error}") from error


def _array(members: dict[str, bytes], name: str, dtype: str, width: int = 1) -> np.ndarray:
    if name not in members or len(members[name]) % (np.dtype(dtype).itemsize * width):
        raise InputError(f"its array {name!r} is missing or incomplete")
    return np.frombuffer(members[name], dtype).reshape(-1, width)


def _parameters(members: dict[str, bytes], name: str, structure: Structure) -> np.ndarray:
    values = _array(members, name, _FLOAT).ravel()
    if len(values) != structure.n_parameters:
        raise InputError(f"it has {len(values):,} {name} for {structure.n_parameters:,} parameters")
    # Counts grow past the limit on one batch of weights as batches are added.
    if not np.all((values >= 0) & (values <= MAX_TOTAL_WEIGHT**2)):
        raise InputError(f"its array {name!r} holds a number that is negative or out of range")
    return frozen(values, np.float64)
