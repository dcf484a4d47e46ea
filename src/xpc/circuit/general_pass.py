"""One block of rows through the general passes: up, and then perhaps down.

`soft` weighs each value, row by row. `leaves` is as in `xpc.kernels.circuit.passes`.
"""

from typing import NamedTuple

import numpy as np

from xpc.kernels.circuit.passes import Arrays, choose_codes, score_rows, spread_flows
from xpc.kernels.rows.packing import Rows, frozen, on_cache_lines

NO_FACTORS = frozen(np.empty((0, 0)))
NO_LEAVES = np.empty((0, 0))


class Mixture(NamedTuple):
    """Some terms of a circuit that is read as one flat mixture."""

    parts: np.ndarray  # rows of (first node, root node)
    log_weights: np.ndarray

    @classmethod
    def of(cls, first: int, root: int) -> "Mixture":
        """One part alone."""
        return cls(frozen([[first, root]], np.int64), frozen([0.0]))


def pass_up(
    arrays: Arrays,
    terms: Mixture,
    rows: Rows,
    soft: np.ndarray = NO_FACTORS,
    leaves: np.ndarray = NO_LEAVES,
    maximise: bool = False,
    lines_per_node: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' log-probabilities in a mixture of parts, and the last part's node values."""
    starts, parts = arrays.graph.leaf_start, terms.parts
    # Kernels check no bounds.
    assert len(leaves) == starts[-1] or (starts[parts[:, 0]] == starts[parts[:, 1] + 1]).all()
    span = int((parts[:, 1] - parts[:, 0]).max()) + 1
    values = on_cache_lines((lines_per_node * span, len(rows) + -len(rows) % 64))
    scores, missing = np.empty(len(rows)), rows.missing_words()
    score_rows(arrays, *terms, rows.bits, missing, soft, leaves, maximise, values, scores)
    return scores, values


def flow_rows(
    arrays: Arrays,
    first: int,
    root: int,
    rows: Rows,
    soft: np.ndarray,
    leaves: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    marginals: np.ndarray,
) -> np.ndarray:
    """As `spread_flows`; returns the rows' log-probabilities."""
    # Flows share the values' allocation: two would be given back and faulted in on every call.
    scores, values = pass_up(arrays, Mixture.of(first, root), rows, soft, leaves, lines_per_node=2)
    evidence = rows.bits, rows.missing_words(), soft, leaves
    spread_flows(arrays, first, root, *evidence, weights, counts, marginals, values)
    return scores


def fill_rows(
    arrays: Arrays,
    rows: Rows,
    soft: np.ndarray,
    leaves: np.ndarray,
    maximise: bool,
    alike: bool,
    keys: np.ndarray,
    codes: np.ndarray,
) -> np.ndarray:
    """As `choose_codes`; returns the root's values, of which there is one if rows are `alike`."""
    terms = Mixture.of(0, len(arrays.graph.kind) - 1)
    judged = rows.take(slice(1)) if alike else rows
    scores, values = pass_up(arrays, terms, judged, soft, leaves, maximise=maximise)
    evidence = rows.bits, rows.missing_words(), soft, leaves
    choose_codes(arrays, *evidence, maximise, alike, keys, codes, values)
    return scores
