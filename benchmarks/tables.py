"""The default model on mixed tables, beside other tools. Name the jobs to run."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import geometric_mean, parser, print_header, print_row
from real_tables import NAMES, label_mask, matrices, realism, shuffled, with_cpu
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss
from threadpoolctl import threadpool_limits

import xpc

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def default(**options):
    return xpc.AutoCircuit(random_state=0, **options)


def by_forests(train):
    """arfpy's adversarial random forests, at their defaults. They take no missing values."""
    from arfpy.arf import arf

    vars(np).setdefault("in1d", np.isin)  # which arfpy uses, and NumPy has removed
    labels = train.columns[label_mask(train)]
    forest = arf(train.dropna().astype(dict.fromkeys(labels, "category")), verbose=False)
    forest.forde()
    return forest


def synthetic(home, peer):
    print_header("table", "realism", "closeness", "CPU s", "MB", "90%, own rows", "peer", "CPU s")
    for name in ("adult", "beijing", "credit", "magic", "diamonds", "abalone"):
        table = shuffled(home, name)
        half, most = len(table) // 2, table[: len(table) * 9 // 10]
        train, unseen = table[:half], table[half : 2 * half]
        model, seconds = with_cpu(default().fit, train)
        drawn = model.synthesize(random_state=0)
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "m.xpc"))
            size = path.stat().st_size / 1e6
        closeness = xpc.compare(unseen, drawn, train=train, random_state=0).closeness
        own = realism(most, default().fit(most).synthesize(random_state=0))
        cells = [
            f"{realism(unseen, drawn):.2f}",
            f"{closeness:.2f}",
            f"{seconds:.1f}",
            f"{size:.1f}",
            f"{own:.2f}",
        ]
        if name in peer:
            forest, seconds = with_cpu(by_forests, train)
            drawn = forest.forge(half)
            for column in train.columns[~label_mask(train)]:  # on the grid, as ours are
                decimals = next(
                    (
                        p
                        for p in range(6)
                        if train[column].dropna().round(p).eq(train[column].dropna()).all()
                    ),
                    6,
                )
                drawn[column] = drawn[column].astype(float).round(decimals)
            cells += [f"{realism(unseen.dropna(), drawn):.2f}", f"{seconds:.0f}"]
        print_row(name, *cells)


def one_model_a_column(cells, is_label):
    filled = cells.copy()
    for j, is_missing in enumerate(np.isnan(cells).T):
        kind = HistGradientBoostingClassifier if is_label[j] else HistGradientBoostingRegressor
        others, labels = np.delete(cells, j, 1), np.delete(is_label, j)
        model = kind(categorical_features=labels, early_stopping=False, random_state=0)
        filled[is_missing, j] = model.fit(others[~is_missing], cells[~is_missing, j]).predict(
            others[is_missing]
        )
    return filled


def fills(home, _):
    print_header("error / accuracy / CPU s", "default", "fast", "boosting")
    for name in ("adult", "abalone", "magic", "wine", "diamonds", "bike"):
        truth = shuffled(home, name)[:10_000]
        masked = truth.notna().to_numpy() & (np.random.default_rng(1).random(truth.shape) < 0.2)
        incomplete, is_label, cells = truth.mask(masked), label_mask(truth), []
        for effort in ("default", "fast", None):
            if effort:
                filled, seconds = with_cpu(
                    lambda e, g: default(effort=e).fit(g).impute(g, everywhere=True),
                    effort,
                    incomplete,
                )
                actual, filled = matrices(truth, filled)
            else:
                with threadpool_limits(1):  # idle threads would spin
                    filled, seconds = with_cpu(
                        one_model_a_column, np.where(masked, np.nan, actual), is_label
                    )
            errors = ((filled - actual) / np.nanstd(actual, axis=0))[masked & ~is_label]
            right = (filled == actual)[masked & is_label]
            accuracy = f"{right.mean():.3f}" if len(right) else "-"
            cells.append(f"{np.sqrt(np.mean(errors**2)):.3f} / {accuracy} / {seconds:.1f}")
        print_row(name, *cells)


