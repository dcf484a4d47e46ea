"""Reproduce the XPC paper's test log-likelihoods, for single circuits and for ensembles."""

import warnings

import numpy as np
from common import parser, print_header, print_row, settings, twenty, variant

import xpc

VARIANTS = ["plain", "det", "SD", "det SD"]
LEAF_SIZES = [16, 32, 64, 128, 256, 512]


def single(data, options, row, seeds):
    """The mean over seeds, and the lowest that counts as reproduced."""
    train, _, test = data
    scores = [xpc.XPC(**options, random_state=seed).fit(train).score(test) for seed in range(seeds)]
    return np.mean(scores), row["test_ll"] * (1.01 if row["deterministic"] else 1.02) - row["sd"]


def ensemble(data, options, row, seeds):
    train, valid, test = data
    models = (
        xpc.EXPC(**options, min_samples_leaf=size, random_state=0).fit(train) for size in LEAF_SIZES
    )
    return max(models, key=lambda model: model.score(valid)).score(test), row["test_ll"] * 1.015


def main():
    arguments = parser(__doc__)
    arguments.add_argument("table", choices=["single", "ensemble"])
    arguments.add_argument("--seeds", type=int, default=20)
    args = arguments.parse_args()
    # The paper's best settings include ensembles of identical members.
    warnings.filterwarnings("ignore", "with conjunction_length=1")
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


if __name__ == "__main__":
    raise SystemExit(main())
