"""Algorithm 1 of the coreset paper, and its two random baselines."""

import numpy as np

from xpc.coresets.problem import Choice, Problem
from xpc.kernels.coresets.paths import pick_greedily, pick_in_order


def greedy(problem: Problem, size: int) -> Choice:
    """Take the row that gains most, with all the weight that it can bear.

    In a product-free circuit no two distinct rows share an edge, so this is the exact solution.
    """
    merged, firsts, _ = problem.merged
    paths, counts = merged.incidence.paths(), np.append(problem.counts, np.inf)
    # A row without edges, in a circuit that allows nothing else, is bounded by its own weight.
    if not paths.size:
        return problem.lossless()
    losses = merged.losses if len(merged.incidence.circuit.members) == 1 else member_losses(merged)
    rows, weights = pick_greedily(paths, counts, losses, size)
    return Choice(firsts[rows], weights, len(rows) < size)


def member_losses(problem: Problem) -> np.ndarray:
    """Each row's negative log-likelihood, added over the members of an ensemble."""
    return problem.incidence.dot(-problem.incidence.circuit.edge_log_weights)


def random_rows(problem: Problem, size: int, rng: np.random.Generator, scaled: bool) -> Choice:
    """Random rows with the weight of equation 10; if `scaled`, a uniform share of it."""
    merged, _, groups = problem.merged
    paths, counts = merged.incidence.paths(), np.append(problem.counts, np.inf)
    if not paths.size:
        return problem.lossless()
    order = np.argsort(rng.exponential(size=len(groups)) / problem.weights)
    shares = 1 - rng.random(size) if scaled else np.ones(size)
    chosen, weights = pick_in_order(paths, counts, groups[order], shares)
    return Choice(order[chosen], weights, len(chosen) < size)
