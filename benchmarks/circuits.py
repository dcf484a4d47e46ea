"""HCLT and DAGCircuit beside published figures, pruning, and marginal MAP."""

import time

import numpy as np
import pandas as pd
from common import parser, print_header, print_row, twenty

import xpc

SHARED_OPTIONS = {"random_state": 0, "n_jobs": 1}
MAP_SETS, MAP_DRAWS, MAP_ROWS = ("nltcs", "plants"), 10, 100


def timed(function, *arguments, **options):
    """A call's result and its seconds of processor time. Every call here has one thread."""
    started = time.process_time()
    result = function(*arguments, **options)
    return result, time.process_time() - started


def published(args):
    table = pd.read_csv(args.shared / "reference" / "published.csv")
    return table.pivot_table("test_ll", "dataset", "method")


def size(model):
    return model.circuit_.structure.n_parameters


def hclt(args):
    figures, close = published(args), 0
    print_header("set", "HCLT", "published", "difference", "seconds")
    for name in args.sets:
        train, valid, test = twenty(args.shared, name)
        model, seconds = timed(xpc.HCLT(**SHARED_OPTIONS).fit, train, X_val=valid)
        ours, theirs = model.score(test), figures.loc[name, "HCLT"]
        close += ours >= 1.01 * theirs
        gap = f"{(ours - theirs) / -theirs:+.2%}"
        print_row(name, f"{ours:.2f}", f"{theirs:.2f}", gap, f"{seconds:.1f}")
    print(f"\nWithin 1% of the published figure, or better: {close} of {len(args.sets)}.")


def tree_shaped_rival(dag, train):
    """The options of the smallest tree-shaped region graph that has as many parameters."""
    options = {**dag.get_params(), "n_partitions": 1}
    while size(xpc.DAGCircuit(**options | {"max_iter": 1}).fit(train[:64])) < size(dag):
        options["n_hidden"] += 1
    return options


def dag(args):
    figures, scores = published(args), []
    columns = ["DAG", "tree-shaped", "RAT-SPN", "EXPC"]
    print_header("set", *columns, "parameters: DAG / tree", "seconds: DAG / tree")
    for name in args.sets:
        train, valid, test = twenty(args.shared, name)
        shared, seconds = timed(xpc.DAGCircuit(**SHARED_OPTIONS).fit, train, X_val=valid)
        rival = xpc.DAGCircuit(**tree_shaped_rival(shared, train))
        tree, tree_seconds = timed(rival.fit, train, X_val=valid)
        scores.append([shared.score(test), tree.score(test), *figures.loc[name, columns[2:]]])
        sizes, times = f"{size(shared):,} / {size(tree):,}", f"{seconds:.1f} / {tree_seconds:.1f}"
        print_row(name, *(f"{score:.2f}" for score in scores[-1]), sizes, times)
    scores = np.array(scores)
    print_row("mean", *(f"{score:.2f}" for score in scores.mean(axis=0)), "", "")
    print_row("sets that the DAG wins", "", *np.sum(scores[:, :1] > scores[:, 1:], axis=0), "", "")


def prune(args):
    results = []
    print_header("set", "default", "pruned", "loss", "parameters", "faster by", "seconds to prune")
    for name in args.sets:
        train, valid, test = twenty(args.shared, name)
        model = xpc.AutoCircuit(**SHARED_OPTIONS).fit(train, X_val=valid)
        pruned, seconds = timed(model.prune, train, keep=0.25)
        runs = np.array([[timed(own.score, test) for own in (model, pruned)] for _ in range(3)])
        (before, slow), (after, fast) = np.median(runs, axis=0)
        results.append([(after - before) / before, size(pruned) / size(model), slow / fast])
        cells = map(format, results[-1], (".2%", ".1%", ".1f"))
        print_row(name, f"{before:.2f}", f"{after:.2f}", *cells, f"{seconds:.1f}")
    print_row("median", "", "", *map(format, np.median(results, axis=0), (".2%", ".1%", ".1f")), "")


def marginal_map(args):
    """Random halves of the columns. Each call is on a new model, so nothing is remembered."""
    print_header("set", "evidence", "rows", "median seconds", "most seconds")
    for name in MAP_SETS if len(args.sets) == 20 else args.sets:
        train, _, test = twenty(args.shared, name)
        learner, width = xpc.XPC(structured=True, **SHARED_OPTIONS), train.shape[1]
        learner.fit(train).most_likely(np.full((1, width), np.nan), columns=range(0, width, 2))
        for evidence, count, masked in (
            ("none", 1, width),
            ("a quarter", MAP_ROWS, 3 * width // 4),
        ):
            rng, seconds = np.random.default_rng(0), []
            for _ in range(MAP_DRAWS):
                order, rows = rng.permutation(width), test[:count].astype(float)
                rows[:, order[:masked]] = np.nan
                query = learner.fit(train).most_likely
                seconds.append(timed(query, rows, columns=order[: width // 2])[1])
            print_row(name, evidence, count, f"{np.median(seconds):.3f}", f"{max(seconds):.3f}")


def main():
    parts = {"hclt": hclt, "dag": dag, "prune": prune, "map": marginal_map}
    arguments = parser(__doc__)
    arguments.add_argument("part", choices=parts)
    args = arguments.parse_args()
    # Kernels are loaded before anything is timed.
    rows = np.random.default_rng(0).integers(2, size=(200, 8))
    xpc.DAGCircuit(max_iter=1).fit(rows).score(rows)
    parts[args.part](args)


if __name__ == "__main__":
    main()
