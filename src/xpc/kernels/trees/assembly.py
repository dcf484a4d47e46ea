"""From a region graph to the nodes of an XPC that lie above its trees."""

from typing import NamedTuple

import numpy as np

from xpc._runtime.jit import kernel, loop
from xpc.kernels.circuit.graph import PRODUCT, SUM, TREE
from xpc.kernels.trees.regions import REMAINDER, Regions


class _GrowingCircuit(NamedTuple):
    nodes: np.ndarray  # rows of (kind, number of children or slots)
    children: np.ndarray
    slots: np.ndarray  # rows of (column, parent, latent states)
    counts: np.ndarray
    open_entries: np.ndarray
    used: np.ndarray  # of nodes, children, slots and counts, then the first node's number


@loop
def _add_node(draft: _GrowingCircuit, kind: int, size: int) -> int:
    draft.nodes[draft.used[0], 0], draft.nodes[draft.used[0], 1] = kind, size
    draft.used[0] += 1
    return draft.used[4] + draft.used[0] - 1


@loop
def _add_child(draft: _GrowingCircuit, child: int) -> None:
    draft.children[draft.used[1]] = child
    draft.used[1] += 1


@loop
def _add_entry(draft: _GrowingCircuit, count: float, is_open: bool) -> None:
    draft.counts[draft.used[3]], draft.open_entries[draft.used[3]] = count, is_open
    draft.used[3] += 1


@loop
def _add_factors(
    draft: _GrowingCircuit,
    columns: np.ndarray,
    cells: np.ndarray,
    weights: np.ndarray,
    smoothed: bool,
) -> int:
    """A product of Bernoullis over the rows of `cells`; unless smoothed, of indicators."""
    for at in range(len(columns)):
        slot = draft.slots[draft.used[2]]
        slot[0], slot[1], slot[2] = columns[at], -1, 0
        draft.used[2] += 1
        for value in range(2):
            weight = 0.0
            for cell in cells:
                weight += weights[cell] * (cell >> at & 1 == value)
            _add_entry(draft, weight, smoothed or cells[0] >> at & 1 == value)
    return _add_node(draft, TREE, len(columns))


@kernel
def assemble_regions(
    regions: Regions, deterministic: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Nodes, children, slots, counts and allowed entries, to follow one tree for each leaf."""
    size, length = regions.conjunction.shape
    most = 3 * size + (np.count_nonzero(regions.arity) << length)
    draft = _GrowingCircuit(
        np.empty((most, 2), np.int64),
        np.empty(2 * most, np.int64),
        np.empty((most * length, 3), np.int64),
        np.empty(most * (2 * length + 1)),
        np.empty(most * (2 * length + 1), np.bool_),
        np.zeros(5, np.int64),
    )
    node_of, cells = np.empty(size, np.int64), np.empty(1 << length, np.int64)
    for region in range(size):
        node_of[region] = draft.used[4]
        draft.used[4] += regions.arity[region] == 0
    for region in range(size - 1, -1, -1):
        first, end = (
            regions.first_child[region],
            regions.first_child[region] + regions.arity[region],
        )
        if first == end:
            continue
        drawn, weights = 0, regions.cell_weights[region]
        while drawn < length and regions.conjunction[region, drawn] >= 0:
            drawn += 1
        columns = regions.conjunction[region, :drawn]
        for child in range(first, end if drawn else first):
            count = 0
            for cell in range(1 << drawn):
                owner = end - 1
                for sibling in range(first, end):
                    owner = sibling if regions.cell[sibling] == cell else owner
                cells[count] = cell
                count += owner == child
            if deterministic and regions.cell[child] == REMAINDER and count > 1:
                guard = 0
                for at in range(count):
                    guard = _add_factors(draft, columns, cells[at : at + 1], weights, False)
                for at in range(count):
                    _add_child(draft, guard - count + 1 + at)
                    _add_entry(draft, weights[cells[at]], True)
                guard = _add_node(draft, SUM, count)
            else:
                guard = _add_factors(draft, columns, cells[:count], weights, not deterministic)
            _add_child(draft, guard)
            _add_child(draft, node_of[child])
            node_of[child] = _add_node(draft, PRODUCT, 2)
        if end == first + 1:
            node_of[region] = node_of[first]
            continue
        for child in range(first, end):
            _add_child(draft, node_of[child])
            _add_entry(draft, regions.weight[child], True)
        node_of[region] = _add_node(draft, SUM, end - first)
    nodes, children, slots, entries = draft.used[0], draft.used[1], draft.used[2], draft.used[3]
    return (
        draft.nodes[:nodes],
        draft.children[:children],
        draft.slots[:slots],
        draft.counts[:entries],
        draft.open_entries[:entries],
    )
