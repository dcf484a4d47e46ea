"""Entropy and KL divergence over fine codes, in nats."""

import math
from collections.abc import Callable

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import count_rows, drawn_rows, log_likelihoods, rows_of, unobserved
from xpc.circuit.normal_columns import normal_columns
from xpc.circuit.structure import all_assignments
from xpc.errors import InputError, NotTractableError, warn
from xpc.inference.overlap import common_vtree, cross_entropy_by_pairs
from xpc.inference.pairwise import joints, value_shares, value_starts
from xpc.kernels.circuit.graph import TREE
from xpc.schema.numeric import NumericColumn

MAX_ENUMERATED = 1 << 16
_DRAWS, _DRAWN_CELLS = 1 << 17, 1 << 23  # fewer rows of a wide table, to bound the memory


def entropy(circuit: Circuit) -> float:
    """In one pass if the circuit is deterministic; otherwise by enumeration, if that is small."""
    circuit.require_marginals()
    if circuit.is_deterministic:
        return _surprise(_usage(circuit), circuit.log_probabilities)
    if circuit.leaves or _is_small(circuit):
        return _mean_under(circuit, lambda fine: -_scores(circuit, fine, {}))
    raise NotTractableError(
        f"the entropy of over {MAX_ENUMERATED:,} assignments needs a deterministic circuit, and "
        "this one is not: use XPC(deterministic=True) or ChowLiuTree"
    )


def kl_divergence(p: Circuit, q: Circuit) -> float:
    """The mean under p of log(p / q): infinite if q rules out something that p allows."""
    if not np.array_equal(p.structure.cardinalities, q.structure.cardinalities):
        raise InputError("the two circuits must have the same columns, with the same values")
    p.require_marginals()
    q.require_marginals()
    deterministic = p.is_deterministic and q.is_deterministic
    if deterministic and (cross := _cross_entropy(p, q)) is not None:
        return max(0.0, cross - entropy(p))

    def log_ratios(fine: np.ndarray) -> np.ndarray:
        # Gaussians have other steps in each circuit, so they are compared at the centres of p's.
        positions = {j: _steps(p, j).centres[fine[:, j]] for j in normal_columns(p, q)}
        return _scores(p, fine, positions) - _scores(q, fine, positions)

    if p.leaves or _is_small(p):
        return max(0.0, _mean_under(p, log_ratios))
    need = f"the KL divergence over more than {MAX_ENUMERATED:,} assignments needs"
    if not deterministic:
        raise NotTractableError(
            f"{need} deterministic circuits, and the {'second' if p.is_deterministic else 'first'} "
            "is not: use XPC(deterministic=True, structured=True) or ChowLiuTree"
        )
    fault = "theirs differ"
    if not (p.is_structured and q.is_structured):
        fault = f"the {'second' if p.is_structured else 'first'} is not structured"
    raise NotTractableError(
        f"{need} circuits on one vtree, and {fault}: learn the first with XPC(structured=True), "
        "and the second with first.fit_on_vtree(X) or first.refit(X)"
    )


def _cross_entropy(p: Circuit, q: Circuit) -> float | None:
    """The mean under p of -log q, for deterministic circuits; None if no pass gives it."""
    shapes = ((c.structure.nodes, c.structure.children, c.structure.slots) for c in (p, q))
    if all(map(np.array_equal, *shapes)):
        cross = _surprise(_usage(p), q.log_probabilities)
        if cross < math.inf:
            return cross
        # A row whose path is closed in q could take another there. Their blend would allow both.
        blend = (p.probabilities + q.probabilities) / 2
        if Circuit(p.structure, blend, p.counts, p.prior).is_deterministic:
            return cross
    if q.structure.graph.kind[-1] == TREE:
        return _surprise(_usage_of_tree(p, q), q.log_probabilities)
    vtree = common_vtree(p, q)
    return None if vtree is None else cross_entropy_by_pairs(p, q, vtree)


def _usage(circuit: Circuit) -> np.ndarray:
    """The probability that a row drawn from the circuit uses each parameter."""
    return count_rows(circuit, unobserved(1, circuit.structure.cardinalities), None, jointly=True)


def _usage_of_tree(p: Circuit, tree: Circuit) -> np.ndarray:
    """The probability that a row drawn from p uses each parameter of a circuit of one tree."""
    graph, starts, shares = tree.structure.graph, value_starts(p), value_shares(p)
    values = [np.arange(starts[column], starts[column + 1]) for column in graph.column]
    rows, tables = joints(p, np.concatenate(values)), []
    for states, parent in zip(values, graph.parent, strict=True):
        joint = np.array([next(rows) for _ in states])
        tables.append(shares[states] if parent < 0 else joint[:, values[parent]].T.ravel())
    return np.concatenate(tables)


def _surprise(shares: np.ndarray, logs: np.ndarray) -> float:
    used = shares > 0
    return max(0.0, -float(np.sum(shares[used] * logs[used])))


def _is_small(circuit: Circuit) -> bool:
    return math.prod(circuit.structure.cardinalities.tolist()) <= MAX_ENUMERATED


def _mean_under(circuit: Circuit, function: Callable[[np.ndarray], np.ndarray]) -> float:
    """The mean of a function of fine codes: over every row, or over draws if they are too many."""
    sizes = [len(circuit.nesting(j).codes) for j in range(len(circuit.structure.cardinalities))]
    if math.prod(sizes) <= 2 * _DRAWS:
        fine = all_assignments(np.array(sizes))
        shares = np.exp(_scores(circuit, fine, {}))
        return float(shares[shares > 0] @ function(fine[shares > 0]))
    drawn = drawn_rows(circuit, min(_DRAWS, _DRAWN_CELLS // len(sizes))).detail
    assert drawn is not None
    values = function(drawn.fine)
    if np.isfinite(values).all():
        mean = f"with Gaussian leaves this is a mean of {len(values):,} draws"
        warn(f"{mean}, with a standard error of {values.std() / len(values) ** 0.5:.1g}", 4)
    return float(values.mean())


def _steps(circuit: Circuit, j: int) -> NumericColumn:
    fine = circuit.leaves[0].columns[j].fine
    assert isinstance(fine, NumericColumn)
    return fine


def _scores(circuit: Circuit, fine: np.ndarray, positions: dict[int, np.ndarray]) -> np.ndarray:
    """The log-probability of fine codes; in the columns that have positions, the density there."""
    fine, known, scores = fine.copy(), np.full(fine.shape, np.nan), np.zeros(len(fine))
    for j, x in positions.items():
        (fine[:, j], within), known[:, j] = _steps(circuit, j).encode(x), x
        scores += within
    for j, codes in enumerate(fine.T):
        scores += np.log(circuit.nesting(j).shares)[codes]
    return scores + log_likelihoods(circuit, rows_of(circuit, fine, known))
