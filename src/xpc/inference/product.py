"""The product of two circuits, pair of nodes by pair of nodes (Vergari et al., 2021)."""

import math
from collections.abc import Generator, Sequence

import numpy as np

from xpc.circuit.boxes import Boxes
from xpc.circuit.circuit import Circuit
from xpc.circuit.recursion import solve
from xpc.circuit.scalar import Builder, Node, assemble, expand, scopes_of
from xpc.errors import InputError, NotTractableError
from xpc.kernels.circuit.graph import PRODUCT, SUM

MAX_EDGES = 1_000_000
Factors = tuple[int, ...]  # nodes on disjoint columns, none of them a product
Pair = tuple[Factors, Factors]  # on the same columns
Term = tuple[int, float] | None  # a normalised node and its log mass; None for a mass of 0
Steps = Generator[Pair, Term, Term]


def multiply(p: Circuit, q: Circuit) -> tuple[Circuit, float]:
    """The normalised product of circuits on the same columns, and the log of its mass."""
    for circuit in (p, q):
        circuit.require_marginals()
    _check_size(max(p.n_edges, q.n_edges))
    first, second = expand(p), expand(q)
    shift = len(first)
    moved = [n._replace(children=tuple(c + shift for c in n.children)) for n in second]
    products = Products([*first, *moved], p.structure.cardinalities)
    term = products.of(products.factors(shift - 1), products.factors(shift + len(second) - 1))
    if term is None:
        raise InputError("the product is 0 everywhere: no row is possible under both models")
    return assemble(products.builder.finish(term[0])), term[1]


def _check_size(edges: int) -> None:
    if edges > MAX_EDGES:
        raise NotTractableError(
            f"the product needs over {MAX_EDGES:,} edges or pairs of nodes, which is the limit; "
            "use fewer members, regions or hidden states, or prune the models first"
        )


class Products:
    """Multiplies the nodes of one list, and remembers the results."""

    def __init__(self, nodes: Sequence[Node], cardinalities: np.ndarray) -> None:
        self.nodes, self.scopes, self.boxes = nodes, scopes_of(nodes), Boxes(nodes, cardinalities)
        self.builder, self._known, self._edges = Builder(), dict[Pair, Term](), 0

    def of(self, first: Factors, second: Factors) -> Term:
        """The product of two products on the same columns."""
        if not self._may_meet(first, second):
            return None
        return solve(self._step, (first, second), self._known)

    def factors(self, node: int) -> Factors:
        """The node, with its products opened."""
        found, waiting = list[int](), [node]
        while waiting:
            if self.nodes[node := waiting.pop()].kind == PRODUCT:
                waiting += self.nodes[node].children[::-1]
            else:
                found.append(node)
        return tuple(found)

    def _may_meet(self, first: Factors, second: Factors) -> bool:
        return not self.boxes.emptied(self.boxes.shared(first + second))

    def _step(self, pair: Pair) -> Steps:
        first, second = pair
        _check_size(len(self._known))
        for side, other in (pair, pair[::-1]):
            if len(side) == 1 and self.nodes[side[0]].kind == SUM:
                return self._distribute(self.nodes[side[0]], other)
        return self._split(first, second)

    def _distribute(self, mixture: Node, other: Factors) -> Steps:
        children, logs = [], []
        for child, weight in zip(mixture.children, mixture.weights, strict=True):
            factors = self.factors(child)
            if self._may_meet(factors, other) and (term := (yield factors, other)):
                children.append(term[0])
                logs.append(term[1] + math.log(weight))
        if not children:
            return None
        self._count(len(children))
        top = max(logs)
        shares, log_mass = _normalised([math.exp(log - top) for log in logs])
        return self.builder.sum(children, shares), top + log_mass

    def _split(self, first: Factors, second: Factors) -> Steps:
        if len(first) == len(second) == 1:
            a, b = self.nodes[first[0]], self.nodes[second[0]]
            masses = [x * y for x, y in zip(a.weights, b.weights, strict=True)]
            if not any(masses):
                return None
            shares, log_mass = _normalised(masses)
            return self.builder.leaf(a.column, shares), log_mass
        if len(groups := self._groups(first, second)) == 1:
            raise NotTractableError(
                "the circuits are not compatible: their products cut the same columns in "
                "different ways. Learn the first with XPC(structured=True), and the second with "
                "first.fit_on_vtree(X) or first.refit(X)"
            )
        children, log_mass = [], 0.0
        for group in groups:
            if (term := (yield group)) is None:
                return None
            children.append(term[0])
            log_mass += term[1]
        self._count(len(children))
        return self.builder.product(children), log_mass

    def _groups(self, first: Factors, second: Factors) -> list[Pair]:
        """The factors that overlap, narrowest first: a conflict there spares the wide ones."""
        groups: dict[int, Pair] = {self.scopes[node]: ((node,), ()) for node in first}
        for node in second:
            scope, left, right = self.scopes[node], Factors(), Factors((node,))
            for met in [scope] if scope in groups else [key for key in groups if key & scope]:
                lefts, rights = groups.pop(met)
                scope, left, right = scope | met, left + lefts, right + rights
            groups[scope] = left, right
        return [groups[scope] for scope in sorted(groups, key=int.bit_count)]

    def _count(self, edges: int) -> None:
        self._edges += edges
        _check_size(self._edges)


def _normalised(masses: list[float]) -> tuple[list[float], float]:
    total = math.fsum(masses)
    return [mass / total for mass in masses], math.log(total)
