"""`xpc.clean`: its speed, and what it and `explain` find of numbers swapped within their range."""

import time
import warnings

import numpy as np
from common import parser, print_header, print_row
from real_tables import label_mask, shuffled

import xpc


def spoil(table, rng, slip):
    """A copy in which 1% of each column of many numbers is replaced, and those cells."""
    names = [c for c in table.columns[~label_mask(table)] if table[c].nunique() > 32]
    table, cells = table.astype(dict.fromkeys(names, float)).reset_index(drop=True), set()
    for name in names:
        rows = rng.choice(len(table), len(table) // 100, replace=False)
        table.loc[rows, name] = slip(table[name].to_numpy(), rows)
        cells |= {(row, name) for row in rows}
    return table, cells


def swapped(home):
    print_header("table", "swapped cells", "explain finds", "with clean", "other cells listed")
    for name in ("abalone", "diamonds", "wine", "bike", "magic"):
        rng = np.random.default_rng(0)
        table, wrong = spoil(
            shuffled(home, name)[:4000], rng, lambda x, rows, rng=rng: rng.choice(x, len(rows))
        )
        listed = xpc.CircuitOutlierDetector(random_state=0).fit(table).explain(table)
        first, second = (
            set(zip(frame["row"], frame["column"], strict=True))
            for frame in (listed, xpc.clean(table, random_state=0).changes)
        )
        both = first | second
        print_row(name, len(wrong), len(first & wrong), len(both & wrong), len(both - wrong))


def speed(home):
    print_header("table", "CPU s for 50,000 rows", "for 500,000", "ratio")
    for name in ("diamonds", "credit"):
        seconds = []
        for rows in (50_000, 500_000):
            table = shuffled(home, name).sample(rows, replace=True, random_state=0)
            table, _ = spoil(table, np.random.default_rng(0), lambda x, rows: 10 * x[rows])
            start = time.process_time()
            xpc.clean(table, random_state=0)
            seconds.append(time.process_time() - start)
        print_row(name, *(f"{figure:.1f}" for figure in (*seconds, seconds[1] / seconds[0])))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    home = parser(__doc__).parse_args().shared
    swapped(home)
    speed(home)
