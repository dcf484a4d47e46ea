"""One complete row of bits, for which planes and masks would cost more than the walk itself."""

import numpy as np

from xpc._jit import kernel
from xpc.kernels.graph import PRODUCT, SUM, Graph
from xpc.kernels.signatures import Floats, Writable


@kernel
def score_row(graph: Graph, logs: Floats, cells: Writable[Floats]) -> float:
    """The row's log-probability; NaN if a cell is not 0 or 1. No node may be shared or hidden.

    The walk goes depth first, and leaves a product at its first impossible child.
    """
    for cell in cells:
        if cell != 0 and cell != 1:
            return np.nan
    nodes = len(graph.kind)
    path, edges, values = np.empty(nodes, np.int64), np.empty(nodes, np.int64), np.empty(nodes)
    depth, node = -1, nodes - 1
    while True:
        while graph.kind[node] in (SUM, PRODUCT):
            depth += 1
            path[depth], edges[depth] = node, graph.child_start[node]
            values[depth] = -np.inf if graph.kind[node] == SUM else 0.0
            node = graph.children[edges[depth]]
        first, value = graph.slot_start[node], 0.0
        for slot in range(first, graph.slot_start[node + 1]):
            parent = graph.parent[slot]
            given = 0.0 if parent < 0 else cells[graph.column[first + parent]]
            value += logs[graph.table_at[slot] + int(2 * given + cells[graph.column[slot]])]
        while depth >= 0:
            node, edge = path[depth], edges[depth]
            if graph.kind[node] == PRODUCT:
                value += values[depth]
            else:
                value += logs[graph.parameter_start[node] + edge - graph.child_start[node]]
                low, high = min(value, values[depth]), max(value, values[depth])
                value = high + np.log1p(np.exp(low - high)) if low > -np.inf else high
            is_ruled_out = graph.kind[node] == PRODUCT and value == -np.inf
            if edge + 1 < graph.child_start[node + 1] and not is_ruled_out:
                node, edges[depth], values[depth] = graph.children[edge + 1], edge + 1, value
                break
            depth -= 1
        if depth < 0:
            return value
