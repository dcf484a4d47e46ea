"""Synthetic rows are spelled like the real ones, and users name their own missing marks."""

import json
import re
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from xpc import read_table
from xpc.io.files.spelling import write_frames


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize(
    ("header", "line", "pattern"),
    [
        (
            "price;day;rate;paid",
            lambda n: f"{n % 37},{n % 4}0;{13 + n % 17}.01.2024;{n % 13}%;{str(n % 3 > 0).upper()}",
            r"\d+,\d\d;\d\d\.\d\d\.2024;\d+%;(TRUE|FALSE)",
        ),
        (
            "Fee | day|at|size",
            lambda n: (
                f"{'-' * (n % 2)}${1 + n % 7},{n % 5}00.50|1/{5 + n % 17}/2024|"
                f"2024-03-0{1 + n % 5}T10:00:00.250+02:00|{n % 11 or 'NA'}"
            ),
            r"-?\$(\d,)?\d{1,3}\.\d\d\|1/[1-9]\d?/2024\|2024-03-0\dT[\d:]{8}\.\d{3}\+02:00\|(\d+|NA)",
        ),
    ],
)
def test_synthetic_rows_have_the_spelling_of_the_file(command, header, line, pattern):
    Path("t.csv").write_text("\n".join([header, *map(line, range(300))]))
    status, out, err = command("synthesize", "t.csv", "--seed", 0)
    assert status == 0, err
    first, *lines = out.splitlines()
    assert (first, len(lines)) == (header, 300)
    assert [line for line in lines if not re.fullmatch(pattern, line)] == []


def test_synthetic_rows_have_the_types_of_a_parquet_file(command):
    table = pa.table(
        {
            "n": pa.array([n % 5 or None for n in range(200)], pa.int8()),
            "price": pa.array([Decimal(n % 7) / 4 for n in range(200)], pa.decimal128(9, 2)),
            "day": [date(2024, 1, 1 + n % 9) for n in range(200)],
            "kind": pa.array(["a", "b"] * 100).dictionary_encode(),
        }
    )
    pq.write_table(table, "t.parquet")
    assert command("synthesize", "t.parquet", "--seed", 0, "-o", "out.parquet")[0] == 0
    assert pq.read_schema("out.parquet") == table.schema


def test_synthetic_json_lines_hold_values_whatever_the_spelling(command):
    lines = (f"{n % 7},5;{n % 3 or '?'}" for n in range(200))
    Path("t.csv").write_text("\n".join(["x;n", *lines]))
    assert command("synthesize", "t.csv", "--seed", 0, "-o", "out.jsonl")[0] == 0
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert {row["n"] for row in rows} == {1, 2, None}
    assert all(0 < row["x"] == round(row["x"], 1) < 7 for row in rows)


@pytest.mark.parametrize("source", ["t.csv", "t.xlsx", "t.jsonl", "t.parquet"])
def test_synthetic_rows_have_the_same_columns_in_every_format(command, source):
    rows = range(200)
    frame = pd.DataFrame(
        {
            "x": [n % 9 / 8 for n in rows],
            "kind": [["007", "b", None][n % 3] for n in rows],
            "day": pd.to_datetime([f"2024-01-{1 + n % 7:02}" for n in rows]),
            "ok": [n % 4 > 0 for n in rows],
        }
    )
    write_frames([frame], source)
    for output in ("out.csv", "out.xlsx", "out.jsonl", "out.parquet"):
        assert command("synthesize", source, "--seed", 0, "-o", output)[0] == 0
        found = read_table(output)
        assert (list(found), "".join(t.kind for t in found.dtypes)) == (list(frame), "fOMb")
        assert set(values(found.kind)) == {"007", "b", None}


def test_synthetic_rows_of_a_file_without_names_have_none(command):
    Path("t.data").write_text("0;1;1\n1;0;0\n" * 50)
    lines = command("synthesize", "t.data", "--seed", 0)[1].splitlines()
    assert [bool(re.fullmatch("[01];[01];[01]", line)) for line in lines] == [True] * 100


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
def test_the_users_marks_are_missing_values_in_every_format(suffix):
    frame = pd.DataFrame(
        {
            "n": [0, -200, 3],
            "x": [-200.0, 1.5, -2000.0],
            "word": pd.Categorical(["a", "unknown", "-200"]),
            "day": pd.to_datetime(["2024-01-31", "2199-12-31", "2024-02-01"]),
            "ok": [True, False, True],
        }
    )
    {
        "csv": lambda path: frame.to_csv(path, index=False),
        "parquet": frame.to_parquet,
        "xlsx": lambda path: frame.to_excel(path, index=False),
        "jsonl": lambda path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    }[suffix](f"t.{suffix}")
    found = read_table(f"t.{suffix}", missing=["-200", "unknown", "2199-12-31", 0])
    assert {name: values(column) for name, column in found.items()} == {
        "n": [None, None, 3],
        "x": [None, 1.5, -2000],
        "word": ["a", None, None],
        "day": [frame.day[0], None, frame.day[2]],
        "ok": [True, False, True],
    }


def test_a_mark_matches_a_number_however_it_is_spelled():
    Path("t.csv").write_text("x;n;day\n-200,0;1;-200\n2,5;none yet;31.01.2024\n-200.000,0;3;\n")
    found = read_table("t.csv", missing=["-200", "none yet"])
    assert (values(found.x), values(found.n)) == ([None, 2.5, -200_000], [1, None, 3])
    assert values(found.day) == [None, pd.Timestamp("2024-01-31"), None]
    pd.DataFrame({"x": np.float32([-999.9, 1])}).to_parquet("t.parquet")
    assert values(read_table("t.parquet", missing="-999,9").x) == [None, 1]


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_impute_fills_the_cells_that_hold_a_mark(command, output):
    Path("t.csv").write_text("x;n\n" + "1,5;7\n" * 20 + "-200,0;7\n1,5;lost\n")
    marks = "--missing", "-200", "--missing", "lost"
    assert command("impute", "t.csv", *marks, "-o", output)[0] == 0
    assert read_table(output).to_dict("list") == {"x": [1.5] * 22, "n": [7] * 22}
