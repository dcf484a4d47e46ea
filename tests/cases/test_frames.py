"""Every type of Arrow and Polars, Dask's lazy fills, the imputer's columns, and PSDD dialects."""

import datetime as dt
import uuid
from decimal import Decimal
from math import log

import dask
import dask.array as da
import dask.dataframe as dd
import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pandas.testing import assert_frame_equal

import xpc
from xpc.model.draws import build_table, table_columns
from xpc.schema.schema import Schema

N = np.arange(60)
GROUPS, IS_GAP = N % 3, N % 4 == 1
TEXT = ["pear", "apple", "a label too long to lie within a view"]
BYTES = [b"\xff\x00", b"\xfe\x01", b"ok"]
DAYS = [dt.date(1850, 1, 1), dt.date(2024, 2, 29), dt.date(2024, 3, 9)]
TIMES = [dt.time(8, 30), dt.time(9), dt.time(23, 59, 59)]
MOMENTS = [dt.datetime(2024, 3, day, 5, 6, 7) for day in (1, 2, 31)]
WAITS = [dt.timedelta(seconds=seconds) for seconds in (-5, 0, 90_000)]
PRICES = [Decimal("-1.25"), Decimal("0.10"), Decimal("300.00")]
UUIDS = [uuid.UUID(int=number * 7**44).bytes for number in (1, 2, 3)]

# Three values, and a type for them.
ARROW_TYPES = [
    *((TEXT, dtype) for dtype in (pa.string(), pa.large_string(), pa.string_view())),
    *((BYTES, dtype) for dtype in (pa.large_binary(), pa.binary_view(), pa.binary(2))),
    *((DAYS, dtype) for dtype in (pa.date32(), pa.date64())),
    *((TIMES, dtype) for dtype in (pa.time32("s"), pa.time32("ms"), pa.time64("ns"))),
    *((MOMENTS, pa.timestamp("s", zone)) for zone in (None, "Asia/Tokyo", "+05:30")),
    *((WAITS, pa.duration(unit)) for unit in ("s", "ns")),
    *((PRICES, dtype) for dtype in (pa.decimal128(5, 2), pa.decimal256(60, 40))),
    *((PRICES, getattr(pa, name)(5, 2)) for name in ("decimal32", "decimal64") if name in dir(pa)),
    ([Decimal(n) for n in (100, 300, 1200)], pa.decimal128(5, -2)),
    ([Decimal(n).scaleb(45) for n in (1, 2, 3)], pa.decimal256(50, 0)),
    *(([2, 3, 100], dtype) for dtype in (pa.int8(), pa.uint16(), pa.float32())),
    ([1, 2**63, 2**64 - 1], pa.uint64()),
    (np.array([0.5, 1.5, 4], "f2"), pa.float16()),
    ([True, False, True], pa.bool_()),
    ([1, 0, 1], pa.bool8()),
    (UUIDS, pa.uuid()),
]


def repeated(values, dtype):
    return lambda gaps: pa.array(
        [None if gap else values[group] for gap, group in zip(gaps, GROUPS, strict=True)], dtype
    )


def dictionary(values, dtype, indices="int8", ordered=False):
    """Its missing cells point to a null among the values."""
    labels = pa.array([*values, None], dtype)
    return lambda gaps: pa.DictionaryArray.from_arrays(
        pa.array(np.where(gaps, 3, GROUPS), indices), labels, ordered=ordered
    )


def two_dictionaries(gaps):
    cells = repeated(TEXT, pa.string())(gaps)
    return pa.chunked_array([cells[:2].dictionary_encode(), cells[2:].dictionary_encode()])


ARROW_COLUMNS = {str(dtype): repeated(values, dtype) for values, dtype in ARROW_TYPES} | {
    "dictionary": dictionary(TEXT, pa.string()),
    "ordered dictionary": dictionary(TEXT, pa.string(), ordered=True),
    "dictionary of views": dictionary(TEXT, pa.string_view(), "uint32"),
    "dictionary of numbers": dictionary([7, 5, 9], pa.int16()),
    "ordered dictionary of days": dictionary(DAYS[::-1], pa.date64(), ordered=True),
    "two dictionaries": two_dictionaries,
    "runs": lambda gaps: pc.run_end_encode(repeated(TEXT, pa.string())(gaps)),
}


