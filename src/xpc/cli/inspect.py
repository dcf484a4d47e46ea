"""The commands that look at a model."""

import json
from itertools import groupby
from typing import Annotated

import typer

import xpc
from xpc.cli.common import Given, Json, ModelFile

_PROPERTIES = ("smooth", "decomposable", "deterministic", "structured")


def info(model: ModelFile, as_json: Json = False) -> None:
    """Show a model's options, size, properties and columns."""
    from xpc.estimators.stored_options import options_to_json

    fitted = xpc.load(model)
    circuit, columns = fitted.circuit_, fitted._schema.describe()
    options = options_to_json(fitted.get_params())
    properties = {name: getattr(circuit, f"is_{name}") for name in _PROPERTIES}
    if as_json:
        facts: dict[str, object] = {"model": type(fitted).__name__, "options": options}
        facts |= {"n_nodes": circuit.n_nodes, "n_edges": circuit.n_edges}
        facts |= {f"is_{name}": holds for name, holds in properties.items()}
        print(json.dumps(facts | {"columns": columns}))
        return
    print(f"Model       {' '.join(repr(fitted).split())}")
    print(f"Size        {circuit.n_nodes:,} nodes, {circuit.n_edges:,} edges")
    print("Properties  " + ", ".join(p if holds else f"not {p}" for p, holds in properties.items()))
    print(f"Columns     {len(columns):,}")
    lines = []
    # Runs of like columns that have only numbers for names take one line.
    for _, alike in groupby(
        columns, lambda c: c | {"name": None} if isinstance(c["name"], int) else c
    ):
        run = list(alike)
        name = str(run[0]["name"]) + (f" to {run[-1]['name']}" if len(run) > 1 else "")
        kind, size = run[0]["type"], run[0]["values"]
        unit = "values" if kind == "categorical" else "bins"
        lines.append((name, kind if kind in ("binary", "ignored") else f"{kind}, {size:,} {unit}"))
    width = max(len(name) for name, _ in lines)
    for name, kind in lines:
        print(f"  {name:{width}}  {kind}")


def query(
    model: ModelFile,
    event: Annotated[
        str, typer.Argument(help="Such as: age > 40 and (sex == 'Male' or `job title` in (a, b))")
    ],
    given: Given = None,
    as_json: Json = False,
) -> None:
    """Print the probability of an event."""
    probability = xpc.load(model).probability(event, given)
    print(json.dumps({"probability": probability}) if as_json else f"{probability:.10g}")
