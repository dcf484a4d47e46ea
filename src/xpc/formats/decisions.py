"""A circuit read as decisions: at each sum, the left sides exclude each other. They are primes."""

import itertools
import math
from collections import defaultdict

from xpc.circuit.circuit import Circuit
from xpc.circuit.scalar import TABLE, expand
from xpc.circuit.vtree import Vtree
from xpc.errors import NotTractableError
from xpc.inference.product import Factors, Products
from xpc.kernels.circuit.graph import SUM

Terms = tuple[tuple[Factors, float], ...]  # a mixture of products on the same columns


def binary_vtree(circuit: Circuit) -> Vtree:
    """The vtree of every exported file. If the circuit is a PSDD, its primes are on the left."""
    if circuit.vtree is None:
        raise NotTractableError(
            "the circuit is not structured, so it has no vtree: fit with structured=True"
        )
    try:
        return Decisions(circuit).vtree
    except NotTractableError:
        return circuit.vtree.binarised()


class Decisions:
    """The sums of a circuit that is a PSDD."""

    def __init__(self, circuit: Circuit) -> None:
        circuit.require_marginals()
        if (circuit.structure.cardinalities != 2).any():
            raise NotTractableError("a PSDD has only columns of two values; export to .jpc")
        if not circuit.is_deterministic or circuit.vtree is None:
            lacks = "structured" if circuit.is_deterministic else "deterministic"
            raise NotTractableError(
                f"the circuit is not {lacks}, so it is no PSDD: fit XPC with deterministic=True "
                "and structured=True, or ChowLiuTree"
            )
        self.nodes, self.primes_overlap = expand(circuit), False
        self.products = Products(self.nodes, circuit.structure.cardinalities)
        self.root: Terms = ((self.products.factors(len(self.nodes) - 1), 1.0),)
        self.vtree = self._with_primes_left(circuit.vtree)

    def _with_primes_left(self, vtree: Vtree) -> Vtree:
        """From the top down, each node's children in an order in which each decides in turn."""
        sums, scopes = defaultdict[int, list[Terms]](list), vtree.scopes()
        for at, node in enumerate(self.nodes):
            if node.kind == SUM:
                sums[self.products.scopes[at]].append((((at,), 1.0),))
        ordered, leads = [], []
        for scope, children in zip(scopes[::-1], vtree.children[::-1], strict=False):
            undecided, first = sums[scope], list[int]()
            rest = sorted(children, key=lambda child: scopes[child].bit_count())
            while undecided and len(rest) > 1:
                child = next((c for c in rest if self._decides(scopes[c], undecided)), rest[0])
                cuts = (self._cut(terms, scopes[child]) for terms in undecided)
                undecided = [tuple(sub) for cut in cuts for sub in cut.values() if len(sub) > 1]
                first.append(rest.pop(rest.index(child)))
            sums[scopes[rest[0]]] += undecided
            ordered.append((*first, *rest))
            leads.append(len(first))
        return Vtree(vtree.n_columns, tuple(ordered[::-1])).binarised(leads[::-1])

    def elements(self, terms: Terms, left: int) -> list[tuple[Factors, Terms, float]]:
        """The prime, sub and weight of each element, with primes on the columns `left`."""
        subs = self._cut(terms, left)
        self.primes_overlap = self.primes_overlap or not self._exclude(subs)
        masses = [math.fsum(weight for _, weight in pairs) for pairs in subs.values()]
        return [
            (prime, tuple((sub, weight / mass) for sub, weight in pairs), mass)
            for (prime, pairs), mass in zip(subs.items(), masses, strict=True)
        ]

    def chances(self, terms: Terms) -> list[float]:
        """The probabilities of 0 and 1, in a mixture on one column."""
        leaves = [
            (self.nodes[factors[0]].weights, weight) for factors, weight in self._opened(terms)
        ]
        return [math.fsum(weight * table[value] for table, weight in leaves) for value in (0, 1)]

    def _opened(self, terms: Terms) -> list[tuple[Factors, float]]:
        """The same mixture, with no term that is just a sum."""
        opened, waiting = [], list(terms[::-1])
        while waiting:
            factors, weight = waiting.pop()
            if len(factors) > 1 or (node := self.nodes[factors[0]]).kind != SUM:
                opened.append((factors, weight))
                continue
            edges = zip(node.children[::-1], node.weights[::-1], strict=True)
            waiting += ((self.products.factors(child), weight * share) for child, share in edges)
        return opened

    def _cut(self, terms: Terms, left: int) -> dict[Factors, list[tuple[Factors, float]]]:
        """For each different left side of the terms, the right sides that go with it."""
        subs, scopes = defaultdict[Factors, list[tuple[Factors, float]]](list), self.products.scopes
        for factors, weight in self._opened(terms):
            prime = tuple(sorted(node for node in factors if scopes[node] & left))
            subs[prime].append((tuple(node for node in factors if not scopes[node] & left), weight))
        return subs

    def _decides(self, left: int, sums: list[Terms]) -> bool:
        return all(self._exclude(self._cut(terms, left)) for terms in sums)

    def _exclude(self, primes: dict[Factors, list[tuple[Factors, float]]]) -> bool:
        # Equal literals are one node, so different products of literals need no comparison.
        factors = (self.nodes[node] for prime in primes for node in prime)
        if all(node.kind == TABLE and 0 in node.weights for node in factors):
            return True
        return not any(self.products.of(*pair) for pair in itertools.combinations(primes, 2))
