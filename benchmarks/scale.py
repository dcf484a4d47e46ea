"""Time and memory on Parquet that is larger than memory, sorted files, and a second worker."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from common import median_seconds, parser, print_header, print_row, twenty

import xpc

FILE_ROWS, SMALL, LARGE = 1_000_000, 5, 50


def draw(source, seed):
    model = xpc.EXPC(n_estimators=8, random_state=0).fit(source)
    return pd.DataFrame(model.sample(FILE_ROWS, random_state=seed)).rename(columns=str)


def write_parts(source, folder):
    for seed in range(LARGE):
        if not (path := folder / f"{seed}.parquet").exists():
            draw(source, seed).to_parquet(path)


def run(*arguments):
    """The seconds and the peak MiB of a command, start-up included."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "xpc", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return np.array([time.perf_counter() - started, usage.ru_maxrss / 1024])


def growth(folder, scratch):
    model = scratch / "m.xpc"
    commands = {
        "fit": ["fit", "--model", "xpc", "--seed", 0, "-o", model],
        "score": ["score", model, "-o", scratch / "scores.parquet"],
        "coreset": ["coreset", model, "--size", 1000, "--seed", 0, "-o", scratch / "core.csv"],
    }
    print_header("command", f"{SMALL} million rows", f"{LARGE} million rows", "time", "memory")
    for name, command in commands.items():
        _, small, large = (
            run(*command, *(folder / f"{at}.parquet" for at in range(count)))
            for count in (2, SMALL, LARGE)
        )
        cells = ("{:.1f} s, {:.0f} MiB".format(*pair) for pair in (small, large))
        print_row(name, *cells, *(f"{ratio:.2f}x" for ratio in large / small))


def sorted_file(folder, scratch):
    rows = pd.concat(pd.read_parquet(folder / f"{at}.parquet") for at in range(2))
    held_out, scores = pd.read_parquet(folder / "2.parquet"), []
    for table in (rows, rows.sort_values("0")):
        table.to_parquet(scratch / "t.parquet", index=False)
        run("fit", scratch / "t.parquet", "--model", "xpc", "--seed", 0, "-o", scratch / "m.xpc")
        scores.append(xpc.load(scratch / "m.xpc").score(held_out))
    change = scores[1] / scores[0] - 1
    print(f"Held out: shuffled {scores[0]:.3f}, sorted {scores[1]:.3f} ({change:+.2%}).")


def two_workers(folder):
    import dask.dataframe as dd

    sample = pd.read_parquet(folder / "0.parquet")[:250_000]
    model, seconds = xpc.XPC(random_state=0).fit(sample), []
    for workers in (1, 2):
        with xpc.cluster(workers=workers):
            paths = [str(folder / f"{at}.parquet") for at in range(12)]
            model.edge_counts(dd.read_parquet(paths[:4]))
            seconds.append(median_seconds(model.edge_counts, dd.read_parquet(paths)))
    print(
        f"Counting 12 partitions: {seconds[0]:.1f} s on one worker and {seconds[1]:.1f} s on two, "
        f"{seconds[0] / seconds[1]:.2f}x. The model is {len(pickle.dumps(model)):,} bytes, and a "
        f"partition's counts are {model.circuit_.counts.nbytes:,}."
    )


def main():
    arguments = parser(__doc__)
    arguments.add_argument("folder", type=Path, help="where to keep 700 MB of synthetic rows")
    args = arguments.parse_args()
    args.folder.mkdir(exist_ok=True)
    # A command's peak memory would count that of the process which starts it.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_parts, twenty(args.shared, "baudio")[0], args.folder).result()
    with tempfile.TemporaryDirectory() as scratch:
        growth(args.folder, Path(scratch))
        print()
        sorted_file(args.folder, Path(scratch))
    two_workers(args.folder)


if __name__ == "__main__":
    main()
