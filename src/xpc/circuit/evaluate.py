"""Scoring, counting and completing rows: the choice of kernel, in blocks, on threads."""

from collections.abc import Iterator

import numpy as np

from xpc._parallel import SERIAL, Workers
from xpc.circuit.circuit import Circuit, Mixture
from xpc.kernels.complete import FLOOR, count_complete, score_complete
from xpc.kernels.packing import MISSING, Rows, frozen, pack_codes
from xpc.kernels.passes import NO_FACTORS, Arrays, fill_rows, flow_rows, score_rows

UNIT_WEIGHTS = frozen(np.empty(0))
NO_COUNTS, NO_MARGINALS = np.empty(0), np.empty((0, 0))
# A block's planes should fit the second-level cache, and its nodes' values the third.
_PLANE_WORDS, _NODE_VALUES = 1 << 15, 1 << 22
# Compiled code ignores Ctrl-C, so one call should not visit more table entries than this.
_ENTRIES_PER_CALL = 1 << 32
_TERMS_PER_SHARE, _MOST_SHARES = 5, 8


def blocks(count: int, size: int) -> list[slice]:
    """Consecutive slices that cover `count` rows."""
    return [slice(first, min(count, first + size)) for first in range(0, count, size)]


def _whole_words(rows: float, most: int) -> int:
    return int(min(most, max(64, rows // 64 * 64)))


def complete_block_size(rows: Rows) -> int:
    """Rows in one call of a kernel for complete rows."""
    return _whole_words(max(512, _PLANE_WORDS / rows.bits.shape[1]), 4096)


def pass_block_size(arrays: Arrays, nodes: int) -> int:
    """Rows in one call of a general pass over this many nodes."""
    entries = len(arrays.probabilities) * min(1, nodes / len(arrays.graph.kind))
    interruptible = _ENTRIES_PER_CALL / entries
    return _whole_words(min(_NODE_VALUES / nodes, interruptible), 1024)


def pass_nanoseconds(circuit: Circuit, rows: Rows) -> float:
    """Roughly how long a general pass takes."""
    return 0.1 * len(rows) * circuit.structure.n_parameters


def log_likelihoods(circuit: Circuit, rows: Rows, workers: Workers = SERIAL) -> np.ndarray:
    """Each row's log-probability, with unobserved cells summed out."""
    circuit.require_marginals()
    count, plain, hidden = len(rows), circuit.plain_terms, circuit.hidden_terms
    size, shares = complete_block_size(rows), [plain]
    if rows.gaps is None and not len(hidden.parts):
        nanoseconds = count * len(plain.parts) * (10 + 5 * rows.bits.shape[1])
        shares = _shares(plain)
    else:
        nanoseconds = pass_nanoseconds(circuit, rows)
        size = min(size, 2 * pass_block_size(circuit.arrays, circuit.structure.root + 1))
    # A row's score does not depend on its block, so blocks may follow the threads.
    least_blocks = -(-workers.threads_for(nanoseconds) // len(shares))
    size = min(size, 64 * -(-count // (64 * least_blocks)))
    if count == 0 or (count <= size and len(shares) == 1):
        return _score_block(circuit, plain, rows)
    tasks = [(block, share) for block in blocks(count, size) for share in shares]
    scores = workers.map(
        lambda task: _score_block(circuit, task[1], rows.take(task[0])),
        tasks,
        "Scoring",
        nanoseconds,
    )
    return np.concatenate([_log_sum(own) for own in zip(*[scores] * len(shares), strict=True)])


def _shares(terms: Mixture) -> list[Mixture]:
    """Parts of a large mixture, which threads can score apart.

    A tree costs nearly as much for few rows as for a block, so splitting few rows gains little.
    The parts do not follow the threads, since they set the order of a sum.
    """
    count = len(terms.parts)
    if count < 2 * _TERMS_PER_SHARE:
        return [terms]
    size = max(_TERMS_PER_SHARE, -(-count // _MOST_SHARES))
    return [Mixture(terms.parts[own], terms.log_weights[own]) for own in blocks(count, size)]


def _log_sum(logs: tuple[np.ndarray, ...]) -> np.ndarray:
    if len(logs) == 1:
        return logs[0]
    top = np.max(logs, axis=0, initial=FLOOR)
    with np.errstate(divide="ignore"):
        return top + np.log(sum(np.exp(own - top) for own in logs))


def _score_block(circuit: Circuit, plain: Mixture, rows: Rows) -> np.ndarray:
    hidden = circuit.hidden_terms
    if not len(plain.parts):
        return score_terms(circuit.arrays, hidden, rows)
    scores = np.empty(len(rows))
    # Gaps read as zeros here. Scoring them along with the rest is cheaper than parting them.
    again = score_complete(
        circuit.structure.graph, circuit.support, circuit.probabilities,
        circuit.log_probabilities, plain.parts, plain.log_weights, rows.bits, scores,
    )  # fmt: skip
    if rows.gaps is not None:
        again = np.union1d(again, np.flatnonzero(rows.incomplete()))
    if len(again):
        scores[again] = score_terms(circuit.arrays, plain, rows.take(again))
    return (
        np.logaddexp(scores, score_terms(circuit.arrays, hidden, rows))
        if len(hidden.parts)
        else scores
    )


def score_terms(
    arrays: Arrays, terms: Mixture, rows: Rows, factors: np.ndarray = NO_FACTORS
) -> np.ndarray:
    """Log-probabilities by the general pass. `factors` weigh each value, row by row."""
    scores = np.empty(len(rows))
    span = np.max(terms.parts[:, 1] - terms.parts[:, 0]) + 1
    for block in blocks(len(rows), pass_block_size(arrays, span)):
        gaps = rows.gap_words()[block]
        score_rows(arrays, *terms, rows.bits[block], gaps, factors[block], scores[block])
    return scores


def count_rows(
    circuit: Circuit,
    rows: Rows,
    weights: np.ndarray | None,
    workers: Workers = SERIAL,
    jointly: bool = False,
) -> np.ndarray:
    """The weight of the rows that use each parameter.

    Where a row could take several paths, it is shared among them by its posterior. A row that
    the circuit rules out counts nowhere. Each member of an ensemble counts every row, unless
    `jointly` has them share it.
    """
    circuit.require_marginals()
    structure = circuit.structure
    members = [(0, structure.root)] if jointly else circuit.members
    starts, counts = structure.graph.parameter_start, np.zeros(structure.n_parameters)
    is_general = jointly or rows.gaps is not None or structure.hides[-1]
    size = 2048 if is_general else 8 * complete_block_size(rows)
    # Fixed blocks, added in order, keep the sums the same for any number of threads.
    tasks = [(member, block) for member in members for block in blocks(len(rows), size)]

    def count_task(task: tuple[tuple[int, int], slice]) -> np.ndarray:
        member, block = task
        chosen = UNIT_WEIGHTS if weights is None else frozen(weights[block])
        return _count_member(circuit, *member, rows.take(block), chosen)

    nanoseconds = len(rows) * len(members) * (10 + 5 * rows.bits.shape[1])
    if is_general:
        nanoseconds = pass_nanoseconds(circuit, rows)
    results = workers.map(count_task, tasks, "Counting", nanoseconds)
    for ((first, root), _), result in zip(tasks, results, strict=True):
        counts[starts[first] : starts[root + 1]] += result
    if circuit.is_ensemble and not jointly:
        shares = structure.parameters_of(structure.root)
        total = len(rows) if weights is None else weights.sum()
        counts[shares] = total * circuit.probabilities[shares]
    return counts


def _count_member(
    circuit: Circuit, first: int, root: int, rows: Rows, weights: np.ndarray
) -> np.ndarray:
    structure = circuit.structure
    starts = structure.graph.parameter_start
    counts = np.zeros(starts[root + 1] - starts[first])
    general = rows.incomplete() | structure.hides[root] | circuit.support.entangled[root]
    plain = np.flatnonzero(~general)
    for block in blocks(len(plain), complete_block_size(rows)):
        chosen = block if len(plain) == len(rows) else plain[block]
        forked = count_complete(
            structure.graph, circuit.support, circuit.probabilities, first, root,
            frozen(rows.bits[chosen]), frozen(weights[chosen]) if len(weights) else weights, counts,
        )  # fmt: skip
        general[plain[block][forked]] = True
    if general.any():
        chosen_weights = weights[general] if len(weights) else np.ones(general.sum())
        add_expected_counts(circuit.arrays, first, root, rows.take(general), chosen_weights, counts)
    return counts


def add_expected_counts(
    arrays: Arrays, first: int, root: int, rows: Rows, weights: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Add to `counts`, which start at node `first`, by the general pass; return the scores."""
    scores, weights = np.empty(len(rows)), frozen(weights)
    for block in blocks(len(rows), pass_block_size(arrays, 2 * (root - first + 1))):
        flow_rows(
            arrays, first, root, rows.bits[block], rows.gap_words()[block], NO_FACTORS,
            weights[block], counts, NO_MARGINALS, scores[block],
        )  # fmt: skip
    return scores


def fill_codes(
    circuit: Circuit,
    rows: Rows,
    keys: np.ndarray | None,
    workers: Workers = SERIAL,
    factors: np.ndarray = NO_FACTORS,
    alike: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Codes for every cell, and each row's value at the root.

    With a random key for each row, cells are drawn from the posterior; without, by max-product.
    `factors` is one row of weights on the values. Impossible rows come back as MISSING.
    """
    circuit.require_marginals()
    codes = np.full((len(rows), len(rows.cardinalities)), MISSING, np.int16)
    scores = np.empty(len(rows))
    maximise, keys = keys is None, frozen(np.zeros(len(rows)) if keys is None else keys, np.int64)

    def fill_block(block: slice) -> None:
        fill_rows(
            circuit.arrays, rows.bits[block], rows.gap_words()[block], factors, maximise, alike,
            keys[block], codes[block], scores[block],
        )  # fmt: skip

    size = 4096 if alike else pass_block_size(circuit.arrays, circuit.structure.root + 1)
    nanoseconds = 3.0 * codes.size + (0 if alike else pass_nanoseconds(circuit, rows))
    finish(workers.map(fill_block, blocks(len(rows), size), "Filling", nanoseconds))
    return codes, scores


def finish(steps: Iterator[None]) -> None:
    """Run steps that work in place."""
    for _ in steps:
        pass


def unobserved(count: int, cardinalities: np.ndarray) -> Rows:
    """Rows of which nothing is known."""
    row = pack_codes(np.full((1, len(cardinalities)), MISSING), cardinalities)
    return row.take(np.zeros(count, np.intp))


def random_keys(rng: np.random.Generator, count: int) -> np.ndarray:
    """A key for each row of `fill_codes`."""
    return rng.integers(np.iinfo(np.int64).max, size=count)
