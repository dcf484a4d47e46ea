"""From a file to a fitted model."""

import zlib
from typing import Any

from xpc._files import PathLike, format_suffix, read_unzipped, require_local
from xpc.circuit.circuit import Circuit
from xpc.errors import InputError
from xpc.estimators.auto import AutoCircuit
from xpc.estimators.base import CircuitModel
from xpc.estimators.coreset_circuits import EmpiricalCircuit, RandomCircuit
from xpc.estimators.given import GivenCircuit, given_model
from xpc.estimators.latent import HCLT, DAGCircuit
from xpc.estimators.stored_options import options_from_json
from xpc.estimators.xpcs import EXPC, XPC, ChowLiuTree
from xpc.formats.foreign import READERS
from xpc.formats.model_file import read_model
from xpc.tasks.synthesizing.blueprint import Blueprint

_ESTIMATORS: dict[str, type[CircuitModel]] = {
    estimator.__name__: estimator
    for estimator in (
        AutoCircuit,
        ChowLiuTree,
        XPC,
        EXPC,
        HCLT,
        DAGCircuit,
        RandomCircuit,
        EmpiricalCircuit,
        GivenCircuit,
    )
}


def load(path: PathLike) -> Any:
    """The model in a file that `save` wrote, or in another tool's .jpc, .json or .psdd file.

    A .vtree file gives a `Vtree`. Each may be gzipped.
    """
    try:
        require_local(path)
        if (reader := READERS.get(format_suffix(path))) is None:
            return _restore(read_unzipped(path))
        found = reader(read_unzipped(path))
        return given_model(found) if isinstance(found, Circuit) else found
    except (EOFError, zlib.error) as error:
        raise InputError(f"cannot load {path}: the gzip file is cut short or damaged") from error
    except OSError as error:
        raise InputError(f"cannot load {path}: {error.strerror or error}") from error
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from error


def _restore(content: bytes) -> CircuitModel:
    saved = read_model(content)
    if saved.estimator not in _ESTIMATORS:
        raise InputError(f"this xpc has no estimator {saved.estimator!r}; upgrade xpc")
    model = _ESTIMATORS[saved.estimator]()
    if unknown := saved.options.keys() - model.get_params().keys():
        raise InputError(f"this xpc has no option {min(unknown)!r}; upgrade xpc")
    model.set_params(**options_from_json(saved.options))
    model._adopt(saved.schema, saved.circuit)._restore_learned(saved.learned)
    if saved.synthesis is not None:
        model._blueprint = Blueprint.from_json(saved.synthesis, saved.schema)
    return model
