"""The time of `xpc.read_table` beside that of `pandas.read_csv`, on the same files."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_header, print_row

import xpc


def mixed(rows, rng):
    days = pd.date_range("2020-01-01", periods=1500).strftime("%Y-%m-%d")
    return {
        "id": np.arange(rows),
        "age": rng.integers(18, 90, rows),
        "price": rng.gamma(2, 40, rows).round(2),
        "score": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
        "town": rng.choice([f"Town {letter}" for letter in "ABCDEFGHIJKLMNOP"], rows),
        "kind": rng.choice(["new", "used", "leased"], rows),
        "paid": rng.random(rows) < 0.5,
        "day": rng.choice(days, rows),
    }


def clocks(rows, rng):
    minutes = [f"{minute // 60:02}:{minute % 60:02}" for minute in range(1440)]
    return {"n": rng.integers(1000, size=rows), "at": rng.choice(minutes, rows)}


def bits(rows, rng):
    return {f"x{at}": rng.integers(2, size=rows) for at in range(500)}


TABLES = {
    "8 mixed columns": (mixed, 2_000_000),
    "A number and `HH:MM`": (clocks, 500_000),
    "500 binary columns": (bits, 20_000),
}


def seconds(read, path):
    """Those on the clock, and those of all threads on the CPU."""
    started = np.array([time.perf_counter(), time.process_time()])
    read(path)
    return [time.perf_counter(), time.process_time()] - started


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_header("Table", "Rows", "read_table (s)", "read_csv (s)", "Ratio", "Ratio of CPU time")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, (make, rows) in TABLES.items():
            pd.DataFrame(make(rows, np.random.default_rng(0))).to_csv(path, index=False)
            turns = [
                [seconds(read, path) for read in (xpc.read_table, pd.read_csv)] for _ in range(3)
            ]
            ours, theirs = np.median(turns, axis=0)
            figures = (ours[0], theirs[0], *(ours / theirs))
            print_row(name, f"{rows:,}", *(f"{figure:.2f}" for figure in figures))


if __name__ == "__main__":
    main()