def quantiles(home, _):
    print_header("table", "pinball loss over boosting's", "90% coverage")
    targets = {
        "abalone": "rings",
        "diamonds": "price",
        "beijing": "pm2.5",
        "bike": "Rented Bike Count",
    }
    ratios = []
    for name, target in targets.items():
        table = shuffled(home, name).dropna(subset=target)[:12_500]
        train, test = table[: len(table) * 4 // 5], table[len(table) * 4 // 5 :]
        ours, actual = default().fit(train).predict_quantiles(test, target, LEVELS), test[target]
        seen, asked = matrices(train.drop(columns=target), test.drop(columns=target))
        losses = np.zeros(2)
        for level, own in zip(LEVELS, ours.T, strict=True):
            peer = HistGradientBoostingRegressor(loss="quantile", quantile=level, random_state=0)
            guesses = own, peer.fit(seen, train[target]).predict(asked)
            losses += [mean_pinball_loss(actual, guess, alpha=level) for guess in guesses]
        inside = [
            actual.between(ours[:, 0], ours[:, -1], ends).mean() for ends in ("both", "neither")
        ]
        ratios.append(losses[0] / losses[1])
        print_row(name, f"{ratios[-1]:.2f}", f"{np.mean(inside):.3f}")
    print_row("geometric mean", f"{geometric_mean(ratios):.2f}", "")


def agreement(home, _):
    """P(a given b) for all pairs of labels with 200 rows behind b; and the held-out score."""
    print_header("table", "questions", "within 0.05", "held-out log-likelihood")
    for name in NAMES:
        table, errors = shuffled(home, name), []
        train = table[: len(table) * 9 // 10]
        model = default().fit(train)
        labels = [
            c["name"]
            for c in model._model.schema.describe()
            if c["type"] in ("binary", "categorical")
        ]
        for b in labels:
            counts = train[b].value_counts()
            if len(common := counts.index[counts >= 200]):
                found = model.marginals(pd.DataFrame({b: common}), partial=True)
                for a in set(labels) - {b}:
                    seen = pd.crosstab(train[b], train[a], normalize="index")
                    seen = seen.reindex(index=common, columns=model.categories(a), fill_value=0)
                    errors.extend(np.abs(found[a] - seen.to_numpy()).ravel())
        share = f"{np.mean(np.less_equal(errors, 0.05)):.1%}" if errors else "-"
        print_row(name, f"{len(errors):,}", share, f"{model.score(table[len(train) :]):.2f}")


def intervals(_, __, repeats=100, rows=400, copies=5):
    """Rubin's 95% intervals for a mean and a slope, with values missing by another column."""
    from scipy.stats import t

    covered = []
    for rng in map(np.random.default_rng, range(repeats)):
        x, z = rng.normal(size=(2, rows))
        y = 1 + 0.5 * x + 0.5 * z + rng.normal(size=rows)
        table = pd.DataFrame(
            {"x": x, "z": z, "y": np.where(rng.logistic(size=rows) < x - 0.5, np.nan, y)}
        )
        estimates, variances = [], []
        for filled in xpc.multiple_imputation(table, copies, random_state=rng):
            (slope, _), covariance = np.polyfit(x, filled.y, 1, cov=True)
            estimates.append([filled.y.mean(), slope])
            variances.append([filled.y.var() / rows, covariance[0, 0]])
        within, between = np.mean(variances, 0), (1 + 1 / copies) * np.var(estimates, 0, ddof=1)
        reach = t.ppf(0.975, (copies - 1) * (1 + within / between) ** 2) * np.sqrt(within + between)
        covered.append(np.abs(np.mean(estimates, 0) - [1, 0.5]) <= reach)
    print("Coverage of the mean and of the slope:", *np.mean(covered, 0).round(2))


def main():
    jobs = {job.__name__: job for job in (synthetic, fills, quantiles, agreement, intervals)}
    arguments = parser(__doc__)
    arguments.add_argument("jobs", nargs="+", choices=jobs)
    arguments.add_argument("--peer", nargs="*", default=[], help="tables on which to run arfpy")
    args = arguments.parse_args()
    warnings.simplefilter("ignore")
    warm = shuffled(args.shared, "penguins")
    default().fit(warm).impute(warm)
    for job in args.jobs:
        jobs[job](args.shared, args.peer)


if __name__ == "__main__":
    main()
