"""A circuit as an outline, whose items are worked out only when they are opened."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import and_, or_
from typing import Any

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.leaves.mixture import GaussianMixture
from xpc.inference.posterior import value_ranges
from xpc.kernels.circuit.graph import LEAF, PRODUCT, SUM, TREE
from xpc.plot.groups import describe_groups
from xpc.plot.labels import column_name, condition, counted
from xpc.schema.schema import Schema

MAX_BRANCHES = 8
_MAX_CONDITIONS = 3


@dataclass(eq=False)
class Item:
    """A node, or several that are folded together."""

    folded: str  # its text while closed
    share: float  # of the rows, or of a tree's columns: the largest items are opened first
    label: str = ""  # of the edge that leads to it
    symbol: str = ""  # its text once open
    children: Callable[[], list["Item"]] | None = None
    is_leaf: bool = False


def outline(circuit: Circuit, schema: Schema, kinds: Sequence[dict[str, Any]] = ()) -> Item:
    """The root. Of an ensemble, only the first member opens, or the first of each kind."""
    structure, roots = circuit.structure, [root for _, root in circuit.members]
    if structure.graph.kind[-1] == TREE:
        return _lone_tree(structure.slots, schema)
    if len(roots) == 1:
        return _member(circuit, schema, roots[0], 1.0, "")
    weights = circuit.probabilities[structure.parameters_of(structure.root)]
    items, first = [], 0
    for kind in kinds:
        weight = weights[first : first + kind["members"]].sum()
        label = f"{_percent(weight)}\n{kind['members']} \N{MULTIPLICATION SIGN} {kind['kind']}"
        items.append(_member(circuit, schema, roots[first], weight, label))
        first += kind["members"]
    if not kinds:
        label = f"{_percent(weights[0])}\nfirst member"
        items.append(_member(circuit, schema, roots[0], 1.0, label))
        items.append(Item(counted(len(roots) - 1, "more member"), 0, _percent(1 - weights[0])))
    return Item(counted(len(roots), "member"), 1, "", "+", lambda: items)


def _member(circuit: Circuit, schema: Schema, root: int, share: float, label: str) -> Item:
    structure, graph = circuit.structure, circuit.structure.graph
    if graph.kind[root] == TREE:
        slots = structure.slots[structure.slots_of(root)]
        if slots[:, 1].max() >= 0:
            return replace(_lone_tree(slots, schema, share / len(schema.names)), label=label)
    item = _Outliner(circuit, schema, root).item(root, share, label)
    leaf = circuit.leaves[graph.leaf_start[root]] if graph.kind[root] == LEAF else None
    if not isinstance(leaf, GaussianMixture) or leaf.n_parts == 1:
        return item

    def groups() -> list[Item]:
        items = []
        for weight, count, lines in describe_groups(leaf.components):
            label = f"{_percent(weight)}\n{counted(count, 'Gaussian')}"
            items.append(Item("\n".join(lines), 0, label, is_leaf=True))
        return items

    return Item(item.folded, share, label, "+", groups)


class _Outliner:
    def __init__(self, circuit: Circuit, schema: Schema, last: int) -> None:
        self.circuit, self.structure, self.schema = circuit, circuit.structure, schema
        self.kinds, self.scopes = self.structure.graph.kind, self.structure.scopes()
        self.ranges = value_ranges(self.structure.cardinalities)
        # By node: a bit for each value of each column that it rules out.
        self.excluded: list[int] = []
        for node in range(last + 1):
            below = [self.excluded[child] for child, _ in self.branches(node)] or self.limits(node)
            self.excluded.append(reduce(and_ if self.kinds[node] == SUM else or_, below))

    def limits(self, node: int) -> list[int]:
        support, found = self.circuit.support, [0]
        for limit in range(*support.limit_start[node : node + 2]):
            values = self.ranges[support.limit_column[limit]]
            allowed = support.allowed[slice(*support.allowed_start[limit : limit + 2])].tolist()
            kept = sum(1 << value for value in allowed) << values.start
            found.append((1 << values.stop) - (1 << values.start) - kept)
        return found

    def branches(self, node: int) -> list[tuple[int, float]]:
        children = self.structure.children_of(node).tolist()
        if self.kinds[node] != SUM:
            return [(child, 1.0) for child in children]
        weights = self.circuit.probabilities[self.structure.parameters_of(node)].tolist()
        return sorted((b for b in zip(children, weights, strict=True) if b[1]), key=lambda b: -b[1])

    def item(self, node: int, share: float, label: str = "", said: int = 0) -> Item:
        """`said` has the values that the labels on the way here rule out."""
        while self.kinds[node] < TREE:
            branches = self.branches(node)
            if self.kinds[node] == PRODUCT:
                branches = [b for b in branches if not self.repeats(b[0], said)] or branches
            if len(branches) > 1:
                break
            node = branches[0][0]
        else:
            text = "indicators" if self.repeats(node, said) else self.describe_tree(node)
            return Item(text, share, label, is_leaf=True)
        is_sum, columns = self.kinds[node] == SUM, self.describe_scope(node)
        is_factor = is_sum and not label and node != self.structure.root
        if is_factor and all(self.circuit.support.certain[child] for child, _ in branches):
            # The assignments that other branches left over would crowd out the regions.
            return Item(f"{len(branches):,} assignments of\n{columns}", share, is_leaf=True)
        folded = f"{'sum' if is_sum else 'product'} on {columns}\n{self.count_nodes(node)}"
        children = partial(self.open, node, branches, share, said)
        return Item(folded, share, label, "+" if is_sum else "\N{MULTIPLICATION SIGN}", children)

    def repeats(self, node: int, said: int) -> bool:
        """Whether the node is only indicators, for conditions that labels have stated."""
        return bool(self.circuit.support.certain[node]) and not self.excluded[node] & ~said

    def open(
        self, node: int, branches: list[tuple[int, float]], share: float, said: int
    ) -> list[Item]:
        shown = len(branches) if len(branches) <= MAX_BRANCHES else MAX_BRANCHES - 1
        is_sum, items = self.kinds[node] == SUM, []
        for child, weight in branches[:shown]:
            lines, stated = self.conditions(child, node) if is_sum else ([], 0)
            label = "\n".join([_percent(weight), *lines]) if is_sum else ""
            items.append(self.item(child, share * weight, label, said | stated))
        if rest := branches[shown:]:
            label = _percent(sum(weight for _, weight in rest)) if is_sum else ""
            items.append(Item(f"{len(rest):,} more {'terms' if is_sum else 'factors'}", 0, label))
        return items

    def conditions(self, child: int, parent: int) -> tuple[list[str], int]:
        """Lines on what a child rules out and its parent does not, and the values they cover."""
        excluded, lines, stated = self.excluded[child], [], 0
        new = excluded & ~self.excluded[parent]
        masks = ((1 << values.stop) - (1 << values.start) for values in self.ranges)
        limited = [(j, mask) for j, mask in enumerate(masks) if new & mask]
        for j, mask in limited[: _MAX_CONDITIONS - (len(limited) > _MAX_CONDITIONS)]:
            bits = range(self.ranges[j].start, self.ranges[j].stop)
            allowed = np.array([not excluded >> bit & 1 for bit in bits])
            lines.append(condition(self.schema.column(j), allowed))
            stated |= excluded & mask
        if len(limited) > len(lines):
            lines.append(f"and {counted(len(limited) - len(lines), 'more condition')}")
        return lines, stated

    def count_nodes(self, node: int) -> str:
        reached = {node}
        for at in range(node, self.structure.lowest[node] - 1, -1):
            if at in reached:
                reached.update(self.structure.children_of(at).tolist())
        nodes = list(reached)
        trees = (self.kinds[nodes] == TREE) & ~self.circuit.support.certain[nodes]
        sizes = (int(np.sum(self.kinds[nodes] == SUM)), "sum"), (int(trees.sum()), "tree")
        return ", ".join(counted(*size) for size in sizes if size[0]) or "indicators"

    def describe_scope(self, node: int) -> str:
        scope = self.scopes[node]
        if scope.bit_count() > 2:
            return f"{scope.bit_count():,} columns"
        columns = (j for j in range(scope.bit_length()) if scope >> j & 1)
        return ", ".join(column_name(self.schema.column(j)) for j in columns)

    def describe_tree(self, node: int) -> str:
        if self.kinds[node] == LEAF:
            leaf = self.circuit.leaves[self.structure.graph.leaf_start[node]]
            return f"{leaf.describe()}\non {self.describe_scope(node)}"
        slots = self.structure.slots[self.structure.slots_of(node)]
        if len(slots) <= _MAX_CONDITIONS and slots[:, 1].max() < 0 and not slots[:, 2].any():
            return "\n".join(self.likeliest_values(node, slots[:, 0].tolist()))
        if self.circuit.support.certain[node]:
            return counted(len(slots), "fixed column")
        if slots[:, 1].max() < 0:
            return counted(len(slots), "independent column")
        return f"{'hidden ' * bool(slots[:, 2].any())}tree on {self.describe_scope(node)}"

    def likeliest_values(self, node: int, columns: list[int]) -> Iterator[str]:
        tables = self.circuit.probabilities[self.structure.parameters_of(node)]
        ranges = value_ranges(self.structure.cardinalities[columns])
        for j, values in zip(columns, ranges, strict=True):
            table = tables[values]
            likeliest = np.arange(len(table)) == table.argmax()
            yield f"{condition(self.schema.column(j), likeliest)} ({_percent(table.max())})"


def _lone_tree(slots: np.ndarray, schema: Schema, share: float = 1.0) -> Item:
    """A tree that is a whole member has nothing else to show, so its columns open."""
    # The last entry stands above the roots.
    below: list[list[int]] = [[] for _ in range(len(slots) + 1)]
    sizes = [1] * (len(slots) + 1)
    for slot, parent in reversed(list(enumerate(slots[:, 1].tolist()))):
        below[parent].append(slot)
        sizes[parent] += sizes[slot]

    def items(chosen: Sequence[int]) -> list[Item]:
        chosen = sorted(chosen, key=lambda slot: (-sizes[slot], slot))
        shown = len(chosen) if len(chosen) <= MAX_BRANCHES else MAX_BRANCHES - 1
        rest = sum(sizes[slot] for slot in chosen[shown:])
        return [*map(item, chosen[:shown]), *[Item(counted(rest, "more column"), 0)] * (rest > 0)]

    def item(slot: int) -> Item:
        name = column_name(schema.column(int(slots[slot, 0])))
        if not below[slot]:
            return Item(name, 0, is_leaf=True)
        folded = f"{name}\nand {counted(sizes[slot] - 1, 'column')} below"
        children = partial(items, below[slot])
        return Item(folded, share * sizes[slot], "", name, children, is_leaf=True)

    if len(below[-1]) == 1:
        return item(0)
    folded = f"forest on {len(slots):,} columns"
    return Item(folded, 1, "", "\N{MULTIPLICATION SIGN}", partial(items, below[-1]))


def _percent(share: float) -> str:
    return f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{100 * share:.3g}%"
