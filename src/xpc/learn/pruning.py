"""Pruning by flows (Dang, Liu and Van den Broeck, 2022), in whole parts, so that passes shorten."""

import bisect

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import count_rows, log_likelihoods, pass_nanoseconds
from xpc.circuit.fragments import NO_SLOTS, Fragment, join
from xpc.circuit.leaves.mixture import GaussianMixture
from xpc.circuit.scalar import count_parameters
from xpc.circuit.vtree import nest
from xpc.kernels.circuit.graph import LEAF, SUM, TREE
from xpc.learn.flow_levels import Levels
from xpc.learn.thin_trees import Mixed, cut_links, keep_states, merged_trees
from xpc.learn.training import Training

_LEAST_PRIOR = 1e-12
_LEAST_SCORE = -1e6  # for rows that the circuit never allowed
# EM takes as many steps as about this many nanoseconds allow, within a range.
_EM_WORK, _EM_STEPS = 3e8, (4, 40)
# With its second latent state a column loses all its links, which flows do not show. So where that
# happens, a second attempt counts those states so many times, and the better fit is kept.
_SECOND_STATE_WORTH = 4


def prune(circuit: Circuit, training: Training, most: int, workers: Workers) -> Circuit:
    """A circuit of at most `most` parameters, or the smallest that pruning can make."""
    if count_parameters(circuit) <= most:
        return circuit
    # Leaves may tell apart rows that share their codes.
    training = training if circuit.leaves else training.merged()
    attempts = [_prune(circuit, training, most, workers, 1)]
    if not (attempts[0].structure.graph.latent == 1).any():
        return attempts[0]
    attempts.append(_prune(circuit, training, most, workers, _SECOND_STATE_WORTH))
    scores = (log_likelihoods(pruned, training.rows, workers.quiet()) for pruned in attempts)
    first, second = (training.row_weights @ logs.clip(_LEAST_SCORE) for logs in scores)
    return attempts[int(second > first)]


def _prune(
    circuit: Circuit, training: Training, most: int, workers: Workers, second_worth: float
) -> Circuit:
    def count(candidate: Circuit) -> np.ndarray:
        return count_rows(candidate, training.rows, training.weights, workers.quiet())

    pruned, changed = _cut(Levels(circuit, count(circuit), second_worth), most)
    steps = int(np.clip(_EM_WORK / pass_nanoseconds(pruned, training.rows), *_EM_STEPS))
    # Members that lost nothing would only overfit.
    members = [ends for ends in pruned.members if changed[ends[0] : ends[1] + 1].any()]
    counts, leaves = pruned.counts.copy(), list(pruned.leaves)
    graph = pruned.structure.graph
    for first, root in workers.track(members, len(members), "Refining"):
        member = _member(pruned, first, root)
        # A learned mixture has lost its prior, and would overfit in further steps.
        has_mixture = any(isinstance(leaf, GaussianMixture) for leaf in member.leaves)
        for _ in range(1 if has_mixture else steps):
            member = member.with_counts(count(member))
        counts[slice(*graph.parameter_start[[first, root + 1]])] = member.counts
        leaves[slice(*graph.leaf_start[[first, root + 1]])] = member.leaves
    pruned = Circuit.from_counts(pruned.structure, counts, pruned.prior, pruned.is_ensemble, leaves)
    if leaves and count_parameters(pruned) > most:  # EM has filled some of their sparse tables
        pruned, _ = _cut(Levels(pruned, count(pruned)), most)
    if (excess := count_parameters(pruned) - most) > 0:
        pruned = cut_links(pruned, pruned.split_statistics(count(pruned))[0], excess)
    return pruned


def _member(circuit: Circuit, first: int, root: int) -> Circuit:
    structure, graph, ends = circuit.structure, circuit.structure.graph, [first, root + 1]
    span = slice(*graph.parameter_start[ends])
    return Fragment(
        structure.nodes[slice(*ends)],
        structure.children[slice(*graph.child_start[ends])] - first,
        structure.slots[slice(*graph.slot_start[ends])],
        circuit.counts[span],
        circuit.prior[span],
        circuit.leaves[slice(*graph.leaf_start[ends])],
    ).circuit(structure.cardinalities)


def _cut(levels: Levels, most: int) -> tuple[Circuit, np.ndarray]:
    """What is left at the lowest threshold that meets a size, as `_Cut.apply` gives it."""
    thresholds, planned = levels.thresholds(), most
    while True:
        at = bisect.bisect_left(thresholds[:-1], -planned, key=lambda level: -levels.size(level))
        circuit, changed = _Cut(levels, thresholds[at]).apply()
        # Merged trees may come out larger than planned.
        if (size := count_parameters(circuit)) <= most or at == len(thresholds) - 1:
            return circuit, changed
        planned = levels.size(thresholds[at]) * most // size


