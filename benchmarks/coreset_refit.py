"""The log-likelihood lost by refitting an XPC on a coreset, for each method."""

import warnings

import numpy as np
from common import parser, print_header, print_row, twenty

import xpc

ALPHAS = [0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 300]
CHUNKS = 20
COLUMNS = [
    (0.01, "uniform"),
    (0.01, "match"),
    (0.04, "uniform"),
    (0.04, "greedy"),
    (0.04, "match"),
    (0.04, "stream"),
]


def make_coreset(model, train, share, method):
    if method != "stream":
        return xpc.coreset(model, train, share, method=method, random_state=0)
    stream = xpc.StreamingCoreset(model, round(share * len(train)), random_state=0)
    for chunk in np.array_split(train, CHUNKS):
        stream.partial_fit(chunk)
    return stream.coreset()


def tuned_score(model, rows, weights, valid, test):
    refits = (model.refit(rows, weights, alpha) for alpha in ALPHAS)
    return max(refits, key=lambda refit: refit.score(valid)).score(test)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--split", choices=["valid", "test"], default="test")
    args = arguments.parse_args()
    warnings.filterwarnings("ignore", ".*stopped early")
    print_header("set", *(f"{method}, {share:.0%}" for share, method in COLUMNS))
    lost = {column: [] for column in COLUMNS}
    for name in args.sets:
        train, valid, test = twenty(args.shared, name)
        test = valid if args.split == "valid" else test
        model = xpc.XPC(min_samples_leaf=512, random_state=0).fit(train)
        # All the rows get their best alpha too, or smoothing alone would count as a gain.
        whole = tuned_score(model, train, None, valid, test)
        for column in COLUMNS:
            core = make_coreset(model, train, *column)
            lost[column].append(whole - tuned_score(model, core.rows, core.weights, valid, test))
        print_row(name, *(f"{lost[column][-1]:.3f}" for column in COLUMNS))
    print()
    for share, method in COLUMNS:
        if method in ("match", "stream"):
            ratio = np.median(np.divide(lost[share, method], lost[share, "uniform"]))
            print(f"{method}, {share:.0%}: the median ratio to uniform is {ratio:.3f}.")
    rival = np.minimum(lost[0.04, "uniform"], lost[0.04, "greedy"])
    print(f"With 4%, match loses on: {np.array(args.sets)[lost[0.04, 'match'] > rival].tolist()}")


if __name__ == "__main__":
    main()
