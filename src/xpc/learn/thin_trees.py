"""The ways in which pruning makes trees smaller: fewer states, fewer links, or one for many."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy

from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import drawn_rows
from xpc.circuit.fragments import Fragment
from xpc.circuit.scalar import children_first
from xpc.circuit.structure import Structure
from xpc.circuit.vtree import Vtree
from xpc.inference.pairwise import value_shares
from xpc.kernels.circuit.graph import SUM
from xpc.learn.training import Training
from xpc.learn.trees import information, learn_tree, spanning_slots

# The rows by which the tables of a merged tree shrink toward the marginals of what it replaces.
_MERGED_ROWS = 2.0
# The draws that choose its links: enough to tell apart those that differ by a hundredth of a nat.
_DRAWS, _DRAW_SMOOTHING = 4096, 0.01


class Mixed(NamedTuple):
    """Nodes of one scope that are to become one tree."""

    nodes: list[int]
    flows: np.ndarray


def _tables(
    slots: np.ndarray, cardinalities: np.ndarray, parameters: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """By slot of one tree: its (parent's states, states) and (latent states, values) tables."""
    at, states = 0, list[int]()
    for column, parent, latent in slots.tolist():
        values = int(cardinalities[column])
        states.append(latent or values)
        middle = at + (1 if parent < 0 else states[parent]) * states[-1]
        moves, at = parameters[at:middle].reshape(-1, states[-1]), middle + latent * values
        yield moves, parameters[middle:at].reshape(latent, values)


def state_flows(
    structure: Structure, node: int, flows: np.ndarray, second_worth: float
) -> np.ndarray:
    """By slot and state of a tree: the flow for each parameter, or inf if it must stay.

    A state costs less as the states of its neighbours go, so lighter ones are charged more.
    The flow of each slot's second state counts `second_worth` times.
    """
    span = structure.slots_of(node)
    states, flows = structure.graph.states[span], flows[structure.parameters_of(node)]
    levels = np.full((len(states), states.max()), -np.inf)
    tables = _tables(structure.slots[span], structure.cardinalities, flows)
    for slot, (moves, shown) in enumerate(tables):
        passing = moves.sum(axis=0)
        ranks = np.argsort(np.argsort(-passing, kind="stable"))
        worth = passing / (len(states) * (2 * ranks + shown.shape[1]))
        worth[ranks == 1] *= second_worth
        levels[slot, : len(worth)] = np.where((ranks > 0) & (len(shown) > 0), worth, np.inf)
    return levels


def keep_states(tree: Fragment, cardinalities: np.ndarray, is_kept: np.ndarray) -> Fragment:
    """The tree with the (slots, states) that are marked."""

    def kept(parameters: np.ndarray) -> np.ndarray:
        tables = []
        for slot, (moves, shown) in enumerate(_tables(tree.slots, cardinalities, parameters)):
            keep, parent = np.flatnonzero(is_kept[slot]), tree.slots[slot, 1]
            rows = [0] if parent < 0 else np.flatnonzero(is_kept[parent])
            tables += [moves[rows][:, keep].ravel(), (shown[keep] if len(shown) else shown).ravel()]
        return np.concatenate(tables)

    slots = tree.slots.copy()
    slots[:, 2] = is_kept.sum(axis=1) * (slots[:, 2] > 0)
    return tree._replace(slots=slots, counts=kept(tree.counts), prior=kept(tree.prior))


def merged_trees(
    circuit: Circuit, mixtures: Mapping[int, Mixed], vtree: Vtree | None
) -> dict[int, Fragment]:
    """A tree without counts for each mixture: its Chow-Liu tree, or a part of one on the vtree."""
    parts = {key: _part(circuit, *mixed) for key, mixed in mixtures.items()}
    if vtree is None:
        return {
            key: _tree(part, columns, learn_tree(_drawn(part), _DRAW_SMOOTHING).slots)
            for key, (part, columns) in parts.items()
        }
    informations = np.zeros((vtree.n_columns,) * 2, np.float32)
    for key, (part, columns) in parts.items():
        drawn, flow = _drawn(part), mixtures[key].flows.sum()
        informations[np.ix_(columns, columns)] += flow * information(drawn.sample, drawn.whole())
    parents, trees = _parents_on_vtree(informations + informations.T, vtree), {}
    for key, (part, columns) in parts.items():
        index = {column: at for at, column in enumerate(columns.tolist())}
        slot_of = {column: at for at, column in enumerate(c for c in parents if c in index)}
        slots = np.array([(index[c], slot_of.get(parents[c], -1), 0) for c in slot_of])
        trees[key] = _tree(part, columns, slots)
    return trees


def _part(circuit: Circuit, nodes: list[int], flows: np.ndarray) -> tuple[Circuit, np.ndarray]:
    """The mixture of these nodes as a circuit, and the columns that it numbers from 0."""
    structure = circuit.structure
    below = sorted(children_first(-1, lambda at: structure.children_of(at) if at >= 0 else nodes))
    below = below[1:]
    children = np.concatenate([*map(structure.children_of, below), nodes])
    slots = np.concatenate([structure.slots[structure.slots_of(at)] for at in below])
    columns, slots[:, 0] = np.unique(slots[:, 0], return_inverse=True)
    tables = (circuit.probabilities[structure.parameters_of(at)] for at in below)
    counts = np.concatenate([*tables, flows + _DRAW_SMOOTHING])
    kinds = np.vstack([structure.nodes[below], [SUM, len(nodes)]])
    part = Fragment(kinds, np.searchsorted(below, children), slots, counts, 0 * counts)
    return part.circuit(structure.cardinalities[columns]), columns


def _drawn(part: Circuit) -> Training:
    """A pass does not tell which rows reach a node, so rows drawn from it stand in for them."""
    rows = drawn_rows(part, _DRAWS)
    return Training(rows, None, np.zeros(len(rows.cardinalities), bool))


def _parents_on_vtree(informations: np.ndarray, vtree: Vtree) -> dict[int, int]:
    """By column, parents first: at each node, the best tree over the roots of its children."""
    roots, scopes, links = list(range(vtree.n_columns)), vtree.scopes(), list[tuple[int, int]]()
    totals = informations.sum(axis=0)
    for children in vtree.children:
        # The smallest child leads, as the columns that an XPC conditions on do.
        ranked = sorted(children, key=lambda at: (scopes[at].bit_count(), -totals[roots[at]]))
        order, parents, _ = spanning_slots(informations, np.array([roots[at] for at in ranked])).T
        links[:0] = zip(order[1:].tolist(), order[parents[1:]].tolist(), strict=True)
        roots.append(int(order[0]))
    return dict([(roots[-1], -1), *links])


def _tree(part: Circuit, columns: np.ndarray, slots: np.ndarray) -> Fragment:
    # A value that was impossible stays so, since it may tell this node from its siblings.
    sizes = part.structure.cardinalities
    marginals = np.split(value_shares(part), np.cumsum(sizes)[:-1])
    rows = np.where(slots[:, 1] < 0, 1, sizes[slots[slots[:, 1], 0]])
    prior = np.concatenate([*map(np.tile, (marginals[c] for c in slots[:, 0]), rows)])
    slots[:, 0] = columns[slots[:, 0]]
    return Fragment.of_tree(slots, np.zeros(len(prior)), _MERGED_ROWS * prior)


def cut_links(circuit: Circuit, counts: np.ndarray, excess: int) -> Circuit:
    """Free columns from their parents, least informative first, to save `excess` parameters."""
    structure, graph = circuit.structure, circuit.structure.graph
    parents, links = structure.parent_slots(), []
    for slot in np.flatnonzero((parents >= 0) & (graph.states[parents] > 1)).tolist():
        shape = graph.states[parents[slot]], graph.states[slot]
        span = slice(graph.table_at[slot], graph.table_at[slot] + shape[0] * shape[1])
        table = counts[span].reshape(shape)
        parts = table, table.sum(), table.sum(axis=0), table.sum(axis=1)
        gain = np.dot([scipy.special.xlogy(part, part).sum() for part in parts], [1, 1, -1, -1])
        links.append((gain / (table.size - shape[1]), slot, span, shape))
    slots, is_kept = structure.slots.copy(), np.ones(len(counts), bool)
    counts, prior = counts.copy(), circuit.prior.copy()
    for _, slot, span, shape in sorted(links, key=lambda link: link[:2]):
        if excess <= 0:
            break
        for numbers in (counts, prior):
            numbers[span][: shape[1]] = numbers[span].reshape(shape).sum(axis=0)
        slots[slot, 1], is_kept[span][shape[1] :] = -1, False
        excess -= (shape[0] - 1) * shape[1]
    tree = Fragment(
        structure.nodes, structure.children, slots, counts[is_kept], prior[is_kept], circuit.leaves
    )
    return tree.circuit(structure.cardinalities, circuit.is_ensemble)
