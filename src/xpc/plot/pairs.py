"""The strongest dependencies between columns."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from xpc._runtime import checks
from xpc.errors import InputError
from xpc.estimators.queries import model_of
from xpc.inference.pairwise import mutual_informations
from xpc.plot.labels import LITERAL, MODEL_COLOUR, column_name

_MAX_COLUMNS = 24


def dependencies(model: Any, *, max_pairs: int = 20) -> Figure:
    """The pairs of columns with the most mutual information, and a map of their columns."""
    schema, count = model_of(model).learned, checks.whole_number("max_pairs", max_pairs, 1, 200)
    if (width := len(schema.names)) < 2:
        raise InputError("dependencies are between columns, and the model has only one")
    matrix = mutual_informations(model.circuit_, model._workers())
    # A pair among the strongest has both its columns among those with the strongest partners.
    leaders = np.argsort(-matrix.max(axis=1), kind="stable")[: max(2 * count, _MAX_COLUMNS)]
    a, b = np.sort(leaders)[np.array(np.triu_indices(len(leaders), 1))]
    best = np.argsort(-matrix[a, b], kind="stable")[:count]
    a, b = a[best], b[best]
    names = {j: column_name(schema.column(j)) for j in leaders.tolist()}

    figure = Figure(figsize=(12, max(5.5, 0.2 * len(best) + 1)), layout="constrained")
    bars, grid = figure.subplots(1, 2, width_ratios=[2, 3])
    bars.barh(range(len(best)), matrix[a, b], color=MODEL_COLOUR)
    labels = [f"{names[i]} \N{EN DASH} {names[j]}" for i, j in zip(a, b, strict=True)]
    bars.set_yticks(range(len(best)), labels, fontsize=8, **LITERAL)
    bars.set(xlabel="mutual information (nats)", ylim=(len(best) - 0.4, -0.6))
    bars.set_title(f"The strongest {len(best)} of {width * (width - 1) // 2:,} pairs")

    # In order of appearance, so that partners sit side by side.
    shown = list(dict.fromkeys([*np.column_stack([a, b]).ravel(), *leaders]))[:_MAX_COLUMNS]
    cells = np.ma.array(matrix[np.ix_(shown, shown)], mask=np.eye(len(shown), dtype=bool))
    image = grid.imshow(cells, cmap="Oranges", vmin=0, vmax=max(cells.max(), 1e-6))
    labels = [names[j] for j in shown]
    grid.set_xticks(range(len(shown)), labels, fontsize=8, rotation=90, **LITERAL)
    grid.set_yticks(range(len(shown)), labels, fontsize=8, **LITERAL)
    grid.set(title=f"{len(shown)} of {width:,} columns", facecolor="0.85")
    figure.colorbar(image, label="mutual information (nats)", shrink=0.7)
    return figure
