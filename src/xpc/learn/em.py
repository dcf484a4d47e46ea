"""Expectation-maximisation."""

import numpy as np

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import count_rows, log_likelihoods, pass_nanoseconds
from xpc.learn.training import Training

_LEAST_GAIN, _PATIENCE = 1e-5, 2
_MOST_CYCLES, CONVERGING_WORK = 30, 1e9
# What a step costs in Python, in nanoseconds.
_STEP_WORK = 3e5
# Converged: a cycle raises the log-likelihood of all rows together by less than this.
_LEAST_NATS = 0.1


def refine(
    circuit: Circuit, training: Training, valid: Training, steps: int, workers: Workers
) -> Circuit:
    """The best circuit on `valid` along EM's way, which ends when it stops gaining there."""
    quiet = workers.quiet()
    best, best_score, misses = circuit, mean_score(circuit, valid, quiet), 0
    for _ in workers.track(range(steps), steps, "Refining"):
        counts = count_rows(circuit, training.rows, training.weights, quiet, jointly=True)
        circuit = circuit.with_counts(counts)
        score = mean_score(circuit, valid, quiet)
        misses = 0 if score > best_score + _LEAST_GAIN else misses + 1
        if score > best_score:
            best, best_score = circuit, score
        if misses == _PATIENCE:
            break
    return best


def mean_score(circuit: Circuit, rows: Training, workers: Workers = SERIAL) -> float:
    """The weighted mean log-probability."""
    return float(np.average(log_likelihoods(circuit, rows.rows, workers), weights=rows.weights))


def converge(
    circuit: Circuit, training: Training, workers: Workers, work: float = CONVERGING_WORK
) -> Circuit:
    """EM on the rows that have missing values, in cycles of two steps and a leap along their curve.

    Plain EM moves by the observed share of the way in each step, which is slow where most cells
    are missing. The leap is SQUAREM (Varadhan and Roland, 2008). `work` is in nanoseconds.
    """
    if training.rows.missing is None:
        return circuit
    quiet, incomplete = workers.quiet(), training.rows.incomplete()
    whole, partial = (training.take(m, training.row_weights[m]) for m in (~incomplete, incomplete))
    settled = count_rows(circuit, whole.rows, whole.weights, quiet)

    def step(start: Circuit) -> Circuit:
        return start.with_counts(settled + count_rows(start, partial.rows, partial.weights, quiet))

    # The start is good already, so a large circuit can do with one step.
    passes = work / (_STEP_WORK + pass_nanoseconds(circuit, partial.rows))
    circuit, score, cycles = step(circuit), -np.inf, int(min(passes / 3, _MOST_CYCLES))
    for _ in workers.track(range(cycles), cycles, "Learning from missing values"):
        second = step(first := step(circuit))
        leapt = step(circuit.with_counts(_leap(circuit.counts, first.counts, second.counts)))
        scores = [mean_score(candidate, training, quiet) for candidate in (second, leapt)]
        circuit = leapt if scores[1] > scores[0] else second
        if (max(scores) - score) * training.observations < _LEAST_NATS:
            break
        score = max(scores)
    return circuit


def _leap(start: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    slope, bend = first - start, second - 2 * first + start
    length = np.sqrt((slope**2).sum() / max((bend**2).sum(), 1e-300)).clip(1, 1e4)
    leapt = start + 2 * length * slope + length**2 * bend
    return np.where(leapt * second > 0, leapt, second / 10)
