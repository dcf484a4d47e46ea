"""How real and how useful synthetic rows are, from the model alone and after selection."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import parser, print_header, print_row
from real_tables import label_mask, matrices, realism, shuffled, with_cpu
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import QuantileTransformer

import xpc

TABLES = "adult", "beijing", "credit", "magic", "diamonds", "abalone"


def halves(home, name):
    table = shuffled(home, name)
    return table[: len(table) // 2], table[len(table) // 2 : len(table) // 2 * 2]


def selected(train):
    return xpc.synthesize(train, random_state=0)


def neural_realism(real, drawn):
    """As `realism`, by a small network on normal scores and one-hot labels, with one split."""
    both, is_label = pd.concat([real, drawn], ignore_index=True), label_mask(real)
    scores = QuantileTransformer(output_distribution="normal", random_state=0)
    numbers = np.nan_to_num(scores.fit_transform(both.loc[:, ~is_label].astype(float))).clip(-3, 3)
    labels = [pd.get_dummies(column) for _, column in both.loc[:, is_label].items()]
    rows, sides = np.hstack([numbers, *labels], dtype="f4"), np.arange(len(both)) >= len(real)
    held = np.arange(len(rows)) % 3 == 0
    network = MLPClassifier((128, 64), early_stopping=True, random_state=0)
    guesses = network.fit(rows[~held], sides[~held]).predict_proba(rows[held])[:, 1]
    return min(1, 2 - 2 * roc_auc_score(sides[held], guesses))


def unseen(home, names):
    """Learn from half of the rows, and judge against the other half."""
    print_header("model / selected", "realism", "neural", "closeness", "CPU s", "MB")
    for name in names or TABLES:
        train, others = halves(home, name)
        model, fitting = with_cpu(xpc.AutoCircuit(random_state=0).fit, train)
        chosen, seconds = with_cpu(selected, train)
        tables = model.synthesize(random_state=0), chosen
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "m.xpc"))
            size = path.stat().st_size / 1e6
        figures = [
            " / ".join(f"{judge(others, table):.2f}" for table in tables)
            for judge in (realism, neural_realism)
        ]
        closeness = xpc.compare(others, chosen, train=train, random_state=0).closeness
        print_row(
            name, *figures, f"{closeness:.2f}", f"{fitting:.0f} / {seconds:.0f}", f"{size:.1f}"
        )


def published(home, names):
    """The protocol of the published figures: learn from 90%, and judge against those rows."""
    print_header("table", "realism")
    for name in names or TABLES[:4]:
        train = (table := shuffled(home, name))[: len(table) * 9 // 10]
        print_row(name, f"{realism(train, selected(train)):.2f}")


def useful(home, names):
    """The AUC on unseen rows of boosting that predicts the last column."""
    print_header("table", "learned from real rows", "from synthetic rows")
    for name in names or ("adult", "magic", "churn"):
        train, others = halves(home, name)
        *learned, asked = matrices(train, selected(train), others)
        areas = []
        for rows in learned:
            boosting = HistGradientBoostingClassifier(random_state=0).fit(rows[:, :-1], rows[:, -1])
            areas.append(roc_auc_score(asked[:, -1], boosting.decision_function(asked[:, :-1])))
        print_row(name, *(f"{area:.3f}" for area in areas))


def by_forests(train):
    """arfpy's adversarial random forests, at their defaults. They take no missing values."""
    from arfpy.arf import arf

    vars(np).setdefault("in1d", np.isin)  # which arfpy uses, and NumPy has removed
    labels = train.columns[label_mask(train)]
    forest = arf(train.dropna().astype(dict.fromkeys(labels, "category")), verbose=False)
    forest.forde()
    return forest.forge(len(train))


def peer(home, names):
    """arfpy, with its numbers rounded to each column's decimals, as ours are."""
    print_header("table", "realism", "CPU s")
    for name in names or ("abalone", "magic"):
        train, others = halves(home, name)
        drawn, seconds = with_cpu(by_forests, train)
        for column in train.columns[~label_mask(train)]:
            known = train[column].dropna()
            decimals = next((d for d in range(6) if known.round(d).eq(known).all()), 6)
            drawn[column] = drawn[column].astype(float).round(decimals)
        print_row(name, f"{realism(others.dropna(), drawn):.2f}", f"{seconds:.0f}")


def main():
    jobs = {job.__name__: job for job in (unseen, published, useful, peer)}
    arguments = parser(__doc__)
    arguments.add_argument("jobs", nargs="+", choices=jobs)
    arguments.add_argument("--tables", nargs="*", default=[])
    args = arguments.parse_args()
    warnings.simplefilter("ignore")
    selected(shuffled(args.shared, "abalone")[:600])  # so that compiling is not timed
    for job in args.jobs:
        jobs[job](args.shared, args.tables)


if __name__ == "__main__":
    main()
