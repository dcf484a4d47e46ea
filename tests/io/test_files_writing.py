import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from xpc.errors import InputError, XPCWarning
from xpc.io.files import read_table
from xpc.io.files.spelling import write_frames

MIXED = pd.DataFrame(
    {
        "=name": ["=1+1", "'=quoted", "-x", "@a", "NA", "?", "'-1'", 'a,"b"\nc', None],
        "count": pd.array([-1, None, 3, 4, 5, 6, 7, 8, None], dtype="Int64"),
        "size": [-0.5, 0.1 + 0.2, 1e-300, 1.234, 5, 6, 7, 8, None],
        "ok": pd.array([True, False] * 4 + [None], dtype="boolean"),
        "day": pd.to_datetime(["2024-01-02", "2024-02-01"] * 4 + [None]).as_unit("us"),
        "zip": ["00123", "10001"] * 4 + [None],
    }
)


@pytest.mark.filterwarnings("ignore:text that a spreadsheet")
@pytest.mark.parametrize(
    "name", ["t.csv", "t.TSV", "t.csv.gz", "t.tsv.gz", "t.txt", "t.parquet", "t.jsonl", "t.xlsx"]
)
def test_round_trip(tmp_path, name):
    frame = MIXED[:-1] if name == "t.xlsx" else MIXED  # In a sheet, a row of gaps is blank.
    write_frames([frame], tmp_path / name)
    assert_frame_equal(
        read_table(tmp_path / name), frame, check_dtype=frame is MIXED, check_exact=frame is MIXED
    )


@pytest.mark.parametrize("name", ["t.data", "t.npy", "t.npy.gz", "t.parquet", "t.jsonl"])
@pytest.mark.parametrize("rows", [[[1, 0, 1], [0, 0, 1]], [[0.5, np.nan], [np.nan, np.nan]]])
def test_headerless_round_trip(tmp_path, name, rows):
    write_frames([pd.DataFrame(rows)], tmp_path / name)
    assert_frame_equal(read_table(tmp_path / name), pd.DataFrame(rows))


def test_standard_output(capsys):
    write_frames([pd.DataFrame([[1, 0], [0, 1]], index=[7, 8])], "-")
    assert capsys.readouterr().out == "1,0\n0,1\n"


def test_standard_output_is_utf8_in_any_locale(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    write_frames([pd.DataFrame({"city": ["Zürich"]})], "-")
    assert sys.stdout.buffer.getvalue() == "city\nZürich\n".encode()


@pytest.mark.parametrize("dtype", ["string", "object", "category"])
def test_formulas_are_guarded_with_one_warning_and_figures_are_not(capsys, dtype):
    formulas, figures = (
        ["=A1", "+b", " @SUM(1)", "-cmd|x", "-1+A1"],
        ["+39 (011) 55-1", "-2e3", "-3.5 kg"],
    )
    frame = pd.DataFrame({"@t": pd.Series(formulas + figures, dtype=dtype), "n": -1})
    with pytest.warns(XPCWarning, match="apostrophe") as caught:
        write_frames([frame, frame[:0]], "-")
    lines = ["'@t,n", *(f"'{text},-1" for text in formulas), *(f"{text},-1" for text in figures)]
    assert (capsys.readouterr().out.splitlines(), len(caught)) == (lines, 1)


def test_text_in_a_workbook_is_a_string_cell(tmp_path):
    write_frames(
        [pd.DataFrame({"=t": ["=A1", "#N/A", "007"], "n": [1, 2, 2**60]})], tmp_path / "t.xlsx"
    )
    texts, numbers = openpyxl.load_workbook(tmp_path / "t.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in texts] == [
        (t, "s") for t in ("=t", "=A1", "#N/A", "007")
    ]
    assert [cell.value for cell in numbers] == ["n", 1, 2, str(2**60)]


def test_carriage_return_starts_no_row(capsys):
    write_frames([pd.DataFrame({"t": ["a\r=1"]})], "-")
    assert capsys.readouterr().out == 't\n"a\r=1"\n'


def test_input_is_not_modified(tmp_path):
    frame = MIXED.copy()
    write_frames([frame], tmp_path / "t.jsonl")
    assert_frame_equal(frame, MIXED)


@pytest.mark.parametrize("name", ["t.npy", "t.xls", "absent/t.csv"])
def test_refusals_leave_nothing_behind(tmp_path, name):
    with pytest.raises(InputError, match="cannot write"):
        write_frames([MIXED], tmp_path / name)
    assert not list(tmp_path.iterdir())
