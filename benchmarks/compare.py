"""Whether `xpc.compare` keeps quiet on two halves of real tables, and finds what is put into them.

For each table and seed: two random halves; the same with one column of numbers moved by half of
its standard deviation; and, of three thirds, the last with a tenth of its rows taken from `train`.
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import numpy as np
from common import print_header, print_row

from xpc import XPCWarning, compare, read_table


def parts(table, count, rng):
    return [table.iloc[rows] for rows in np.array_split(rng.permutation(len(table)), count)]


def trial(table, seed):
    rng = np.random.default_rng(seed)
    first, second = parts(table, 2, rng)
    started = time.process_time()
    halves = compare(first, second, random_state=seed)
    seconds = time.process_time() - started

    name = rng.permutation(halves.columns.index[halves.columns["kind"] == "number"])[0]
    moved = second.copy()
    moved[name] = second[name].astype(float) + table[name].std() / 2
    top = compare(first, moved, random_state=seed).columns.iloc[0]

    train, reference, fresh = parts(table, 3, rng)
    rows = [*train.index[: len(fresh) // 10], *fresh.index[len(fresh) // 10 :]]
    honest, copied = (
        compare(reference, other, train=train, random_state=seed)
        for other in (fresh, table.loc[rows])
    )
    counted = [halves.differs, top.name == name and top["changed"], honest.leaks, copied.leaks]
    return counted, [halves.realism, honest.closeness, honest.copies, copied.copies, seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    home = Path(os.environ.get("XPC_DATA_HOME", "."))
    parser.add_argument("files", nargs="*", help="by default, $XPC_DATA_HOME/data/tables/*")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    if not (paths := arguments.files or sorted(home.glob("data/tables/*"))):
        parser.error("name some tables, or set XPC_DATA_HOME")
    warnings.simplefilter("ignore", XPCWarning)
    print_header(
        *("Table", "Rows", "Halves differ", "Shifted first", "Fresh rows leak", "Copies leak"),
        *("Realism of halves", "Fresh: closeness", "Fresh: copies", "Copied: copies", "CPU s"),
    )
    for path in map(Path, paths):
        table = read_table(path)
        counted, means = zip(*(trial(table, s) for s in range(arguments.seeds)), strict=True)
        print_row(
            path.name.partition(".")[0],
            f"{len(table):,}",
            *(f"{count} of {arguments.seeds}" for count in np.sum(counted, axis=0)),
            *(f"{mean:.2f}" for mean in np.mean(means, axis=0)),
        )


if __name__ == "__main__":
    main()
