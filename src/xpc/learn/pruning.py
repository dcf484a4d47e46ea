"""Pruning by flows (Dang, Liu and Van den Broeck, 2022), in whole parts, so that passes shorten.

Each part has a level: the flow through it for each parameter that it costs. The parts below one
threshold go. No row becomes impossible: a sum loses children only if one that stays allows every
row, and otherwise it is merged into a single tree.
"""

import bisect
from collections.abc import Iterator

import numpy as np

from xpc._parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import count_rows, pass_nanoseconds
from xpc.circuit.fragments import Fragment, join
from xpc.circuit.structure import Structure
from xpc.kernels.graph import PRODUCT, SUM, TREE
from xpc.learn.thin_trees import cut_links, keep_states, merge_trees, state_flows
from xpc.learn.training import Training
from xpc.learn.trees import NO_CHILDREN

_LEAST_PRIOR = 1e-12
# EM takes as many steps as about this many nanoseconds allow, within a range.
_EM_WORK, _EM_STEPS = 3e8, (4, 40)
# A pass reads all the parameters of hidden states, and few of the others, so those cost more.
_HIDDEN_COST = 2
_NO_SLOTS = np.empty((0, 3), np.int64)


def prune(circuit: Circuit, training: Training, most: int, workers: Workers) -> Circuit:
    """A circuit of at most `most` parameters, or the smallest that pruning can make."""
    if circuit.structure.n_parameters <= most:
        return circuit
    quiet, training = workers.quiet(), training.merged()
    levels = _Levels(circuit, count_rows(circuit, training.rows, training.weights, workers))
    thresholds = levels.thresholds()
    at = bisect.bisect_left(thresholds, True, key=lambda level: levels.size(level) <= most)
    pruned, changed = levels.cut(thresholds[min(at, len(thresholds) - 1)])
    steps = int(np.clip(_EM_WORK / pass_nanoseconds(pruned, training.rows), *_EM_STEPS))
    for _ in workers.track(range(steps), steps, "Refining"):
        pruned = _step(pruned, changed, training, quiet)
    if pruned.structure.n_parameters > most:
        counts = count_rows(pruned, training.rows, training.weights, quiet)
        pruned = cut_links(pruned, counts, pruned.structure.n_parameters - most)
    return pruned


def _step(circuit: Circuit, changed: np.ndarray, training: Training, workers: Workers) -> Circuit:
    """One step of EM on the members that lost something. The others would only overfit."""
    structure, counts = circuit.structure, circuit.counts.copy()
    starts = structure.graph.parameter_start
    for first, root in circuit.members:
        if changed[first : root + 1].any():
            member, own = _member(circuit, first, root), slice(starts[first], starts[root + 1])
            counts[own] = count_rows(member, training.rows, training.weights, workers)
    return circuit.with_counts(counts)


def _member(circuit: Circuit, first: int, root: int) -> Circuit:
    structure = circuit.structure
    graph, end = structure.graph, root + 1
    children = structure.children[graph.child_start[first] : graph.child_start[end]] - first
    slots = structure.slots[graph.slot_start[first] : graph.slot_start[end]]
    own = slice(graph.parameter_start[first], graph.parameter_start[end])
    part = Structure(structure.cardinalities, structure.nodes[first:end], children, slots)
    return Circuit(part, circuit.probabilities[own], circuit.counts[own], circuit.prior[own])


