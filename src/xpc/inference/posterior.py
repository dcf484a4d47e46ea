"""The posterior of every value of every column, in one pass up and one down."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import NO_COUNTS, blocks, finish, pass_block_size, pass_nanoseconds
from xpc.circuit.general_pass import NO_FACTORS, flow_rows
from xpc.circuit.leaf_pass import LeafPass, leaf_block_size
from xpc.circuit.leaves.base import Factors
from xpc.circuit.leaves.functions import Functions
from xpc.kernels.rows.packing import Rows, frozen

Result = TypeVar("Result")
# A block's posteriors should stay in the second-level cache while every tree adds to them.
_BLOCK_VALUES = 1 << 18


def value_ranges(cardinalities: np.ndarray) -> list[slice]:
    """Where each column's values lie among those of all columns."""
    ends = np.cumsum(cardinalities).tolist()
    return [slice(start, end) for start, end in zip([0, *ends[:-1]], ends, strict=True)]


def _map_flows(
    circuit: Circuit,
    rows: Rows,
    use: Callable[[slice, np.ndarray, LeafPass, np.ndarray], Result],
    workers: Workers,
    factors: np.ndarray,
    boxes: Sequence[Factors],
) -> Iterator[Result]:
    """Yield `use(block, the trees' share of the posteriors, the leaves, scores)` for each block."""
    circuit.require_marginals()
    root, values = circuit.structure.root, int(rows.cardinalities.sum())
    size = min(pass_block_size(circuit.arrays, 2 * root + 2), leaf_block_size(circuit))
    size = min(size, 64 * max(4, _BLOCK_VALUES // values // 64))
    ones = frozen(np.ones(size))

    def run(block: slice) -> Result:
        batch = rows.take(block)
        count, leaves = len(batch), LeafPass(circuit, batch, boxes[block])
        found = np.zeros((values, count + -count % 64))
        scores = flow_rows(
            circuit.arrays, 0, root, batch, factors[block], leaves.lines, ones, NO_COUNTS, found
        )
        return use(block, found[:, :count], leaves, scores)

    nanoseconds = 3 * pass_nanoseconds(circuit, rows)
    return workers.map(run, blocks(len(rows), size), "Inferring", nanoseconds)


def map_posteriors(
    circuit: Circuit,
    rows: Rows,
    use: Callable[[slice, np.ndarray, np.ndarray], Result],
    workers: Workers = SERIAL,
    factors: np.ndarray = NO_FACTORS,
    wanted: slice = slice(None),
    boxes: Sequence[Factors] = (),
) -> Iterator[Result]:
    """Yield `use(block, posteriors, scores)` for each block of rows.

    Posteriors are (wanted values, rows), and all zero for a row that is impossible. `boxes` are
    the `factors` of each row as leaves take them.
    """
    ranges = value_ranges(rows.cardinalities) if circuit.leaves else []
    asked = {
        j: Functions.of_codes(circuit.nesting(j))
        for j, span in enumerate(ranges)
        if span.start in range(ranges[-1].stop)[wanted]
    }

    def add_leaves(block: slice, found: np.ndarray, leaves: LeafPass, scores: np.ndarray) -> Result:
        for j, shares in leaves.expect(asked).items():
            found[ranges[j]] += shares.T
        return use(block, found[wanted], scores)

    return _map_flows(circuit, rows, add_leaves, workers, factors, boxes)


def posteriors(
    circuit: Circuit,
    rows: Rows,
    workers: Workers = SERIAL,
    factors: np.ndarray = NO_FACTORS,
    wanted: slice = slice(None),
    boxes: Sequence[Factors] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """The (values, rows) posteriors of the `wanted` columns' values, and the rows' scores."""
    height = len(range(rows.cardinalities.sum())[wanted])
    found, scores = np.empty((height, len(rows))), np.empty(len(rows))

    def keep(block: slice, part: np.ndarray, part_scores: np.ndarray) -> None:
        nonlocal found, scores
        if part.shape == found.shape:
            found, scores = part, part_scores
        else:
            found[:, block], scores[block] = part, part_scores

    finish(map_posteriors(circuit, rows, keep, workers, factors, wanted, boxes))
    return found, scores


def map_expectations(
    circuit: Circuit,
    rows: Rows,
    asked: Mapping[int, Functions],
    use: Callable[[slice, dict[int, np.ndarray], np.ndarray], Result],
    workers: Workers = SERIAL,
    factors: np.ndarray = NO_FACTORS,
    boxes: Sequence[Factors] = (),
) -> Iterator[Result]:
    """Yield `use(block, expectations, scores)`: by asked column, a (rows, functions) array."""
    ranges = value_ranges(rows.cardinalities)

    def answer(block: slice, found: np.ndarray, leaves: LeafPass, scores: np.ndarray) -> Result:
        if not circuit.leaves:
            return use(block, {j: f.under(found[ranges[j]].T) for j, f in asked.items()}, scores)
        answers = leaves.expect(asked)
        for j, functions in asked.items():
            of_rows = [box.get(j) for box in boxes[block]]
            answers[j] += _under_codes(functions, found[ranges[j]].T, of_rows)
            observed = np.flatnonzero(leaves.detail.fine[:, j] >= 0)
            answers[j][observed] = functions.at(leaves.detail.fine[observed, j])
        return use(block, answers, scores)

    return _map_flows(circuit, rows, answer, workers, factors, boxes)


def _under_codes(
    functions: Functions, posteriors: np.ndarray, factors: list[Functions | None]
) -> np.ndarray:
    """Expectations under posteriors of codes. Within a code, only a row's factor matters."""
    codes, shares, _ = functions.nesting
    if not any(factors):
        if functions.values is None:
            return posteriors[:, codes] * shares
        return posteriors @ functions.by_code
    spread = np.empty((len(factors), len(codes)))
    for line, posterior, factor in zip(spread, posteriors, factors, strict=True):
        line[:] = shares if factor is None else shares * factor.factor
        line *= (posterior / np.maximum(np.bincount(codes, line), 1e-300))[codes]
    return functions.under(spread)