def in_pandas(table):
    columns = map(pd.arrays.ArrowExtensionArray, table.columns)
    return pd.DataFrame(dict(zip(table.column_names, columns, strict=True)))


def arrow_column(table, name):
    column = table[name]
    return column.array.__arrow_array__() if isinstance(column, pd.Series) else column


def saved(table, folder, **options):
    xpc.ChowLiuTree(**options).fit(table).save(folder / "m.xpc")
    return xpc.load(folder / "m.xpc")


def results(model, gappy):
    """A table from each job that makes one."""
    yield model.sample(50, random_state=0)
    yield model.synthesize(random_state=0)
    yield model.impute(gappy, "sample", 0)
    yield model.most_likely(gappy)
    stream = xpc.StreamingCoreset(model, 9, random_state=0)
    yield model.impute(stream.partial_fit(gappy).partial_fit(gappy).coreset().rows)


@pytest.mark.parametrize("wrap", [pa.table, in_pandas])
@pytest.mark.parametrize("name", ARROW_COLUMNS)
def test_arrow_types_fit_and_come_back(name, wrap, tmp_path):
    full, column = ARROW_COLUMNS[name](N < 0), ARROW_COLUMNS[name](IS_GAP)
    gappy = wrap(pa.table({"x": column, "group": GROUPS}))
    model = saved(gappy, tmp_path, column_types={"x": "categorical"})
    for made in results(model, gappy):
        assert type(made) is type(gappy)
        assert arrow_column(made, "x").type == column.type
        assert set(arrow_column(made, "x").to_pylist()) - {None} == set(full.to_pylist())
    assert arrow_column(model.impute(gappy), "x").to_pylist() == full.to_pylist()
    assert arrow_column(model.impute(gappy[1:2]), "x").to_pylist() == full.to_pylist()[1:2]
    assert None in arrow_column(model.synthesize(random_state=0), "x").to_pylist()
    assert arrow_column(gappy, "x").to_pylist() == column.to_pylist()


