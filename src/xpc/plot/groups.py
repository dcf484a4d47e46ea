"""A mixture of many Gaussians as a few groups of rows, each with what sets it apart."""

import numpy as np

from xpc.circuit.leaves.components import Components
from xpc.io.values import as_objects
from xpc.plot.labels import code_labels, column_name, value_text
from xpc.schema.column import Column
from xpc.schema.numeric import NumericColumn

_GROUPS, _FACTS, _STEPS = 5, 3, 10


def describe_groups(components: Components) -> list[tuple[float, int, list[str]]]:
    """For each group, largest first: its share of the rows, its components, and lines on it."""
    weights, layout, features = components.weights, components.layout, []
    for at, steps in enumerate(layout.steps):
        features.append(components.tables[:, layout.starts[at] : layout.starts[at + 1]])
        if steps:
            block = layout.block_of[at]
            gaussians, within = components.gaussians[block], layout.blocks[block].searchsorted(at)
            means = gaussians.means[:, within]
            variances = (gaussians.roots[:, within] ** 2).sum(axis=1)
            spread = np.sqrt(weights @ ((means - weights @ means) ** 2 + variances))
            features[-1] = np.column_stack([means / spread / 2, means, features[-1]])
    points = [
        np.delete(part, 1, 1) if s else part for part, s in zip(features, layout.steps, strict=True)
    ]
    owners, found = _cluster(np.hstack(points), weights), []
    for group in np.unique(owners):
        shares = weights * (owners == group) / weights[owners == group].sum()
        apart = [np.linalg.norm((shares - weights) @ part) for part in points]
        lines = [
            _fact(layout.columns[layout.scope[at]], shares @ features[at], weights @ features[at])
            for at in np.argsort(apart)[::-1][:_FACTS]
        ]
        found.append((float(weights[owners == group].sum()), int(np.count_nonzero(shares)), lines))
    return sorted(found, reverse=True)


def _cluster(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted k-means, each centre starting where it helps most."""
    lengths, centres = (points**2).sum(axis=1)[:, None], (weights @ points)[None]
    for step in range(_GROUPS + _STEPS):
        squares = lengths + (centres**2).sum(axis=1) - 2 * points @ centres.T
        owners = squares.argmin(axis=1)
        marks = np.equal.outer(np.unique(owners), owners) * weights
        centres = marks @ points / marks.sum(axis=1, keepdims=True)
        if step < _GROUPS - 1:
            centres = np.vstack([centres, points[np.argmax(weights * squares.min(axis=1))]])
    return owners


def _fact(column: Column, group: np.ndarray, overall: np.ndarray) -> str:
    name, steps = column_name(column), column.nesting.steps
    if not steps:
        code = np.argmax(group - overall)
        return f"{name}: {code_labels(column.fine)[code]} ({group[code]:.0%})"
    fine = column.fine
    assert isinstance(fine, NumericColumn)
    gains = (group - overall)[3:]
    is_atom = gains.max() > abs(group[0] - overall[0])
    x = fine.centres[steps + gains.argmax() if is_atom else round(group[1])]
    value = as_objects(fine.values_at(fine.nearest(np.array([x]))), fine.zone)[0]
    if is_atom:
        return f"{name}: {value_text(value)} ({group[3 + gains.argmax()]:.0%})"
    if hasattr(value, "date"):
        value = value.date()
    elif isinstance(value, float):
        value = float(f"{value:.4g}")
    return f"{name}: about {value_text(value)}"
