"""A million mixed rows: fitting beside boosting, and `xpc outliers` beside IsolationForest."""

import argparse
import cProfile
import pstats
import re
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
from common import timed


def print_peak():
    with open("/proc/self/status") as status:
        print(int(re.search(r"VmHWM:\s+(\d+)", status.read())[1]) >> 10)


def mixed(rows):
    """Twelve numbers and eight labels, from four latent factors."""
    rng = np.random.default_rng(0)
    x = np.tanh(rng.normal(size=(rows, 4))) @ rng.normal(size=(4, 20)) + rng.normal(
        0, 0.3, (rows, 20)
    )
    table = {
        f"x{j}": (x[:, j], np.exp(x[:, j]).round(2), (20 * x[:, j]).round())[j % 3]
        for j in range(12)
    }
    names = [f"kind {at}" for at in range(16)]
    for j in range(12, 20):
        table[f"c{j}"] = pd.Categorical.from_codes(
            (x[:, j] * (j - 10) / 4 + 8).clip(0, 15).astype(int), names
        )
    return pd.DataFrame(table)


def fit(path):
    import xpc

    table = pd.read_parquet(path)
    xpc.AutoCircuit(effort="fast").fit(table[:3000])
    tenth = timed(xpc.AutoCircuit(random_state=0).fit, table[: len(table) // 10])[1]
    with cProfile.Profile() as profile:
        whole = timed(xpc.AutoCircuit(random_state=0).fit, table)[1]
    calls = pstats.Stats(profile).get_stats_profile().func_profiles
    share = (calls["infer_schema"].cumtime + calls["with_detail"].cumtime) / whole
    print(f"AutoCircuit: {whole:.1f} s, {whole / tenth:.1f} times a tenth; schema {share:.0%}")


def boosting(path):
    from sklearn.ensemble import HistGradientBoostingRegressor

    table = pd.read_parquet(path)
    seconds = timed(HistGradientBoostingRegressor().fit, table.iloc[:, 1:], table.x0)[1]
    print(f"One boosted model: {seconds:.1f} s")


def outliers(path):
    import xpc
    from xpc.cli import run

    xpc.CircuitOutlierDetector().fit_predict(mixed(3000))  # as the forest's import is not timed
    print(f"xpc outliers: {timed(run, ['outliers', path, '-o', path + '.csv'])[1]:.1f} s")


def detector(path):
    import xpc

    def work():
        rows = pd.read_parquet(path)
        xpc.CircuitOutlierDetector(random_state=0).fit(rows).score_samples(rows)

    xpc.CircuitOutlierDetector().fit_predict(mixed(3000))
    print(f"CircuitOutlierDetector: {timed(work)[1]:.1f} s")


def forest(path):
    from sklearn.ensemble import IsolationForest

    def work():
        rows = pd.read_parquet(path).apply(lambda c: c.cat.codes if c.dtype == "category" else c)
        IsolationForest(n_jobs=-1).fit(rows).score_samples(rows)

    print(f"IsolationForest: {timed(work)[1]:.1f} s")


def main():
    names = [job.__name__ for job in (fit, boosting, outliers, detector, forest)]
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--jobs", nargs="+", choices=names, default=names)
    arguments.add_argument("--rows", type=int, default=1_000_000)
    chosen = arguments.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        mixed(chosen.rows).to_parquet(path := f"{folder}/rows.parquet", row_group_size=100_000)
        for job in chosen.jobs:
            # A process for each, so that its peak memory is its own.
            code = f"import million; million.{job}({path!r}); million.print_peak()"
            out = subprocess.check_output([sys.executable, "-c", code], cwd=sys.path[0], text=True)
            print("{}; peak {} MiB".format(*out.splitlines()))


if __name__ == "__main__":
    main()
