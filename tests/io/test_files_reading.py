import gzip
import io
import re
import socket
import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

from xpc._runtime import files as _files
from xpc.errors import InputError, XPCWarning
from xpc.io.files import read_table, reading

MIXED = """\
city,age,price,joined,member,zip
Zürich,31,1.5,2024-01-31,true,00123
New York,,-20.25,2024-02-01,false,10001
Zürich,58,1234.5,2023-12-05,true,04109
"""
MIXED_FRAME = pd.DataFrame(
    {
        "city": ["Zürich", "New York", "Zürich"],
        "age": pd.array([31, None, 58], dtype="Int64"),
        "price": [1.5, -20.25, 1234.5],
        "joined": pd.to_datetime(["2024-01-31", "2024-02-01", "2023-12-05"]).as_unit("us"),
        "member": [True, False, True],
        "zip": ["00123", "10001", "04109"],
    }
)
BINARY = "0,1,1,0\n1,1,0,0\n0,0,0,1\n"
BINARY_FRAME = pd.DataFrame([[0, 1, 1, 0], [1, 1, 0, 0], [0, 0, 0, 1]])


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def values(column):
    return [None if pd.isna(value) else value for value in column]


def padding(text):
    return "," * text.split("\n")[0].count(",")


def dates_as(spelling):
    return lambda text: re.sub(
        r"\d{4}-\d\d-\d\d", lambda m: f"{pd.Timestamp(m[0]):{spelling}}", text
    )


LAYOUTS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "spaces around": lambda text: text.replace(",", " , "),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "space before quotes": lambda text: re.sub(r"[^,\n]+", r' "\g<0>"', text),
    "byte-order mark": lambda text: "\ufeff" + text,
    "windows line ends": lambda text: text.replace("\n", "\r\n"),
    "mac line ends": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "rows of separators": lambda text: text.replace("\n", f"\n{padding(text)}\n"),
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "title": lambda text: "Monthly report\n" + text,
    "title with a comma": lambda text: "Report\nMade in May, by us\n\n" + text,
    "padded title": lambda text: f"Report{padding(text)}\n" + text,
    "padded title and blank": lambda text: f"Report{padding(text)}\n{padding(text)}\n" + text,
    "comment": lambda text: "# exported\n" + text,
    "separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "gzip": lambda text: gzip.compress(text.encode()),
}
SPELLINGS = {
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text),
    "thousands": lambda text: text.replace("1234.5", '"1,234.5"'),
    "thousands by spaces": lambda text: text.replace("1234.5", "1\u00a0234.5"),
    "minus sign": lambda text: text.replace("-20.", "\u221220."),
    "booleans": lambda text: text.replace("true", "TRUE").replace("false", "False"),
    "day first": dates_as("%d/%m/%Y"),
    "month first": dates_as("%m/%d/%Y"),
    "dotted dates": dates_as("%d.%m.%Y"),
    "year first": dates_as("%Y/%m/%d"),
    "month names": dates_as("%d-%b-%Y"),
    "long dates": dates_as('"%B %d, %Y"'),
    "midnight": dates_as("%m/%d/%Y 12:00 AM"),
}


@pytest.mark.parametrize("name", LAYOUTS | SPELLINGS)
def test_respelled_mixed_table(read, name):
    assert_frame_equal(read((LAYOUTS | SPELLINGS)[name](MIXED)), MIXED_FRAME)


@pytest.mark.parametrize("name", LAYOUTS)
def test_respelled_binary_table(read, name):
    assert_frame_equal(read(LAYOUTS[name](BINARY), "t.train.data"), BINARY_FRAME)


def test_columns_set_apart_by_spaces(read):
    assert_frame_equal(read(BINARY.replace(",", "  ")), BINARY_FRAME)
    assert list(read("city\nNew York\nSan Jose\nNew York\n")) == ["city"]
    assert read("name age\nAnn 3\nBob 4\n").to_dict("list") == {
        "name": ["Ann", "Bob"],
        "age": [3, 4],
    }
    for cell in ("2024-01-31 10:00", "31 Jan 2024", "+39 011 555 100"):
        assert read(f"{cell}\n{cell}\n").shape == (2, 1)


def test_a_header_may_be_longer_than_the_head_that_is_read_first(read):
    names = [f"column {at}{'x' * 3000}" for at in range(100)]
    frame = read(",".join(names) + "\n" + ",".join(["1" + " " * 3000] * 100) + "\n")
    assert (list(frame), frame.to_numpy().tolist()) == (names, [[1] * 100])


