"""The size of a circuit once its trees are written out as sums, products and leaves."""

import numpy as np

from xpc.circuit.structure import Structure
from xpc.kernels.circuit.graph import PRODUCT, SUM, TREE


def expanded_size(structure: Structure, probabilities: np.ndarray) -> tuple[int, int]:
    """The numbers of nodes and of edges.

    A slot becomes a leaf for each state and a sum for each state of its parent. With children,
    it also has a product for each state. A lone visible slot is just a leaf.
    """
    graph, parents = structure.graph, structure.parent_slots()
    positive_before = np.concatenate([[0], np.cumsum(probabilities > 0)])
    offspring = np.bincount(parents[parents >= 0], minlength=len(parents))
    rows = np.where(parents < 0, 1, graph.states[parents])
    entries = (
        positive_before[graph.table_at + rows * graph.states] - positive_before[graph.table_at]
    )
    lone = (parents < 0) & (offspring == 0) & (graph.latent == 0)
    products = graph.states * (offspring > 0)
    nodes = np.where(lone, 1, graph.states + rows + products).sum()
    edges = np.where(lone, 0, entries + products * (1 + offspring)).sum()

    roots = np.diff(np.concatenate([[0], np.cumsum(parents < 0)])[graph.slot_start])
    nodes += np.sum(graph.kind != TREE) + np.sum(roots > 1)
    edges += roots[roots > 1].sum() + structure.nodes[graph.kind == PRODUCT, 1].sum()
    edges += np.diff(positive_before[graph.parameter_start])[graph.kind == SUM].sum()
    return int(nodes), int(edges)
