"""Random region graphs whose regions are shared between parents, as EM's starting point.

The columns are cut into a row of blocks. A region is a run of blocks, and each of its partitions
cuts it in two. Different cuts lead to the same shorter runs, which are then shared. Every region
has the same number of states: trees in a block, and sums elsewhere.
"""

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import count_rows
from xpc.circuit.fragments import NO_CHILDREN, NO_SLOTS, Fragment, join
from xpc.circuit.scalar import children_first
from xpc.circuit.structure import Structure, check_parameter_count
from xpc.kernels.circuit.graph import PRODUCT, SUM, TREE
from xpc.kernels.rows.packing import frozen
from xpc.kernels.trees.regions import Growth, grow_regions
from xpc.learn.base_tree import learn_base_tree
from xpc.learn.missing_values import fill_missing
from xpc.learn.training import Training
from xpc.learn.trees import information_within, spanning_slots

# The rows by which a block's tables shrink toward those of all rows, and a sum toward even weights.
_TABLE_ROWS, _SUM_ROWS = 4.0, 1.0
# The share of a state's weight that starts on the other states.
_LEAK = 0.3
_SPLIT_CANDIDATES = 8


def start_region_dag(
    training: Training,
    states: int,
    blocks: int,
    partitions: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Circuit:
    """A circuit in which state k of every region describes cell k of a random conditioning."""
    sizes = training.rows.cardinalities
    base_tree = learn_base_tree(training, workers)
    filled = fill_missing(training, base_tree, workers)
    cells = _condition(filled, states, rng)
    order = _random_walk(base_tree.slots, rng)
    columns = np.array_split(order, min(blocks, len(order)))
    fragments = _block_trees(filled, cells, columns, workers)
    masses = np.array([filled.row_weights[cell].sum() for cell in cells])
    graph = _RegionGraph(fragments, masses, partitions, rng)
    graph.add_sums(graph.mixtures(0, len(columns))[None], masses[None])
    return join(graph.fragments).circuit(sizes)


def _condition(training: Training, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of `count` cells: the leaves of an XPC, joined or split at random to that number."""
    growth = Growth(1, 2, training.total_weight / (4 * count), 3 * count, _SPLIT_CANDIDATES)
    _, rows, starts, _ = grow_regions(
        training.sample, training.planes, training.is_ordered, frozen(NO_CHILDREN), growth,
        int(rng.integers(2**63 - 1)),
    )  # fmt: skip
    cells = np.split(rows, starts[1:-1])
    while len(cells) != count:
        cells.sort(key=len)
        if len(cells) > count:
            cells[:2] = [np.concatenate(cells[:2])]
        else:
            cells[-1:] = np.array_split(rng.permutation(cells[-1]), 2)
    return [np.sort(cell) for cell in cells]


def _random_walk(slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The columns, depth first through a tree, so that dependent ones tend to share a block."""
    below: dict[int, list[int]] = {slot: [] for slot in range(-1, len(slots))}
    for slot in rng.permutation(len(slots)).tolist():
        below[slots[slot, 1]].append(slot)
    return slots[children_first(-1, below.__getitem__)[:-1], 0]


def _block_trees(
    training: Training, cells: list[np.ndarray], blocks: list[np.ndarray], workers: Workers
) -> list[Fragment]:
    """For each block a tree for each cell, in the shape of the dependence left within cells."""
    sizes, members = training.rows.cardinalities, np.array([len(cell) for cell in cells])
    matrix = information_within(training, np.concatenate(cells), members, workers)
    shapes = [spanning_slots(matrix, block) for block in blocks]
    nodes = np.array([*((TREE, len(block)) for block in blocks), (PRODUCT, len(blocks))])
    forest = Structure(sizes, nodes, np.arange(len(blocks)), np.concatenate(shapes))
    check_parameter_count(len(cells) * forest.n_parameters)
    counts = np.zeros((len(cells), forest.n_parameters))
    even = Circuit.from_counts(forest, 0 * counts[0], np.full(forest.n_parameters, 0.05))
    for at, cell in enumerate(cells):
        if len(cell):
            counts[at] = count_rows(even, training.rows.take(cell), training.row_weights[cell])
    prior = _TABLE_ROWS * even.with_counts(counts.sum(axis=0)).probabilities
    return [
        Fragment(
            np.tile(nodes[block], (len(cells), 1)),
            NO_CHILDREN,
            np.tile(shape, (len(cells), 1)),
            counts[:, forest.parameters_of(block)].ravel(),
            np.tile(prior[forest.parameters_of(block)], len(cells)),
        )
        for block, shape in enumerate(shapes)
    ]


class _RegionGraph:
    """Adds the regions above the blocks, each when it is first asked for."""

    def __init__(
        self, blocks: list[Fragment], masses: np.ndarray, partitions: int, rng: np.random.Generator
    ) -> None:
        self.fragments, self.masses, self.partitions, self.rng = [*blocks], masses, partitions, rng
        self.count = len(blocks) * len(masses)
        trees = np.arange(self.count).reshape(len(blocks), -1)
        self.regions = {(block, block + 1): nodes for block, nodes in enumerate(trees)}

    def region(self, first: int, end: int) -> np.ndarray:
        """The node of each state of a run of blocks."""
        if (first, end) not in self.regions:
            states, masses = len(self.masses), self.masses
            moves = (1 - _LEAK) * np.eye(states) + _LEAK * masses / masses.sum()
            children = np.tile(self.mixtures(first, end), (states, 1))
            self.regions[first, end] = self.add_sums(children, masses[:, None] * moves)
        return self.regions[first, end]

    def mixtures(self, first: int, end: int) -> np.ndarray:
        """For each state, a sum over the partitions of the product of that state of both sides."""
        if end - first == 1:
            return self.regions[first, end]
        cuts = self.rng.permutation(np.arange(first + 1, end))[: self.partitions].tolist()
        pairs = [np.column_stack([self.region(first, at), self.region(at, end)]) for at in cuts]
        products = np.column_stack([self._add(PRODUCT, pair, np.empty(0)) for pair in pairs])
        if len(cuts) == 1:
            return products[:, 0]
        return self.add_sums(products, np.outer(self.masses, np.full(len(cuts), 1 / len(cuts))))

    def add_sums(self, children: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """A sum for each row of children."""
        return self._add(SUM, children, counts.ravel())

    def _add(self, kind: int, children: np.ndarray, counts: np.ndarray) -> np.ndarray:
        count, arity = children.shape
        nodes, prior = np.tile([kind, arity], (count, 1)), np.full(len(counts), _SUM_ROWS / arity)
        self.fragments.append(Fragment(nodes, children.ravel(), NO_SLOTS, counts, prior))
        self.count += count
        return np.arange(self.count - count, self.count)
