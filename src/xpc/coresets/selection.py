"""From a pool of candidates to a coreset, by any method."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xpc.coresets.balance import balance
from xpc.coresets.exact import exact
from xpc.coresets.greedy import greedy, random_rows
from xpc.coresets.match import match
from xpc.coresets.milp import solve_milp
from xpc.coresets.pool import Pool
from xpc.coresets.problem import Choice, Problem
from xpc.coresets.uniform import uniform
from xpc.errors import warn

METHODS = ("balance", "match", "greedy", "milp", "random", "random_weights", "uniform", "exact")
# The others need every row as a candidate, and one path for each.
GENERAL_METHODS = ("balance", "match", "uniform")


@dataclass(frozen=True, eq=False)
class Coreset:
    """Weighted rows that stand in for a table. L is the model's negative log-likelihood.

    Attributes
    ----------
    indices : the rows' positions in the table, ascending.
    weights : their positive weights.
    rows : the rows themselves, in the form of the table.
    objective : |L(table) - L(coreset)| at the model's parameters.
    relative_error : the objective over L(table).
    error_bound : a proven limit of the relative error for any parameters of the circuit; None
        unless it is deterministic and the rows are complete.
    stopped_early : whether the method ran out of usable rows, or of time.
    gap : for "milp", the share by which the loss carried may fall short of the best possible.
    """

    indices: np.ndarray = field(repr=False)
    weights: np.ndarray = field(repr=False)
    rows: Any = field(repr=False)
    objective: float
    relative_error: float
    error_bound: float | None
    stopped_early: bool = False
    gap: float | None = None

    def __len__(self) -> int:
        return len(self.indices)


def select(
    pool: Pool,
    problem: Problem,
    size: int,
    rng: np.random.Generator,
    method: str,
    seconds: float = 0.0,
) -> Coreset:
    """The coreset of a pool's problem, judged against all the rows."""
    choice = choose(problem, size, rng, method, seconds)
    kept, circuit = pool.keep(problem, choice), problem.incidence.circuit
    objective = abs(pool.loss - float(kept.weights @ kept.losses))
    error, bound = objective / pool.loss if pool.loss > 0 else 0.0, None
    # Only then is the loss linear in the counts, whatever the parameters.
    if pool.is_complete and not circuit.leaves and circuit.is_deterministic:
        counts = problem.incidence.take(choice.positions).counts(choice.weights)
        misses, used = np.abs(pool.counts - counts), pool.counts > 0
        bound = float(np.max(misses[used] / pool.counts[used], initial=0))
    # With nothing left to gain, stopping is no shortfall.
    if stopped := choice.stopped_early and error > 1e-9:
        warn(f"method={method!r} stopped early, {_reason_to_stop(choice, size)}", stacklevel=3)
    (rows,) = kept.tables
    return Coreset(kept.indices, kept.weights, rows, objective, error, bound, stopped, choice.gap)


def choose(
    problem: Problem, size: int, rng: np.random.Generator, method: str, seconds: float = 0.0
) -> Choice:
    """At most `size` of the problem's rows."""
    if method not in GENERAL_METHODS:
        problem.require_one_path(method)
    merged, firsts, _ = problem.merged
    if method == "exact":
        return exact(problem)
    fits_whole = size >= len(firsts) and problem.holds_all
    if method == "balance":
        # A new model would tell apart the numbers that share a code in this one.
        is_lossless = fits_whole and not problem.is_number.any()
        return problem.lossless() if is_lossless else balance(problem, size, rng)
    if method == "match":
        if fits_whole:
            return problem.lossless()
        choice = match(merged.incidence, merged.weights, problem.counts, size, rng)
        return choice._replace(positions=firsts[choice.positions])
    if size >= len(problem.weights):
        return problem.lossless()._replace(gap=0.0 if method == "milp" else None)
    if method == "uniform":
        return uniform(problem.weights, size, rng)
    if method == "greedy":
        return greedy(problem, size)
    if method == "milp":
        return solve_milp(problem, size, seconds)
    return random_rows(problem, size, rng, scaled=method == "random_weights")


def _reason_to_stop(choice: Choice, size: int) -> str:
    if choice.gap is not None:
        return f"as its solver failed or reached the time limit, with a gap of {choice.gap:.2%}"
    return (
        f"after {len(choice.positions):,} of {size:,} rows: every other row uses an edge "
        "whose count is spent. method='match' does not stall"
    )
