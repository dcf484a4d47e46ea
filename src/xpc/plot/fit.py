"""A model against data: each column's distribution, and the scores of the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from xpc.errors import InputError
from xpc.estimators.queries import model_of
from xpc.inference.pairwise import value_shares, value_starts
from xpc.model.events import distribution
from xpc.model.table_model import TableModel
from xpc.plot.labels import DATA_COLOUR, LITERAL, MODEL_COLOUR, code_labels, column_name, counted
from xpc.schema.column import Column
from xpc.schema.numeric import NumericColumn

MAX_PANELS = 24
_MAX_BINARY_PANELS, _MAX_LABELS = 8, 12


def marginals(model: Any, X: Any, *, columns: Sequence[Any] | None = None) -> Figure:
    """Each column's distribution under the model, against its observed cells in `X`.

    A wide table gives one scatter of all values, unless `columns` picks some for panels.
    """
    fitted = model_of(model)
    schema = fitted.schema
    chosen: Sequence[int] = range(len(schema.names))
    if columns is not None:
        chosen = [schema.index(c) for c in ([columns] if np.isscalar(columns) else columns)]
        if not 1 <= len(chosen) <= MAX_PANELS:
            raise InputError(f"columns must name from 1 to {MAX_PANELS}, not {len(chosen)}")
    codes = schema.encode(X, fitted.handle_unknown).rows.codes()
    if fitted.rules:
        by_column: Any = {j: _code_shares(fitted, j) for j in chosen}
    else:
        by_column = np.split(value_shares(model.circuit_), value_starts(model.circuit_)[1:-1])
    parts = []
    for j in chosen:
        counts = np.bincount(codes[codes[:, j] >= 0, j], minlength=len(by_column[j]))
        observed = counts / counts.sum() if counts.any() else np.full(len(counts), np.nan)
        parts.append((schema.column(j), by_column[j], observed))
    if columns is None and len(parts) > (_MAX_BINARY_PANELS if schema.is_binary else MAX_PANELS):
        return _scatter(parts)
    across = min(len(parts), 3 if len(parts) <= 9 else 4)
    down = -(-len(parts) // across)
    figure = Figure(figsize=(3.4 * across, 2.3 * down + 0.4), layout="constrained")
    for at, (column, modelled, observed) in enumerate(parts):
        axes = figure.add_subplot(down, across, at + 1)
        axes.set_title(column_name(column), fontsize=10, **LITERAL)
        if isinstance(column, NumericColumn) and column.kind != "duration" and _is_smooth(column):
            _densities(axes, column, modelled, observed)
        else:
            _shares(axes, column, modelled, observed)
        axes.tick_params(labelsize=8)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _code_shares(model: TableModel, j: int) -> np.ndarray:
    shares, column = distribution(model, model.schema.names[j]).to_numpy(), model.schema.column(j)
    return np.bincount(getattr(column, "codes", np.arange(len(shares))), shares)


def _is_smooth(column: NumericColumn) -> bool:
    """Whether one scale shows all its densities. A spike has none."""
    bins = column.bins
    widths = np.bincount(bins.owners[1:-1], np.diff(bins.edges), column.cardinality)
    return not column.axis.origin and bool(np.ptp(bins.edges) < 1000 * widths.min())


def _densities(
    axes: Axes, column: NumericColumn, modelled: np.ndarray, observed: np.ndarray
) -> None:
    bins = column.bins
    edges, owners = column.axis.grid.numbers(bins.edges), bins.owners[1:-1]
    if is_date := column.kind == "date":
        edges = edges / (86_400 if column.axis.unit == "s" else 1) + date2num(np.datetime64(0, "D"))
    within = 1 / np.bincount(owners, np.diff(edges))[owners]
    axes.stairs(observed[owners] * within, edges, fill=True, color=DATA_COLOUR, label="data")
    axes.stairs(modelled[owners] * within, edges, color=MODEL_COLOUR, linewidth=1.3, label="model")
    axes.locator_params(nbins=4)
    axes.set_ylabel("share a day" if is_date else "density", fontsize=8)
    if is_date:
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _shares(axes: Axes, column: Column, modelled: np.ndarray, observed: np.ndarray) -> None:
    labels, shares = code_labels(column), np.array([modelled, observed])
    if not column.is_ordered:
        order = np.argsort(-np.fmax(modelled, observed), kind="stable")
        labels, shares = [labels[code] for code in order], shares[:, order]
        if len(labels) > _MAX_LABELS:
            last = _MAX_LABELS - 1
            labels[last:] = ["all others"]
            shares = np.column_stack([shares[:, :last], shares[:, last:].sum(axis=1)])
    heights, step = range(len(labels)), -(-len(labels) // _MAX_LABELS)
    axes.barh(heights, shares[1], color=DATA_COLOUR, label="data")
    axes.plot(shares[0], heights, "o", color=MODEL_COLOUR, markersize=4, label="model")
    axes.set_yticks(heights[::step], labels[::step], **LITERAL)
    axes.invert_yaxis()
    axes.locator_params("x", nbins=4)
    axes.set_xlabel("share", fontsize=8)
    if len(labels) > 4 and shares[0].max() > 0.8:
        # Beside one common value, the others would all look like 0.
        axes.set_xscale("log")
        axes.set_xlim(1e-4, 1.5)


def _scatter(parts: list[tuple[Column, np.ndarray, np.ndarray]]) -> Figure:
    # The 0 of a binary column would only mirror its 1.
    points = [
        (column, code, observed[code], modelled[code])
        for column, modelled, observed in parts
        for code in range(column.kind == "binary", column.cardinality)
    ]
    x, y = np.array([point[2:] for point in points]).T
    figure = Figure(figsize=(6, 6), layout="constrained")
    axes = figure.subplots()
    axes.axline((0, 0), slope=1, color="0.6", linewidth=0.8, zorder=0)
    axes.scatter(x, y, s=12, color=MODEL_COLOUR, alpha=0.6, linewidths=0)
    top = 1.04 * np.nanmax([x, y])
    axes.set(xlabel="share in the data", ylabel="probability under the model", aspect="equal")
    axes.set(xlim=(-top / 50, top), ylim=(-top / 50, top), title=counted(len(parts), "column"))
    lines = ["Farthest apart (model, data)"]
    for at in np.argsort(-np.abs(x - y), kind="stable")[: min(5, np.isfinite(x).sum())]:
        column, code = points[at][:2]
        value = f"{column_name(column)} = {code_labels(column)[code]}"
        lines.append(f"{value}: {y[at]:.3f}, {x[at]:.3f}")
    place: dict[str, Any] = {"transform": axes.transAxes, "va": "top", "fontsize": 8}
    axes.text(0.03, 0.97, "\n".join(lines), **place, **LITERAL)
    return figure


def scores(model: Any, X: Any) -> Figure:
    """A histogram of `score_samples`. Rows far below the rest are counted, and not drawn."""
    model_of(model)
    every = model.score_samples(X)
    finite = every[np.isfinite(every)]
    if not len(finite):
        raise InputError("every row has probability 0 under the model, so no score can be drawn")
    low, median, high = np.percentile(finite, [1, 50, 99], method="nearest")
    shown = finite[finite >= 2 * low - high]
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    margin = 0.5 * (np.ptp(shown) < 1e-6)
    span = shown.min() - margin, shown.max() + margin
    axes.hist(shown, int(np.clip(np.sqrt(len(shown)), 10, 80)), range=span, color=DATA_COLOUR)
    axes.axvline(median, color=MODEL_COLOUR, label=f"median, {median:.4g}")
    axes.axvline(low, color=MODEL_COLOUR, linestyle=":", label=f"1st percentile, {low:.4g}")
    notes = [f"{counted(len(every), 'row')}, mean {every.mean():.4g}"]
    if far := len(finite) - len(shown):
        notes.append(f"{far:,} off the left edge, down to {finite.min():.4g}")
    if impossible := len(every) - len(finite):
        notes.append(f"{impossible:,} impossible")
    axes.set(xlabel="log-likelihood of a row (nats)", ylabel="rows")
    axes.set_title("; ".join(notes), fontsize=10)
    axes.legend()
    return figure
