"""A comparison as HTML: no scripts, no links, and users' text only through `_text`."""

from html import escape
from importlib.resources import files
from typing import Any

from xpc.comparison import pictures, wording
from xpc.comparison.wording import percent
from xpc.io.values import one_line

_PICTURED_COLUMNS, _PICTURED_PAIRS, _LISTED_COLUMNS, _LISTED_PAIRS = 6, 3, 12, 5
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_BREAK = "<br>"
_LEGEND = '<span class="key reference"></span>reference<span class="key other"></span>other'


def document(report: Any) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{_text(report.title)}</title></head><body>{fragment(report)}</body></html>\n"
    )


def fragment(report: Any) -> str:
    style = (files("xpc.comparison") / "page.css").read_text(encoding="utf-8")
    cards = [
        f'<div class="card{" alarming" * each.is_alarming}">{each.name}<b>{each.figure}</b>'
        f"<small>{_text(each.meaning)}</small></div>"
        for each in wording.headlines(report)
    ]
    parts = [
        f"<style>{style}</style><p>{_text(report.title)}</p><h1>{_text(wording.verdict(report))}</h1>",
        f'<p>{wording.sizes(report)}</p><div class="cards">{"".join(cards)}</div>',
        *(f"<p>{_text(note)}</p>" for note in wording.notes(report)),
        _columns(report),
        _pairs(report) if len(report.pairs) else "",
    ]
    # The last two classes keep Jupyter from reading text between dollar signs as a formula.
    return f'<div class="xpc-report tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _text(text: Any, most: int = 500) -> str:
    return escape(one_line(text, most))


def _columns(report: Any) -> str:
    rows = list(report.columns.dropna(subset="distance").itertuples())
    figures = []
    for row in rows[:_PICTURED_COLUMNS]:
        picture = pictures.distribution(report.profiles[row.Index])
        figures.append(_figure(row.Index, wording.difference(row), picture, row))
    cells = [
        [row.Index, wording.difference(row), row.reason, wording.missing_shares(row)]
        for row in rows
    ]
    return (
        f"<h2>Columns, most changed first <small>{_LEGEND}</small></h2>"
        f'<div class="figures">{"".join(figures)}</div>'
        + _table(
            ["Column", "Difference", "Marked because", "Missing"], cells, rows, _LISTED_COLUMNS
        )
        + "<p><small>Distance: the most by which the tables differ in their share of rows in some"
        " range or set of labels. Chance, the grey band: as far as two samples of one source go."
        "</small></p>"
    )


def _pairs(report: Any) -> str:
    rows = list(report.pairs.itertuples())
    figures = []
    for row in (row for row in rows[:_PICTURED_PAIRS] if row.changed):
        picture = pictures.cross_tables(report.grids[row.Index], row.Index)
        remark = f"strength {wording.strengths(row)}"
        figures.append(_figure(wording.pair_name(row.Index), remark, picture, row))
    cells = [[wording.pair_name(row.Index), wording.strengths(row)] for row in rows]
    return (
        f'<h2>Pairs of columns</h2><div class="figures">{"".join(figures)}</div>'
        + _table(["Pair", "Strength"], cells, rows, _LISTED_PAIRS)
        + "<p><small>Distance: the share of rows that would have to move for the pair to be related"
        " alike in both tables. Strength: 0 if independent, 1 if one fixes the other.</small></p>"
    )


def _figure(name: Any, remark: str, picture: str, row: Any) -> str:
    state = '<span class="alarming">changed</span>' if row.changed else "within chance"
    parts = remark.split("; ", 1)
    title = f"<b>{_text(name, 64)}</b> <small>{state}</small>"
    caption = f"{title}<br><small>{_BREAK.join(_text(part, 90) for part in parts)}</small>"
    return f"<figure><figcaption>{caption}</figcaption>{picture}</figure>"


def _table(titles: list[str], cells: list[list[Any]], rows: list[Any], listed: int) -> str:
    """The first cell of each row, its distance, and the other cells. Later rows are folded away."""
    scale = max(max(row.distance for row in rows), rows[0].chance) or 1
    head = "".join(f"<th>{t}</th>" for t in [titles[0], "", "Distance", "Chance", *titles[1:]])
    lines = []
    for (name, *rest), row in zip(cells, rows, strict=True):
        gauge = pictures.gauge(row.distance, row.chance, scale, row.changed)
        distance = percent(row.distance)
        if row.changed:
            distance = f'<b class="alarming">{distance}</b>'
        texts = [_text(name, 64), gauge, distance, percent(row.chance)]
        texts += [_text(cell, 130) for cell in rest]
        lines.append(f"<tr>{''.join(f'<td>{text}</td>' for text in texts)}</tr>")
    shown, folded = (
        f"<table><tr>{head}</tr>{''.join(some)}</table>"
        for some in (lines[:listed], lines[listed:])
    )
    more = f"<details><summary>{len(lines) - listed:,} more</summary>{folded}</details>"
    return shown + more * (len(lines) > listed)
