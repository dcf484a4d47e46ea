"""The cross-entropy of two deterministic circuits whose vtrees are compatible."""

import math
from itertools import chain

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.scalar import expand
from xpc.circuit.vtree import Vtree, nest
from xpc.errors import NotTractableError
from xpc.kernels.circuit.graph import PRODUCT
from xpc.kernels.circuit.overlap import Flat, binarise, outline_supports, overlap

MAX_PAIRS = 10_000_000
_MAX_WATCHED = 16


def common_vtree(p: Circuit, q: Circuit) -> Vtree | None:
    """A vtree that both circuits follow, if there is one."""
    if p.vtree is None or q.vtree is None:
        return None
    return nest({*p.vtree.scopes(), *q.vtree.scopes()}, p.vtree.n_columns)


def cross_entropy_by_pairs(p: Circuit, q: Circuit, vtree: Vtree) -> float:
    """The mean under p of -log q."""
    parent, is_first = _binary(vtree)
    (a, a_pins, allowed), (b, b_pins, _) = (binarise(_flat(c), parent, is_first) for c in (p, q))
    # The columns that are most often conditioned on tell regions apart before their trees open.
    limits = np.bincount(np.append(p.support.limit_column, q.support.limit_column))
    watched = np.argsort(-limits, kind="stable")[: min(_MAX_WATCHED, np.count_nonzero(limits))]
    a_marks, b_marks = outline_supports(a, a_pins, watched), outline_supports(b, b_pins, watched)
    mass, expected, in_both = overlap(a, a_marks, b, b_marks, MAX_PAIRS)
    if in_both < 0:
        raise NotTractableError(
            f"the KL divergence needs over {MAX_PAIRS:,} pairs of nodes, which is the limit; "
            "lower max_regions or max_bins"
        )
    return -expected if in_both == allowed[-1] and mass > 1 - 1e-6 else math.inf


def _binary(vtree: Vtree) -> tuple[np.ndarray, np.ndarray]:
    """By node of a binary refinement: its parent, and whether it is the narrower of two."""
    widths, id_of = [1] * vtree.n_columns, list(range(vtree.n_columns))
    parent, is_first = np.full(2 * len(widths) - 1, -1), np.zeros(2 * len(widths) - 1, bool)
    for children in vtree.children:
        # The narrow side is compared first, so that a conflict there spares the wide one.
        joined, *rest = sorted((id_of[c] for c in children), key=widths.__getitem__, reverse=True)
        for child in rest:
            parent[[joined, child]], is_first[child] = len(widths), True
            widths.append(widths[joined] + widths[child])
            joined = len(widths) - 1
        id_of.append(joined)
    return parent, is_first


def _flat(circuit: Circuit) -> Flat:
    nodes = expand(circuit)
    children = [node.children or (node.column,) * len(node.weights) for node in nodes]
    weights = ((1.0,) * len(n.children) if n.kind == PRODUCT else n.weights for n in nodes)
    return Flat(
        np.array([node.kind for node in nodes]),
        np.cumsum([0, *map(len, children)]),
        np.fromiter(chain.from_iterable(children), np.int64),
        np.fromiter(chain.from_iterable(weights), np.float64),
    )
