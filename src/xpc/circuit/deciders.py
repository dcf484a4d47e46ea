"""The columns whose values leave a sum at most one child."""

from xpc.circuit.circuit import Circuit
from xpc.circuit.determinism import Prover
from xpc.kernels.circuit.graph import SUM

# The children of a wider sum are not compared in pairs.
_MOST_CHILDREN = 256
_MOST_PAIRS = 200_000


def deciding_columns(circuit: Circuit) -> dict[int, int]:
    """For each sum that can be shown to have such columns, these as the bits of an integer."""
    prover, found = Prover(circuit.structure, circuit.arrays, _MOST_PAIRS), {}
    for node, kind in enumerate(prover.kinds):
        if kind == SUM and circuit.support.limited[node]:
            children = prover.branches(node)
            if len(children) <= _MOST_CHILDREN and (columns := prover.witnesses(children)):
                found[node] = columns
            elif circuit.is_deterministic:
                found[node] = prover.scopes[node]
    return found
