"""From a path to what it holds, whichever tool wrote it."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xpc._runtime.files import PathLike, format_suffix, read_unzipped, require_local
from xpc.circuit.circuit import Circuit
from xpc.errors import InputError
from xpc.formats.foreign import READERS
from xpc.formats.model_file import SavedModel, read_model
from xpc.model.table_model import TableModel
from xpc.rules.rule_set import RuleSet
from xpc.schema.schema import Schema


@contextmanager
def loading(path: PathLike) -> Iterator[None]:
    """Name the file in any error."""
    try:
        yield
    except (EOFError, zlib.error) as error:
        raise InputError(f"cannot load {path}: the gzip file is cut short or damaged") from error
    except OSError as error:
        raise InputError(f"cannot load {path}: {error.strerror or error}") from error
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from error


def read_saved(path: PathLike) -> Any:
    """The `SavedModel` of a model file or of another tool's circuit, or else a vtree."""
    with loading(path):
        require_local(path)
        found = READERS.get(format_suffix(path), read_model)(read_unzipped(path))
    if not isinstance(found, Circuit):
        return found
    rules = RuleSet(Schema.of_codes(found.structure.cardinalities))
    return SavedModel("GivenCircuit", {}, {}, TableModel(rules, found))
