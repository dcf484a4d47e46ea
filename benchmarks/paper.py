"""Reproduce the tables of the XPC paper. docs/papers.md says which is which."""

import warnings

import numpy as np
import pandas as pd
from common import parser, print_header, print_row, settings, timed, twenty, variant

import xpc

VARIANTS = ["plain", "det", "SD", "det SD"]
LEAF_SIZES = [16, 32, 64, 128, 256, 512]
SPLITS = [(length, arity) for length in (1, 2, 3) for arity in (2, 3, 4, 8) if arity <= 2**length]
RIVALS = ["EXPC", "XCNet40", "CNet40 bagged", "CNet40 boosted", "dCSN40", "RAT-SPN", "ID-SPN"]


def single(data, options, row, seeds):
    """The mean over seeds, and the lowest that counts as reproduced."""
    train, _, test = data
    scores = [xpc.XPC(**options, random_state=seed).fit(train).score(test) for seed in range(seeds)]
    return np.mean(scores), row["test_ll"] * (1.01 if row["deterministic"] else 1.02) - row["sd"]


def ensemble(data, options, row, seeds):
    return best_ensemble(data, options).score(data[2]), row["test_ll"] * 1.015


def best_ensemble(data, options):
    train, valid, _ = data
    models = (
        xpc.EXPC(**options, min_samples_leaf=size, random_state=0).fit(train) for size in LEAF_SIZES
    )
    return max(models, key=lambda model: model.score(valid))


def reproduce(args):
    measure, gaps, misses = {"single": single, "ensemble": ensemble}[args.table], [], 0
    print_header("set", *(f"{name}: xpc / paper" for name in VARIANTS))
    for name in args.sets:
        cells = {}
        for options, row in settings(args.shared, f"paper-{args.table}", name):
            ours, lowest = measure(twenty(args.shared, name), options, row, args.seeds)
            mark = " **miss**" if ours < lowest else ""
            cells[variant(options)] = f"{ours:.2f} / {row['test_ll']:.2f}{mark}"
            gaps.append(100 * (ours - row["test_ll"]) / -row["test_ll"])
            misses += ours < lowest
        print_row(name, *(cells[key] for key in VARIANTS))
    print(
        f"\n{misses} of {len(gaps)} miss. xpc minus paper: {min(gaps):+.2f}% to {max(gaps):+.2f}%."
    )
    return int(misses > 0)


def sizes(args):
    """The mean edges and the median time of the best single circuits."""
    print_header("set", *(f"{name}: edges / ms" for name in VARIANTS))
    for name in args.sets:
        train, cells = twenty(args.shared, name)[0], {}
        for options, _ in settings(args.shared, "paper-single", name):
            xpc.XPC(**options).fit(train)  # loads the kernels
            fits = [timed(xpc.XPC(**options, random_state=s).fit, train) for s in range(args.seeds)]
            edges = np.mean([model.circuit_.n_edges for model, _ in fits])
            seconds = np.median([seconds for _, seconds in fits])
            cells[variant(options)] = f"{edges:,.0f} / {1000 * seconds:.1f}"
        print_row(name, *(cells[key] for key in VARIANTS))


def grid(args):
    """Single circuits for each l and k, with delta chosen on the validation split."""
    print_header("set", "variant", *(f"l={length}, k={arity}" for length, arity in SPLITS))
    for name in args.sets:
        data = twenty(args.shared, name)
        for options, _ in settings(args.shared, "paper-single", name):
            splits = ({"conjunction_length": length, "arity": arity} for length, arity in SPLITS)
            cells = (best_leaf_size(data, options | split, args.seeds) for split in splits)
            print_row(name, variant(options), *cells)


def best_leaf_size(data, options, seeds):
    (train, *held_out), results = data, []
    for size in LEAF_SIZES:
        chosen = options | {"min_samples_leaf": size}
        models = (xpc.XPC(**chosen, random_state=seed).fit(train) for seed in range(seeds))
        results.append([*np.mean([[*map(m.score, held_out)] for m in models], axis=0), size])
    _, test, size = max(results, key=lambda result: result[0])
    return f"{test:.2f} ({size})"


def rivals(args):
    """The variant of EXPC that the validation split prefers, beside published figures."""
    figures = pd.read_csv(args.shared / "reference" / "published.csv")
    figures = figures.pivot_table("test_ll", "dataset", "method")[RIVALS]
    print_header("set", "xpc's EXPC", *RIVALS)
    for name in args.sets:
        _, valid, test = data = twenty(args.shared, name)
        rows = settings(args.shared, "paper-ensemble", name)
        models = (best_ensemble(data, options) for options, _ in rows)
        ours = max(models, key=lambda model: model.score(valid)).score(test)
        print_row(name, *(f"{score:.2f}" for score in (ours, *figures.loc[name])))


def sets(args):
    print_header("set", "columns", "train", "validation", "test")
    for name in args.sets:
        data = twenty(args.shared, name)
        print_row(name, data[0].shape[1], *(f"{len(split):,}" for split in data))


def main():
    tables = {"single": reproduce, "ensemble": reproduce}
    tables |= {table.__name__: table for table in (sizes, grid, rivals, sets)}
    arguments = parser(__doc__)
    arguments.add_argument("table", choices=tables)
    arguments.add_argument("--seeds", type=int, default=20)
    args = arguments.parse_args()
    # The paper's best settings include ensembles of identical members.
    warnings.filterwarnings("ignore", "with conjunction_length=1")
    return tables[args.table](args)


if __name__ == "__main__":
    raise SystemExit(main())
