"""How real the rows of `synthesize` look beside those of `sample`, and whether its rules hold.

Each table is split in two. A model learns one half, and the other judges: `judge.py`'s realism as
a mean over seeds, and the share of rows that break the worst rule. Then `xpc synthesize` writes a
million rows, with its time and peak memory.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_header, print_row

import xpc

LEARNERS = {
    "auto": lambda: xpc.AutoCircuit(random_state=0),
    "xpc": lambda: xpc.XPC(random_state=0),
    "tree": xpc.ChowLiuTree,
}


def quality(path, learner, seeds, realism):
    table = xpc.read_table(path).sample(frac=1, random_state=0).reset_index(drop=True)
    half = len(table) // 2
    model, unseen = learner.fit(table[:half]), table[half : 2 * half]
    figures = []
    for seed in range(seeds):
        sampled = model.sample(half, random_state=seed)
        made = model.synthesize(half, random_state=seed)
        # `sample` has only the modelled columns.
        figures.append([realism(unseen[sampled.columns], drawn) for drawn in (sampled, made)])
    fitted = model._fitted()
    broken = fitted.rules.broken_rules(fitted.schema.read(unseen, "missing").positions)
    worst = max((rows.mean() for rows in broken.values()), default=0)
    means = (f"{mean:.3f}" for mean in np.mean(figures, axis=0))
    print_row(path.name.partition(".")[0], f"{half:,}", *means, len(model.rules_), f"{worst:.2%}")


def command(*arguments):
    """The seconds, CPU seconds and peak MiB of a command, start-up included."""
    started, line = time.perf_counter(), [sys.executable, "-m", "xpc", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(line, stderr=subprocess.DEVNULL).pid, 0)
    assert status == 0, line
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def speed(path, learner, rows, jobs):
    table = xpc.read_table(path)
    table.insert(0, "key", [f"K-{row:07}" for row in range(len(table))])
    with tempfile.TemporaryDirectory() as folder:
        learner.fit(table).save(model := Path(folder, "m.xpc"))
        for name in ("rows.parquet", "rows.csv"):
            output, flags = Path(folder, name), ["--jobs", jobs] if jobs else []
            figures = command("synthesize", model, "-n", rows, "--seed", 0, "-o", output, *flags)
            print_row(
                path.name.partition(".")[0], f"{rows:,}", name, *(f"{x:.1f}" for x in figures)
            )
        keys = pd.read_parquet(Path(folder, "rows.parquet"), columns=["key"])["key"]
        assert keys.nunique() == rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    home = Path(os.environ.get("XPC_DATA_HOME", "."))
    parser.add_argument("files", nargs="*", type=Path, help="$XPC_DATA_HOME/data/tables/* if none")
    parser.add_argument("--model", choices=LEARNERS, default="auto")
    parser.add_argument("--seeds", type=int, default=3, help="0 skips the first table")
    parser.add_argument("--rows", type=int, default=1_000_000, help="0 skips the second table")
    parser.add_argument("--timed", type=Path, default=home / "data/tables/flights.csv.gz")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    if not (home / "judge.py").exists():
        parser.error("set XPC_DATA_HOME to the folder with judge.py and data/")
    warnings.simplefilter("ignore", xpc.XPCWarning)
    learner = LEARNERS[arguments.model]().set_params(n_jobs=arguments.jobs)
    if arguments.seeds:
        realism = runpy.run_path(str(home / "judge.py"))["realism"]
        print_header("Table", "Rows", "`sample`", "`synthesize`", "Rules", "Worst rule fails")
        for path in arguments.files or sorted(home.glob("data/tables/*")):
            quality(path, learner, arguments.seeds, realism)
        print()
    if arguments.rows:
        print_header("Model of", "Rows", "File", "Seconds", "CPU seconds", "Peak MiB")
        speed(arguments.timed, learner, arguments.rows, arguments.jobs)


if __name__ == "__main__":
    main()
