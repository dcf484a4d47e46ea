"""Multiple imputation keeps slopes, rules and observed cells, on any kind of table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from examples import binary, people, with_missing

import xpc


def impute(X, count=1, **options):
    return xpc.multiple_imputation(X, count, random_state=0, **options)


def hidden(table, share):
    return table.mask(np.random.default_rng(1).random(table.shape) < share)


@pytest.mark.parametrize("estimator", [None, xpc.ChowLiuTree()], ids=["default", "tree"])
def test_planted_slopes_are_kept(estimator):
    """A tree alone would lose the slope of any column that is not the outcome's neighbour."""
    rng, n = np.random.default_rng(0), 2000
    table = pd.DataFrame(rng.normal(size=(n, 2)) + rng.normal(size=(n, 1)), columns=["a", "b"])
    table = table.assign(flag=rng.integers(2, size=n), level=rng.integers(5, size=n))
    table["y"] = table @ [1, -0.5, 1, 0.4] + rng.normal(size=n)

    def slopes(rows):
        return np.linalg.lstsq(rows.drop(columns="y").assign(one=1), rows.y)[0][:-1]

    tables = impute(hidden(table, [0.2, 0.2, 0.2, 0.2, 0.4]), 3, estimator=estimator)
    kept = np.mean([slopes(rows) for rows in tables], axis=0) / slopes(table)
    np.testing.assert_allclose(kept, 1, atol=0.2 if estimator else 0.1)


def test_observed_cells_and_types_stay_and_a_seed_fixes_the_rest():
    table = people(300, gaps=0.15)
    before, (first, second) = table.copy(), impute(table, 2)
    pd.testing.assert_frame_equal(table, before)
    for filled in (first, second):
        assert filled.notna().all(axis=None)
        assert (filled["first seen"] == filled["first seen"].dt.normalize()).all()
        pd.testing.assert_frame_equal(filled.mask(table.isna()), table)
    assert (first.height != second.height)[table.height.isna()].all()
    pd.testing.assert_frame_equal(impute(table)[0], first)


@pytest.mark.filterwarnings("ignore:.*not apply")
def test_rules_are_kept():
    rng, n = np.random.default_rng(0), 500
    net, post, town = rng.integers(900, size=n), rng.integers(90, size=n), rng.integers(12, size=n)
    table = pd.DataFrame({"net": net, "post": post, "total": net + post, "town": town.astype(str)})
    table = hidden(table.assign(land=(town % 3).astype(str)), 0.1)
    table["status"] = rng.choice(["open", "sent"], n)
    table["days"] = np.where(table.status == "sent", rng.gamma(3, size=n), np.nan)
    (filled,) = impute(table)
    assert (filled.total == filled.net + filled.post).all()
    assert (filled.land.astype(int) == filled.town.astype(int) % 3).all()
    assert filled.days.isna().equals(table.status == "open")


NUMBERS = np.random.default_rng(0).normal(size=(150, 3))
ARRAYS = {
    "numbers": with_missing(NUMBERS),
    "binary": with_missing(binary(150, 12)),
    "one column": with_missing(NUMBERS[:, :1]),
    "one binary column": with_missing(binary(150, 1)),
    "a constant column": with_missing(np.column_stack([NUMBERS, np.full(150, 2.5)])),
    "only a constant": with_missing(np.full((150, 1), 2.5)),
    "no complete row": np.where(np.arange(150)[:, None] % 3 == np.arange(3), np.nan, NUMBERS),
    "no missing cell": NUMBERS,
    "three rows": np.array([[1.5, np.nan], [2.5, 1], [np.nan, 0]]),
}


@pytest.mark.parametrize("X", ARRAYS.values(), ids=ARRAYS)
def test_arrays_are_filled_within_the_range_seen(X):
    (filled,) = impute(X)
    assert not np.shares_memory(filled, X)
    np.testing.assert_array_equal(np.where(np.isnan(X), np.nan, filled), X)
    assert ((np.nanmin(X, axis=0) <= filled) & (filled <= np.nanmax(X, axis=0))).all()
    if set(X[~np.isnan(X)]) == {0, 1}:
        assert set(filled.ravel()) == {0, 1}


def test_a_polars_frame_stays_one():
    table = pl.from_pandas(people(200, gaps=0.1))
    (filled,) = impute(table)
    assert filled.schema == table.schema
    assert filled.null_count().sum_horizontal().item() == 0
    for name in table.columns:
        assert filled[name].filter(table[name].is_not_null()).equals(table[name].drop_nulls())


def test_an_empty_column_stays_empty():
    with pytest.warns(xpc.XPCWarning, match="empty"):
        (filled,) = impute(pd.DataFrame(ARRAYS["numbers"]).add_prefix("x").assign(empty=np.nan))
    assert filled.isna().sum().tolist() == [0, 0, 0, 150]