class _Levels:
    """The highest threshold that each node, edge and hidden state survives."""

    def __init__(self, circuit: Circuit, counts: np.ndarray) -> None:
        self.circuit, self.structure, self.counts = circuit, circuit.structure, counts
        graph = self.structure.graph
        self.kinds, self.sizes = graph.kind.tolist(), np.diff(graph.parameter_start)
        self.children = [own.tolist() for own in np.split(graph.children, graph.child_start[1:-1])]
        self.is_open = ~(circuit.support.limited | circuit.support.entangled)
        # By parameter: the flow, as a share of the whole circuit's worth.
        self.flows = counts.copy()
        if circuit.is_ensemble:
            self._weigh_members()
        self.edges = np.full(len(graph.children), np.inf)
        # By sum: the threshold above which it becomes one tree, that tree's model, and its size.
        self.merges = np.full(len(self.kinds), np.inf)
        self.models, self.merged_sizes = [-1] * len(self.kinds), np.zeros(len(self.kinds), int)
        self._ascend()
        self.nodes = np.full(len(self.kinds), -np.inf)
        self._descend()
        self.states = dict(self._state_levels())
        self.parents = np.repeat(np.arange(len(self.kinds)), np.diff(graph.child_start))

    def _weigh_members(self) -> None:
        """Members of equal weight stand in for each other, so each further one is worth less."""
        structure = self.structure
        shares = self.circuit.probabilities[structure.parameters_of(structure.root)]
        self.kinds_of_member = np.unique(shares, return_inverse=True)[1]
        alike = self.kinds_of_member[:, None] == self.kinds_of_member
        worth = shares * alike.sum(axis=1) / np.tril(alike).sum(axis=1) ** 2
        starts, total = structure.graph.parameter_start, structure.weight_counted(self.counts)
        for (first, root), own in zip(self.circuit.members, worth, strict=True):
            self.flows[starts[first] : starts[root + 1]] *= own
        self.flows[structure.parameters_of(structure.root)] = worth * total

    def _ascend(self) -> None:
        structure, graph, support = self.structure, self.structure.graph, self.circuit.support
        parents = np.maximum(np.bincount(graph.children, minlength=len(self.kinds)), 1)
        values = np.append(0, np.cumsum(structure.cardinalities[graph.column]))
        widths, costs = np.diff(values[graph.slot_start]), self.sizes.astype(float)
        costs[(graph.kind == TREE) & structure.hides] *= _HIDDEN_COST
        heaviness = np.diff(np.append(0, np.cumsum(self.flows))[graph.parameter_start])
        can_model = (graph.kind == TREE) & ~structure.hides
        heaviness = np.where(can_model, heaviness * ~support.certain, -1).tolist()
        highest_merge = [0.0] * len(self.kinds)
        for node, (kind, children) in enumerate(zip(self.kinds, self.children, strict=True)):
            if kind == TREE:
                self.models[node] = node
                continue
            own_costs = costs[children] / parents[children]
            costs[node] += own_costs.sum()
            widths[node] = widths[children].sum() if kind == PRODUCT else widths[children[0]]
            model = max((self.models[child] for child in children), key=heaviness.__getitem__)
            self.models[node] = model
            highest_merge[node] = max(highest_merge[child] for child in children)
            if kind == PRODUCT:
                continue
            own = structure.parameters_of(node)
            flows, has_weight = self.flows[own], self.circuit.probabilities[own] > 0
            is_members = self.circuit.is_ensemble and node == structure.root
            allows_all = (self.is_open[children] | is_members) & has_weight
            if allows_all.any():
                levels = flows / (1 + own_costs)
                levels[np.argmax(np.where(allows_all, levels, -1))] = np.inf
                self.edges[graph.child_start[node] : graph.child_start[node + 1]] = levels
                continue
            size = self.sizes[model] - widths[model] + widths[node]
            # A sum over single assignments tells its region from the others, and must stay.
            is_list = support.certain[children].all() or structure.hides[node]
            if size < costs[node] and not is_list:
                # Sums merge from the bottom up, one at a time.
                after_those_below = np.nextafter(highest_merge[node], np.inf)
                level = max((flows.sum() - flows.max()) / size, after_those_below)
                self.merges[node] = highest_merge[node] = level
                self.merged_sizes[node] = size

    def _descend(self) -> None:
        nodes, edges = self.nodes.tolist(), self.edges.tolist()
        nodes[-1], starts = np.inf, self.structure.graph.child_start.tolist()
        for node in reversed(range(len(nodes))):
            for at, child in enumerate(self.children[node], starts[node]):
                edges[at] = min(edges[at], nodes[node], self.merges[node])
                nodes[child] = max(nodes[child], edges[at])
        self.nodes, self.edges = np.array(nodes), np.array(edges)

    def _state_levels(self) -> Iterator[tuple[int, np.ndarray]]:
        """By tree with hidden states: the (slots, states) levels, and -inf past a slot's last."""
        structure = self.structure
        for node in np.flatnonzero((structure.graph.kind == TREE) & structure.hides).tolist():
            if self.circuit.probabilities[structure.parameters_of(node)].all():
                yield node, state_flows(structure, node, self.flows) / _HIDDEN_COST

    def thresholds(self) -> np.ndarray:
        """Those at which something changes, ascending, and one that only what must stay meets."""
        levels = np.concatenate([self.edges, self.merges, *map(np.ravel, self.states.values())])
        return np.append(np.unique(levels[np.isfinite(levels)]), np.inf)

    def size(self, threshold: float) -> int:
        """The parameters left. A sum that keeps one child has none."""
        graph, is_kept = self.structure.graph, self.nodes >= threshold
        arities = np.bincount(self.parents, self.edges >= threshold, len(self.kinds))
        sizes = np.where(graph.kind == SUM, arities * (arities > 1), self.sizes)
        sizes = np.where(self.merges < threshold, self.merged_sizes, sizes)
        for node, levels in self.states.items():
            own = self.structure.slots_of(node)
            states, parents = np.sum(levels >= threshold, axis=1), graph.parent[own]
            shown = self.structure.cardinalities[graph.column[own]] * (graph.hidden[own] > 0)
            sizes[node] = states @ (np.where(parents < 0, 1, states[parents]) + shown)
        return int(sizes[is_kept].sum())

    def cut(self, threshold: float) -> tuple[Circuit, np.ndarray]:
        """The circuit of what meets the threshold, and which of its nodes need EM."""
        circuit, structure = self.circuit, self.structure
        counts, priors = self._counts_and_prior()
        places, fragments, changed = dict[int, int](), list[Fragment](), list[bool]()
        is_ensemble = False
        for node in np.flatnonzero(self.nodes >= threshold).tolist():
            kind, own = self.kinds[node], structure.parameters_of(node)
            if self.merges[node] < threshold:
                fragment = merge_trees(circuit, node, self.models[node], self.counts)
            elif kind == TREE:
                slots, nodes = structure.slots[structure.slots_of(node)], structure.nodes[[node]]
                fragment = Fragment(nodes, NO_CHILDREN, slots, counts[own], priors[own])
                if node in self.states:
                    is_kept = self.states[node] >= threshold
                    fragment = keep_states(fragment, structure.cardinalities, is_kept)
            else:
                starts = structure.graph.child_start
                is_kept = self.edges[starts[node] : starts[node + 1]] >= threshold
                children = np.array([places[c] for c in structure.children_of(node)[is_kept]])
                if len(children) == 1:
                    places[node] = children[0]
                    changed[children[0]] |= not (circuit.is_ensemble and node == structure.root)
                    continue
                weights, prior = counts[own], priors[own]
                if is_ensemble := circuit.is_ensemble and node == structure.root:
                    weights = self._member_weights(weights, is_kept, threshold)
                kept = is_kept if kind == SUM else slice(None)
                nodes = np.array([[kind, len(children)]])
                fragment = Fragment(nodes, children, _NO_SLOTS, weights[kept], prior[kept])
            places[node] = len(fragments)
            fragments.append(fragment)
            changed.append(
                len(fragment.counts) != self.sizes[node] or self.merges[node] < threshold
            )
        return join(fragments).circuit(structure.cardinalities, is_ensemble), np.array(changed)

    def _counts_and_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Numbers that give the probabilities, and keep them positive whatever EM counts."""
        circuit, groups = self.circuit, self.structure.group_start

        def masses(counts: np.ndarray) -> np.ndarray:
            return np.add.reduceat(counts, groups[:-1]).repeat(np.diff(groups))

        prior = np.maximum(circuit.prior, _LEAST_PRIOR * (circuit.probabilities > 0))
        totals = circuit.counts + prior
        if np.allclose(totals / masses(totals), circuit.probabilities):
            return circuit.counts, prior
        # A given circuit has no counts of its own.
        return circuit.probabilities * (1 + masses(self.counts)), prior

    def _member_weights(
        self, weights: np.ndarray, is_kept: np.ndarray, threshold: float
    ) -> np.ndarray:
        """Those of a kind share its weight, by how much is left of each."""
        left = np.zeros(len(weights))
        kept_sizes = self.sizes * (self.nodes >= threshold)
        for at, (first, root) in enumerate(self.circuit.members):
            left[at] = is_kept[at] * (1 + kept_sizes[first : root + 1].sum())
            left[at] /= 1 + self.sizes[first : root + 1].sum()
        kinds = self.kinds_of_member
        shares = left / np.maximum(np.bincount(kinds, left), 1e-300)[kinds]
        return np.bincount(kinds, weights)[kinds] * shares