def test_header_keeps_its_case(read):
    assert list(read(" Age , CITY\n1,a\n")) == ["Age", "CITY"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_need_the_flag(read, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(MIXED.encode(encoding))
    assert_frame_equal(read(MIXED.encode(encoding), encoding=encoding), MIXED_FRAME)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(MIXED.encode()))))
    assert_frame_equal(read_table("-"), MIXED_FRAME)


@pytest.mark.parametrize(
    ("text", "labels", "n_rows"),
    [
        ("1.5,2\n3,4\n", [0, 1], 2),
        ("39, ?, Male\n50, Private, Male\n38, State, Female\n", [0, 1, 2], 3),
        ("0.2,'-1'\n0.4,'-1'\n0.1,'1'\n", [0, 1], 3),
        ("colour,size\nred,big\nred,small\n", ["colour", "size"], 2),
        ("red,big\nred,small\nblue,big\nblue,big\n", [0, 1], 4),
        ("0,1,2,3\n" + BINARY, [0, 1, 2, 3], 3),
        ("1,2,3,4\n" + BINARY, ["1", "2", "3", "4"], 3),
        ("0,1,weight\n1,0,1.5\n0,1,2.5\n", ["0", "1", "weight"], 2),
        (",a\n0,5\n1,7\n", ["Unnamed: 0", "a"], 2),
        ("sales,2019,2020\n5,1.5,2\n7,3.5,4\n", ["sales", "2019", "2020"], 2),
        ("a,b\n1,\n2,\n", ["a", "b"], 2),
        ("a,b\n1,2,\n3,4,\n", ["a", "b"], 2),
        ("a,b,c\n?,?,?\n", ["a", "b", "c"], 1),
        ("a,b\n?,1\n", ["a", "b"], 1),
        ("red,,\nred,1,2\nblue,3,4\n", [0, 1, 2], 3),
        ("x\n1\n2\n", ["x"], 2),
        ("1,0,1\n", [0, 1, 2], 1),
    ],
)
def test_header_detection(read, text, labels, n_rows):
    frame = read(text)
    assert (list(frame), len(frame)) == (labels, n_rows)


@pytest.mark.parametrize(
    "text", ["0,1\n1,1\n0,0\n", "ann,rome\nbob,oslo\n", "land,2019,2020\nPeru,5,6\nChad,7,8\n"]
)
def test_doubtful_header_warns_until_settled(read, text):
    with pytest.warns(XPCWarning, match="line 1 .*--no-header"):
        read(text)
    assert len(read(text, header=True)) + 1 == len(read(text, header=False)) == text.count("\n")


def test_known_text_columns_prove_a_header(read):
    assert list(read("Sex,job\nMale,cook\n", text_columns=["sex"])) == ["Sex", "job"]


def test_skip_rows_counts_lines(read):
    assert_frame_equal(read("a,b,c,d\n\n" + BINARY, skip_rows=2), BINARY_FRAME)


@pytest.mark.parametrize(
    ("cells", "options", "dtype", "expected"),
    [
        ("1|NA|?|None|-|n/a|3", {}, "Int64", [1, None, None, None, None, None, 3]),
        ("None|NA|?|Na|-|Gas", {}, "str", ["None", None, None, "Na", "-", "Gas"]),
        ("true||FALSE", {}, "boolean", [True, None, False]),
        ("1.0||2.0", {}, "Int64", [1, None, 2]),
        ("1,0||2,0", {}, "Int64", [1, None, 2]),
        ("1,0||inf", {}, "float64", [1, None, np.inf]),
        ("1.0|2.0", {}, "float64", [1, 2]),
        ("tRue|false", {}, "bool", [True, False]),
        ("0.1|0.30000000000000004|inf", {}, "float64", [0.1, 0.1 + 0.2, np.inf]),
        ("0,1|0,30000000000000004", {}, "float64", [0.1, 0.1 + 0.2]),
        ("9007199254740993|", {}, "Int64", [2**53 + 1, None]),
        ("12345678901234567890123|1", {}, "str", ["12345678901234567890123", "1"]),
        (f"{10**18}|{2**63 - 1}", {}, "int64", [10**18, 2**63 - 1]),
        (f"{10**18}|{2**63}", {}, "str", [str(10**18), str(2**63)]),
        ("10000000000000000000|1", {}, "str", ["10000000000000000000", "1"]),
        ("10 000 000 000 000 000 000|1", {}, "str", ["10 000 000 000 000 000 000", "1"]),
        (",0|1,5", {}, "float64", [0, 1.5]),
        ("0|9|3", {}, "int64", [0, 9, 3]),
        ("1||23", {}, "Int64", [1, None, 23]),
        ("1|?|3", {}, "Int64", [1, None, 3]),
        ("12|007", {}, "str", ["12", "007"]),
        ("|?", {}, "float64", [None, None]),
        ("1.50| TRUE |?", {"text_columns": ["X"]}, "str", ["1.50", "TRUE", None]),
        ("|?", {"text_columns": ["x"]}, "str", [None, None]),
        ("1.234|12", {"decimal": ","}, "int64", [1234, 12]),
        ("1,234|12", {"decimal": ","}, "float64", [1.234, 12]),
        ("1,234|12", {"decimal": "."}, "int64", [1234, 12]),
        ("1.234,5|2.000", {}, "float64", [1234.5, 2000]),
        ("1.2.3|1.10.2", {}, "str", ["1.2.3", "1.10.2"]),
    ],
)
def test_column_types(read, cells, options, dtype, expected):
    column = read("n\tx\n" + "".join(f"1\t{cell}\n" for cell in cells.split("|")), **options)["x"]
    assert (str(column.dtype).replace("object", "str"), values(column)) == (dtype, expected)


