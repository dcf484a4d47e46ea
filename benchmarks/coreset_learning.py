"""What a new model loses on a coreset of the default model, over what it loses on a subsample."""

import time
import warnings

import numpy as np
import pandas as pd
from common import parser, print_header, print_row, twenty
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import xpc

BINARY = ["nltcs", "plants", "baudio", "jester", "bnetflix", "accidents", "tretail", "dna"]
TARGETS = {"adult": -1, "magic": -1, "credit": -1, "abalone": 0}
LEARNERS = ["AutoCircuit", "ChowLiuTree", "linear", "boosted"]


def adult(shared):
    """The published split. The labels of its test rows end in a full stop."""
    folder, options = shared / "data" / "tables", {"header": None, "skipinitialspace": True}
    train, test = (
        pd.read_csv(folder / f"adult-{part}.csv.gz", **options).rename(columns=str)
        for part in ("train", "test")
    )
    return train, test.assign(**{"14": test["14"].str.rstrip(".")})


def load(shared, name):
    """Training rows, test rows, and the position of the target column."""
    if name == "adult":
        return *adult(shared), TARGETS[name]
    if name in TARGETS:
        table = pd.read_csv(shared / "data" / "tables" / f"{name}.csv.gz")
        table, cut = table.sample(frac=1, random_state=0), int(0.8 * len(table))
        return table[:cut], table[cut:], TARGETS[name]
    train, _, test = twenty(shared, name)
    return pd.DataFrame(train), pd.DataFrame(test), np.argmax(train.var(axis=0))


def scorers(train, test, target):
    """For each learner: from positions in `train`, weights and a seed, to a test log-likelihood."""
    both = pd.concat([train, test])
    labels = pd.factorize(both.pop(both.columns[target]))[0]
    cells = pd.get_dummies(both).to_numpy(float)
    cells = (cells - cells[: len(train)].mean(axis=0)) / (cells[: len(train)].std(axis=0) + 1e-9)

    def density(make):
        return lambda at, weights, seed: (
            make(seed).fit(train.iloc[at], sample_weight=weights).score(test)
        )

    def classifier(make):
        def score(at, weights, seed):
            # scikit-learn weighs its penalties against the sum of the weights.
            model = make(seed).fit(cells[at], labels[at], weights / weights.mean())
            shares = model.predict_proba(cells[len(train) :])
            is_right = model.classes_ == labels[len(train) :, None]
            return np.log((shares * is_right).sum(axis=1).clip(1e-6)).mean()

        return score

    return {
        "AutoCircuit": density(lambda seed: xpc.AutoCircuit(random_state=seed, n_jobs=1)),
        "ChowLiuTree": density(lambda seed: xpc.ChowLiuTree(n_jobs=1)),
        "linear": classifier(lambda seed: LogisticRegression(max_iter=1000)),
        "boosted": classifier(lambda seed: HistGradientBoostingClassifier(random_state=seed)),
    }


def cpu_timed(function, *arguments, **options):
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


def measure(train, test, target, sizes, seeds):
    """The (seeds, 2) losses of coreset and subsample, by size and learner; and the CPU seconds."""
    model, fitting = cpu_timed(xpc.AutoCircuit(random_state=0, n_jobs=1).fit, train)
    score, everything = scorers(train, test, target), np.arange(len(train))
    whole = {name: score[name](everything, np.ones(len(train)), 0) for name in LEARNERS[1:]}
    whole["AutoCircuit"], lost, choosing = model.score(test), {}, []
    for size in sizes:
        for seed in range(seeds):
            core, seconds = cpu_timed(xpc.coreset, model, train, size, random_state=seed)
            choosing.append(seconds)
            drawn = np.random.default_rng(seed).choice(len(train), len(core), replace=False)
            even = np.full(len(core), len(train) / len(core))
            for name in LEARNERS if size == sizes[0] else LEARNERS[:1]:
                own = score[name](core.indices, core.weights, seed), score[name](drawn, even, seed)
                lost.setdefault((size, name), []).append(whole[name] - np.array(own))
    return {key: np.array(own) for key, own in lost.items()}, fitting, choosing[0]


def main():
    arguments = parser(__doc__)
    arguments.set_defaults(sets=BINARY)
    arguments.add_argument("--tables", nargs="*", choices=TARGETS, default=list(TARGETS))
    arguments.add_argument("--rows", type=int, nargs="*", default=[50], help="besides 4%%")
    arguments.add_argument("--seeds", type=int, default=5)
    args = arguments.parse_args()
    warnings.simplefilter("ignore")
    for name in ("nltcs", "abalone"):  # so that no kernel is compiled or loaded while timed
        rows = load(args.shared, name)[0][:600]
        xpc.coreset(xpc.AutoCircuit(random_state=0, n_jobs=1).fit(rows), rows, 9)
    columns = [*LEARNERS, *(f"AutoCircuit, {rows} rows" for rows in args.rows)]
    print_header("set", "loss on a subsample", *columns, "CPU s: coreset / fit")
    ratios = []
    for name in [*args.sets, *args.tables]:
        lost, fitting, choosing = measure(*load(args.shared, name), [0.04, *args.rows], args.seeds)
        ratios.append([np.divide(*own.mean(axis=0)) for own in lost.values()])
        errors = [
            np.std(own[:, 0] - ratio * own[:, 1], ddof=1) / args.seeds**0.5 / abs(own[:, 1].mean())
            for own, ratio in zip(lost.values(), ratios[-1], strict=True)
        ]
        cells = map("{:.2f} ± {:.2f}".format, ratios[-1], errors)
        base = lost[0.04, "AutoCircuit"][:, 1].mean()
        print_row(name, f"{base:.2f}", *cells, f"{choosing:.1f} / {fitting:.1f}")
    print_row("median", "", *map("{:.2f}".format, np.median(ratios, axis=0)), "")


if __name__ == "__main__":
    main()
