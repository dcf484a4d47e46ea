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
from xpc.circuit.leaves.components import RowPosterior
from xpc.kernels.rows.pairs import load_words, splat_word
from xpc.kernels.vector.lanes import LANES, aligned, splat, total
from xpc.kernels.vector.vectors import popcounts, store

WIDE = "book", "tmovie", "cwebkb", "cr52", "c20ng", "bbc", "ad"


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
    words, out = aligned(2048, np.uint64), np.zeros(LANES, np.uint64)
    words[:] = np.arange(2048) * 0x9E3779B97F4A7C1
    counts = splat_word(0)
    for repeat in range(repeats):
        for at in range(0, len(words), LANES):
            counts = counts + popcounts(load_words(words, at) & words[(repeat + at) & 2047])
    store(out, 0, counts)
    return repeats * len(words), out.sum()


def counting(args):
    """On one core. A whole fit stands against a bare loop, by the words that all pairs have."""
    words, _ = count_in_cache(200_000)
    rng, tree = np.random.default_rng(0), xpc.ChowLiuTree(n_jobs=1)
    shapes = (20_000, 100), (2_000, 1_000), (20_000, 1_000), (20_000, 4_000)
    tables = [("random", rng.random(shape, np.float32) < 0.5) for shape in shapes]
    tables += [(name, twenty(args.shared, name)[0]) for name in WIDE]
    for name, X in tables:
        peak, (rows, columns) = words / median_seconds(count_in_cache, 200_000), X.shape
        rate = columns * (columns - 1) / 2 * rows / 64 / median_seconds(tree.fit, X, repeats=5)
        print(
            f"ChowLiuTree.fit, {name} {X.shape}: {rate / peak:.0%} of {peak / 1e9:.1f} G words/s."
        )


@numba.njit(fastmath={"contract"})
def multiply_and_add(repeats, factor):
    """Three vectors at once, in registers. Returns the multiply-adds done, and a checksum."""
    a, b, c = splat(1.0), splat(2.0), splat(3.0)
    for _ in range(repeats):
        a, b, c = a * factor + factor, b * factor + factor, c * factor + factor
    return 3 * LANES * repeats, total(a + b + c)


def e_step():
    """Sharing rows among Gaussians, on one core. A density counts d (d + 3) / 2 multiply-adds."""
    done, rng = multiply_and_add(10**7, 0.5)[0], np.random.default_rng(0)
    for columns, missing in (8, 0), (16, 0), (24, 0), (16, 0.2):
        X = np.tanh(rng.normal(size=(20_000, 3)) @ rng.normal(size=(3, columns)) / 3)
        X += 0.1 * rng.normal(size=X.shape)
        model = xpc.AutoCircuit(effort="fast", random_state=0).fit(X)
        leaf = model.circuit_.leaves[0]
        rows = model._fitted().encode(np.where(rng.random(X.shape) < missing, np.nan, X)).rows
        blocks = [leaf.layout.points(own) for own in np.split(rows.detail.fine, 40)]
        terms = sum(len(own) * (len(own) + 3) / 2 for own in leaf.layout.blocks)
        seconds = median_seconds(share_all, leaf.components, blocks, repeats=7)
        rate = len(X) * leaf.n_parts * terms / seconds
        peak = done / median_seconds(multiply_and_add, 10**7, 0.5, repeats=7)
        print(
            f"E-step, {leaf.n_parts} Gaussians on {columns} numbers, {missing:.0%} missing: "
            f"{rate / peak:.0%} of {peak / 1e9:.1f} G multiply-adds/s."
        )


def share_all(components, blocks):
    for points in blocks:
        RowPosterior(components, points)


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
    counting(args)
    e_step()
    bandwidth(source)
    growth(source)
    sparse()


if __name__ == "__main__":
    main()