@pytest.mark.parametrize(
    ("cell", "date_format", "expected"),
    [
        ("01/02/2024", "%d/%m/%Y", "2024-02-01"),
        ("01/02/2024", "%m/%d/%Y", "2024-01-02"),
        ("01/02/24", "%d/%m/%y", "2024-02-01"),
        ("20240201", "%Y%m%d", "2024-02-01"),
        ("2024-02-01T10:00+02:00", None, "2024-02-01 08:00Z"),
    ],
)
def test_dates(read, cell, date_format, expected):
    frame = read(f"n,day\n202411,{cell}\n5,\n", date_format=date_format)
    assert values(frame["day"]) == [pd.Timestamp(expected), None]
    assert values(frame["n"]) == [202411, 5]


@pytest.mark.parametrize(
    ("text", "message", "expected"),
    [
        ("x,n\n$5,1\n-$2.5,2\n7,3\n", r"line 2.*without '\$'", [5, -2.5, 7]),
        ("x;n\n5,00 €;1\n;2\n5,25 €;3\n1.200,00 €;4\n", "without '€'", [5, None, 5.25, 1200]),
        ("x,n\n$5,1\n€5,2\n", "line 2.*unit", ["$5", "€5"]),
        ("x,n\n12.0%,1\n,2\n", "without '%'", [12, None]),
        ("x,n\nEU,1\nNA,2\n", "line 3.*'NA' was read as a label", ["EU", "NA"]),
        ("x,n\n31/01/24,1\n", "line 2.*--date-format", ["31/01/24"]),
        ("x,n\n2,1\n3,1\nmany,2\nfew,2\n", "line 4.*'many'", ["2", "3", "many", "few"]),
        ("x,n\na,1\nb,2\nTotal,3\n", "line 4.*'Total'", ["a", "b", "Total"]),
    ],
)
def test_warnings(read, text, message, expected):
    with pytest.warns(XPCWarning, match=message):
        assert values(read(text)["x"]) == expected


def test_measurements_with_units_are_reported(read):
    with pytest.warns(XPCWarning, match="line 2.*'0.5 kg'.*unit"):
        read("mass\n" + "".join(f"{n}.5 kg\n" for n in range(12)), header=True)


def test_a_point_under_decimal_commas_is_reported(read):
    with pytest.warns(XPCWarning, match=r"'1.5'.*--decimal"):
        assert values(read("a;b\n1.5;2\n", decimal=",")["a"]) == ["1.5"]


@pytest.mark.parametrize(
    "cells",
    [
        ["192.168.100.200", "172.116.254.101"],
        ["192.168.100.200", "10.0.0.1"],
        ["+39 011 555 100", "+39 011 555 101"],
        ["555 100 200", "555 100 201"],
        ["10:30", "23:59"],
    ],
)
def test_addresses_phones_and_codes_are_text(read, cells):
    frame = read("x;price\n" + "".join(f"{cell};1,5\n" for cell in cells))
    assert values(frame["x"]) == cells
    assert values(read("x\n" + "\n".join(cells), header=True)["x"]) == cells


