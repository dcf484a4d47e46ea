import copy
import datetime as dt
import json
import pickle
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from xpc.errors import InputError, XPCWarning
from xpc.model.draws import build_table, table_columns
from xpc.schema.inference import infer_schema
from xpc.schema.schema import Schema

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)
BITS = np.array([[0, 1, 0], [1, 1, 0], [0, 0, 0], [1, 0, 0]])


def infer(X, weights=None, column_types=None, max_bins=8):
    return infer_schema(X, weights, column_types=column_types, max_bins=max_bins)


def reloaded(schema):
    return Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))


def codes_of(schema, X, **options):
    return schema.encode(X, "error", **options).rows.codes()


def decode(schema, codes, rng):
    cells = schema.draw(codes, rng)
    return build_table(schema, table_columns(schema, cells, []), {}, {})


def guesses(schema, count):
    uniform = [np.full((count, k), 1 / k) for k in schema.cardinalities]
    return {j: schema.column(j).best(p) for j, p in enumerate(uniform)}


def zoned_guess(schema):
    j = schema.index("zoned")
    return schema.column(j).values_at(guesses(schema, 1)[j])[0]


def pandas_frame():
    n = np.arange(16)
    times = pd.Series(pd.date_range("2021-03-20 01:30", periods=16, freq="25h"))
    columns = {
        "flag": pd.array(n % 2 == 0, "boolean"),
        "small": pd.array(n % 3 * 2, "Int8"),
        "count": pd.array(n**2, "UInt16"),
        "real": (n / 7).astype("f4"),
        "nullable": pd.array(n / 3, "Float64"),
        "text": ["a", "b"] * 8,
        "string": pd.array(["a", "b"] * 8, "string"),
        "mixed": np.array([1, "b"] * 8, object),
        "size": pd.Categorical(["S", "L"] * 8, ["S", "M", "L"], ordered=True),
        "grade": pd.Categorical([3, 1] * 8),
        "time": times.astype("M8[ns]") + pd.to_timedelta(n * 1001, "ns"),
        "zoned": times.dt.tz_localize("Europe/Paris"),
        "day": times.dt.date,
        "wait": pd.to_timedelta(n, "h"),
        "month": times.dt.to_period("M"),
        "arrow": pd.array(n * 5, "int64[pyarrow]"),
        "arrow_day": times.dt.date.astype("date32[pyarrow]"),
        "arrow_zoned": times.dt.tz_localize("UTC").astype("timestamp[us, tz=UTC][pyarrow]"),
    }
    return pd.DataFrame(columns)


def polars_frame():
    n = np.arange(16)
    times = pl.Series([dt.datetime(2021, 3, 20, 1) + dt.timedelta(hours=25 * i) for i in range(16)])
    columns = {
        "flag": n % 2 == 0,
        "small": pl.Series(n % 3 * 2, dtype=pl.Int8),
        "large": 2**62 + n**2,
        "real": (n / 7).astype("f4"),
        "price": pl.Series([Decimal(i) / 4 for i in range(16)], dtype=pl.Decimal(8, 2)),
        "text": ["a", "b"] * 8,
        "label": pl.Series(["b", "a"] * 8, dtype=pl.Categorical),
        "size": pl.Series(["S", "L"] * 8, dtype=pl.Enum(["S", "M", "L"])),
        "time": times.cast(pl.Datetime("ms")),
        "zoned": times.dt.replace_time_zone("Europe/Paris"),
        "day": times.dt.date(),
        "clock": times.dt.time(),
        "wait": times - times[0],
    }
    return pl.DataFrame(columns)


@pytest.mark.parametrize("make", [pandas_frame, polars_frame])
def test_frames_come_back_with_their_dtypes(make):
    X = make()
    original, rows = infer(X)
    schema = reloaded(pickle.loads(pickle.dumps(original)))
    assert schema.to_json() == original.to_json()
    assert schema.same_codes(original)
    np.testing.assert_array_equal(codes_of(schema, X[list(X.columns)[::-1]]), rows.codes())
    sample = decode(schema, rows.codes(), np.random.default_rng(0))
    assert type(sample) is type(X)
    assert list(sample.columns) == list(X.columns)
    assert list(sample.dtypes) == list(X.dtypes)
    assert np.mean(codes_of(schema, sample) == rows.codes()) > 0.98
    assert list(decode(schema, rows.codes()[:0], np.random.default_rng(0)).dtypes) == list(X.dtypes)


