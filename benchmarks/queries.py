"""Marginal scoring, MAP and sampling beside deeprob-kit, on one circuit, half the cells missing."""

import tempfile
from pathlib import Path

import numpy as np
from common import (
    deterministic_options,
    geometric_mean,
    median_seconds,
    parser,
    print_header,
    print_row,
    twenty,
)
from deeprob.spn.algorithms.inference import log_likelihood, mpe
from deeprob.spn.algorithms.sampling import sample
from deeprob.spn.structure.io import load_spn_json

import xpc

# deeprob-kit takes minutes on more.
MAX_ROWS = 1000


def compare(model, theirs, rows):
    np.testing.assert_allclose(
        log_likelihood(theirs, rows).ravel(), model.score_samples(rows), rtol=1e-4
    )
    pairs = [
        (log_likelihood, model.score_samples),
        (mpe, model.most_likely),
        (sample, lambda X: model.impute(X, "sample")),
    ]
    for call in (model.marginals, *(ours for _, ours in pairs)):
        call(rows)
    ours = [median_seconds(call, rows, repeats=5) for _, call in pairs]
    ratios = [
        median_seconds(call, theirs, rows, repeats=1) / own
        for (call, _), own in zip(pairs, ours, strict=True)
    ]
    return [*ratios, median_seconds(model.marginals, rows, repeats=5) / ours[0]]


def main():
    arguments = parser(__doc__)
    arguments.set_defaults(sets=["nltcs", "plants", "baudio", "dna", "cr52"])
    args = arguments.parse_args()
    print_header("set", "marginal scoring", "MAP", "sampling", "all marginals / score")
    results = []
    for name in args.sets:
        train, _, test = twenty(args.shared, name)
        options = deterministic_options(args.shared, name)
        model = xpc.XPC(**options, random_state=0).fit(train)
        with tempfile.TemporaryDirectory() as folder:
            model.export(Path(folder) / "circuit.json")
            theirs = load_spn_json(str(Path(folder) / "circuit.json"))
        test = test[:MAX_ROWS]
        masked = np.random.default_rng(0).random(test.shape) < 0.5
        results.append(compare(model, theirs, np.where(masked, np.nan, test).astype(np.float32)))
        print_row(name, *(f"{ratio:.1f}" for ratio in results[-1]))
    print_row(
        "geometric mean", *(f"{geometric_mean(column):.1f}" for column in np.transpose(results))
    )


if __name__ == "__main__":
    main()
