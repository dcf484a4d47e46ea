"""The pictures of a report, as SVG. Their colours come from the page's style sheet."""

from html import escape
from typing import Any

import numpy as np

from xpc.comparison.columns import Profile
from xpc.comparison.pairs import Grid
from xpc.comparison.wording import percent
from xpc.io.values import one_line

_WIDTH, _HEIGHT, _MARGIN = 280, 120, 26
_SIDES = ("reference", "other")


def _svg(width: float, height: float, label: str, shapes: list[str]) -> str:
    size = f'viewBox="0 0 {width} {height}" width="{width}" height="{height}"'
    return f'<svg {size} role="img" aria-label="{label}">{"".join(shapes)}</svg>'


def _rect(style: str, x: float, y: float, width: float, height: float, opacity: float = 1) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{style}" {place} opacity="{opacity:.2f}"/>'


def _text(text: str, x: float, y: float, anchor: str = "start", most: int = 20) -> str:
    shown = escape(one_line(text, most))
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{shown}</text>'


def distribution(profile: Profile) -> str:
    """A column in both tables."""
    sizes = profile.shares / (profile.shares.max() or 1)
    shapes, count = [], sizes.shape[1]
    if profile.is_histogram:
        step, floor = _WIDTH / count, _HEIGHT - 16
        for (side, at), size in np.ndenumerate(sizes * floor):
            x = (at + 0.08 + 0.42 * side) * step
            shapes.append(_rect(_SIDES[side], x, floor - size, 0.42 * step, size))
        shapes.append(_text(profile.names[0], 0, _HEIGHT - 3))
        shapes.append(_text(profile.names[1], _WIDTH, _HEIGHT - 3, "end"))
    else:
        step, left = min(30, _HEIGHT / count), 100
        for (side, at), size in np.ndenumerate(sizes * (_WIDTH - left - 40)):
            y = (at + 0.45 * side) * step
            shapes.append(_rect(_SIDES[side], left, y + 1, size, 0.42 * step))
            share = percent(profile.shares.item(side, at))
            shapes.append(_text(share, left + size + 3, y + 0.2 * step + 5))
        for at, name in enumerate(profile.names):
            shapes.append(_text(name, left - 5, (at + 0.45) * step + 4, "end", 16))
    return _svg(_WIDTH, _HEIGHT, "The column in both tables", shapes)


def cross_tables(grid: Grid, names: Any) -> str:
    """A pair in both tables: the first column runs to the right, and the second upward."""
    shares = grid.counts / grid.counts.sum(axis=(1, 2), keepdims=True)
    width, height = _HEIGHT / shares.shape[1], _HEIGHT / shares.shape[2]
    lefts, shapes = (_MARGIN, _WIDTH - _HEIGHT), []
    for (side, x, y), size in np.ndenumerate(shares / shares.max()):
        left, top = lefts[side] + x * width, _HEIGHT - (y + 1) * height
        shapes.append(_rect(_SIDES[side], left, top, width - 1, height - 1, 0.05 + 0.95 * size))

    def axis(at: int, start: float, y_of_ends: float, y_of_name: float) -> str:
        low, high = grid.ends[at]
        return (
            _text(low, start, y_of_ends, most=11)
            + _text(high, start + _HEIGHT, y_of_ends, "end", 11)
            + _text(names[at], start + _HEIGHT / 2, y_of_name, "middle", 22)
        )

    shapes += [axis(0, left, _HEIGHT + 10, _HEIGHT + 22) for left in lefts]
    shapes.append(f'<g transform="rotate(-90)">{axis(1, -_HEIGHT, _MARGIN - 4, 10)}</g>')
    return _svg(_WIDTH, _HEIGHT + _MARGIN, "The pair in both tables", shapes)


def gauge(distance: float, chance: float, scale: float, is_changed: bool) -> str:
    """A distance as a bar, over the band that chance fills."""
    band = _rect("band", 0, 0, 120 * min(1, chance / scale), 14)
    bar = _rect("alarm" if is_changed else "calm", 0, 4, 120 * distance / scale, 6)
    return _svg(120, 14, "The distance beside chance", [band, bar])
