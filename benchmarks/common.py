"""What the benchmarks share: the data, timing and tables."""

import argparse
import functools
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

import xpc
from xpc.datasets import TWENTY, load_twenty


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument(
        "--data-home",
        dest="shared",
        type=Path,
        default=os.environ.get("XPC_DATA_HOME"),
        required="XPC_DATA_HOME" not in os.environ,
        help="the folder with data/ and reference/; $XPC_DATA_HOME by default",
    )
    arguments.add_argument("--sets", nargs="+", choices=TWENTY, default=TWENTY, metavar="NAME")
    return arguments


@functools.cache
def twenty(shared, name):
    return load_twenty(name, shared / "data" / "twenty")


def synthetic_rows(source, count, seed=0):
    """Many rows like those of `source`, drawn in chunks from a model of it."""
    model, rng = xpc.EXPC(n_estimators=8, random_state=0).fit(source), np.random.default_rng(seed)
    rows = np.empty((count, source.shape[1]), np.uint8)
    for chunk in np.array_split(rows, -(-count // 100_000)):
        chunk[:] = model.sample(len(chunk), random_state=rng)
    return rows


def settings(shared, table, name):
    """The paper's rows for one set: the options of each, and the row itself."""
    rows = pd.read_csv(shared / "reference" / f"{table}.csv").query("dataset == @name")
    for row in rows.to_dict("records"):
        options = {key: bool(row[key]) for key in ("deterministic", "structured")}
        sizes = ("conjunction_length", "arity", "min_samples_leaf")
        yield options | {key: row[key] for key in sizes if key in row}, row


def variant(options):
    parts = ["det"] * options["deterministic"] + ["SD"] * options["structured"]
    return " ".join(parts) or "plain"


def deterministic_options(shared, name):
    """The paper's best options for a single deterministic, unstructured XPC."""
    rows = settings(shared, "paper-single", name)
    return next(options for options, _ in rows if variant(options) == "det")


def timed(function, *arguments, **options):
    """A call's result and its seconds."""
    started = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - started


def median_seconds(function, *arguments, repeats=3, **options):
    return float(np.median([timed(function, *arguments, **options)[1] for _ in range(repeats)]))


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print_row(*names)
    print("|---" * len(names) + "|")