@pytest.mark.parametrize("wrap", [pa.table, in_pandas])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([dt.date(2024, 1, 1) + dt.timedelta(int(n) ** 2) for n in N], pa.date64()),
        ([Decimal(int(n) ** 2).scaleb(-2) for n in N], pa.decimal256(50, 2)),
        ([MOMENTS[0] + dt.timedelta(0, int(n) ** 3) for n in N], pa.timestamp("s", "Asia/Tokyo")),
        (list((N / 7).astype("f2")), pa.float16()),
    ],
)
def test_numeric_arrow_types_come_back(values, dtype, wrap, tmp_path):
    column = pa.array(values, dtype, mask=IS_GAP)
    gappy = wrap(pa.table({"x": column, "late": N // 20}))
    model = saved(gappy, tmp_path)
    for made in results(model, gappy):
        assert arrow_column(made, "x").type == dtype
        arrow_column(made, "x").validate(full=True)  # a date64 must be a whole day
    filled, known = arrow_column(model.impute(gappy), "x"), pa.array(values, dtype).to_pylist()
    assert filled.filter(~IS_GAP).to_pylist() == column.drop_null().to_pylist()
    assert all(known[0] <= value <= known[-1] for value in filled.to_pylist())


@pytest.mark.parametrize("wrap", [pa.table, in_pandas])
def test_an_ordered_dictionary_keeps_its_order(wrap, tmp_path):
    column = dictionary(TEXT, pa.string(), ordered=True)(IS_GAP)[2:]
    model = saved(wrap(pa.table({"x": column})), tmp_path)
    assert model.categories("x").tolist() == TEXT
    assert arrow_column(model.sample(1), "x").chunk(0).dictionary.to_pylist() == TEXT


@pytest.mark.parametrize("wrap", [pa.table, in_pandas])
def test_views_from_polars_pass_through_in_columns_that_are_left_out(wrap):
    frame = pl.DataFrame({"x": TEXT * 20, "tags": [["a"], None] * 30, "note": TEXT * 20})
    table = wrap(pa.table(frame))
    model = xpc.ChowLiuTree(column_types={"tags": "ignore", "note": "ignore"}).fit(table)
    core = xpc.coreset(model, table, 5, random_state=0)
    for name in frame.columns:
        assert arrow_column(core.rows, name).type == arrow_column(table, name).type
        assert arrow_column(core.rows, name).to_pylist() == frame[name][core.indices].to_list()
    with pytest.warns(xpc.XPCWarning, match="come back empty"):
        assert arrow_column(model.synthesize(), "note").type == pa.string_view()
    labels = xpc.CircuitClassifier(model).fit(table, GROUPS).predict(table)
    assert labels.tolist() == GROUPS.tolist()
    with pytest.raises(xpc.XPCError, match="Column 'tags': a cell must be text"):
        xpc.ChowLiuTree().fit(table)


def test_a_fill_that_an_arrow_type_cannot_hold_widens_it():
    model = xpc.ChowLiuTree().fit(pa.table({"n": [300] * 9}))
    filled = model.impute(pa.table({"n": pa.nulls(2, pa.int8())}))
    assert filled["n"].to_pylist() == [300, 300]


@pytest.mark.parametrize(
    ("values", "dtype", "name"),
    [
        (DAYS, pa.date32(), "Date"),
        (TIMES, pa.time64("ns"), "Time"),
        (MOMENTS, pa.timestamp("us", "Asia/Tokyo"), "Datetime us"),
        (WAITS, pa.duration("s"), "Duration s"),
        (PRICES, pa.decimal128(5, 2), "Decimal 5 2"),
        (TEXT, pa.dictionary("int32", "string"), "Categorical"),
        (TEXT, pa.string(), "String"),
        (BYTES, pa.binary(), "Binary"),
        ([True, False], pa.bool_(), "Boolean"),
        ([2, 3], pa.uint8(), "UInt8"),
    ],
)
def test_arrow_models_whose_files_name_types_as_polars_does(values, dtype, name):
    record = xpc.ChowLiuTree().fit(pa.table({"x": pa.array(values, dtype)}))._model.schema.to_json()
    schema = Schema.from_json(record | {"dtypes": [name]})
    table = build_table(schema, table_columns(schema, np.zeros((1, 1)), []), {}, {})
    assert table["x"].type == dtype


@pytest.mark.parametrize(
    "name",
    ["Decimal", "decimal128(99, 2)", "timestamp[us, tz=dateutil/x]", "timestamp[h, tz=UTC]", ""],
)
def test_a_damaged_arrow_type_is_refused(name):
    record = xpc.ChowLiuTree().fit(pa.table({"x": TEXT * 9}))._model.schema.to_json()
    with pytest.raises(xpc.XPCError, match="bad 'dtypes'"):
        Schema.from_json(record | {"dtypes": [name]})


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        *(([2, 3, 100], getattr(pl, name)) for name in ("Int128", "UInt128", "UInt8", "Float32")),
        ([0, 1, 1], pl.Int128),
        ([0.5, 1.5, 4.0], pl.Float16),
        ([True, False, True], pl.Boolean),
        (PRICES, pl.Decimal(38, 30)),
        *((TEXT, dtype) for dtype in (pl.String, pl.Categorical, pl.Enum(TEXT))),
        (BYTES, pl.Binary),
        (DAYS, pl.Date),
        (TIMES, pl.Time),
        (MOMENTS, pl.Datetime("ms", "Asia/Tokyo")),
        (WAITS, pl.Duration("ms")),
    ],
    ids=lambda item: "" if isinstance(item, list) else str(item)[:20],
)
def test_polars_types_fit_and_come_back(values, dtype, tmp_path):
    full = pl.DataFrame({"x": pl.Series(values * 20, dtype=dtype), "group": GROUPS})
    gappy = full.with_columns(pl.when(pl.Series(~IS_GAP)).then("x"))
    model = saved(gappy, tmp_path, column_types={"x": "categorical"})
    for made in results(model, gappy):
        assert made.schema == full.schema
        assert set(made["x"]) - {None} == set(full["x"])
    assert model.impute(gappy).equals(full)
    assert xpc.ChowLiuTree().fit(gappy[["x"]]).sample(3).schema == gappy[["x"]].schema


@pytest.mark.parametrize("dtype", [pl.Object, pl.Categorical(pl.Categories("fruit"))])
def test_fills_keep_polars_types_that_a_model_cannot_name(dtype):
    frame = pl.DataFrame({"x": pl.Series(["pear", "pear", "fig", None] * 9, dtype=dtype)})
    filled = xpc.ChowLiuTree().fit(frame).impute(frame)["x"]
    assert (filled.dtype, filled.to_list()) == (dtype, ["pear", "pear", "fig", "pear"] * 9)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_column_of_nan_takes_labels_that_look_like_numbers_as_text(make):
    model = xpc.ChowLiuTree().fit(make({"zip": ["007", "007", "0815"] * 9}))
    assert list(np.asarray(model.impute(make({"zip": [np.nan]}))["zip"])) == ["007"]


@pytest.fixture(scope="module")
def shop():
    """A table, and its model."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "town": rng.choice(["Ayr", "Bonn", "007"], 200),
            "price": rng.gamma(2, size=200).round(2),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=200), "D"),
            "items": rng.integers(4, size=200),
        }
    )
    return table, xpc.ChowLiuTree().fit(table)


@pytest.fixture
def without_cluster():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.usefixtures("without_cluster")
@pytest.mark.parametrize("source", ["memory", "parquet"])
def test_dask_draws_are_the_same_however_they_are_asked_for(shop, source, tmp_path):
    table, model = shop
    rows = dd.from_pandas(table.assign(price=np.nan), npartitions=8)
    if source == "parquet":  # Dask joins small partitions when it reads only some columns
        rows.assign(**{f"unread {n}": 0.5 for n in range(12)}).to_parquet(tmp_path)
        rows = dd.read_parquet(tmp_path)[list(table)]
    drawn = model.impute(rows, "sample", 0)
    whole = drawn.compute()
    assert_frame_equal(drawn.tail(), whole.tail())
    assert_frame_equal(drawn.head(), whole.head())
    assert_frame_equal(drawn.loc[120:130].compute(), whole.loc[120:130])
    assert_frame_equal(pd.concat(part.compute() for part in drawn.partitions), whole)
    assert_frame_equal(drawn[["price"]].tail(), whole[["price"]].tail())
    assert_frame_equal(model.impute(rows, "sample", 0).compute(), whole)
    assert rows.assign(price=drawn.price).compute().sort_index().price.equals(whole.price)


@pytest.mark.usefixtures("without_cluster")
def test_equal_dask_partitions_have_different_draws_and_keep_their_objects(shop):
    table, model = shop
    part = table[:20].assign(price=np.nan, cost=Decimal("1.50"))
    with dask.config.set({"dataframe.convert-string": False}):
        rows = dd.from_delayed([dask.delayed(part), dask.delayed(part)], meta=part[:0])
    drawn = model.impute(rows, "sample", 0).compute()
    assert drawn.price[:20].tolist() != drawn.price[20:].tolist()
    assert drawn.cost.tolist() == [Decimal("1.50")] * 40


@pytest.mark.usefixtures("without_cluster")
@pytest.mark.parametrize("name", ["town", "day"])
@pytest.mark.parametrize("job", ["best", "sample", "most_likely"])
def test_a_dask_column_of_nan_gets_the_type_of_its_fills(shop, name, job, tmp_path):
    table, model = shop
    rows = dd.from_pandas(table[:12].assign(**{name: np.nan}), chunksize=1)
    filled = model.most_likely(rows) if job == "most_likely" else model.impute(rows, job, 0)
    assert filled.dtypes[name] == table.dtypes[name]
    assert all(part.compute().dtypes.equals(filled.dtypes) for part in filled.partitions)
    filled.to_parquet(tmp_path)
    written = pd.read_parquet(tmp_path)
    assert written[name].notna().all()
    assert name != "town" or set(written.town) <= set(table.town)


@pytest.mark.usefixtures("without_cluster")
def test_a_dask_partition_without_values_takes_the_type_of_the_others(shop):
    table, model = shop
    first = table[:5].astype({"items": "Int8"})
    parts = [dask.delayed(first), dask.delayed(first.assign(items=np.nan))]
    filled = model.impute(dd.from_delayed(parts, meta=first[:0], verify_meta=False))
    assert filled.partitions[1].compute()["items"].dtype == "Int8"


@pytest.mark.usefixtures("without_cluster")
def test_dask_partitions_of_numbers_and_of_nan_get_one_type_for_labels():
    model = xpc.ChowLiuTree().fit(pd.DataFrame({"room": ["12", "12b", "12b"] * 9}))
    filled = model.impute(dd.from_pandas(pd.DataFrame({"room": [12, np.nan]}), chunksize=1))
    assert filled.compute().room.tolist() == ["12", "12b"]
    cells = model.impute(da.from_array(np.array([[12], [np.nan]]), chunks=1))
    assert (cells.dtype, cells.compute().tolist()) == (object, [[12], ["12b"]])


@pytest.mark.usefixtures("without_cluster")
def test_the_imputer_gives_no_dask_frame_to_narwhals(shop, monkeypatch):
    table, _ = shop
    imputer = xpc.CircuitImputer(xpc.ChowLiuTree()).fit(dd.from_pandas(table, npartitions=2))
    gappy = table.assign(price=np.nan, extra=1).iloc[:, ::-1]
    monkeypatch.setattr(narwhals, "from_native", None)
    filled = imputer.transform(dd.from_pandas(gappy, npartitions=3))
    assert list(filled.columns) == list(table)
    assert_frame_equal(filled.compute(), imputer.transform(gappy), check_dtype=False)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("given", "note"),
    [
        ({"extra": [0], "b": [30.0], "note": ["x"], "a": [np.nan]}, "x"),
        ({"NOTE": ["x"], "B": [30.0], "A": [np.nan]}, "x"),
        ({"b": [30.0], "a": [np.nan], "extra": [0]}, None),
    ],
)
def test_the_imputer_gives_the_columns_that_it_names(make, given, note):
    table = make({"a": [1.0, 2.0] * 9, "note": ["p", "q"] * 9, "b": [30.0, 40.0] * 9})
    imputer = xpc.CircuitImputer(xpc.ChowLiuTree(column_types={"note": "ignore"})).fit(table)
    expected = [{"a": 1.0, "note": note, "b": 30.0}]
    filled = imputer.transform(make(given))
    assert type(filled) is type(table)
    assert pa.table(filled).column_names == imputer.get_feature_names_out().tolist()
    assert pa.table(filled).to_pylist() == expected


def test_the_imputer_keeps_the_index_of_a_frame_with_an_extra_column():
    table = pd.DataFrame({"a": [1.0, 2.0] * 9, "note": "p"})
    imputer = xpc.CircuitImputer(xpc.ChowLiuTree(column_types={"note": "ignore"})).fit(table)
    given = pd.DataFrame({"extra": 0, "a": [2.0, 1.0]}, index=[7, 7])
    filled = imputer.set_output(transform="pandas").transform(given)
    assert (list(filled), list(filled.index), list(filled.a)) == (["a", "note"], [7, 7], [2, 1])


def load_psdd(folder, first, second):
    (folder / "m.psdd").write_text(f"psdd 3\nT 0 0 1 {first}\nT 1 2 2 {second}\nD 2 1 1 0 1 0\n")
    return xpc.load(folder / "m.psdd")


@pytest.mark.parametrize(
    ("second", "chance"),
    [(f"{log(0.9)} {log(0.1)}", 0.1), (log(0.1), 0.1), ("-inf 0", 1), ("-50 0", 1)],
)
def test_psdd_lines_with_two_log_probabilities(second, chance, tmp_path):
    model = load_psdd(tmp_path, f"{log(0.3)} {log(0.7)}", second)
    assert model.probability({0: 1}) == pytest.approx(0.7)
    assert model.probability({1: 1}) == pytest.approx(chance)
    assert (model.probability({1: 0}) == 0) == (second == "-inf 0")


@pytest.mark.parametrize(
    ("second", "message"),
    [("-1 -1", "must sum to 1"), ("-inf 0 0", "too many fields"), ("-1 x", "'x' is not the log")],
)
def test_psdd_lines_with_wrong_log_probabilities(second, message, tmp_path):
    with pytest.raises(xpc.XPCError, match=f"line 3: .*{message}"):
        load_psdd(tmp_path, -1, second)