def test_a_sparse_first_row_is_kept_without_a_header(read):
    frame = read(
        "Ann,,,,,,,\nBob,a,b,c,d,e,f,g\nEve,1,2,3,4,5,6,7\n", header=False, text_columns=range(8)
    )
    assert frame[0].tolist() == ["Ann", "Bob", "Eve"]
    assert read("Ann,,,,,,,\nBob,1,2,3,4,5,6,7\n", header=False)[0].tolist() == ["Ann", "Bob"]


def test_a_first_row_that_counts_is_not_dropped_unsaid(read):
    with pytest.warns(XPCWarning, match="read as data"):
        assert len(read("1,2,3,4\n5,6,7,8\n9,9,9,9\n")) == 3


def test_json_lines_keep_their_strings(read):
    lines = [
        '{"id": "12", "n": 9007199254740993, "on": "2024-01-31", "ok": true, "note": "NA"}',
        '{"ok": false, "id": "7", "on": null, "note": "=1", "late": 1.5}',
    ]
    frame = read("\n".join(lines), "t.jsonl")
    assert {name: values(column) for name, column in frame.items()} == {
        "id": ["12", "7"],
        "n": [2**53 + 1, None],
        "on": [pd.Timestamp("2024-01-31"), None],
        "ok": [True, False],
        "note": ["NA", "=1"],
        "late": [None, 1.5],
    }


def test_a_workbook_gives_its_first_sheet_or_the_named_one(tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as book:
        MIXED_FRAME.to_excel(book, sheet_name="Orders", index=False, startrow=2)
        book.sheets["Orders"]["A1"] = "Orders of the year"
        pd.DataFrame({"code": ["1", "2"], "n": [1, 2]}).to_excel(book, sheet_name="B", index=False)
    assert_frame_equal(read_table(path), MIXED_FRAME, check_dtype=False)
    assert read_table(path, sheet="B").to_dict("list") == {"code": ["1", "2"], "n": [1, 2]}
    with pytest.raises(InputError, match=r"no sheet 'order'. Did you mean 'Orders'"):
        read_table(path, sheet="order")


def test_a_workbook_without_the_extra_says_what_to_install(read, monkeypatch):
    MIXED_FRAME.to_excel(content := io.BytesIO())
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ImportError, match=r"\[xlsx\]"):
        read(content.getvalue(), "t.xlsx")


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "::"},
        {"decimal": "x"},
        {"skip_rows": -1},
        {"encoding": "nonsense"},
        {"date_format": "%Q"},
        {"header": 0},
    ],
)
def test_a_bad_option_is_named(read, options):
    with pytest.raises(InputError, match=next(iter(options)).replace("_", "-")):
        read(MIXED, **options)


@pytest.mark.parametrize("path", ["s3://bucket/t.csv", "s3://bucket/*.parquet", "memory://b/t.csv"])
def test_a_remote_address_says_what_to_do(path, monkeypatch):
    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("no connection is allowed"))
    with pytest.raises(InputError, match=r"remote address.*copy the file"):
        read_table(path)


LONG = "a,b\n" + "1,2\n" * 300


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("\n,,\n", {}, "empty"),
        ("a,b\n", {}, "no rows below the header"),
        ("a,b,a\n1,2,3\n", {}, "2 columns are named 'a'"),
        ("a,b\n1,2,3\n4,5,6\n", {}, "line 1 has 2 cells"),
        ("1,0\n1,0,1\n1,1,1\n", {}, "line 1 has 2 cells"),
        ("price\n1,5\n2,5\n", {}, "line 1 has 1 cell.*--separator"),
        (LONG + "\n3\n", {}, "line 303 has 1 cell"),
        (LONG + "3,4,5\n", {}, "line 302 has 3 cells"),
        (LONG + '3,"x\n4,5\n', {}, "line 302 has a quote"),
        (LONG + "\n3,oops\n", {}, "line 303, column 'b': 'oops'.*--categorical"),
        ("d\n" + "2024-01-01\n" * 5 + "2024-02-30\n", {}, "line 7.*'2024-02-30' is not a date"),
        ("d,n\n01/02/2024,1\n", {}, "line 2, column 'd': '01/02/2024'.*--date-format"),
        ("d\n" + "31/01/2024\n" * 5 + "01/31/2024\n", {}, "line 7.*not a date like %d/%m/%Y"),
        ("d\n" + "2024-01-01 10:00Z\n" * 5 + "2024-01-01 10:00\n", {}, "line 7.*like .*%z"),
        ("a;b\n1.234;2,5\n", {}, "line 2, column 'a': '1.234'.*--decimal"),
        ("a;b\n1.234;2\n", {}, "'1.234'.*--decimal"),
        ('a,b\n"1,234",2\n', {}, "'1,234'.*--decimal"),
        (gzip.compress(LONG.encode(), mtime=0)[:-12], {}, "gzip"),
        (b"PK\x03\x04rest", {}, "Excel"),
        (b"PAR1\x15rest", {}, "Parquet"),
        (b"\x93NUMPY\x01\x00", {}, "npy"),
        ("0," * 100_001, {}, "100,001 columns"),
        (LONG, {"skip_rows": 999}, "--skip-rows"),
        ('{"a": 1}\n\n{"a": [2]}\n', {}, "line 3 .*nested"),
        ('{"a": 1}\n{"a": \n', {}, "line 2 .*JSON"),
        ('{"a": ' + "[" * 100_000, {}, "line 1 .*JSON"),
        ('{"a": 1}\n' * 20 + '\n{"a": "x"}\n', {}, "line 22, column 'a': 'x'"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_errors_name_the_file_and_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=rf"t\.csv: .*{message}") as caught:
        read(content, **options)
    assert "\n" not in str(caught.value)


