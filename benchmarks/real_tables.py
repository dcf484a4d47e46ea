"""The mixed tables, and the measures that several benchmarks take on them."""

import time

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import xpc

NAMES = "abalone adult beijing bike credit diamonds flights magic penguins rides wine".split()  # noqa: SIM905


def shuffled(home, name):
    """A table in a fixed random order, with text for its column names."""
    path = next((home / "data" / "tables").glob(f"{name}{'-train' * (name == 'adult')}.csv*"))
    table = xpc.read_table(path).rename(columns=str)
    return table.take(np.random.default_rng(0).permutation(len(table))).reset_index(drop=True)


def with_cpu(call, *arguments):
    """A call's result, and the seconds of all threads."""
    before = time.process_time()
    return call(*arguments), time.process_time() - before


def label_mask(table):
    return np.array([column.dtype.kind not in "iufM" for _, column in table.items()])


def matrices(*tables):
    """The tables as floats, with their labels numbered alike."""
    joined, columns = pd.concat(tables, ignore_index=True), []
    for is_label, (_, column) in zip(label_mask(tables[0]), joined.items(), strict=True):
        if is_label:
            column = column.astype("string").astype("category").cat.codes.replace(-1, np.nan)
        elif column.dtype.kind == "M":
            column = (column - column.min()) / pd.Timedelta(days=1)
        columns.append(column.to_numpy(float, na_value=np.nan))
    return np.split(np.column_stack(columns), np.cumsum([len(table) for table in tables])[:-1])


def realism(real, drawn):
    """2 (1 - AUC) of XGBoost, at its defaults, in telling the two apart over three folds."""
    from xgboost import XGBClassifier

    rows = np.vstack(matrices(real, drawn))
    sides, guesses = np.arange(len(rows)) >= len(real), np.empty(len(rows))
    for seen, held in StratifiedKFold(3, shuffle=True, random_state=0).split(rows, sides):
        guesses[held] = XGBClassifier().fit(rows[seen], sides[seen]).predict_proba(rows[held])[:, 1]
    return min(1, 2 - 2 * roc_auc_score(sides, guesses))
