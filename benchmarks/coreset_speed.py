"""Greedy beside NumPy and SciPy, matching a million rows, and the accuracy of "exact"."""

import resource
import warnings

import numpy as np
from common import median_seconds, parser, synthetic_rows, timed, twenty

import xpc
from xpc.coresets.incidence import Incidence


def vectorised_greedy(matrix, log_weights, size):
    """Algorithm 1 on a sparse matrix of rows by edges, which it is given for free."""
    left, losses, picks = matrix.sum(axis=0), -(matrix @ log_weights), []
    for _ in range(size):
        bounds = np.minimum.reduceat(left[matrix.indices], matrix.indptr[:-1])
        best = np.argmax(bounds * losses)
        if bounds[best] <= 0:
            break
        left[matrix.indices[matrix.indptr[best] : matrix.indptr[best + 1]]] -= bounds[best]
        picks.append(best)
    return sorted(picks)


def compare_greedy(name, train):
    model, size = xpc.XPC(random_state=0).fit(train), len(train) // 100
    matrix = Incidence(model.circuit_, model._encode(train).rows).sparse().astype(float)
    picks, theirs = timed(vectorised_greedy, matrix, model.circuit_.edge_log_weights, size)
    same = picks == xpc.coreset(model, train, size, method="greedy").indices.tolist()
    ours = median_seconds(xpc.coreset, model, train, size, method="greedy", repeats=9)
    print(
        f"greedy, {name}: {len(picks)} rows in {ours:.3f} s; NumPy {theirs:.2f} s; "
        f"{theirs / ours:.0f}x; same rows: {same}"
    )


def peak_mebibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def match_a_million(source):
    rows = synthetic_rows(source, 1_000_000)
    model = xpc.XPC(random_state=0)
    xpc.coreset(model.fit(rows[:2000]), rows[:2000], 20)
    fitting = median_seconds(model.fit, rows)
    core, matching = timed(xpc.coreset, model, rows, 1000, random_state=0)
    print(
        f"match, {len(core)} of {rows.shape}: {matching:.2f} s, {matching / fitting:.0f} fits of "
        f"{fitting:.3f} s; the process peaked {peak_mebibytes() - rows.nbytes / 2**20:.0f} MiB "
        "above the data"
    )


def check_exact(name, train):
    model = xpc.XPC(min_samples_leaf=512, random_state=0).fit(train)
    core, seconds = timed(xpc.coreset, model, train, None, method="exact")
    edges = len(model.circuit_.edge_log_weights)
    print(
        f"exact, {name}: {len(core):,} of {len(train):,} rows, {edges:,} edges, largest relative "
        f"error {core.error_bound:.0e}, {seconds:.1f} s"
    )


def main():
    args = parser(__doc__).parse_args()
    warnings.filterwarnings("ignore", ".*stopped early")
    match_a_million(twenty(args.shared, "baudio")[0])
    for name in ("kdd", "baudio"):
        compare_greedy(name, twenty(args.shared, name)[0])
    for name in ("nltcs", "msnbc", "kdd", "plants", "baudio", "dna"):
        check_exact(name, twenty(args.shared, name)[0])


if __name__ == "__main__":
    main()
