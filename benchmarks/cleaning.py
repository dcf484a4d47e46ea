"""`xpc.clean`: the slips that it finds and mends, numbers swapped in their range, and its speed."""

import time
import warnings

import numpy as np
import pandas as pd
from common import parser, print_header, print_row
from real_tables import label_mask, shuffled

import xpc

GROUPS = (
    "hospital",
    "penguins abalone adult diamonds bike credit rides wine",
    "churn flchain beijing flights",
)


def spoil(table, rng, slip):
    """A copy in which 1% of each column of many numbers is replaced, and those cells."""
    names = [c for c in table.columns[~label_mask(table)] if table[c].nunique() > 32]
    table, cells = table.astype(dict.fromkeys(names, float)).reset_index(drop=True), set()
    for name in names:
        rows = rng.choice(len(table), len(table) // 100, replace=False)
        table.loc[rows, name] = slip(table[name].to_numpy(), rows)
        cells |= {(row, name) for row in rows}
    return table, cells


def slipped(value, others, rng):
    """A number with extra zeros or a sentinel; a label mistyped, in another case, or another."""
    if not isinstance(value, str):
        return rng.choice([value * 10 ** rng.integers(1, 4), rng.choice([-999, 9999])])
    at = rng.integers(len(value))
    mistyped = value[:at] + rng.choice(["x", 2 * value[at]]) + value[at + 1 :]
    return str(rng.choice([mistyped, value.swapcase(), others[rng.integers(len(others))]]))


def sound_and_dirty(home, name):
    if name == "hospital":
        paths = (home / f"data/dirty/hospital-{kind}.csv.gz" for kind in ("clean", "dirty"))
        sound, dirty = (pd.read_csv(path, dtype=str) for path in paths)
        return sound.set_axis(dirty.columns, axis=1), dirty
    sound, rng = shuffled(home, name)[:4000], np.random.default_rng(0)
    numbers = list(sound.select_dtypes("number"))
    labels = [
        c
        for c in sound.select_dtypes(["string", "category", "object"])
        if sound[c].nunique() < 1000
    ]
    sound = sound.astype(dict.fromkeys(numbers, float) | dict.fromkeys(labels, object))
    dirty = sound.copy()
    for column in numbers + labels:
        cells = sound[column].dropna()
        for row, value in cells.sample(frac=0.02, random_state=rng).items():
            dirty.loc[row, column] = slipped(value, cells.to_numpy(), rng)
    return sound, dirty


def accuracy(home):
    """F1 scores of finding the wrong cells and of restoring them, as means over each group."""

    def differ(one, other):
        return ((one != other) & (one.notna() | other.notna())).to_numpy(bool, na_value=True)

    print_header("tables", "found", "mended", "most cells changed in a sound table")
    for names in GROUPS:
        figures = []
        for name in names.split():
            sound, dirty = sound_and_dirty(home, name)
            mended, spared = (xpc.clean(each, random_state=0).table for each in (dirty, sound))
            is_wrong = differ(sound, dirty) & dirty.notna().to_numpy()
            is_changed = differ(dirty, mended)
            hits = is_changed & is_wrong, is_changed & ~differ(sound, mended)
            scores = (2 * hit.sum() / (is_wrong.sum() + is_changed.sum()) for hit in hits)
            figures.append([*scores, differ(sound, spared).mean()])
        found, restored, harm = np.transpose(figures)
        print_row(names, f"{found.mean():.2f}", f"{restored.mean():.2f}", f"{harm.max():.3%}")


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
    accuracy(home)
    swapped(home)
    speed(home)
