"""Scoring, counting and filling rows: the choice of kernel, in blocks, on threads."""

from collections.abc import Iterator

import numpy as np

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.general_pass import NO_FACTORS, NO_LEAVES, Mixture, fill_rows, flow_rows, pass_up
from xpc.circuit.leaf_pass import LeafPass, leaf_block_size
from xpc.circuit.leaves.base import Factors
from xpc.circuit.scalar import count_parameters
from xpc.kernels.circuit.complete import FLOOR, count_complete, score_complete
from xpc.kernels.circuit.passes import Arrays
from xpc.kernels.rows.packing import MISSING, Detail, Rows, frozen, pack_codes
from xpc.schema.column import greatest, pick

UNIT_WEIGHTS = frozen(np.empty(0))
NO_COUNTS, NO_MARGINALS = np.empty(0), np.empty((0, 0))
# A block's planes should fit the second-level cache, and its nodes' values the third.
_PLANE_WORDS, _NODE_VALUES = 1 << 15, 1 << 22
# Compiled code ignores Ctrl-C, so one call should not visit more table entries than this.
_ENTRIES_PER_CALL = 1 << 32
_TERMS_PER_SHARE, _MOST_SHARES = 5, 8
# Repeated rows are scored once, if the first few show that there are many.
_PROBED_ROWS, _MOST_DISTINCT = 1024, 0.8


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
    interruptible = _ENTRIES_PER_CALL / max(entries, 1)
    return _whole_words(min(_NODE_VALUES / nodes, interruptible), 1024)


def pass_nanoseconds(circuit: Circuit, rows: Rows) -> float:
    """Roughly how long a general pass takes."""
    return 0.1 * len(rows) * count_parameters(circuit)


def log_likelihoods(circuit: Circuit, rows: Rows, workers: Workers = SERIAL) -> np.ndarray:
    """Each row's log-probability, with unobserved cells summed out."""
    circuit.require_marginals()
    if len(rows) > 2 * _PROBED_ROWS and rows.detail is None and _is_costly(circuit, rows):
        probed = rows.take(slice(_PROBED_ROWS)).distinct()[0]
        if len(probed) < _MOST_DISTINCT * _PROBED_ROWS:
            firsts, groups = rows.distinct()
            return _score_blocks(circuit, rows.take(firsts), workers).take(groups)
    return _score_blocks(circuit, rows, workers)


def _is_costly(circuit: Circuit, rows: Rows) -> bool:
    """Whether scoring a row takes much longer than looking for its twin."""
    is_general = rows.missing is not None or circuit.structure.hides[-1]
    return is_general or circuit.structure.root > 100 * rows.bits.shape[1]


def _score_blocks(circuit: Circuit, rows: Rows, workers: Workers) -> np.ndarray:
    count, plain, latent = len(rows), circuit.plain_terms, circuit.latent_terms
    size, shares = complete_block_size(rows), [plain]
    if rows.missing is None and not len(latent.parts):
        nanoseconds = count * len(plain.parts) * (10 + 5 * rows.bits.shape[1])
        shares = _shares(plain)
    else:
        nanoseconds = pass_nanoseconds(circuit, rows)
        size = min(size, 2 * pass_block_size(circuit.arrays, circuit.structure.root + 1))
        size = min(size, leaf_block_size(circuit))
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
    return np.concatenate([_log_sum(parts) for parts in zip(*[scores] * len(shares), strict=True)])


