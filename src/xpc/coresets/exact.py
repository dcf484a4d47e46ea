"""A lossless coreset with no more rows than edges (Caratheodory's theorem)."""

import numpy as np
import scipy

from xpc.coresets.problem import Choice, Problem
from xpc.errors import InputError, XPCError

# The work grows with the cube of this.
MAX_LINKED_EDGES = 4_000


def exact(problem: Problem) -> Choice:
    """Rows whose weighted edge counts are those of all the rows."""
    merged, firsts, _ = problem.merged
    circuit = merged.incidence.circuit
    paths, weights = merged.incidence.sparse(), merged.weights.copy()
    if not paths.nnz:
        return problem.lossless()
    # Rows that start in different trees share few edges, so each tree's are thinned alone.
    first_edges = circuit.edges[paths.indices[paths.indptr[:-1]]]
    trees = np.searchsorted(circuit.structure.graph.parameter_start, first_edges, side="right")
    order = np.argsort(trees, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(trees[order])) + 1)
    linked = np.array([_edges_used(paths[rows]) for rows in groups])
    is_small = linked <= MAX_LINKED_EDGES
    sizes = np.array([len(rows) for rows in groups])
    thinned_sizes = np.where(is_small, np.minimum(sizes, linked), sizes)
    if not is_small.all() and thinned_sizes.sum() > paths.shape[1]:
        _refuse(linked.max())
    small = [rows for rows, fits in zip(groups, is_small, strict=True) if fits]
    for rows in merged.incidence.workers.track(small, len(small), "Thinning"):
        weights[rows] = _thin(paths[rows], weights[rows])
    kept = np.flatnonzero(weights)
    if len(kept) > paths.shape[1]:
        if (used := _edges_used(paths[kept])) > MAX_LINKED_EDGES:
            _refuse(used)
        weights[kept] = _thin(paths[kept], weights[kept])
    return Choice(firsts[weights > 0], weights[weights > 0])


def _edges_used(paths: scipy.sparse.csr_array) -> int:
    return int(np.count_nonzero(np.bincount(paths.indices)))


def _refuse(edges: int) -> None:
    raise InputError(
        f"method='exact' takes at most {MAX_LINKED_EDGES:,} edges that rows link together, and "
        f"here are {edges:,}; use a smaller model, or method='match'"
    )


def _thin(paths: scipy.sparse.csr_array, weights: np.ndarray) -> np.ndarray:
    """New weights with the same counts, of which at most one for each edge is not zero.

    Rows are bundled, a few bundles that give the same counts are kept, and so on. The dense
    matrix has a column for each bundle, so its size does not grow with the rows.
    """
    counts = weights @ paths
    used = np.flatnonzero(counts)
    # Relative counts, so that a rare edge is met as closely as a common one.
    relative = paths[:, used].astype(float) @ scipy.sparse.diags_array(1 / counts[used])
    weights = weights.copy()
    while len(kept := np.flatnonzero(weights)) > len(used) // 2:
        bundles = min(len(kept), 2 * len(used))
        bundle_of = np.arange(len(kept)) * bundles // len(kept)
        shape = bundles, len(weights)
        bundling = scipy.sparse.csr_array((weights[kept], (bundle_of, kept)), shape)
        sums = (bundling @ relative).toarray().T
        try:
            factors, _ = scipy.optimize.nnls(sums, np.ones(len(used)), maxiter=100 * bundles)
        except (RuntimeError, ValueError) as error:
            message = f"the solver of method='exact' failed ({error}); use method='match'"
            raise XPCError(message) from error
        weights[kept] *= factors[bundle_of]
        if bundles == len(kept):
            break
    return weights
