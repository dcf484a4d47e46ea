"""A comparison in words, for the terminal and for the page."""

import math
from typing import Any, NamedTuple

from xpc.comparison.pairs import MAX_COLUMNS, MAX_PAIRS
from xpc.io.values import one_line

SHOWN_COLUMNS, SHOWN_PAIRS = 10, 5


class Headline(NamedTuple):
    name: str
    figure: str
    meaning: str
    is_alarming: bool


def percent(share: float) -> str:
    return "" if math.isnan(share) else f"{share:.2%}" if 0 < share < 0.001 else f"{share:.1%}"


def verdict(report: Any) -> str:
    text = "The tables differ." if report.differs else "No difference beyond chance."
    if report.leaks is None:
        return text
    if names := report.leaked_columns:
        return f"{text} Real people leak, through {', '.join(map(one_line, names[:10]))}."
    return text + (" Training rows leak." if report.leaks else " No sign of a leak.")


def sizes(report: Any) -> str:
    return "Rows: " + ", ".join(
        f"{name} {rows:,}" + f" (a sample of {used:,})" * (used < rows)
        for name, (rows, used) in report.sizes.items()
    )


def headlines(report: Any) -> list[Headline]:
    found = []
    for name, frame, meaning in (
        ("Columns", report.columns, "changed by more than chance"),
        ("Pairs", report.pairs, "changed in how they depend on each other"),
    ):
        count = int(frame["changed"].sum())
        found.append(Headline(name, f"{count:,} of {len(frame):,}", meaning, count > 0))
    meanings = {
        "realism": "1 if a classifier cannot tell the tables apart; chance gives {:.2f} or more",
        "closeness": "0.5 if rows are fresh, 1 if copied from train; chance gives up to {:.2f}",
        "copies": "of the rows repeat a row of train, as do {:.1%} of the reference's",
        "identifiers": "of the rows show an identifier of train",
        "people": "of the rows have the unchanging values of someone in train; chance gives {:.1%}",
    }
    for name, (value, chance, is_alarming, columns) in report.scores.items():
        figure = f"{value:.2f}" if name in ("realism", "closeness") else percent(value)
        meaning = meanings[name].format(chance)
        meaning += f"; in {', '.join(map(one_line, columns[:10]))}" if columns else ""
        if math.isnan(value):
            figure, meaning = "unknown", "too few rows, or only keys and free text"
        found.append(Headline(name.capitalize(), figure, meaning, is_alarming))
    return found


def notes(report: Any) -> list[str]:
    """What was not compared in full."""
    kinds, differences = report.columns["kind"], report.columns["difference"]
    is_identifier = kinds.isin(["key", "text"])
    groups = {
        "Only in reference": differences == "only in reference",
        "Only in other": differences == "only in other",
        "Identifiers and free text, compared by their missing values alone": is_identifier,
    }
    found = []
    for title, is_among in groups.items():
        if names := [one_line(name) for name in kinds.index[is_among]]:
            more = f" and {len(names) - 10:,} more" * (len(names) > 10)
            found.append(f"{title}: {', '.join(names[:10])}{more}")
    if len(report.pairs) == MAX_PAIRS:
        found.append(
            f"Pairs: the {MAX_PAIRS} most distant, of at most the first {MAX_COLUMNS} columns"
        )
    return found


def pair_name(pair: Any) -> str:
    return " & ".join(one_line(name, 30) for name in pair)


def missing_shares(row: Any) -> str:
    shares = (row.gaps_reference, row.gaps_other)
    return " -> ".join(map(percent, shares)) if any(shares) else "none"


def strengths(row: Any) -> str:
    return f"{row.strength_reference:.2f} -> {row.strength_other:.2f}"


def summary(report: Any) -> str:
    lines = [verdict(report), sizes(report), ""]
    width = 1 + max(len(each.name) for each in headlines(report))
    lines += [f"{each.name:{width}}{each.figure} ({each.meaning})" for each in headlines(report)]
    columns = report.columns.dropna(subset="distance")[:SHOWN_COLUMNS].itertuples()
    rows = [(one_line(row.Index), row, _remark(row)) for row in columns]
    lines += _table("Column", "Difference", rows)
    pairs = report.pairs[report.pairs["changed"]][:SHOWN_PAIRS].itertuples()
    lines += _table("Pair", "Strength", [(pair_name(r.Index), r, strengths(r)) for r in pairs])
    return "\n".join([*lines, "", *notes(report)]).rstrip()


def difference(row: Any) -> str:
    return "; ".join(filter(None, [row.moved, row.difference]))


def _remark(row: Any) -> str:
    """A mark beside a distance within chance needs its reason."""
    is_puzzling = row.changed and row.distance <= row.chance
    return one_line(difference(row), 120) + f" ({one_line(row.reason, 90)})" * bool(is_puzzling)


def _table(first: str, last: str, rows: list[tuple[str, Any, str]]) -> list[str]:
    """A line for each name, row and remark, with "!" where it has changed."""
    width = max([len(first), *(len(name) for name, _, _ in rows)])
    lines = [
        f"{name:{width}}  {percent(row.distance):>8} {'!' if row.changed else ' '}"
        f" {percent(row.chance):>7}  {remark}".rstrip()
        for name, row, remark in rows
    ]
    return ["", f"{first:{width}}  Distance    Chance  {last}", *lines] if rows else []
