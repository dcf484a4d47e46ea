"""The mixed-integer program of the coreset paper's equation 19, on HiGHS."""

import numpy as np
import scipy

from xpc.coresets.greedy import greedy, member_losses
from xpc.coresets.problem import Choice, Problem
from xpc.errors import InputError
from xpc.kernels.coresets.paths import weight_bounds

MAX_ROWS = 5_000
MAX_CELLS = 500_000


def solve_milp(problem: Problem, size: int, seconds: float) -> Choice:
    """The most loss that `size` rows can carry without exceeding any edge's count."""
    merged, firsts, groups = problem.merged
    count, circuit = len(firsts), merged.incidence.circuit
    cells = count * len(circuit.structure.cardinalities) * len(circuit.members)
    if count > MAX_ROWS or cells > MAX_CELLS:
        raise InputError(
            f"method='milp' takes at most {MAX_ROWS:,} distinct rows and {MAX_CELLS:,} cells "
            f"(rows x columns x members); here are {count:,} and {cells:,}. Use method='match'"
        )
    paths, losses = merged.incidence.sparse(), member_losses(merged)
    if not paths.nnz:
        return problem.lossless()._replace(gap=0.0)
    # The solver's tolerances are absolute, so weights are measured in typical rows.
    unit = float(np.median(merged.weights))
    counts = problem.counts / unit
    bounds = weight_bounds(merged.incidence.paths(), np.append(counts, np.inf))
    # The variables are the weights, then a switch for each.
    matrix = scipy.sparse.block_array(
        [
            [paths.T.astype(float), None],
            [scipy.sparse.eye_array(count), -scipy.sparse.diags_array(bounds)],
            [None, np.ones((1, count))],
        ]
    )
    result = scipy.optimize.milp(
        np.concatenate([-losses, np.zeros(count)]),
        constraints=scipy.optimize.LinearConstraint(
            matrix, ub=np.concatenate([counts, np.zeros(count), [size]])
        ),
        integrality=np.repeat([0, 1], count),
        bounds=scipy.optimize.Bounds(0, np.concatenate([bounds, np.ones(count)])),
        options={"time_limit": seconds, "mip_rel_gap": 0},
    )
    # HiGHS takes no starting point, and out of time it may not have reached the greedy one.
    best = greedy(problem, size)
    carried = float(best.weights @ losses[groups[best.positions]])
    if result.x is not None and -result.fun * unit > carried:
        rows = np.flatnonzero((result.x[count:] > 0.5) & (result.x[:count] > 1e-9))
        best = Choice(firsts[rows], result.x[rows] * unit)
        carried = float(best.weights @ losses[rows])
    most = float(merged.weights @ losses)
    if result.get("mip_dual_bound") is not None:
        most = min(most, -result.mip_dual_bound * unit)
    gap = max(0.0, 1 - carried / most) if most > 0 else 0.0
    return Choice(best.positions, best.weights, result.status != 0, gap)
