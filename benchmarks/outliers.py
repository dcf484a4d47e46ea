"""The outlier detector beside scikit-learn's: on labelled sets, and on cells spoiled on purpose."""

import warnings

import numpy as np
from common import parser, print_header, print_row
from real_tables import label_mask, matrices, shuffled
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import StandardScaler

import xpc


def strangeness(train, test):
    scaler, own = StandardScaler().fit(train), train is test
    neighbours = NearestNeighbors(n_neighbors=5 + own).fit(scaler.transform(train))
    yield -xpc.CircuitOutlierDetector(random_state=0).fit(train).score_samples(test)
    yield -IsolationForest(random_state=0).fit(train).score_samples(test)
    yield neighbours.kneighbors(scaler.transform(test))[0].max(axis=1)


def labelled(home):
    areas = []
    for path in sorted((home / "data" / "outliers").glob("*.npz")):
        with np.load(path) as arrays:
            X, y = arrays["X"].astype(float), arrays["y"]
        clean = (y == 0) & (np.arange(len(y)) % 2 == 0)
        settings = (X, X, y), (X[clean], X[~clean], y[~clean])
        areas.append([[roc_auc_score(s[2], own) for own in strangeness(*s[:2])] for s in settings])
    print_header("mean AUC, dirty / clean", "xpc", "IsolationForest", "fifth neighbour")
    for name, some in {
        "all": areas,
        "1st, 3rd, ...": areas[::2],
        "2nd, 4th, ...": areas[1::2],
    }.items():
        print_row(name, *(f"{dirty:.3f} / {clean:.3f}" for dirty, clean in np.mean(some, 0).T))


def spoiled(home):
    """Ten cells of numbers: each multiplied by 10, negated, or swapped with the next column's."""
    print_header("table", "in the top 1%", "named first", "LocalOutlierFactor")
    for name in ("abalone", "diamonds", "wine", "bike", "magic"):
        table, rng = shuffled(home, name)[:10_000], np.random.default_rng(7)
        numbers = [c for c in table.columns[~label_mask(table)] if table[c].nunique() > 32]
        table, wrong = table.astype(dict.fromkeys(numbers, float)), []
        rows = rng.choice(len(table), 10, replace=False)
        for turn, row in enumerate(rows):
            at = rng.choice(np.flatnonzero(table.loc[row, numbers]))
            wrong.append([numbers[at], numbers[(at + 1) % len(numbers)]][: 1 + (turn % 3 == 2)])
            table.loc[row, wrong[-1]] = (
                table.loc[row, wrong[-1][::-1]].to_numpy() * (10, -1, 1)[turn % 3]
            )
        detector = xpc.CircuitOutlierDetector(random_state=0).fit(table)
        named = detector.explain(table.loc[rows]).groupby("row").column.first()
        peer = LocalOutlierFactor().fit(StandardScaler().fit_transform(matrices(table)[0]))
        scores = detector.score_samples(table), peer.negative_outlier_factor_
        ours, theirs = (np.sum(own[rows] <= np.quantile(own, 0.01)) for own in scores)
        print_row(name, ours, sum(named.get(at) in own for at, own in enumerate(wrong)), theirs)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    home = parser(__doc__).parse_args().shared
    labelled(home)
    spoiled(home)
