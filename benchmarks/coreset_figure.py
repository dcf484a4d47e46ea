"""Redraw Figure 1 of the coreset paper, with "match" added."""

import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import parser, twenty
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import xpc

PERCENTS = np.array([0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 10])
METHODS = ["greedy", "random", "random_weights", "match"]


def sizes(rows):
    return np.unique(np.ceil(PERCENTS / 100 * rows).astype(int))


def objectives(shared, name, seed):
    """J for each method and size, over the loss of all rows."""
    warnings.filterwarnings("ignore", ".*stopped early")
    threadpool_limits(1)
    train = twenty(shared, name)[0]
    model = xpc.RandomCircuit(random_state=seed, n_jobs=1).fit(train)
    return [
        [
            xpc.coreset(model, train, size, method=method, random_state=seed).relative_error
            for size in sizes(len(train))
        ]
        for method in METHODS
    ]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--output", type=Path, default=Path("docs/images/coreset-figure-1.png"))
    args = arguments.parse_args()
    figure = Figure(figsize=(12, 8.5), layout="constrained")
    with ProcessPoolExecutor() as pool:
        for name, axes in zip(args.sets, figure.subplots(4, 5, sharey=True).flat, strict=False):
            runs = np.array(
                list(pool.map(objectives, [args.shared] * 10, [name] * 10, range(1, 11)))
            )
            counts = sizes(len(twenty(args.shared, name)[0]))
            for method, mean, spread in zip(METHODS, runs.mean(0), runs.std(0), strict=True):
                axes.semilogx(counts, mean, marker=".", label=method)
                axes.fill_between(counts, mean - spread, mean + spread, alpha=0.2)
            axes.set(title=name, ylim=(0, 1.02))
            print(
                name,
                dict(zip(METHODS, runs.mean(0)[:, -2:].round(3).tolist(), strict=True)),
                flush=True,
            )
    figure.supxlabel("rows allowed in the coreset")
    figure.supylabel("objective J over the loss of all rows (smaller is better)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.output, dpi=80)


if __name__ == "__main__":
    main()
