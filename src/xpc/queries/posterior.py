"""The posterior of every value of every column, in one pass up and one down."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from xpc._parallel import SERIAL, Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import NO_COUNTS, blocks, finish, pass_block_size, pass_nanoseconds
from xpc.kernels.packing import Rows, frozen
from xpc.kernels.passes import NO_FACTORS, flow_rows

Result = TypeVar("Result")
# A block's posteriors should stay in the second-level cache while every tree adds to them.
_BLOCK_VALUES = 1 << 18


def value_ranges(cardinalities: np.ndarray) -> list[slice]:
    """Where each column's values lie among those of all columns."""
    ends = np.cumsum(cardinalities).tolist()
    return [slice(start, end) for start, end in zip([0, *ends[:-1]], ends, strict=True)]


def map_posteriors(
    circuit: Circuit,
    rows: Rows,
    use: Callable[[slice, np.ndarray, np.ndarray], Result],
    workers: Workers = SERIAL,
    factors: np.ndarray = NO_FACTORS,
) -> Iterator[Result]:
    """Yield `use(block, posteriors, scores)` for each block of rows.

    Posteriors are (values, rows), and all zero for a row that is impossible.
    """
    circuit.require_marginals()
    root, values = circuit.structure.root, int(rows.cardinalities.sum())
    size = min(
        pass_block_size(circuit.arrays, 2 * root + 2), 64 * max(4, _BLOCK_VALUES // values // 64)
    )
    ones = frozen(np.ones(size))

    def run(block: slice) -> Result:
        count = block.stop - block.start
        found, scores = np.zeros((values, count + -count % 64)), np.empty(count)
        flow_rows(
            circuit.arrays, 0, root, rows.bits[block], rows.gap_words()[block], factors[block],
            ones, NO_COUNTS, found, scores,
        )  # fmt: skip
        return use(block, found[:, :count], scores)

    nanoseconds = 3 * pass_nanoseconds(circuit, rows)
    return workers.map(run, blocks(len(rows), size), "Inferring", nanoseconds)


def posteriors(
    circuit: Circuit,
    rows: Rows,
    workers: Workers = SERIAL,
    factors: np.ndarray = NO_FACTORS,
    wanted: slice = slice(None),
) -> tuple[np.ndarray, np.ndarray]:
    """The (values, rows) posteriors of the `wanted` values, and the rows' log-probabilities."""
    height = len(range(rows.cardinalities.sum())[wanted])
    found, scores = np.empty((height, len(rows))), np.empty(len(rows))

    def keep(block: slice, own: np.ndarray, own_scores: np.ndarray) -> None:
        nonlocal found, scores
        if own.shape == found.shape:
            found, scores = own, own_scores
        else:
            found[:, block], scores[block] = own[wanted], own_scores

    finish(map_posteriors(circuit, rows, keep, workers, factors))
    return found, scores