class _Cut:
    """What is left at a threshold."""

    def __init__(self, levels: Levels, threshold: float) -> None:
        self.levels, self.circuit, self.structure = levels, levels.circuit, levels.structure
        self.threshold, self.kept = threshold, np.flatnonzero(levels.nodes >= threshold).tolist()
        self.counts, self.prior = self._counts_and_prior()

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
        return circuit.probabilities * (1 + masses(self.levels.counts)), prior

    def apply(self) -> tuple[Circuit, np.ndarray]:
        """The circuit, and which of its nodes have lost something."""
        levels, structure, starts = self.levels, self.structure, self.structure.graph.child_start
        new_id, fragments, changed = dict[int, int](), list[Fragment](), list[bool]()
        is_ensemble, (trees, shared_by) = False, self._merged_trees()
        for node in self.kept:
            kind, span = levels.kinds[node], structure.parameters_of(node)
            if is_merged := node in trees:
                fragment = trees[node]
            elif kind in (TREE, LEAF):
                fragment = self._tree(node) if kind == TREE else self._leaf(node)
            else:
                is_kept = levels.edges[starts[node] : starts[node + 1]] >= self.threshold
                children = np.array([new_id[c] for c in structure.children_of(node)[is_kept]], int)
                if (shared := shared_by.get(node)) is not None:
                    if shared not in new_id:
                        new_id[shared] = len(fragments)
                        fragments.append(trees[shared])
                        changed.append(True)
                    children = np.append(children, new_id[shared])
                has_members = self.circuit.is_ensemble and node == structure.root
                if len(children) == 1:
                    new_id[node] = children[0]
                    changed[children[0]] |= not has_members
                    continue
                counts, is_ensemble = self.counts[span], has_members
                counts = self._member_weights(counts, is_kept) if has_members else counts
                nodes = np.array([[kind, len(children)]])
                kept = is_kept if kind == SUM else slice(0)  # a product has no weights
                fragment = Fragment(nodes, children, NO_SLOTS, counts[kept], self.prior[span][kept])
            new_id[node] = len(fragments)
            fragments.append(fragment)
            size = len(fragment.counts) + sum(leaf.n_parameters for leaf in fragment.leaves)
            changed.append(is_merged or size != levels.sizes[node])
        return join(fragments).circuit(structure.cardinalities, is_ensemble), np.array(changed)

    def _merged_trees(self) -> tuple[dict[int, Fragment], dict[int, int]]:
        """The new trees, by the node that each replaces or by ~sum, and who shares the latter."""
        levels, structure, graph = self.levels, self.structure, self.structure.graph
        mixtures, shared_by = dict[int, Mixed](), dict[int, int]()
        for node in self.kept:
            flows = levels.flows[structure.parameters_of(node)]
            sharers = [c for c in levels.sharers.get(node, ()) if levels.shares[c] < self.threshold]
            if levels.merges[node] < self.threshold:
                mixtures[node] = Mixed([node], flows.sum(keepdims=True))
            elif sharers:
                flows = flows[[levels.children[node].index(child) for child in sharers]]
                mixtures[~node] = Mixed([levels.children[child][-1] for child in sharers], flows)
                shared_by |= dict.fromkeys(sharers, ~node)
        if not mixtures or structure.hides[-1] or not self.circuit.is_structured:
            return merged_trees(self.circuit, mixtures, None), shared_by
        # The old vtree has scopes for splits that are gone, which would allow only poor links.
        # So the trees that stay take new links too, on the vtree of what is left.
        for node in self.kept:
            if (graph.parent[structure.slots_of(node)] >= 0).any():
                flows = levels.flows[structure.parameters_of(node)]
                mixtures[node] = Mixed([node], flows.sum(keepdims=True) / structure.nodes[node, 1])
        left = [*self.kept, *(mixed.nodes[0] for mixed in mixtures.values())]
        vtree = nest({levels.scopes[node] for node in left}, len(structure.cardinalities))
        return merged_trees(self.circuit, mixtures, vtree), shared_by

    def _tree(self, node: int) -> Fragment:
        structure, span = self.structure, self.structure.parameters_of(node)
        slots = structure.slots[structure.slots_of(node)]
        tree = Fragment.of_tree(slots, self.counts[span], self.prior[span])
        if node not in self.levels.states:
            return tree
        is_kept = self.levels.states[node] >= self.threshold
        return keep_states(tree, structure.cardinalities, is_kept)

    def _leaf(self, node: int) -> Fragment:
        leaf = self.circuit.leaves[self.structure.graph.leaf_start[node]]
        if isinstance(leaf, GaussianMixture):
            leaf = leaf.take(np.flatnonzero(self.levels.components[node][0] >= self.threshold))
        return Fragment.of_leaf(leaf)

    def _member_weights(self, weights: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
        """Those of a kind share its weight, by how much is left of each."""
        sizes, kinds, left = self.levels.sizes, self.levels.kinds_of_member, np.zeros(len(weights))
        kept_sizes = sizes * (self.levels.nodes >= self.threshold)
        for at, (first, root) in enumerate(self.circuit.members):
            left[at] = is_kept[at] * (1 + kept_sizes[first : root + 1].sum())
            left[at] /= 1 + sizes[first : root + 1].sum()
        shares = left / np.maximum(np.bincount(kinds, left), 1e-300)[kinds]
        return np.bincount(kinds, weights)[kinds] * shares