def test_fill_pandas_changes_only_the_gaps():
    full = pandas_frame()
    schema, _ = infer(full)
    X = full.assign(extra=np.nan).set_axis([7] * 16).iloc[:, ::-1].copy()
    X.iloc[[2, 5], 1:] = None
    before = X.copy()
    result = schema.fill(X, np.arange(16), guesses(schema, 16))
    pd.testing.assert_frame_equal(X, before)
    kept = np.delete(np.arange(16), [2, 5])
    pd.testing.assert_frame_equal(result.iloc[kept], X.iloc[kept])
    assert result.isna().sum().tolist() == [16] + [0] * full.shape[1]
    assert result["text"].iloc[2] == "a"
    assert type(result["day"].iloc[2]) is dt.date
    assert result["zoned"].iloc[2].to_datetime64() == zoned_guess(schema)


def test_fill_polars_changes_only_the_gaps():
    full = polars_frame()
    schema, _ = infer(full)
    X = full.select(pl.when(pl.int_range(16) != 2).then(pl.all()))
    result = schema.fill(X, np.arange(16), guesses(schema, 16))
    assert result.schema == full.schema
    assert not any(result.null_count().row(0))
    assert result[3:].equals(full[3:])
    assert result[:2].equals(full[:2])
    assert result["zoned"].to_numpy()[2] == zoned_guess(schema)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_fill_widens_a_column_that_cannot_hold_the_values(frame):
    schema, _ = infer(frame({"job": ["a", "b"], "age": [30, 40]}))
    result = schema.fill(frame({"job": [np.nan], "age": [None]}), np.arange(1), guesses(schema, 1))
    assert (result["job"][0], result["age"][0]) == ("a", 30)
    result = schema.fill(
        frame({"job": ["new", None], "age": ["40", None]}), np.arange(2), guesses(schema, 2)
    )
    assert (list(result["job"]), list(result["age"])) == (["new", "a"], ["40", "30"])


def test_fill_adds_a_category_that_the_frame_lacks():
    schema, _ = infer(pd.DataFrame({"job": ["a", "b"], "band": pd.cut([1, 9], 2)}))
    X = pd.DataFrame({"job": pd.Categorical(["b", None]), "band": pd.cut([1, 9], 2)})
    X.loc[1, "band"] = None
    result = schema.fill(X, np.arange(2), guesses(schema, 2))
    assert result["job"].tolist() == ["b", "a"]
    assert result["band"].dtype == X["band"].dtype


@pytest.mark.parametrize(
    "X",
    [
        BITS,
        BITS.astype(bool),
        np.asfortranarray(BITS, "f4"),
        BITS.tolist(),
        scipy.sparse.csr_array(BITS),
        pd.DataFrame(BITS).astype({0: bool, 1: "Int8"}),
        pl.DataFrame(BITS).cast({"column_0": bool}),
    ],
)
def test_binary_tables_make_no_column_objects(X):
    schema, rows = infer(X)
    assert schema.is_binary
    assert schema.columns is None
    assert schema.cardinalities.tolist() == [2, 2, 2]
    assert schema.same_codes(Schema.of_codes([2, 2, 2]))
    np.testing.assert_array_equal(rows.codes(), BITS)
    assert schema.encode(X, "error").log_offsets is None
    np.testing.assert_array_equal(codes_of(schema, X, hide=1), np.where([0, 1, 0], -1, BITS))
    sample = decode(reloaded(schema), BITS, np.random.default_rng(0))
    np.testing.assert_array_equal(np.asarray(sample), BITS)
    assert getattr(sample, "dtype", None) == getattr(X, "dtype", getattr(sample, "dtype", None))


