"""The operations that give a model a new circuit, and the circuit in other forms."""

import math
from typing import Any

from xpc._runtime import checks
from xpc.circuit.circuit import Circuit
from xpc.circuit.scalar import count_parameters, require_tables
from xpc.errors import InputError, NotTractableError, warn
from xpc.inference import product
from xpc.io.values import listing
from xpc.learn import pruning
from xpc.model.events import require_same_rules
from xpc.model.fills import binned_names
from xpc.model.learning import relearned, training_rows
from xpc.model.table_model import TableModel


def multiply(model: TableModel, other: TableModel, approximate: bool) -> tuple[TableModel, float]:
    """The normalised product of two models, and the log of the mass that was divided out."""
    for circuit in (model.circuit, other.circuit):
        require_tables(circuit, "multiply")
    require_same_rules(model, other)
    model.learned.require_same_codes(other.learned)
    binned = binned_names(model.learned.columns or ())
    if not checks.switch("approximate", approximate) and binned:
        raise NotTractableError(
            f"the product is exact only where each value has a code of its own, and "
            f"these hold bins: {binned}. Make them 'categorical' in column_types, or "
            "pass approximate=True to multiply the probabilities of the bins"
        )
    circuit, log_normaliser = product.multiply(model.circuit, other.circuit)
    found = model.with_circuit(circuit)
    return found, log_normaliser + math.log(found.kept_share / model.kept_share / other.kept_share)


def prune(model: TableModel, X: Any, keep: float, sample_weight: Any) -> TableModel:
    """The model with the share `keep` of its parameters, or as few as leave every row possible."""
    training, before = training_rows(model, X, sample_weight), count_parameters(model.circuit)
    if not checks.number("keep", keep, 0, 1):
        raise InputError("keep must be above 0: it is the share of the parameters that stay")
    circuit = pruning.prune(model.circuit, training, int(keep * before), model.workers)
    if (after := count_parameters(circuit)) > keep * before:
        warn(
            f"pruning keeps {after:,} of {before:,} parameters, more than keep={keep:g} asks:"
            " with fewer, some rows would be impossible",
            stacklevel=3,
        )
    return relearned(model, circuit, X, model.rows)


def bare_circuit(model: TableModel) -> Circuit:
    """The circuit for use without the model, with a warning if it lacks computed columns."""
    names, computed = model.schema.names, model.rules.computing
    if lacking := [name for j, name in enumerate(names) if j in computed]:
        warn(f"the circuit alone has no {listing(lacking)}, which the model's rules compute", 3)
    return model.circuit
