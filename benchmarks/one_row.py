"""One row at a time, as a service would ask."""

import timeit

import numpy as np
import pandas as pd
from common import parser, print_header, print_row, twenty
from real_tables import shuffled
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import xpc

TARGETS = {"adult": "0", "diamonds": "price", "abalone": "rings", "wine": "alcohol"}


def microseconds(*calls, number):
    """The median time of each call. They take turns, so that a busy spell slows all alike."""
    runs = [[timeit.timeit(call, number=number) for call in calls] for _ in range(9)]
    return np.median(runs, axis=0) / number * 1e6


def array_row(train):
    model, row = xpc.XPC(random_state=0).fit(train), train[:1]
    return microseconds(lambda: model.score_samples(row), lambda: np.sum(row), number=2000)


def frame_row(table, target):
    model, row = xpc.AutoCircuit(random_state=0).fit(table), table[:1]
    labels = [name for name, own in table.items() if not pd.api.types.is_numeric_dtype(own)]
    features = table.drop(columns=target).astype(dict.fromkeys(labels, "category"))
    peer = HistGradientBoostingRegressor(random_state=0).fit(features, table[target])
    incomplete, asked = row.assign(**{target: np.nan}), features[:1]
    calls = (
        lambda: model.score_samples(row),
        lambda: model.impute(incomplete),
        lambda: peer.predict(asked),
    )
    times = microseconds(*calls, number=10)
    with threadpool_limits(1):
        return *times, *microseconds(calls[-1], number=10)


def main():
    home = parser(__doc__).parse_args().shared
    print_header("array", "XPC, µs", "numpy.sum, µs", "ratio")
    for name in ("nltcs", "baudio", "bbc"):
        ours, plain = array_row(twenty(home, name)[0].astype(np.float32))
        print_row(name, f"{ours:.1f}", f"{plain:.1f}", f"{ours / plain:.1f}")
    print()
    print_header("frame, ms", "score_samples", "impute", "boosting's predict", "on one thread")
    for name, target in TARGETS.items():
        times = frame_row(shuffled(home, name)[:10_000], target)
        print_row(name, *(f"{own / 1000:.1f}" for own in times))


if __name__ == "__main__":
    main()