@pytest.mark.parametrize(
    "X",
    [
        np.array([["a", "xy"], ["b", "z"]]),
        np.array([[b"a"], [b"bc"]]),
        np.array([["a", 2, True], ["b", 5, False]], object),
        np.array([[2, 7], [3, 9]], ">i2"),
        np.array([[2**64 - 1], [3]], np.uint64),
        np.array([["2020-01-01"]] * 2, "M8[D]"),
    ],
)
def test_arrays_come_back_with_their_dtype(X):
    schema, rows = infer(X)
    sample = decode(reloaded(schema), rows.codes(), np.random.default_rng(0))
    assert sample.dtype == X.dtype.newbyteorder("=")
    np.testing.assert_array_equal(sample, X)


@pytest.mark.parametrize(
    "make", [np.array, np.ma.masked_invalid, scipy.sparse.coo_array, lambda X: X.astype(object)]
)
def test_fill_arrays(make):
    cells = np.array([[1, np.nan, np.nan], [np.nan, 0, 4], [3, 1, 5]])
    X = make(cells.copy())
    schema, _ = infer(X, column_types={2: "ignore"})
    result = schema.fill(X, np.arange(3), {0: np.array([0, 1, 0]), 1: np.array([1, 1, 1])})
    assert scipy.sparse.issparse(result) == scipy.sparse.issparse(X)
    dense = scipy.sparse.coo_array.toarray if scipy.sparse.issparse(X) else np.asarray
    np.testing.assert_equal(dense(result).astype(float), [[1, 1, np.nan], [3, 0, 4], [3, 1, 5]])
    np.testing.assert_equal(dense(X).astype(float), cells)
    sample = decode(schema, np.array([[1, 0]]), np.random.default_rng(0))
    np.testing.assert_equal(sample.astype(float), [[3, 0, np.nan]])


@quick
@given(st.integers(0, 10**6), st.integers(2, 80))
def test_whole_weights_are_repeated_rows(seed, count):
    rng = np.random.default_rng(seed)
    weights = np.append(2, rng.integers(0, 4, count - 1))
    X = np.empty((count, 5), object)
    X[:, 0], X[:, 1] = rng.normal(size=count).round(1), rng.geometric(0.1, count)
    X[:, 2], X[:, 3] = rng.choice(list("abcdefg"), count), np.where(weights, 1, 7)
    X[:, 4] = np.where(weights, X[:, 0], "junk")
    repeated = rng.permutation(X.repeat(weights, axis=0))
    weighted, rows = infer(X, weights.astype(float))
    assert weighted.to_json() == infer(repeated)[0].to_json()
    np.testing.assert_array_equal(rows.codes()[weights > 0], codes_of(weighted, X[weights > 0]))


def test_rows_without_weight_do_not_spoil_binary_columns():
    weighted, _ = infer(np.vstack([BITS, [5, 5, 5]]), np.array([1.0, 1, 1, 1, 0]))
    assert weighted.to_json() == infer(BITS)[0].to_json()


def test_types_are_inferred_and_can_be_overridden():
    n = np.arange(120)
    X = pd.DataFrame(
        {"row": n, "userId": n * 37, "name": [f"p{i}" for i in n], "empty": np.nan, "zero": 0}
    ).assign(few=n % 5, age=n % 50, square=n**2)
    with pytest.warns(XPCWarning, match=r"'row', 'userId', 'name' \(ident.*'empty'.*column_types"):
        schema, rows = infer(X)
    assert [(entry["type"], entry["values"]) for entry in schema.describe()[3:]] == [
        ("ignored", 0),
        ("binary", 2),
        ("categorical", 5),
        ("numeric", 8),
        ("numeric", 8),
    ]
    assert list(decode(schema, rows.codes(), np.random.default_rng(0))) == list(schema.names)
    assert (schema.index("AGE"), schema.index(5)) == (2, 1)
    with pytest.raises(InputError, match="'name' is ignored"):
        schema.index("name")
    with pytest.raises(InputError, match="Did you mean 'square'"):
        schema.index("sqare")
    types = {"row": "numeric", 1: "ignore", "name": "categorical", "empty": "ignore"}
    schema, _ = infer(X, column_types=types | {"few": "numeric", "age": "categorical"})
    kinds = [schema.column(j).kind for j in range(5)]
    assert kinds == ["numeric", "categorical", "binary", "numeric", "categorical"]
    assert schema.text_columns == ["name"]
    with pytest.raises(InputError, match="No column is left"):
        infer(X[["name"]])


