"""The commands that look at a model, or export it."""

import json
import math
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

import xpc
from xpc.cli.arguments import Given, Json, ModelFile, column_option
from xpc.cli.common import check_output, member_lines, model_column, note, open_model, read_model
from xpc.errors import InputError

_PROPERTIES = ("smooth", "decomposable", "deterministic", "structured")
_PAIRS, _MOST_PAIRED = 5, 64


def info(model: ModelFile, as_json: Json = False) -> None:
    """Show a model's options, size and properties, and what it learned."""
    from xpc.formats.model_file import holds_tables
    from xpc.private.guarantee import Privacy

    if holds_tables(model):
        return _related_info(xpc.load(model), as_json)
    saved = read_model(model)
    fitted, options, members = saved.model, saved.options, saved.learned.get("members")
    circuit, columns = fitted.circuit, fitted.schema.describe()
    properties = {name: getattr(circuit, f"is_{name}") for name in _PROPERTIES}
    privacy = Privacy.from_json(saved.learned["privacy"]) if "privacy" in saved.learned else None
    if as_json:
        facts: dict[str, object] = {"model": saved.estimator, "options": options}
        facts |= {"n_nodes": circuit.n_nodes, "n_edges": circuit.n_edges}
        facts |= {f"is_{name}": holds for name, holds in properties.items()}
        facts |= {"rules": fitted.rules.texts(), "privacy": privacy and vars(privacy)}
        print(json.dumps(facts | {"members": members, "columns": columns}))
        return
    chosen = {key: value for key, value in options.items() if value is not None}
    shown = (f"{key}={value!r}" for key, value in chosen.items() if key != "verbose")
    print(f"Model       {saved.estimator}({', '.join(shown)})")
    if fitted.rows:
        print(f"Rows        {fitted.rows:,}")
    print(f"Size        {circuit.n_nodes:,} nodes, {circuit.n_edges:,} edges")
    print("Properties  " + ", ".join(p if holds else f"not {p}" for p, holds in properties.items()))
    learned = {
        "Privacy": str(privacy or "").splitlines(),
        "Members": member_lines(members),
        "Rules": fitted.rules.texts(),
        "Related": _strongest_pairs(fitted),
    }
    for heading, entries in learned.items():
        for at, line in enumerate(entries):
            print(f"{'' if at else heading:12}{line}")
    print(f"Columns     {len(columns):,}")
    lines = []
    # Runs of like columns that have only numbers for names take one line.
    for _, alike in groupby(columns, lambda c: c | {"name": 0} if type(c["name"]) is int else c):
        run = list(alike)
        name = str(run[0]["name"]) + (f" to {run[-1]['name']}" if len(run) > 1 else "")
        lines.append((name, _about(run[0])))
    width = max(len(name) for name, _ in lines)
    for name, kind in lines:
        print(f"  {name:{width}}  {kind}")


def _related_info(model: Any, as_json: bool) -> None:
    rows = {name: member.rows for name, member in model._family.members.items()}
    if as_json:
        return print(json.dumps({"model": "RelatedTables", "rows": rows, "links": model.links_}))
    print("Model       RelatedTables")
    print("Rows        " + ", ".join(f"{count:,} in {name}" for name, count in rows.items()))
    print("Links       " + "\n            ".join(model.links_))


def _about(column: dict[str, Any]) -> str:
    kind, size = column["type"], column["values"]
    if kind in ("binary", "identifier", "ignored"):
        return kind
    if kind == "categorical":
        return f"{kind}, {size:,} values"
    return f"{kind}, {size:,} bins, from {column['least']} to {column['most']}"


def _strongest_pairs(model: Any) -> list[str]:
    import numpy as np

    from xpc.inference.pairwise import mutual_informations

    names, circuit = model.learned.names, model.circuit
    if len(names) > _MOST_PAIRED or not (circuit.is_smooth and circuit.is_decomposable):
        return []
    (a, b), matrix = np.triu_indices(len(names), 1), mutual_informations(circuit, model.workers)
    pairs = np.argsort(-matrix[a, b], kind="stable")[:_PAIRS]
    return [
        f"{names[i]} and {names[j]}: {matrix[i, j]:.2f} nats"
        for i, j in zip(a[pairs], b[pairs], strict=True)
        if matrix[i, j] >= 0.005
    ]


def query(
    model: ModelFile,
    event: Annotated[
        str | None,
        typer.Argument(help="Such as: age > 40 and (sex == 'Male' or `job title` in (a, b))"),
    ] = None,
    distribution: Annotated[str | None, column_option("Print its distribution.")] = None,
    mean: Annotated[str | None, column_option("Print its mean.")] = None,
    by: Annotated[list[str] | None, column_option("For each of its values; repeatable.")] = None,
    given: Given = None,
    as_json: Json = False,
) -> None:
    """Print the probability of an event, or a column's distribution or mean."""
    if [event, distribution, mean].count(None) != 2:
        raise InputError("give one of EVENT, --distribution COLUMN and --mean COLUMN")
    if event is not None and by:
        raise InputError("--by goes with --distribution or --mean")
    from xpc.model import events

    fitted = open_model(model)
    if given is not None and fitted.rows:
        rows = float(f"{events.support(fitted, given):.2g}")
        note(f"About {rows:,.10g} of {fitted.rows:,} training rows meet the condition.")
    if event is not None:
        probability = math.exp(events.log_probability(fitted, event, given))
        print(json.dumps({"probability": probability}) if as_json else f"{probability:.10g}")
        return
    ask = events.expectation if distribution is None else events.distribution
    groups = [model_column(fitted, name) for name in by] if by else None
    found = ask(fitted, model_column(fitted, distribution or mean or ""), given, by=groups)
    if not hasattr(found, "index"):
        text = f"{found:.10g}" if isinstance(found, float) else found
        print(json.dumps({"mean": found}, default=str) if as_json else text)
        return
    from xpc.io.files.spelling import write_frames

    frame = found.to_frame() if found.ndim == 1 else found
    frame = frame.rename(index=str, columns=str).reset_index(allow_duplicates=True)
    if as_json:
        print(json.dumps(frame.rename(columns=str).to_dict("records"), default=str))
    else:
        write_frames([frame], "-")


def export(
    model: ModelFile,
    output: Annotated[
        Path, typer.Argument(metavar="OUT", help="A .dot, .jpc, .json, .psdd or .vtree file.")
    ],
) -> None:
    """Write a model's circuit for another tool, in the format of the suffix."""
    from xpc.formats import foreign

    check_output(output, model)
    foreign.export(open_model(model), output)
