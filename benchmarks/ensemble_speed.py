"""Fitting 40 members beside deeprob-kit's own ensemble learner, at the paper's settings."""

import warnings

import numpy as np
import peer
from common import (
    deterministic_options,
    geometric_mean,
    parser,
    print_header,
    print_row,
    timed,
    twenty,
)

import xpc


def main():
    args = parser(__doc__).parse_args()
    warnings.filterwarnings("ignore", "with conjunction_length=1")
    print_header("set", "peer, s", "xpc, ms", "ratio")
    ratios = []
    xpc.EXPC().fit(twenty(args.shared, "nltcs")[0].astype(np.float32))  # loads the kernels
    for name in args.sets:
        train = twenty(args.shared, name)[0].astype(np.float32)
        options = deterministic_options(args.shared, name)
        model = xpc.EXPC(n_estimators=40, **options, random_state=0)
        theirs, ours = peer.ensemble_seconds(train, options, 40), timed(model.fit, train)[1]
        ratios.append(theirs / ours)
        print_row(name, f"{theirs:.1f}", f"{1000 * ours:.0f}", f"{ratios[-1]:.0f}")
    print(f"\nGeometric mean {geometric_mean(ratios):.0f}x, least {min(ratios):.0f}x.")


if __name__ == "__main__":
    main()