def test_an_array_column_without_values_is_binary():
    schema, rows = infer(np.array([[np.nan, 0.5], [np.nan, 2.5]]))
    assert (schema.column(0).kind, rows.codes()[:, 0].tolist()) == ("binary", [-1, -1])


def test_text_can_be_declared_numeric():
    X = pd.DataFrame({"x": ["1.5", "10", "2"], "day": ["2020-01-01", "2020-01-09", "2020-02-01"]})
    schema, rows = infer(X, column_types={"x": "numeric", "day": "numeric"})
    assert [entry["type"] for entry in schema.describe()] == ["numeric", "date"]
    sample = decode(schema, rows.codes(), np.random.default_rng(0))
    assert sample["x"].astype(float).between(1.5, 10).all()
    assert sample["day"].str.fullmatch(r"2020-0[12]-\d\d").all()


def test_unknown_values():
    schema, _ = infer(pd.DataFrame({"job": ["a", "b"], "bit": [0, 1]}))
    X = pd.DataFrame({"job": ["c", "A", None], "bit": [0.5, 1, 2]})
    with pytest.warns(XPCWarning, match=r"'job' has 'c'.*'bit' has 0.5, 2") as caught:
        rare = schema.encode(X, "rare")
    assert len(caught) == 1
    assert rare.rows.codes().tolist() == [[-1, -1], [0, 1], [-1, -1]]
    np.testing.assert_allclose(rare.log_offsets, -np.log(3000) * np.array([2, 0, 1]))
    with pytest.warns(XPCWarning, match="count as missing"):
        assert schema.encode(X, "missing").log_offsets is None
    with pytest.raises(InputError, match="'job' has 'c'"):
        schema.encode(X, "error")


def test_labels_that_differ_in_case_stay_distinct():
    with pytest.warns(XPCWarning, match="only in case.*'Yes', 'yes'"):
        schema, _ = infer([["Yes"], ["yes"], ["no"]])
    assert codes_of(schema, [["yes"], ["Yes"], ["NO"]]).ravel().tolist() == [2, 0, 1]
    with pytest.raises(InputError, match="'YES'"):
        codes_of(schema, [["YES"]])


def test_equal_values_match_in_another_dtype():
    days = pd.to_datetime(["2020-01-01", "2020-03-01"])
    X = pd.DataFrame({"bit": [False, True], "n": [7, 9], "code": ["7", "x"], "real": [0.5, 2.5]})
    X = X.assign(day=days, zoned=days.tz_localize("Asia/Tokyo"), fixed=days, iso=days.astype(str))
    schema, _ = infer(X, column_types={"fixed": "categorical"})
    expected = schema.encode(X[:1], "error")
    text = "2020-01-01"
    for row in (
        ["false", "7", 7, "0.5", text, text, text, days[0]],
        [0.0, 7.0, 7.0, Decimal("0.5"), days[0].date(), "2019-12-31T15:00Z", days[0].date(), text],
    ):
        found = schema.encode([row], "error")
        np.testing.assert_array_equal(found.rows.codes(), expected.rows.codes())
        np.testing.assert_array_equal(found.log_offsets, expected.log_offsets)
    with pytest.raises(InputError, match="Column 'real': 'n/a' is not a number"):
        codes_of(schema, X.assign(real="n/a"))
    with pytest.raises(InputError, match="Column 'bit': infinity"):
        codes_of(schema, X.assign(bit=np.inf))


