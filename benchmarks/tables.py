"""The default model on mixed tables, beside other tools. Name the jobs to run."""

import operator
import warnings
from functools import reduce

import numpy as np
import pandas as pd
from common import geometric_mean, parser, print_header, print_row
from real_tables import NAMES, label_mask, matrices, shuffled, with_cpu
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss
from threadpoolctl import threadpool_limits

import xpc

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def default(**options):
    return xpc.AutoCircuit(random_state=0, **options)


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


def fills(home):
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


def quantiles(home):
    print_header("table", "pinball loss over boosting's", "90% coverage", "loss with targets")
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
        aimed = default(targets=[target]).fit(train).predict_quantiles(test, target, LEVELS)
        losses = np.zeros(3)
        for level, plain, for_target in zip(LEVELS, ours.T, aimed.T, strict=True):
            peer = HistGradientBoostingRegressor(loss="quantile", quantile=level, random_state=0)
            guesses = plain, peer.fit(seen, train[target]).predict(asked), for_target
            losses += [mean_pinball_loss(actual, guess, alpha=level) for guess in guesses]
        inside = [
            actual.between(ours[:, 0], ours[:, -1], ends).mean() for ends in ("both", "neither")
        ]
        ratios.append(losses[0] / losses[1])
        print_row(
            name, f"{ratios[-1]:.2f}", f"{np.mean(inside):.3f}", f"{losses[2] / losses[1]:.2f}"
        )
    print_row("geometric mean", f"{geometric_mean(ratios):.2f}", "", "")


def agreement(home):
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


def ranges(home):
    """CPU milliseconds for P(a range, given ranges on one to three related numbers)."""
    print_header("table", "2 ranges", "3", "4", "slowest", "scoring the table")
    for name in ("abalone", "bike", "diamonds", "magic", "wine"):
        table, rng = shuffled(home, name)[:15_000], np.random.default_rng(0)
        model, numbers = default().fit(table[:5000]), table.select_dtypes("number")
        ties, times = numbers.corr("spearman").abs().fillna(0), np.empty((3, numbers.shape[1]))
        model.probability(reduce(operator.and_, (xpc.col(c) > numbers[c].median() for c in ties)))
        for at, column in enumerate(numbers):
            nearest = ties[column].nlargest(4).index
            event, *given = (
                xpc.col(c) > numbers[c].quantile(rng.uniform(0.2, 0.8)) for c in nearest
            )
            for count in range(3):
                condition = reduce(operator.and_, given[: count + 1])
                times[count, at] = with_cpu(model.probability, event, condition)[1]
        seconds = *times.mean(axis=1), times.max(), with_cpu(model.score_samples, table)[1]
        print_row(name, *(f"{1000 * each:.0f}" for each in seconds))


def intervals(_, repeats=100, rows=400, copies=5):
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
    jobs = {job.__name__: job for job in (fills, quantiles, agreement, ranges, intervals)}
    arguments = parser(__doc__)
    arguments.add_argument("jobs", nargs="+", choices=jobs)
    args = arguments.parse_args()
    warnings.simplefilter("ignore")
    warm = shuffled(args.shared, "penguins")
    default().fit(warm).impute(warm)
    for job in args.jobs:
        jobs[job](args.shared)


if __name__ == "__main__":
    main()
