"""Circuits as plain lists of sums, products and one-column leaves: children first, root last."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.leaves.base import Leaf
from xpc.circuit.structure import Structure, check_parameter_count
from xpc.errors import InputError, NotTractableError
from xpc.kernels.circuit.graph import LEAF, MAX_COLUMNS, MAX_STATES, PRODUCT, SUM, TREE

TABLE = TREE
PRIOR = 0.01
# How far from 1 a distribution may sum, since files and people round.
ROUNDING = 1e-4


class Node(NamedTuple):
    """A SUM, PRODUCT, one-column TABLE or LEAF. Children are positions in the list of nodes."""

    kind: int
    children: tuple[int, ...] = ()
    weights: tuple[float, ...] = ()  # of a sum's children, or of a leaf's values
    column: int = -1  # of a table; of a LEAF, its place among the circuit's leaves


class Builder:
    """Collects nodes. Those without free parameters are shared; the others stay untied."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._shared: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        """The position of a new node."""
        self.nodes.append(node)
        return len(self.nodes) - 1

    def leaf(self, column: int, probabilities: Sequence[float]) -> int:
        """A distribution over one column."""
        node = Node(TABLE, (), tuple(probabilities), column)
        is_indicator = node.weights.count(0) == len(node.weights) - 1
        return self._share(node) if is_indicator else self.add(node)

    def indicator(self, column: int, value: int, size: int) -> int:
        """The leaf that allows one of `size` values."""
        return self.leaf(column, [0.0] * value + [1.0] + [0.0] * (size - value - 1))

    def product(self, children: Sequence[int]) -> int:
        """A product, or its only child."""
        return children[0] if len(children) == 1 else self._share(Node(PRODUCT, tuple(children)))

    def sum(self, children: Sequence[int], weights: Sequence[float]) -> int:
        """A sum of the children that have weight, or the only such child."""
        kept, positive = zip(*(e for e in zip(children, weights, strict=True) if e[1]), strict=True)
        return kept[0] if len(kept) == 1 else self.add(Node(SUM, kept, positive))

    def tree(
        self, slots: Sequence[Sequence[int]], tables: np.ndarray, cardinalities: Sequence[int]
    ) -> int:
        """A forest, from rows of (column, parent, latent states) and tables as `Graph` has them."""
        states = [latent or cardinalities[column] for column, _, latent in slots]
        # By slot: for each of its child slots, a node for each state. The last is for the roots.
        below: list[list[list[int]]] = [[] for _ in range(len(slots) + 1)]
        end = len(tables)
        for slot, (column, parent, latent) in reversed(list(enumerate(slots))):
            size, rows = cardinalities[column], 1 if parent < 0 else states[parent]
            middle = end - latent * size
            emissions = tables[middle:end].reshape(latent, size).tolist()
            end = middle - rows * states[slot]
            table = tables[end:middle].reshape(rows, -1).tolist()
            if not latent and not below[slot]:
                below[parent].append([self.leaf(column, row) for row in table])
                continue
            shown = [self.leaf(column, row) for row in emissions] or [
                self.indicator(column, value, size) for value in range(size)
            ]
            given = [self.product(parts) for parts in zip(shown, *below[slot][::-1], strict=True)]
            below[parent].append([self.sum(given, row) for row in table])
        return self.product([root for (root,) in below[-1][::-1]])

    def finish(self, root: int) -> list[Node]:
        """The nodes that `root` reaches, renumbered."""
        reached = {root}
        for at in range(root, -1, -1):
            if at in reached:
                reached.update(self.nodes[at].children)
        id_of = {old: new for new, old in enumerate(sorted(reached))}
        return [
            Node(kind, tuple(map(id_of.__getitem__, children)), weights, column)
            for kind, children, weights, column in map(self.nodes.__getitem__, id_of)
        ]

    def _share(self, node: Node) -> int:
        if node not in self._shared:
            self._shared[node] = self.add(node)
        return self._shared[node]


def count_parameters(circuit: Circuit) -> int:
    """Those of the sums and trees, and those of the leaves."""
    return circuit.structure.n_parameters + sum(leaf.n_parameters for leaf in circuit.leaves)


def require_tables(circuit: Circuit, need: str) -> None:
    """Refuse a circuit that has leaves other than trees."""
    if circuit.leaves:
        raise NotTractableError(
            f"{need} needs a circuit over labels and bins alone, and this one has Gaussian "
            "leaves: fit XPC, EXPC, HCLT or ChowLiuTree, which bin their numbers"
        )


def expand(circuit: Circuit) -> list[Node]:
    """The circuit with its trees written out. Inner nodes have two or more children."""
    structure, builder, id_of = circuit.structure, Builder(), list[int]()
    cardinalities = structure.cardinalities.tolist()
    for node, kind in enumerate(structure.graph.kind.tolist()):
        children = [id_of[child] for child in structure.children_of(node).tolist()]
        parameters = circuit.probabilities[structure.parameters_of(node)]
        if kind == TREE:
            slots = structure.slots[structure.slots_of(node)].tolist()
            id_of.append(builder.tree(slots, parameters, cardinalities))
        elif kind == LEAF:
            id_of.append(builder.add(Node(LEAF, column=int(structure.graph.leaf_start[node]))))
        elif kind == SUM:
            id_of.append(builder.sum(children, parameters.tolist()))
        else:
            id_of.append(builder.product(children))
    return builder.finish(id_of[-1])


def scopes_of(nodes: Sequence[Node]) -> list[int]:
    """Each node's columns, as the bits of an integer."""
    scopes: list[int] = []
    for node in nodes:
        scope = 1 << node.column if node.kind == TABLE else 0
        for child in node.children:
            scope |= scopes[child]
        scopes.append(scope)
    return scopes


