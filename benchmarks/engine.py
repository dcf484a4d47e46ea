"""Threads, the machine's limits, growth with the size of the table, and sparse input."""

import tracemalloc
import warnings

import numba
import numpy as np
import scipy.sparse
from common import (
    geometric_mean,
    median_seconds,
    parser,
    print_header,
    print_row,
    synthetic_rows,
    timed,
    twenty,
)

import xpc
from xpc.kernels.lanes import LANES, add_shifted, aligned, splat, tally


def threads(args):
    ratios = []
    for name in args.sets:
        train, _, test = twenty(args.shared, name)
        models = [xpc.EXPC(n_jobs=jobs, random_state=0).fit(train) for jobs in (1, 2)]
        one, two = np.median(
            [
                [(timed(m.fit, train)[1], median_seconds(m.score, test)) for m in models]
                for _ in range(5)
            ],
            axis=0,
        )
        ratios.append(one / two)
    for what, own in zip(("fit", "score"), np.transpose(ratios), strict=True):
        print(
            f"Two threads {what} an EXPC {geometric_mean(own):.2f}x as fast as one "
            f"({own.min():.2f}x to {own.max():.2f}x)."
        )


@numba.njit
def count_in_cache(repeats):
    """AND and popcount over 16 KiB, and nothing else. Returns the words done, and a checksum."""
    words, out = aligned(2048, np.uint64), np.zeros(LANES, np.int64)
    words[:] = np.arange(2048) * 0x9E3779B97F4A7C1
    counts = splat(0)
    for repeat in range(repeats):
        for at in range(0, len(words), LANES):
            counts = tally(counts, words, at, words[(repeat + at) & 2047])
    add_shifted(out, 0, counts, 0)
    return repeats * len(words), out.sum()


def roofline():
    """On one core. Whole public calls stand against bare loops."""
    words, _ = count_in_cache(200_000)
    peak = words / median_seconds(count_in_cache, 200_000)
    print(f"Peak AND and popcount: {peak / 1e9:.1f} billion words a second.")
    rng, tree = np.random.default_rng(0), xpc.ChowLiuTree(n_jobs=1)
    for rows, columns in [(20_000, 100), (2_000, 1_000), (20_000, 1_000), (20_000, 4_000)]:
        X = rng.random((rows, columns)) < 0.5
        rate = columns * (columns - 1) / 2 * rows / 64 / median_seconds(tree.fit, X, repeats=5)
        print(f"ChowLiuTree.fit on {rows:,} x {columns:,}: {rate / peak:.0%} of it.")


def bandwidth(source):
    model, rows = xpc.XPC(n_jobs=1, random_state=0).fit(source), synthetic_rows(source, 2_000_000)
    for dtype in (np.float32, np.uint8):
        X = rows.astype(dtype)
        reading = median_seconds(X.ravel().view(np.uint64).max, repeats=5)
        scoring = median_seconds(model.score_samples, X, repeats=5)
        print(
            f"Scoring {X.shape} {X.dtype}: {X.nbytes / scoring / 1e9:.1f} GB/s, "
            f"{reading / scoring:.0%} of the {X.nbytes / reading / 1e9:.1f} GB/s of a plain read."
        )


def peak_bytes(function, *arguments):
    """The most that a call holds at once. Numba's arrays are traced too."""
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def costs(X):
    model = xpc.XPC(random_state=0).fit(X)
    calls = model.fit, model.score_samples
    times = [median_seconds(call, X, repeats=9) for call in calls]
    return np.array(times + [peak_bytes(call, X) for call in calls])


def growth(source):
    rows = synthetic_rows(source, 2_000_000)
    wide = rows[:1_000_000].reshape(100_000, -1)
    print_header("XPC", "fit time", "score time", "fit memory", "score memory")
    for small, large in [(rows[:200_000], rows), (rows[:100_000], wide)]:
        ratios = costs(large) / costs(small)
        print_row(f"{small.shape} to {large.shape}", *(f"{ratio:.1f}x" for ratio in ratios))


def sparse():
    X = scipy.sparse.random_array((100_000, 10_000), density=0.001, format="csr", rng=0) > 0
    model = xpc.XPC(random_state=0)
    peak, seconds = peak_bytes(model.fit, X), timed(model.fit, X)[1]
    print(
        f"Sparse {X.shape} at 0.1%: XPC fits in {seconds:.1f} s, holding {peak / 1e6:.0f} MB; "
        f"dense bytes would be {np.prod(X.shape) / 1e6:.0f} MB."
    )


def main():
    args = parser(__doc__).parse_args()
    warnings.simplefilter("error", xpc.XPCWarning)
    source = twenty(args.shared, "baudio")[0]
    threads(args)
    roofline()
    bandwidth(source)
    growth(source)
    sparse()


if __name__ == "__main__":
    main()