@pytest.mark.parametrize("scale", [1, 3])
def test_columns_are_matched_by_name_or_position(scale):
    X = pd.DataFrame(BITS * scale, columns=["a", "b", "c"])
    schema, rows = infer(X, column_types={"c": "ignore"})
    for other in (X[["b", "a"]].rename(columns=str.upper).assign(z="x"), pd.DataFrame(X.values)):
        np.testing.assert_array_equal(codes_of(schema, other), rows.codes())
    for other in (X[["b"]], X.assign(a="junk")):
        assert codes_of(schema, other, hide=0).tolist() == [[-1, 1], [-1, 1], [-1, 0], [-1, 0]]
    with pytest.raises(InputError, match="lacks the column 'a'"):
        codes_of(schema, X[["b"]])
    with pytest.raises(InputError, match=r"X has 2 features, but \w+ is expecting 3 features"):
        codes_of(schema, X.values[:, :2])
    unnamed, rows = infer(X.values)
    for other in (X, pd.DataFrame(X.values)[[2, 0, 1]]):
        np.testing.assert_array_equal(codes_of(unnamed, other), rows.codes())


def test_an_object_with_only_array():
    class Wrapped:
        def __array__(self, dtype=None, copy=None):
            return BITS

    np.testing.assert_array_equal(infer(Wrapped())[1].codes(), BITS)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.zeros(3), {}, "Reshape your data"),
        ([[1, 2], [3]], {}, "equal length"),
        ("data.csv", {}, "not this str"),
        (np.zeros((0, 3)), {}, "no rows"),
        (np.zeros((2, 0)), {}, r"0 feature\(s\) \(shape=\(2, 0\)\) while a minimum of 1 is req"),
        (np.zeros((1, 10_001)), {}, "at most 10,000"),
        (BITS * 1j, {}, "Complex data not supported"),
        (pd.DataFrame(BITS * 1j), {}, "Complex data not supported"),
        (np.array([[{"a": 1}]]), {}, "Column 0: a cell must be.*dict"),
        ([[0.5], [np.inf]], {}, "infinity"),
        (pd.DataFrame(BITS, columns=list("aab")), {}, "2 columns named 'a'"),
        (BITS, {"weights": np.zeros(4)}, "weights are zero"),
        (BITS, {"max_bins": 1}, "max_bins"),
        (BITS, {"column_types": {3: "ignore"}}, "no column 3"),
        (BITS, {"column_types": {0: "text"}}, "the type 'text'"),
        ([["a"]], {"column_types": {0: "numeric"}}, "'a' is not a number"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(InputError, match=message):
        infer(X, **options)


def test_of_codes():
    schema = reloaded(Schema.of_codes([2, 3, 1], ["a", "b", "c"]))
    codes = np.array([[1, 2, 0], [0, 1, 0]])
    assert not schema.is_binary
    np.testing.assert_array_equal(codes_of(schema, codes), codes)
    assert decode(schema, codes, np.random.default_rng(0))["b"].tolist() == [2, 1]
    assert not schema.same_codes(Schema.of_codes([2, 3, 1], ["a", "c", "b"]))


def paths(record, path=()):
    if isinstance(record, dict | list):
        keys = record if isinstance(record, dict) else range(min(len(record), 3))
        for key in keys:
            yield (*path, key)
            yield from paths(record[key], (*path, key))


@pytest.mark.parametrize("make", [pandas_frame, polars_frame])
def test_damaged_json_gives_an_input_error_or_a_working_schema(make):
    X = make()[["size", "zoned", "real"]]
    record = infer(X)[0].to_json()
    junk = [None, -1, 0, 1.5, 10**400, float("nan"), "x", "float64", [], {}, [[1]], True]
    rng = np.random.default_rng(0)
    outcomes = set()
    for *parents, key in paths(record):
        for choice in rng.permutation(len(junk))[:4]:
            damaged = part = copy.deepcopy(record)
            for parent in parents:
                part = part[parent]
            part[key] = junk[choice]
            try:
                schema = Schema.from_json(damaged)
                sample = decode(schema, schema.cardinalities[None] - 1, rng)
            except InputError as error:
                outcomes.add("refused")
                message = str(error)
                assert re.match("The stored schema is not valid|The values drawn do not", message)
                continue
            outcomes.add("working")
            assert type(sample) is type(X)
            assert sample.shape == (1, 3)
            assert list(map(str, sample.columns)) == list(map(str, schema.names))
            assert reloaded(schema).to_json() == schema.to_json()
    assert outcomes == {"refused", "working"}