def children_first(root: Any, children_of: Callable[[Any], Iterable[Any]]) -> list[Any]:
    """What `root` reaches, from left to right, each after its children. A cycle is refused."""
    done: dict[Any, None] = {}
    stack, opened = [(root, iter(children_of(root)))], {root}
    while stack:
        for child in stack[-1][1]:
            if child not in done:
                if child in opened:
                    raise InputError(f"there is a cycle: node {child!r} is its own descendant")
                opened.add(child)
                stack.append((child, iter(children_of(child))))
                break
        else:
            done[stack.pop()[0]] = None
    return list(done)


def distribution(numbers: Any, what: str = "the weights") -> tuple[float, ...]:
    """Numbers that sum to 1 but for rounding, scaled to sum to 1."""
    try:
        weights = list(map(float, np.asarray(numbers, float).tolist()))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} must be a list of numbers") from None
    for weight in weights:
        if not 0 <= weight <= 1 + ROUNDING:
            raise InputError(f"{what} must be from 0 to 1, and one is {weight}")
    if abs((total := math.fsum(weights)) - 1) > ROUNDING:
        raise InputError(f"{what} must sum to 1, and they sum to {total:.6g}")
    return tuple(weight / total for weight in weights)


def require_numbered(columns: Collection[int], first_column: int = 0) -> None:
    """Refuse positions that skip a column. The message numbers them from `first_column`."""
    if missing := set(range(max(columns))).difference(columns):
        raise InputError(
            f"column {min(missing) + first_column} has no leaf under the root; "
            f"number the columns from {first_column}, without gaps"
        )


def assemble(nodes: Sequence[Node], first_column: int = 0, leaves: Sequence[Leaf] = ()) -> Circuit:
    """The circuit of checked nodes, without counts. A short leaf rules out the later values.

    Messages number the columns from `first_column`. `leaves` are those of the LEAF nodes, in order.
    """
    tables = [node for node in nodes if node.kind == TABLE]
    sizes = {j: leaf.columns[j].cardinality for leaf in leaves for j in leaf.scope.tolist()}
    for table in tables:
        sizes[table.column] = max(sizes.get(table.column, 0), len(table.weights))
    if max(sizes) >= MAX_COLUMNS or max(sizes.values()) > MAX_STATES:
        raise InputError(f"a circuit has up to {MAX_COLUMNS:,} columns of {MAX_STATES} values")
    require_numbered(sizes, first_column)
    check_parameter_count(sum(sizes[table.column] for table in tables))
    structure = Structure(
        np.array([sizes[column] for column in range(len(sizes))]),
        np.array([(node.kind, len(node.children) or int(node.kind == TABLE)) for node in nodes]),
        np.fromiter(chain.from_iterable(node.children for node in nodes), np.int64),
        np.array([(table.column, -1, 0) for table in tables], np.int64).reshape(-1, 3),
        [leaf.scope for leaf in leaves],
    )
    probabilities = np.zeros(structure.n_parameters)
    for node, start in zip(nodes, structure.graph.parameter_start.tolist(), strict=False):
        probabilities[start : start + len(node.weights)] = node.weights
    return Circuit(
        structure, probabilities, 0 * probabilities, PRIOR * (probabilities > 0), False, leaves
    )
