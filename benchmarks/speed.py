"""Single calls to fit and score, beside deeprob-kit, at the paper's settings on the same arrays."""

import itertools
from collections import defaultdict

import numpy as np
import peer
from common import (
    geometric_mean,
    parser,
    print_header,
    print_row,
    settings,
    timed,
    twenty,
    variant,
)
from deeprob.spn.algorithms.inference import log_likelihood

import xpc
from xpc.kernels.circuit.graph import PRODUCT, TREE


def tree_count(model):
    structure = model.circuit_.structure
    kinds = structure.nodes[:, 0]
    lasts = [structure.children_of(node)[-1] for node in np.flatnonzero(kinds == PRODUCT)]
    return max(1, np.sum(kinds[lasts] == TREE))


def compare(train, test, options, seeds):
    """Mean trees, fitting seconds and scoring seconds: the peer's, then ours."""
    theirs = [
        (trees, seconds, timed(log_likelihood, circuit, test)[1])
        for circuit, trees, seconds in itertools.islice(peer.fits(train, options), seeds)
    ]
    ours = []
    for seed in range(seeds):
        model = xpc.XPC(**options, random_state=seed)
        fitting, scoring = timed(model.fit, train)[1], timed(model.score_samples, test)[1]
        ours.append((tree_count(model), fitting, scoring))
    return np.mean(theirs, axis=0), np.mean(ours, axis=0)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument("--variants", nargs="+", default=["det", "det SD"])
    args = arguments.parse_args()
    rows = np.eye(64, dtype=np.float32)
    for name in args.variants:
        model = xpc.XPC(deterministic="det" in name, structured="SD" in name)
        seconds = timed(model.fit, rows)[1] + timed(model.score, rows)[1]
        print(f"First fit and score, {name}: {seconds:.1f} s of compiling or loading the cache.")
    print()
    print_header("set", "variant", "trees: peer / xpc", "fit, ms", "ratio", "score, ms", "ratio")
    ratios = defaultdict(list)
    for name in args.sets:
        train, _, test = (part.astype(np.float32) for part in twenty(args.shared, name))
        for options, _ in settings(args.shared, "paper-single", name):
            if variant(options) not in args.variants:
                continue
            theirs, ours = compare(train, test, options, args.seeds)
            ratios[variant(options)].append(theirs[1:] / ours[1:])
            cells = [f"{theirs[0]:.0f} / {ours[0]:.0f}"]
            for a, b in zip(theirs[1:], ours[1:], strict=True):
                cells += [f"{1000 * a:.0f} / {1000 * b:.2f}", f"{a / b:.0f}"]
            print_row(name, variant(options), *cells)
    print()
    for name, pairs in ratios.items():
        fit, score = np.transpose(pairs)
        print(
            f"{name}: fit {geometric_mean(fit):.0f}x (least {fit.min():.0f}x), "
            f"score {geometric_mean(score):.0f}x (least {score.min():.0f}x), as geometric means."
        )


if __name__ == "__main__":
    main()
