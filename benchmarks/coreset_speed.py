"""CPU time of coresets: of a million rows, and greedy beside NumPy; the accuracy of "exact"."""

import resource
import warnings

import numpy as np
import pandas as pd
from common import parser, synthetic_rows, twenty
from coreset_learning import cpu_timed, load

import xpc
from xpc.coresets.incidence import Incidence

MILLION = 1_000_000


def median_cpu(function, *arguments, repeats, **options):
    return np.median([cpu_timed(function, *arguments, **options)[1] for _ in range(repeats)])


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


def greedy(shared):
    train, times, same = twenty(shared, "baudio")[0], [], True
    for seed in range(5):
        model, size = xpc.XPC(random_state=seed, n_jobs=1).fit(train), len(train) // 100
        matrix = (
            Incidence(model.circuit_, model._fitted().encode(train).rows).sparse().astype(float)
        )
        log_weights = model.circuit_.edge_log_weights
        picks, theirs = cpu_timed(vectorised_greedy, matrix, log_weights, size)
        same &= picks == xpc.coreset(model, train, size, method="greedy").indices.tolist()
        ours = median_cpu(xpc.coreset, model, train, size, method="greedy", repeats=9)
        times.append((ours, theirs))
    ours, theirs = np.mean(times, axis=0)
    print(
        f"greedy, baudio: {ours:.4f} s; NumPy {theirs:.2f} s; "
        f"{theirs / ours:.0f}x; same rows: {same}"
    )


def choose_of_a_million(name, model, rows):
    xpc.coreset(model, rows[:2000], 20)
    scoring = cpu_timed(model.score_samples, rows)[1]
    core, choosing = cpu_timed(xpc.coreset, model, rows, 1000, random_state=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{name}, {len(core):,} of {rows.shape}: {choosing:.1f} s, {choosing / scoring:.1f} scoring"
        f" passes of {scoring:.2f} s; the process has peaked at {peak:,.0f} MiB"
    )


def balance(shared):
    train = load(shared, "magic")[0]
    model = xpc.AutoCircuit(random_state=0, n_jobs=1).fit(train)
    parts = [model.sample(MILLION // 10, random_state=seed) for seed in range(10)]
    choose_of_a_million("AutoCircuit, magic", model, pd.concat(parts, ignore_index=True))


def match(shared):
    rows = synthetic_rows(twenty(shared, "baudio")[0], MILLION)
    choose_of_a_million("XPC, baudio", xpc.XPC(random_state=0, n_jobs=1).fit(rows), rows)


def exact(shared):
    for name in ("nltcs", "msnbc", "kdd", "plants", "baudio", "dna"):
        train = twenty(shared, name)[0]
        model = xpc.XPC(min_samples_leaf=512, random_state=0, n_jobs=1).fit(train)
        core, seconds = cpu_timed(xpc.coreset, model, train, None, method="exact")
        print(
            f"exact, {name}: {len(core):,} of {len(train):,} rows, {len(model.circuit_.edges):,} "
            f"edges, largest relative error {core.error_bound:.0e}, {seconds:.1f} s"
        )


def main():
    parts = {part.__name__: part for part in (balance, match, greedy, exact)}
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = arguments.parse_args()
    warnings.simplefilter("ignore")
    for name in args.only:
        parts[name](args.shared)


if __name__ == "__main__":
    main()
