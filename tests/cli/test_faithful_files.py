"""Cells that were there come back as they were spelled, and fills are spelled like them."""

import json
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def impute(command):
    """Fits a tree to a file, and gives the output and the messages of filling it."""

    def impute(name, content=None, *more, ignore=()):
        if content is not None:
            Path(name).write_text(content, encoding="utf-8")
        flags = [f"--ignore={column}" for column in ignore]
        assert command("fit", name, "-o", "m.xpc", "--model", "tree", *flags)[0] == 0
        status, out, err = command("impute", "m.xpc", name, *more)
        assert status == 0, err
        return out, err

    return impute


def test_a_line_without_gaps_is_unchanged(impute):
    line = "+39 011 550001;2E3;1.10;5.10;2024-03-02T10:00:00+02:00;b\n"
    text = "phone; Size ;;price;at;kind\n" + line * 5
    assert impute("t.csv", text + ";;;;;b\n") == (text + line.replace("2E3", "2000"), "")


@pytest.mark.parametrize(
    "cell",
    [
        "1,50",
        "-3",
        "3,0",
        "$2,50",
        "12 %",
        "TRUE",
        "False",
        "31.01.2024",
        "01/31/2024 01:30 PM",
        "31-Jan-2024",
        "2024-01-31T10:00:00Z",
        "007",
        '"a;b"',
        "'NA",
    ],
)
def test_a_fill_is_spelled_like_its_column(impute, cell):
    text = "n;x\n" + f"1;{cell}\n" * 5
    assert impute("t.csv", text + "1;?\n")[0] == text + f"1;{cell}\n"


def test_a_fill_gets_the_space_that_follows_each_separator(impute):
    text = "39, Private, 7\n" * 5
    assert impute("t.csv", text + "39, ?, ?\n")[0] == text + "39, Private, 7\n"


def test_a_mean_gets_the_decimals_of_its_column(impute):
    text = "n\tx\n" + "".join(f"1\t{n // 7},{n % 10}0\n" for n in range(200))
    *lines, last = impute("t.tsv", text + "1\t\n")[0].splitlines()
    whole, fraction = last.removeprefix("1\t").split(",")
    assert (lines, whole, len(fraction)) == (text.splitlines(), "14", 2)
    impute("t.tsv", None, "-o", "out.parquet")
    assert pq.read_table("out.parquet")["x"][-1].as_py() == float(f"{whole}.{fraction}")


def test_only_formulas_change_and_gaps_of_ignored_columns_stay(impute):
    cells = ["=A1", "@SUM(1)", "-cmd|x", "'=B2", "+39 011", "-5", "NA", '"two\nlines"']
    out, err = impute("t.csv", "n,note\n" + "".join(f"1,{c}\n" for c in cells), ignore=["note"])
    expected = [f"'{cell}" for cell in cells[:3]] + cells[3:]
    assert out == "n,note\n" + "".join(f"1,{cell}\n" for cell in expected)
    assert err.count("\n") == err.count("apostrophe") == 1


def test_a_coreset_keeps_lines_and_gives_weights_in_their_style(command, monkeypatch):
    monkeypatch.setattr("xpc.io.files.text.BLOCK_BYTES", 300)
    lines = [f"{n:04};{n % 3},50;{'TRUE' if n % 2 else 'false'}" for n in range(101)]
    Path("t.csv").write_text("\n".join(["id;x;ok", *lines]))
    command("fit", "t.csv", "-o", "m.xpc", "--model", "tree", "--ignore", "id")
    header, *kept = command("coreset", "m.xpc", "t.csv", "--size=8", "--method=uniform")[1].split()
    rows, weights = zip(*(line.rsplit(";", 1) for line in kept), strict=True)
    assert (header, len(set(rows) & set(lines)), set(weights)) == ("id;x;ok;weight", 8, {"12,625"})


def test_json_lines_keep_numbers_and_strings(impute):
    line = '{"x": 1.10, "big": 12345678901234567890123, "id": "7", "t": "=é", '
    line += '"on": "2024-01-31T10:00Z", "ok": true}\n'
    impute("t.jsonl", line * 5 + '{"id": "7"}\n', "-o", "out.jsonl")
    *lines, last = Path("out.jsonl").read_text(encoding="utf-8").splitlines(keepends=True)
    assert (lines, json.loads(last)) == ([line] * 5, json.loads(line))


def test_parquet_keeps_its_types(impute):
    table = pa.table(
        {
            "n": pa.array([3, 3, None], pa.int8()),
            "price": pa.array([None, Decimal("1.10"), Decimal("1.10")], pa.decimal128(9, 2)),
            "day": pa.array([1, None, 1], pa.date32()),
            "id": pa.array([Decimal(10**30 + n) for n in range(3)], pa.decimal128(38, 0)),
        }
    )
    pq.write_table(table, "t.parquet")
    impute("t.parquet", None, "-o", "out.parquet", ignore=["id"])
    filled = pq.read_table("out.parquet")
    assert (filled.schema, filled["id"]) == (table.schema, table["id"])
    assert filled.drop_columns("id").to_pylist()[1:] == filled.drop_columns("id").to_pylist()[:2]


def test_a_sheet_is_filled(command):
    book, rows = openpyxl.Workbook(), [("code", "x"), (" 007", 1.5), ("NA", 1.5), ("12", None)]
    sheet = book.create_sheet("Data")
    for row in rows:
        sheet.append(row)
    book.save("t.xlsx")
    command("fit", "t.xlsx", "--sheet", "Data", "-o", "m.xpc", "--model", "tree")
    assert command("impute", "m.xpc", "t.xlsx", "--sheet", "Data", "-o", "out.xlsx")[0] == 0
    assert list(openpyxl.load_workbook("out.xlsx").active.values) == [*rows[:3], ("12", 1.5)]


@pytest.mark.parametrize(
    "line",
    ["score m.xpc memory://b/t.csv", "info memory://b/m.xpc", "sample m.xpc -o memory://b/t.csv"],
)
def test_a_remote_address_gets_advice(command, impute, line):
    impute("t.csv", "x\n1\n2\n")
    status, _, err = command(*line.split())
    assert (status, "copy the file" in err) == (2, True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("line", "device", "cause"),
    [("impute m.xpc t.csv", "/dev/full", "No space left"), ("info m.xpc", os.devnull, "ascii")],
)
def test_standard_output_that_fails_gives_one_line(impute, line, device, cause):
    impute("t.csv", "größe\n1\n2\n")
    with open(device, "wb") as output:
        done = subprocess.run(
            [sys.executable, "-m", "xpc", *line.split()],
            stdout=output,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONIOENCODING": "ascii"},
            text=True,
        )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [("t*.csv --save t.csv", "also an input"), ("t.csv --save o.csv -o o.csv", "the same file")],
)
def test_a_saved_detector_replaces_neither_input_nor_output(command, line, message):
    Path("t.csv").write_text(text := "a,b\n" + "x,1\ny,2\n" * 30)
    status, _, said = command("outliers", *line.split())
    assert (status, Path("t.csv").read_text()) == (2, text)
    assert message in said
