"""A circuit, drawn from its root on the left."""

from dataclasses import dataclass, field
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from xpc._runtime import checks
from xpc.estimators.queries import model_of
from xpc.plot.folding import Item, outline
from xpc.plot.labels import LITERAL, counted

MAX_ROWS = 28
_FONT_SIZE = 8
# Lengths are in inches.
_LINE, _GAP, _WIDEST = 0.135, 0.18, 11.0


@dataclass(eq=False)
class _Placed:
    item: Item
    x: float
    depth: int
    children: list["_Placed"] = field(default_factory=list)
    y: float = 0.0

    @property
    def text(self) -> str:
        return self.item.symbol if self.children else self.item.folded

    @property
    def end(self) -> float:
        return self.x + _width(self.text)


def circuit(model: Any, *, max_depth: int | None = None) -> Figure:
    """The sums and products near the root, with weights and conditions on the edges.

    The likeliest branches are opened first, down to `max_depth` levels or as far as fits a page.
    The rest is folded into boxes.
    """
    schema, fitted = model_of(model).learned, model.circuit_
    if max_depth is not None:
        max_depth = checks.whole_number("max_depth", max_depth, 0, 100)
    placed = _open(outline(fitted, schema, getattr(model, "members_", ())), max_depth)
    height = _stack(placed[0], 0.5) + _GAP
    width = max(6.0, max(node.end for node in placed) + 2 * _GAP)
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    size = [(len(schema.names), "column"), (fitted.n_nodes, "node"), (fitted.n_edges, "edge")]
    title = f"{type(model).__name__}: {', '.join(counted(*part) for part in size)}"
    axes.text(_GAP, 0.3, title, fontsize=11)
    for node in placed:
        _draw(axes, node)
    return figure


def _open(root: Item, max_depth: int | None) -> list[_Placed]:
    placed, rows = [_Placed(root, 2 * _GAP, 0)], 1
    waiting = placed.copy()
    while waiting:
        waiting.remove(node := max(waiting, key=lambda node: node.item.share))
        if node.item.children is None or node.depth == max_depth:
            continue
        items = node.item.children()
        x = node.x + _width(node.item.symbol) + max(_width(i.label) for i in items) + 2.5 * _GAP
        children = [_Placed(item, x, node.depth + 1) for item in items]
        fits = max_depth is not None or max(child.end for child in children) <= _WIDEST
        if fits and rows + len(children) - 1 <= MAX_ROWS:
            node.children, rows = children, rows + len(children) - 1
            placed += children
            waiting += children
    return placed


def _stack(node: _Placed, top: float) -> float:
    """Set the heights of a node and its descendants, from `top` down; return where they end."""
    # The label stands on the edge, and may reach higher than all else.
    half = _LINE * len(node.text.splitlines()) / 2 + 0.06
    above = max(half, _LINE * len(node.item.label.splitlines()) + 0.04)
    if not node.children:
        node.y = top + above
        return node.y + half
    bottom = top
    for child in node.children:
        bottom = _stack(child, bottom)
    node.y = max(top + above, (node.children[0].y + node.children[-1].y) / 2)
    return max(bottom, node.y + half)


def _draw(axes: Axes, node: _Placed) -> None:
    style = {"fontsize": _FONT_SIZE, **LITERAL}
    is_operator = bool(node.children) and not node.item.is_leaf
    colour = "#fdd9b5" if is_operator else "#d9ecf7" if node.item.is_leaf else "#eeeeee"
    box = {"boxstyle": "circle,pad=0.2" if is_operator else "round", "fc": colour, "ec": "0.5"}
    axes.text(node.x, node.y, node.text, va="center", bbox=box | {"lw": 0.6}, **style)
    fork = node.end + _GAP
    for child in node.children:
        xs, ys = [node.end, fork, fork, child.x], [node.y, node.y, child.y, child.y]
        axes.plot(xs, ys, color="0.55", linewidth=0.8)
        if child.item.label:
            axes.text(fork + 0.06, child.y - 0.02, child.item.label, va="bottom", **style)


def _width(text: str) -> float:
    font = FontProperties(size=_FONT_SIZE)
    sizes = (text_to_path.get_text_width_height_descent(t, font, False) for t in text.splitlines())
    # Hinting widens text a little at low resolutions.
    return 1.06 * max((size[0] for size in sizes), default=0.0) / 72
