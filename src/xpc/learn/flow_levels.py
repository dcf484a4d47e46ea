"""The level of each part of a circuit: the flow through it for each parameter that it costs.

No row may become impossible. So a sum loses children only if one that stays allows every row,
and otherwise it is merged into a single tree. Before that, its lighter children come to share one
tree for their last factor, and keep only the conditions that tell them apart.
"""

from collections.abc import Iterator

import numpy as np

from xpc.circuit.circuit import Circuit
from xpc.circuit.leaves.mixture import GaussianMixture
from xpc.kernels.circuit.graph import LEAF, PRODUCT, SUM, TREE
from xpc.learn.thin_trees import state_flows

# A pass reads all the parameters of latent states, and few of the others, so those cost more.
_LATENT_COST = 2


class Levels:
    """The highest threshold that each node, edge, latent state and component survives."""

    def __init__(self, circuit: Circuit, statistics: np.ndarray, second_worth: float = 1) -> None:
        counts, *leaf_statistics = circuit.split_statistics(statistics)
        self.circuit, self.structure, self.counts = circuit, circuit.structure, counts
        graph = self.structure.graph
        self.kinds, self.sizes = graph.kind.tolist(), np.diff(graph.parameter_start)
        self.sizes[graph.kind == LEAF] = [leaf.n_parameters for leaf in circuit.leaves]
        self.children = [run.tolist() for run in np.split(graph.children, graph.child_start[1:-1])]
        self.is_open = ~(circuit.support.limited | circuit.support.entangled)
        # By parameter: the flow, as a share of the whole circuit's worth.
        self.flows, self.worths = counts.copy(), np.ones(len(self.kinds))
        if circuit.is_ensemble:
            self._weigh_members()
        self.edges = np.full(len(graph.children), np.inf)
        # By sum: the threshold above which it becomes one tree, and that tree's size.
        self.merges = np.full(len(self.kinds), np.inf)
        self.merged_sizes = np.zeros(len(self.kinds), int)
        # By product: the threshold above which its last factor is shared. By sum: those products.
        self.shares, self.sharers = np.full(len(self.kinds), np.inf), dict[int, list[int]]()
        self.scopes = self.structure.scopes()
        self._ascend()
        self.nodes = np.full(len(self.kinds), -np.inf)
        self._descend()
        self.states = dict(self._state_levels(second_worth))
        self.components = dict(self._component_levels(leaf_statistics))
        self.parents = np.repeat(np.arange(len(self.kinds)), np.diff(graph.child_start))

    def _weigh_members(self) -> None:
        """Members of equal weight stand in for each other, so each further one is worth less."""
        structure = self.structure
        shares = self.circuit.probabilities[structure.parameters_of(structure.root)]
        self.kinds_of_member = np.unique(shares, return_inverse=True)[1]
        alike = self.kinds_of_member[:, None] == self.kinds_of_member
        worth = shares * alike.sum(axis=1) / np.tril(alike).sum(axis=1) ** 2
        starts, total = structure.graph.parameter_start, structure.weight_counted(self.counts)
        for (first, root), factor in zip(self.circuit.members, worth, strict=True):
            self.flows[starts[first] : starts[root + 1]] *= factor
            self.worths[first : root + 1] = factor
        self.flows[structure.parameters_of(structure.root)] = worth * total

    def _ascend(self) -> None:
        structure, graph, support = self.structure, self.structure.graph, self.circuit.support
        parents = np.maximum(np.bincount(graph.children, minlength=len(self.kinds)), 1)
        values = np.append(0, np.cumsum(structure.cardinalities[graph.column]))
        widths, costs = np.diff(values[graph.slot_start]), self.sizes.astype(float)
        costs[(graph.kind == TREE) & structure.hides] *= _LATENT_COST
        columns = np.diff(graph.slot_start)
        highest_merge = [0.0] * len(self.kinds)

        def tree_size(node: int) -> float:
            """Exact for columns of equal size; for others it depends on links not yet chosen."""
            states = widths[node] / columns[node]
            return states + (columns[node] - 1) * states**2

        for node, (kind, children) in enumerate(zip(self.kinds, self.children, strict=True)):
            if not children:
                continue
            shared_costs = costs[children] / parents[children]
            costs[node] += shared_costs.sum()
            factors = children if kind == PRODUCT else children[:1]
            widths[node], columns[node] = widths[factors].sum(), columns[factors].sum()
            highest_merge[node] = max(highest_merge[child] for child in children)
            if kind == PRODUCT:
                continue
            span = structure.parameters_of(node)
            flows, has_weight = self.flows[span], self.circuit.probabilities[span] > 0
            is_members = self.circuit.is_ensemble and node == structure.root
            allows_all = (self.is_open[children] | is_members) & has_weight
            if allows_all.any():
                levels = flows / (1 + shared_costs)
                levels[np.argmax(np.where(allows_all, levels, -1))] = np.inf
                if is_members and self.circuit.leaves:
                    # Gaussians fade too fast for a strange row, so the smallest other member stays.
                    has_none = np.diff(graph.leaf_start[[0, *np.add(children, 1)]]) == 0
                    least = shared_costs[has_none].min(initial=np.inf)
                    levels[has_none & (shared_costs <= least)] = np.inf
                self.edges[graph.child_start[node] : graph.child_start[node + 1]] = levels
                continue
            # A sum over single assignments tells its region from the others, and must stay.
            is_list = support.certain[children].all() or structure.hides[node]
            if widths[node] >= costs[node] or is_list:
                continue
            size = self.merged_sizes[node] = min(tree_size(node), costs[node])
            # Trees merge from the bottom up, one at a time.
            lighter, level = [children[at] for at in np.argsort(flows)[:-1] if has_weight[at]], 0.0
            if self._can_share(lighter, parents):
                self.sharers[node] = lighter
                self.merged_sizes[lighter[0]] = tree_size(self.children[lighter[0]][-1])
                for child, flow in zip(lighter, [0, *np.sort(flows[has_weight])], strict=False):
                    level = max(flow / size, np.nextafter(max(level, highest_merge[child]), np.inf))
                    self.shares[child] = level
                self.shares[lighter[0]] = self.shares[lighter[1]]
                self.edges[graph.child_start[np.add(lighter, 1)] - 1] = self.shares[lighter]
            level = np.nextafter(max(level, highest_merge[node]), np.inf)
            self.merges[node] = highest_merge[node] = max((flows.sum() - flows.max()) / size, level)

    def _can_share(self, nodes: list[int], parents: np.ndarray) -> bool:
        """Whether these are two or more products of one sum alone, which end in the same scope."""
        if len(nodes) < 2 or any(self.kinds[at] != PRODUCT or parents[at] > 1 for at in nodes):
            return False
        return len({self.scopes[self.children[at][-1]] for at in nodes}) == 1

    def _descend(self) -> None:
        nodes, edges = self.nodes.tolist(), self.edges.tolist()
        nodes[-1], starts = np.inf, self.structure.graph.child_start.tolist()
        for node in reversed(range(len(nodes))):
            for at, child in enumerate(self.children[node], starts[node]):
                edges[at] = min(edges[at], nodes[node], self.merges[node])
                nodes[child] = max(nodes[child], edges[at])
        self.nodes, self.edges = np.array(nodes), np.array(edges)

    def _state_levels(self, second_worth: float) -> Iterator[tuple[int, np.ndarray]]:
        """By tree with latent states: the (slots, states) levels, and -inf past a slot's last."""
        structure = self.structure
        for node in np.flatnonzero((structure.graph.kind == TREE) & structure.hides).tolist():
            if self.circuit.probabilities[structure.parameters_of(node)].all():
                yield node, state_flows(structure, node, self.flows, second_worth) / _LATENT_COST

    def _component_levels(
        self, statistics: list[np.ndarray]
    ) -> Iterator[tuple[int, tuple[np.ndarray, np.ndarray]]]:
        """By leaf that is a mixture: the level and the size of each component."""
        nodes = np.flatnonzero(self.structure.graph.kind == LEAF).tolist()
        for node, leaf, counted in zip(nodes, self.circuit.leaves, statistics, strict=True):
            if isinstance(leaf, GaussianMixture):
                sizes = np.count_nonzero(leaf.components.sparse, axis=1)
                sizes += (leaf.n_parameters - sizes.sum()) // leaf.n_parts
                levels = self.worths[node] * leaf.layout.split(counted)[0] / sizes
                levels[np.argmax(levels)] = np.inf
                yield node, (levels, sizes)

    def thresholds(self) -> np.ndarray:
        """Those at which something changes, ascending, and one that only what must stay meets."""
        within = [*self.states.values(), *(levels for levels, _ in self.components.values())]
        levels = np.concatenate([self.edges, self.merges, *within], axis=None)
        return np.append(np.unique(levels[np.isfinite(levels)]), np.inf)

    def size(self, threshold: float) -> int:
        """The parameters left. A sum that keeps one child has none."""
        graph, is_kept = self.structure.graph, self.nodes >= threshold
        arities = np.bincount(self.parents, self.edges >= threshold, len(self.kinds))
        sizes = np.where(graph.kind == SUM, arities * (arities > 1), self.sizes)
        sizes = np.where(self.merges < threshold, self.merged_sizes, sizes)
        for first, *_ in self.sharers.values():
            sizes[first] = self.merged_sizes[first] * (self.shares[first] < threshold)
        for node, levels in self.states.items():
            slots = self.structure.slots_of(node)
            states, parents = np.sum(levels >= threshold, axis=1), graph.parent[slots]
            shown = self.structure.cardinalities[graph.column[slots]] * (graph.latent[slots] > 0)
            sizes[node] = states @ (np.where(parents < 0, 1, states[parents]) + shown)
        for node, (levels, leaf_sizes) in self.components.items():
            sizes[node] = leaf_sizes[levels >= threshold].sum()
        return int(sizes[is_kept].sum())
