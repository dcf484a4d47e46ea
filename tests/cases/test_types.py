"""Fills and samples come in the column's own type."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import xpc

N = np.arange(60)
PRICES = [Decimal(int(n) * 37).scaleb(-2) for n in N]
TIMES = [dt.time(8 + n % 3, 30) for n in N]
BYTES = [b"\xff", b"\xfe", b"ok"] * 20
TEXT = ["a", "b", "c"] * 20
MIDNIGHTS = pd.date_range("2024-03-01", periods=60, tz="Europe/Paris")
COLUMNS = {
    "decimal": pd.Series(PRICES),
    "arrow decimal": pd.Series(PRICES, dtype=pd.ArrowDtype(pa.decimal128(8, 2))),
    "string[pyarrow]": pd.Series(TEXT, dtype="string[pyarrow]"),
    "string[python]": pd.Series(TEXT, dtype="string[python]"),
    "arrow string": pd.Series(TEXT, dtype=pd.ArrowDtype(pa.string())),
    "Int16": pd.Series(N % 40, dtype="Int16"),
    "Float32": pd.Series(N / 7, dtype="Float32"),
    "boolean": pd.Series(N % 2 == 0, dtype="boolean"),
    "time": pd.Series(TIMES),
    "arrow time": pd.Series(TIMES, dtype=pd.ArrowDtype(pa.time64("us"))),
    "bytes": pd.Series(BYTES),
    "arrow bytes": pd.Series(BYTES, dtype=pd.ArrowDtype(pa.binary())),
    "midnights": pd.Series(MIDNIGHTS),
}


def saved(table, folder):
    xpc.ChowLiuTree().fit(table).save(folder / "m.xpc")
    return xpc.load(folder / "m.xpc")


def assert_alike(made, known):
    assert {type(item) for item in made} == {type(known[0])}
    if isinstance(known[0], Decimal):
        assert {item.as_tuple().exponent for item in made} == {-2}
    elif isinstance(known[0], dt.datetime):
        assert {item.time() for item in made} == {dt.time(0)}
    elif len(set(known)) < 4:
        assert set(made) == set(known)


@pytest.mark.parametrize("name", COLUMNS)
def test_pandas_columns(name, tmp_path):
    table = pd.DataFrame({"x": COLUMNS[name], "group": N % 3})
    model, gappy = saved(table, tmp_path), table.copy()
    gappy.loc[N % 4 == 1, "x"] = None
    for made in (model.sample(99, random_state=0), model.impute(gappy), model.most_likely(gappy)):
        assert made["x"].dtype == table["x"].dtype
        assert_alike(made["x"].tolist(), table["x"].tolist())
    assert type(model.impute(gappy[1:2])["x"].tolist()[0]) is type(table["x"].tolist()[0])


@pytest.mark.parametrize("wrap", [pl.from_arrow, pa.table])
@pytest.mark.parametrize("values", [PRICES, TIMES, BYTES, TEXT, MIDNIGHTS.as_unit("us"), N / 7])
def test_polars_and_arrow_columns(wrap, values, tmp_path):
    column = pa.array(values)
    table = wrap(pa.table({"x": column, "group": N % 3}))
    gappy = wrap(pa.table({"x": column.take(pa.array(N, mask=N % 4 == 1)), "group": N % 3}))
    model = saved(table, tmp_path)
    core = xpc.StreamingCoreset(model, 9, random_state=0).partial_fit(table).partial_fit(table)
    for made in (model.sample(99, random_state=0), model.impute(gappy), core.coreset().rows):
        assert (type(made), made.schema) == (type(table), table.schema)
        assert_alike(pa.table(made)["x"].to_pylist(), pa.table(table)["x"].to_pylist())


@pytest.mark.parametrize("values", [PRICES, TIMES, BYTES])
def test_arrays_of_objects(values, tmp_path):
    table = np.array([values, TEXT], object).T
    model, gappy = saved(table, tmp_path), table.copy()
    gappy[::4, 0] = None
    for made in (model.sample(99, random_state=0), model.impute(gappy)):
        assert_alike(made[:, 0], values)


def test_local_days_have_masses_that_sum_to_one_across_a_change_of_the_clock(tmp_path):
    model = saved(pd.DataFrame({"day": MIDNIGHTS}), tmp_path)
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", "2028-12-31", tz="Europe/Paris")})
    assert np.exp(model.score_samples(days)).sum() == pytest.approx(1, abs=1e-3)
    assert model.sample(5, {"day": "2024-04-02"})["day"].tolist() == [MIDNIGHTS[32]] * 5


@pytest.mark.parametrize("low", [2**53, 2**62, 2**63 + 2])
@pytest.mark.parametrize(("kinds", "small"), [(3, []), (3, [1] * 6), (60, [])])
def test_a_large_whole_number_is_matched_exactly(low, kinds, small):
    ids = np.array([low + int(n) % kinds for n in N] * 3 + small, np.uint64)
    model, wanted = xpc.ChowLiuTree().fit(pd.DataFrame({"n": ids})), low + 1
    for given in ({"n": wanted}, {"n": [wanted]}, f"n == {wanted}", xpc.col("n") == wanted):
        assert model.probability(given) == pytest.approx((ids == wanted).mean(), rel=0.3)
        assert model.sample(4, given)["n"].tolist() == [wanted] * 4
    below = model.sample(50, xpc.col("n") < wanted, random_state=0)["n"].tolist()
    assert max(below) == low
    mixed = model.sample(50, {"n": [wanted, *small[:1]]}, random_state=0)["n"].tolist()
    assert max(mixed) == wanted
