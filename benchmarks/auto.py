"""AutoCircuit on the twenty sets, beside published results and deeprob-kit's time.

Parameters come from the train split, and members are chosen on the validation split.
"""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from common import deterministic_options, parser, print_header, print_row, timed, twenty
from matplotlib.figure import Figure

import xpc


def measure(args, effort):
    """By set: the mean score and the mean seconds to fit."""
    found = {}
    for name in args.sets:
        train, valid, test = twenty(args.shared, name)
        runs = []
        for seed in range(args.seeds):
            model, seconds = timed(
                xpc.AutoCircuit(effort=effort, random_state=seed).fit, train, X_val=valid
            )
            runs.append((model.score(valid if args.split == "valid" else test), seconds))
        found[name] = np.mean(runs, axis=0).tolist()
        error = model.score_samples(test).std() / np.sqrt(len(test))
        chosen = "; ".join(
            f"{m['weight']:.2f} {m['members']} x {m['kind']}" for m in model.members_
        )
        print(
            f"{effort} {name}: {found[name][0]:.3f} ± {error:.3f} in {found[name][1]:.1f} s",
            f"({chosen})",
            flush=True,
        )
    return found


def peer_seconds(args):
    """40 times deeprob-kit's single deterministic, unstructured fits."""
    import peer

    seconds = 0
    for name in args.sets:
        options = deterministic_options(args.shared, name)
        fits = itertools.islice(
            peer.fits(twenty(args.shared, name)[0].astype(np.float32), options), 3
        )
        seconds += 40 * np.mean([own for *_, own in fits])
    return seconds


def report(args, results, peer):
    published = pd.read_csv(args.shared / "reference" / "published.csv")
    published = published.pivot_table("test_ll", "dataset", "method").loc[list(args.sets)]
    best = f"best of {published.shape[1]} methods"
    rivals = published[["EXPC", "ID-SPN"]].assign(**{best: published.max(axis=1)}).round(2)
    scores = pd.DataFrame(
        {e: {name: run[0] for name, run in runs.items()} for e, runs in results.items()}
    ).round(2)
    seconds = {effort: sum(run[1] for run in runs.values()) for effort, runs in results.items()}
    table = pd.concat([scores, rivals], axis=1)
    print_header("set", *table.columns)
    for name, row in [*table.iterrows(), ("mean", table.mean())]:
        print_row(name, *(f"{score:.2f}" for score in row))
    for rival in rivals:
        print_row(
            f"at least {rival}", *(np.sum(scores[e] >= rivals[rival]) for e in scores), "", "", ""
        )
    print_row(
        "seconds to fit all",
        *(f"{s:.0f}" for s in seconds.values()),
        f"{peer:.0f}",
        "",
        "",
    )
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.semilogx(list(seconds.values()), scores.mean(), marker="o")
    for effort in scores:
        axes.annotate(
            f'effort="{effort}"',
            (seconds[effort], scores[effort].mean()),
            (6, -12),
            textcoords="offset points",
        )
    axes.plot(peer, rivals["EXPC"].mean(), "ks")
    axes.annotate(
        "published EXPC,\nat deeprob-kit's time",
        (peer, rivals["EXPC"].mean()),
        (-8, 0),
        textcoords="offset points",
        ha="right",
    )
    for rival, style in ((best, "--"), ("ID-SPN", ":")):
        axes.axhline(rivals[rival].mean(), linestyle=style, color="grey", label=rival)
    axes.set(
        xlabel="seconds to fit all twenty sets", ylabel="mean test log-likelihood", xmargin=0.2
    )
    axes.legend(loc="upper left")
    figure.savefig(args.output, dpi=100)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--efforts", nargs="+", default=["fast", "default", "best"])
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument("--split", choices=["valid", "test"], default="test")
    arguments.add_argument("--output", type=Path, default=Path("docs/images/accuracy-and-time.png"))
    arguments.add_argument("--no-peer", action="store_true", help="print only each fit")
    args = arguments.parse_args()
    # Compiling is not fitting.
    xpc.AutoCircuit(effort="fast").fit(twenty(args.shared, "nltcs")[0])
    results = {effort: measure(args, effort) for effort in args.efforts}
    if args.split == "test" and not args.no_peer:
        report(args, results, peer_seconds(args))


if __name__ == "__main__":
    main()
