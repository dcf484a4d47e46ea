"""EM on small batches of rows, stopped early on held-out ones."""

from collections.abc import Callable, Iterator

import numpy as np

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import add_expected_counts, count_rows
from xpc.kernels.circuit.graph import SUM, normalise
from xpc.kernels.rows.packing import Rows, frozen
from xpc.learn.em import mean_score, refine
from xpc.learn.training import Training

BATCH_ROWS = 256
_FIRST_RATE, _LAST_RATE = 0.9, 0.05
_CHECKS, _PATIENCE = 12, 2
_HELD_OUT_SHARE, _HELD_OUT_ROWS = 0.1, 5000
# Steps on all the rows remove the noise that the last batches leave.
_FULL_STEPS = 4
# A short table still needs some steps in each pass, and a long one has no use for all its rows.
_BATCHES_PER_PASS = (2, 100)


def learn_by_batches(
    training: Training,
    valid: Training | None,
    start: Callable[[Training], Circuit],
    passes: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Circuit:
    """Train the circuit that `start` makes. Rows held out for want of `valid` count at the end."""
    training = training.merged()
    training, judges, held_out = training.hold_out(valid, _HELD_OUT_SHARE, _HELD_OUT_ROWS, rng)
    batches = passes * int(np.clip(len(training.rows) / BATCH_ROWS, *_BATCHES_PER_PASS))
    circuit = anneal(start(training), training, judges, batches, rng, workers)
    circuit = refine(circuit, training, judges, _FULL_STEPS, workers)
    if held_out is None:
        return circuit
    more = count_rows(circuit, held_out.rows, held_out.weights, workers)
    return circuit.with_counts(circuit.counts + more)


def anneal(
    circuit: Circuit,
    training: Training,
    valid: Training,
    batches: int,
    rng: np.random.Generator,
    workers: Workers = SERIAL,
) -> Circuit:
    """The best circuit on `valid`, as the counts follow each batch at a falling rate."""
    structure, arrays = circuit.structure, circuit.arrays
    counts, prior = circuit.counts, circuit.prior
    has_sums = SUM in structure.graph.kind
    best, best_score, misses = circuit, -np.inf, 0
    steps = workers.track(_batches(training, batches, rng), batches, "Learning")
    for step, (rows, weights) in enumerate(steps, 1):
        expected = np.zeros(len(counts))
        add_expected_counts(arrays, 0, structure.root, rows, weights, expected)
        rate = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** (step / batches)
        counts = frozen(counts + rate * (expected - counts))
        probabilities = frozen(normalise(structure.group_start, counts, prior, prior))
        arrays = arrays._replace(probabilities=probabilities)
        if has_sums:  # trees read no logs
            arrays = arrays._replace(log_probabilities=frozen(np.log(probabilities)))
        if step * _CHECKS % batches < _CHECKS:
            circuit = Circuit.from_counts(structure, counts, prior)
            score = mean_score(circuit, valid, workers.quiet())
            misses += 1
            if score > best_score:
                best, best_score, misses = circuit, score, 0
            if misses > _PATIENCE:
                break
    return best


def _batches(
    training: Training, count: int, rng: np.random.Generator
) -> Iterator[tuple[Rows, np.ndarray]]:
    """Batches whose weights stand for all the rows. A heavy row is in every one."""
    weights = training.row_weights
    is_heavy = (weights > training.total_weight / BATCH_ROWS) | (len(weights) <= BATCH_ROWS)
    heavy, light = np.flatnonzero(is_heavy), np.flatnonzero(~is_heavy)
    per_epoch = max(1, round(len(light) / BATCH_ROWS))
    for step in range(count):
        if step % per_epoch == 0:
            parts = np.array_split(rng.permutation(light), per_epoch)
        part = parts[step % per_epoch]
        rows = training.rows.take(np.append(heavy, part))
        yield rows, np.append(weights[heavy], per_epoch * weights[part])
