"""The commands that look at a model."""

import json
from itertools import groupby
from typing import Annotated

import typer

from xpc.cli.common import Given, Json, ModelFile, member_lines, open_model

_PROPERTIES = ("smooth", "decomposable", "deterministic", "structured")


def info(model: ModelFile, as_json: Json = False) -> None:
    """Show a model's options, size, properties and columns."""
    from xpc.estimators.stored_options import options_to_json

    fitted = open_model(model).set_params(verbose=False)
    circuit, columns = fitted.circuit_, fitted._schema.describe()
    options = options_to_json(fitted.get_params())
    properties = {name: getattr(circuit, f"is_{name}") for name in _PROPERTIES}
    if as_json:
        facts: dict[str, object] = {"model": type(fitted).__name__, "options": options}
        facts |= {"n_nodes": circuit.n_nodes, "n_edges": circuit.n_edges}
        facts |= {f"is_{name}": holds for name, holds in properties.items()}
        print(
            json.dumps(facts | {"members": getattr(fitted, "members_", None), "columns": columns})
        )
        return
    print(f"Model       {' '.join(repr(fitted).split())}")
    print(f"Size        {circuit.n_nodes:,} nodes, {circuit.n_edges:,} edges")
    print("Properties  " + ", ".join(p if holds else f"not {p}" for p, holds in properties.items()))
    for at, line in enumerate(member_lines(fitted)):
        print(f"{'' if at else 'Members':12}{line}")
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
    probability = open_model(model).probability(event, given)
    print(json.dumps({"probability": probability}) if as_json else f"{probability:.10g}")