def test_folder_and_missing_file(tmp_path):
    with pytest.raises(InputError, match="folder"):
        read_table(tmp_path)
    with pytest.raises(InputError, match=r"absent\.csv.*No such file"):
        read_table(tmp_path / "absent.csv")


def test_limits_of_what_is_held_in_memory(read, monkeypatch):
    monkeypatch.setattr(_files, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        read(gzip.compress(b'{"a": 1}\n' * 200), "t.jsonl.gz")
    monkeypatch.setattr(reading, "MAX_CELLS", 500)
    with pytest.raises(InputError, match="limit in memory is 500 cells"):
        read(LONG)


@pytest.mark.parametrize("array", [np.array([[{}]]), np.zeros((2, 2, 2)), np.zeros((0, 2))])
def test_npy_that_is_no_table(tmp_path, array):
    np.save(tmp_path / "t.npy", array)
    with pytest.raises(InputError, match=r"t\.npy"):
        read_table(tmp_path / "t.npy")


def test_parquet_of_other_programs(tmp_path):
    day = pd.Timestamp("2024-01-31")
    table = pa.table({"n": [2**53 + 1, None], "b": [True, None], "d": [day.date(), None]})
    pq.write_table(table, tmp_path / "t.parquet")
    frame = read_table(tmp_path / "t.parquet")
    assert [dtype.kind for dtype in frame.dtypes] == ["i", "b", "M"]
    assert frame.iloc[0].tolist() == [2**53 + 1, True, day]


def test_parquet_of_far_dates_and_long_decimals_is_exact(tmp_path):
    end, long = datetime(9999, 12, 31), 10**30 + 1
    table = pa.table({"end": [end], "n": pa.array([Decimal(long)], pa.decimal128(38, 0))})
    pq.write_table(
        table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read_table(tmp_path / "t.parquet").iloc[0].tolist() == [end, long]


@pytest.mark.parametrize("ids", [pd.RangeIndex(5, 8), pd.Index([9, 4, 7])])
def test_a_named_index_is_a_column_and_an_unnamed_one_is_not(tmp_path, ids):
    for name, labels in [("id", {"id", "x"}), (None, {"x"})]:
        pd.DataFrame({"x": [1, 2, 3]}, ids.rename(name)).to_parquet(tmp_path / "t.parquet")
        frame = read_table(tmp_path / "t.parquet")
        assert (set(frame), list(frame.get("id", ids))) == (labels, list(ids))


def test_import_is_light():
    code = "import sys, xpc.io.files; sys.exit(bool({'numba', 'sklearn'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "shape", "first_label", "n_text", "n_missing"),
    [
        ("tables/adult-test.csv.gz", (16281, 15), 0, 9, 2203),
        ("tables/mammography.csv.gz", (11183, 7), 0, 1, 0),
        ("tables/penguins.csv", (344, 7), "species", 3, 19),
        ("tables/diamonds.csv.gz", (53940, 10), "carat", 3, 0),
        ("twenty/ad.valid.data.gz", (327, 1556), 0, 0, 0),
    ],
)
def test_published_tables(published_data, name, shape, first_label, n_text, n_missing):
    frame = read_table(published_data / name)
    assert (frame.shape, frame.columns[0]) == (shape, first_label)
    assert sum(dtype.kind == "O" for dtype in frame.dtypes) == n_text
    assert frame.isna().to_numpy().sum() == n_missing