def _shares(terms: Mixture) -> list[Mixture]:
    """Parts of a large mixture, which threads can score apart.

    A tree costs nearly as much for few rows as for a block, so splitting few rows gains little.
    The parts do not follow the threads, since they set the order of a sum.
    """
    count = len(terms.parts)
    if count < 2 * _TERMS_PER_SHARE:
        return [terms]
    size = max(_TERMS_PER_SHARE, -(-count // _MOST_SHARES))
    return [Mixture(terms.parts[block], terms.log_weights[block]) for block in blocks(count, size)]


def _log_sum(logs: tuple[np.ndarray, ...]) -> np.ndarray:
    if len(logs) == 1:
        return logs[0]
    top = np.max(logs, axis=0, initial=FLOOR)
    with np.errstate(divide="ignore"):
        return top + np.log(sum(np.exp(term - top) for term in logs))


def sum_paths(
    circuit: Circuit, terms: Mixture, bits: np.ndarray, entries: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The total of `entries` along each row's path, and the rows that fork, which have none."""
    totals, (graph, support, probabilities) = np.empty(len(bits)), circuit.arrays[:3]
    return totals, score_complete(graph, support, probabilities, entries, *terms, bits, totals)


def score_one_path(circuit: Circuit, bits: np.ndarray) -> np.ndarray | None:
    """`log_likelihoods` of a few complete rows, at less cost; None unless each takes one path."""
    circuit.require_marginals()
    if len(circuit.plain_terms.parts) != 1 or len(circuit.latent_terms.parts):
        return None
    scores, forked = sum_paths(circuit, circuit.plain_terms, bits, circuit.log_probabilities)
    return None if len(forked) else scores


def _score_block(circuit: Circuit, plain: Mixture, rows: Rows) -> np.ndarray:
    latent, leaves = circuit.latent_terms, LeafPass(circuit, rows).lines
    if not len(plain.parts):
        return score_terms(circuit.arrays, latent, rows, leaves=leaves)
    # Missing cells read as zeros here. Scoring them with the rest is cheaper than parting them.
    scores, again = sum_paths(circuit, plain, rows.bits, circuit.log_probabilities)
    if rows.missing is not None:
        again = np.union1d(again, np.flatnonzero(rows.incomplete()))
    if len(again):
        scores[again] = score_terms(circuit.arrays, plain, rows.take(again))
    if not len(latent.parts):
        return scores
    return np.logaddexp(scores, score_terms(circuit.arrays, latent, rows, leaves=leaves))


def score_terms(
    arrays: Arrays,
    terms: Mixture,
    rows: Rows,
    factors: np.ndarray = NO_FACTORS,
    leaves: np.ndarray = NO_LEAVES,
) -> np.ndarray:
    """Log-probabilities by the general pass. `factors` weigh each value, row by row."""
    scores = np.empty(len(rows))
    span = np.max(terms.parts[:, 1] - terms.parts[:, 0]) + 1
    for block in blocks(len(rows), pass_block_size(arrays, span)):
        evidence = rows.take(block), factors[block], leaves[:, block].copy()
        scores[block] = pass_up(arrays, terms, *evidence)[0]
    return scores


def count_rows(
    circuit: Circuit,
    rows: Rows,
    weights: np.ndarray | None,
    workers: Workers = SERIAL,
    jointly: bool = False,
) -> np.ndarray:
    """The weight of the rows that use each parameter, then the statistics of each leaf.

    Where a row could take several paths, it is shared among them by its posterior. A row that
    the circuit rules out counts nowhere. Each member of an ensemble counts every row, unless
    `jointly` has them share it.
    """
    circuit.require_marginals()
    structure = circuit.structure
    members = [(0, structure.root)] if jointly else circuit.members
    counts = np.zeros(circuit.statistics_start[-1])
    is_general = jointly or rows.missing is not None or structure.hides[-1]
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
        of_nodes, of_leaves = _spans(circuit, first, root)
        counts[of_nodes] += result[: of_nodes.stop - of_nodes.start]
        counts[of_leaves] += result[of_nodes.stop - of_nodes.start :]
    if circuit.is_ensemble and not jointly:
        shares = structure.parameters_of(structure.root)
        total = len(rows) if weights is None else weights.sum()
        counts[shares] = total * circuit.probabilities[shares]
    return counts


def _spans(circuit: Circuit, first: int, root: int) -> tuple[slice, slice]:
    """Where a part's counts lie, and where its leaves' statistics."""
    graph, ends = circuit.structure.graph, [first, root + 1]
    of_leaves = circuit.statistics_start[graph.leaf_start[ends]]
    return slice(*graph.parameter_start[ends]), slice(*of_leaves)


def _count_with_leaves(
    circuit: Circuit, first: int, root: int, rows: Rows, weights: np.ndarray
) -> np.ndarray:
    of_nodes, of_leaves = _spans(circuit, first, root)
    counts, statistics = (np.zeros(span.stop - span.start) for span in (of_nodes, of_leaves))
    by_leaf = np.split(statistics, (circuit.statistics_start[1:] - of_leaves.start).clip(0))
    weights = weights if len(weights) else frozen(np.ones(len(rows)))
    size = min(leaf_block_size(circuit), pass_block_size(circuit.arrays, 2 * (root - first + 1)))
    for block in blocks(len(rows), size):
        batch = rows.take(block)
        leaves = LeafPass(circuit, batch, (), first, root)
        evidence = batch, NO_FACTORS, leaves.lines
        flow_rows(circuit.arrays, first, root, *evidence, weights[block], counts, NO_MARGINALS)
        leaves.add_statistics(by_leaf)
    return np.append(counts, statistics)


def _count_member(
    circuit: Circuit, first: int, root: int, rows: Rows, weights: np.ndarray
) -> np.ndarray:
    structure = circuit.structure
    if structure.graph.leaf_start[first] < structure.graph.leaf_start[root + 1]:
        return _count_with_leaves(circuit, first, root, rows, weights)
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
) -> None:
    """Add to `counts`, which start at node `first`, by the general pass."""
    weights = frozen(weights)
    for block in blocks(len(rows), pass_block_size(arrays, 2 * (root - first + 1))):
        evidence = rows.take(block), NO_FACTORS, NO_LEAVES
        flow_rows(arrays, first, root, *evidence, weights[block], counts, NO_MARGINALS)


def fill_codes(
    circuit: Circuit,
    rows: Rows,
    keys: np.ndarray | None,
    workers: Workers = SERIAL,
    factors: np.ndarray = NO_FACTORS,
    alike: bool = False,
    box: Factors | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Fine codes for every cell, and each row's value at the root. See `Schema.fine`.

    With a random key for each row, cells are drawn from the posterior; without, by max-product.
    `factors` is one row of weights on the values, and `box` the same for leaves, if the rows are
    `alike`. Impossible rows come back as MISSING.
    """
    circuit.require_marginals()
    codes = np.full((len(rows), len(rows.cardinalities)), MISSING, np.int16)
    scores = np.empty(len(rows))
    maximise, keys = keys is None, frozen(np.zeros(len(rows)) if keys is None else keys, np.int64)
    shared = LeafPass(circuit, rows.take(slice(1)), [box] if box else ()) if alike else None

    def fill_block(block: slice) -> None:
        batch = rows.take(block)
        leaves = shared or LeafPass(circuit, batch)
        marks = leaves.lines + np.zeros(len(batch))
        scores[block] = fill_rows(
            circuit.arrays, batch, factors, marks, maximise, alike, keys[block], codes[block]
        )
        if circuit.leaves:
            rng = None if maximise else np.random.default_rng(keys[block.start])
            _refine_codes(circuit, codes[block], box or {}, rng)
            leaves.fill(marks, rng, codes[block])

    if alike:
        size = 1 << 16 if circuit.leaves else 4096
    else:
        size = pass_block_size(circuit.arrays, circuit.structure.root + 1)
        size = min(size, leaf_block_size(circuit))
    nanoseconds = 3.0 * codes.size + (0 if alike else pass_nanoseconds(circuit, rows))
    finish(workers.map(fill_block, blocks(len(rows), size), "Filling", nanoseconds))
    return codes, scores


def _refine_codes(
    circuit: Circuit, codes: np.ndarray, box: Factors, rng: np.random.Generator | None
) -> None:
    """Replace the codes that trees chose with fine codes within them."""
    for j in np.flatnonzero((codes >= 0).any(axis=0)).tolist():
        (owners, shares, _), observed = circuit.nesting(j), codes[:, j] >= 0
        if rng is None:
            codes[observed, j] = greatest(owners, shares)[codes[observed, j]]
        else:
            shares = shares * box[j].factor if j in box else shares
            codes[observed, j] = pick(owners, shares, codes[observed, j], rng)


def drawn_rows(circuit: Circuit, count: int, workers: Workers = SERIAL) -> Rows:
    """Rows drawn from a circuit, always the same. Positions are left unknown."""
    sizes, keys = circuit.structure.cardinalities, random_keys(np.random.default_rng(0), count)
    fine, _ = fill_codes(circuit, unobserved(count, sizes), keys, workers, alike=True)
    return rows_of(circuit, fine)


def rows_of(circuit: Circuit, fine: np.ndarray, positions: np.ndarray | None = None) -> Rows:
    """The complete rows of these fine codes, with the positions that are known."""
    codes = np.column_stack([circuit.nesting(j).codes[column] for j, column in enumerate(fine.T)])
    positions = np.full(fine.shape, np.nan) if positions is None else positions
    detail = Detail(frozen(fine, np.int16), positions) if circuit.leaves else None
    return pack_codes(codes, circuit.structure.cardinalities, detail)


def finish(steps: Iterator[None]) -> None:
    """Run steps that work in place."""
    for _ in steps:
        pass


def unobserved(count: int, cardinalities: np.ndarray) -> Rows:
    """Rows of which nothing is known."""
    row = pack_codes(np.full((1, len(cardinalities)), MISSING), cardinalities)
    return row.take(np.zeros(count, np.intp))


def with_masked(rows: Rows, is_masked: np.ndarray) -> Rows:
    """A copy of the rows for each line of a (copies, columns) mask, with those cells unobserved."""

    def hide(cells: np.ndarray, blank: float) -> np.ndarray:
        return np.where(is_masked[:, None], blank, cells).reshape(-1, is_masked.shape[1])

    detail = rows.detail and Detail(
        frozen(hide(rows.detail.fine, MISSING), np.int16), hide(rows.detail.positions, np.nan)
    )
    return pack_codes(hide(rows.codes(), MISSING), rows.cardinalities, detail)


def random_keys(rng: np.random.Generator, count: int) -> np.ndarray:
    """A key for each row of `fill_codes`."""
    return rng.integers(np.iinfo(np.int64).max, size=count)
