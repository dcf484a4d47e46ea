"""Imputation and outlier detection on mixed tables, beside scikit-learn."""

import warnings

import numpy as np
import pandas as pd
from common import parser, print_header, print_row, timed
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    IsolationForest,
)
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics import roc_auc_score

import xpc

FILES = {"adult": "adult-train.csv.gz", "diamonds": "diamonds.csv.gz", "penguins": "penguins.csv"}
MAX_ROWS, HIDDEN = 20_000, 0.2
LEARNERS = {
    "AutoCircuit": lambda seed: xpc.AutoCircuit(random_state=seed),
    'AutoCircuit(effort="fast")': lambda seed: xpc.AutoCircuit(effort="fast", random_state=seed),
    "EXPC": lambda seed: xpc.EXPC(random_state=seed),
}


def is_text(column):
    return not pd.api.types.is_numeric_dtype(column)


def on_codes(fill):
    """An imputer of tables from one of matrices, in which text is numbered."""

    def impute(table, seed):
        labels = {
            name: np.sort(column.dropna().unique())
            for name, column in table.items()
            if is_text(column)
        }
        codes = table.assign(
            **{
                name: table[name].map({v: at for at, v in enumerate(values)})
                for name, values in labels.items()
            }
        )
        filled = fill(codes.to_numpy(float, na_value=np.nan), table.columns.isin(labels), seed)
        filled = pd.DataFrame(filled, table.index, table.columns)
        return filled.assign(
            **{
                name: values[filled[name].round().clip(0, len(values) - 1).astype(int)]
                for name, values in labels.items()
            }
        )

    return impute


def iterative(codes, is_label, seed):
    return IterativeImputer(random_state=seed).fit_transform(codes)


def boosting(codes, is_label, seed):
    filled = codes.copy()
    for j, target in enumerate(codes.T):
        known, others = ~np.isnan(target), np.delete(codes, j, axis=1)
        options = {"categorical_features": np.delete(is_label, j), "random_state": seed}
        model = (HistGradientBoostingClassifier if is_label[j] else HistGradientBoostingRegressor)(
            **options
        )
        # Early stopping splits by class, which needs two rows of each.
        counts = pd.Series(target).map(pd.Series(target).value_counts())
        usable = known & (~is_label[j] | (counts > 1))
        filled[~known, j] = model.fit(others[usable], target[usable]).predict(others[~known])
    return filled


def judge(impute, table, seed):
    """Accuracy on hidden text cells, RMSE on hidden standardised numbers, and seconds."""
    rng = np.random.default_rng(seed)
    truth = table.iloc[rng.permutation(len(table))[:MAX_ROWS]].reset_index(drop=True)
    hidden = (rng.random(truth.shape) < HIDDEN) & truth.notna()
    filled, seconds = timed(impute, truth.mask(hidden), seed)
    right, errors = [], []
    for name, column in truth.items():
        guess, actual = filled[name][hidden[name]], column[hidden[name]]
        if is_text(column):
            right.append(guess == actual)
        else:
            errors.append((guess - actual).astype(float) / column.std())
    return np.concatenate(right).mean(), np.sqrt(np.mean(np.concatenate(errors) ** 2)), seconds


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments.add_argument("--only", nargs="+", help="methods to run, by the start of their names")
    args = arguments.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    folder = args.shared / "data" / "tables"
    tables = {
        name: xpc.read_table(folder / file).rename(columns=str) for name, file in FILES.items()
    }
    xpc.AutoCircuit(effort="fast").fit(tables["diamonds"][:3000].mask(np.eye(3000, 10, dtype=bool)))
    methods = {"IterativeImputer": on_codes(iterative), "HistGradientBoosting": on_codes(boosting)}
    for name, make in LEARNERS.items():
        methods[name] = lambda table, seed, make=make: make(seed).fit(table).impute(table)
    print_header("accuracy / RMSE / seconds", *tables)
    for name, impute in methods.items():
        if not args.only or name.startswith(tuple(args.only)):
            means = (
                np.mean([judge(impute, t, seed) for seed in args.seeds], axis=0)
                for t in tables.values()
            )
            print_row(name, *("{:.3f} / {:.3f} / {:.1f}".format(*mean) for mean in means))

    table = xpc.read_table(folder / "mammography.csv.gz")
    labels = table.pop(table.columns[-1])
    is_outlier = labels == labels.value_counts().idxmin()
    print()
    print_header("mammography", "ROC AUC")
    detectors = {
        "IsolationForest": lambda seed: IsolationForest(random_state=seed),
        "CircuitOutlierDetector": lambda seed: xpc.CircuitOutlierDetector(random_state=seed),
        "AutoCircuit, plain scores": LEARNERS["AutoCircuit"],
    }
    for name, make in detectors.items():
        areas = [
            roc_auc_score(is_outlier, -make(seed).fit(table).score_samples(table))
            for seed in args.seeds
        ]
        print_row(name, f"{np.mean(areas):.3f}")


if __name__ == "__main__":
    main()
