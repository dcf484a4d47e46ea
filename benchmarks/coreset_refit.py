"""What an XPC loses when refitted on a coreset of 4%, over what it loses on a subsample."""

import warnings

import numpy as np
from common import parser, print_header, print_row, twenty
from coreset_learning import BINARY, TARGETS, load

import xpc

ALPHAS = [0.01, 0.1, 1, 3, 10, 30, 100]
CHUNKS = 20


def make_coreset(model, train, method, seed):
    if method != "stream":
        return xpc.coreset(model, train, 0.04, method=method, random_state=seed)
    stream = xpc.StreamingCoreset(model, round(0.04 * len(train)), random_state=seed)
    for chunk in np.array_split(np.arange(len(train)), CHUNKS):
        stream.partial_fit(train.iloc[chunk])
    return stream.coreset()


def scores(model, rows, weights, valid, test):
    """With the model's own alpha, and with the best on the validation rows."""
    refits = (model.refit(rows, weights, alpha) for alpha in ALPHAS)
    tuned = max(refits, key=lambda refit: refit.score(valid))
    return np.array([model.refit(rows, weights).score(test), tuned.score(test)])


def main():
    arguments = parser(__doc__)
    arguments.set_defaults(sets=BINARY)
    arguments.add_argument("--tables", nargs="*", choices=TARGETS, default=list(TARGETS))
    arguments.add_argument(
        "--methods", nargs="+", choices=["match", "balance", "greedy", "stream"], default=["match"]
    )
    arguments.add_argument("--seeds", type=int, default=5)
    args = arguments.parse_args()
    warnings.simplefilter("ignore")
    names = ["loss on a subsample", *args.methods]
    print_header("set", *(name + tuning for name in names for tuning in ("", ", best alpha")))
    ratios = []
    for name in [*args.sets, *args.tables]:
        rows, test, _ = load(args.shared, name)
        if name in TARGETS:
            train, valid = rows[: -len(rows) // 8], rows[-len(rows) // 8 :]
        else:
            train, valid = rows, twenty(args.shared, name)[1]
        lost = np.zeros((1 + len(args.methods), 2))
        for seed in range(args.seeds):
            model = xpc.XPC(min_samples_leaf=512, random_state=seed, n_jobs=1).fit(train)
            # All the rows get their best alpha too, or smoothing alone would count as a gain.
            whole = scores(model, train, None, valid, test)
            for own, method in zip(lost, ["uniform", *args.methods], strict=True):
                core = make_coreset(model, train, method, seed)
                own += (whole - scores(model, core.rows, core.weights, valid, test)) / args.seeds
        ratios.append((lost[1:] / lost[0]).ravel())
        print_row(name, *map("{:.2f}".format, lost[0]), *map("{:.3f}".format, ratios[-1]))
    print_row("median", "", "", *map("{:.3f}".format, np.median(ratios, axis=0)))


if __name__ == "__main__":
    main()
