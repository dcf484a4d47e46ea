"""The ways in which pruning makes trees smaller: fewer states, fewer links, or one for many."""

from collections.abc import Iterator

import numpy as np
from scipy.special import xlogy

from xpc.circuit.circuit import Circuit
from xpc.circuit.fragments import NO_CHILDREN, Fragment
from xpc.circuit.scalar import children_first
from xpc.circuit.structure import Structure
from xpc.kernels.graph import TREE

# The rows by which the tables of a merged tree lean on the marginals of what it replaces.
_MERGED_ROWS = 2.0


def _tables(
    slots: np.ndarray, cardinalities: np.ndarray, parameters: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """By slot of one tree: its (parent's states, states) and (hidden states, values) tables."""
    at, states = 0, list[int]()
    for column, parent, hidden in slots.tolist():
        values = int(cardinalities[column])
        states.append(hidden or values)
        middle = at + (1 if parent < 0 else states[parent]) * states[-1]
        moves, at = parameters[at:middle].reshape(-1, states[-1]), middle + hidden * values
        yield moves, parameters[middle:at].reshape(hidden, values)


def _tables_of(
    structure: Structure, node: int, parameters: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    slots = structure.slots[structure.slots_of(node)]
    return _tables(slots, structure.cardinalities, parameters[structure.parameters_of(node)])


def state_flows(structure: Structure, node: int, flows: np.ndarray) -> np.ndarray:
    """By slot and state of a tree: the flow for each parameter, or inf if it must stay.

    A state costs less as the states of its neighbours go, so lighter ones are charged more.
    """
    states = structure.graph.states[structure.slots_of(node)]
    levels = np.full((len(states), states.max()), -np.inf)
    for slot, (moves, shown) in enumerate(_tables_of(structure, node, flows)):
        passing = moves.sum(axis=0)
        ranks = np.argsort(np.argsort(-passing, kind="stable"))
        own = passing / (len(states) * (2 * ranks + shown.shape[1]))
        levels[slot, : len(own)] = np.where((ranks > 0) & (len(shown) > 0), own, np.inf)
    return levels


def keep_states(tree: Fragment, cardinalities: np.ndarray, is_kept: np.ndarray) -> Fragment:
    """The tree with the (slots, states) that are marked."""

    def kept(parameters: np.ndarray) -> np.ndarray:
        tables = []
        for slot, (moves, shown) in enumerate(_tables(tree.slots, cardinalities, parameters)):
            own, parent = np.flatnonzero(is_kept[slot]), tree.slots[slot, 1]
            rows = [0] if parent < 0 else np.flatnonzero(is_kept[parent])
            tables += [moves[rows][:, own].ravel(), (shown[own] if len(shown) else shown).ravel()]
        return np.concatenate(tables)

    slots = tree.slots.copy()
    slots[:, 2] = is_kept.sum(axis=1) * (slots[:, 2] > 0)
    return tree._replace(slots=slots, counts=kept(tree.counts), prior=kept(tree.prior))


def merge_trees(circuit: Circuit, node: int, model: int, counts: np.ndarray) -> Fragment:
    """One tree for all below `node`: in the shape of tree `model`, with other columns apart."""
    structure, graph, sizes = (
        circuit.structure,
        circuit.structure.graph,
        circuit.structure.cardinalities,
    )
    below = np.array(children_first(node, lambda own: structure.children_of(own).tolist()))
    first_values, seen = np.cumsum(sizes) - sizes, np.zeros(sizes.sum())
    for tree in below[graph.kind[below] == TREE].tolist():
        held, own = structure.slots_of(tree), structure.parameters_of(tree)
        lengths = np.diff(graph.table_at[held], append=own.stop)
        within = np.arange(own.start, own.stop) - graph.table_at[held].repeat(lengths)
        values = first_values[graph.column[held]].repeat(lengths)
        values += within % graph.states[held].repeat(lengths)
        seen += np.bincount(
            values, counts[own] + 0.01 * (circuit.probabilities[own] > 0), len(seen)
        )
    totals = np.add.reduceat(seen, first_values)
    marginals = np.split(seen / np.maximum(totals, 1e-300).repeat(sizes), first_values[1:])
    slots = structure.slots[structure.slots_of(model)]
    others = np.setdiff1d(np.flatnonzero(totals), slots[:, 0])
    slots = np.concatenate([slots, np.column_stack([others, 0 * others - 1, 0 * others])])
    rows = np.where(slots[:, 1] < 0, 1, sizes[slots[slots[:, 1], 0]])
    prior = np.concatenate([*map(np.tile, (marginals[c] for c in slots[:, 0]), rows)])
    start, own = np.zeros(len(prior)), structure.parameters_of(model)
    start[: own.stop - own.start] = counts[own]
    return Fragment(np.array([[TREE, len(slots)]]), NO_CHILDREN, slots, start, _MERGED_ROWS * prior)


def cut_links(circuit: Circuit, counts: np.ndarray, excess: int) -> Circuit:
    """Free columns from their parents, least informative first, to save `excess` parameters."""
    structure, graph = circuit.structure, circuit.structure.graph
    parents, links = structure.parent_slots(), []
    for slot in np.flatnonzero((parents >= 0) & (graph.states[parents] > 1)).tolist():
        shape = graph.states[parents[slot]], graph.states[slot]
        own = slice(graph.table_at[slot], graph.table_at[slot] + shape[0] * shape[1])
        table = counts[own].reshape(shape)
        parts = table, table.sum(), table.sum(axis=0), table.sum(axis=1)
        information = np.dot([xlogy(part, part).sum() for part in parts], [1, 1, -1, -1])
        links.append((information / (table.size - shape[1]), slot, own, shape))
    slots, is_kept = structure.slots.copy(), np.ones(len(counts), bool)
    counts, prior = counts.copy(), circuit.prior.copy()
    for _, slot, own, shape in sorted(links, key=lambda link: link[:2]):
        if excess <= 0:
            break
        for numbers in (counts, prior):
            numbers[own][: shape[1]] = numbers[own].reshape(shape).sum(axis=0)
        slots[slot, 1], is_kept[own][shape[1] :] = -1, False
        excess -= (shape[0] - 1) * shape[1]
    tree = Fragment(
        structure.nodes, structure.children, slots, counts[is_kept], prior[is_kept], circuit.leaves
    )
    return tree.circuit(structure.cardinalities, circuit.is_ensemble)
