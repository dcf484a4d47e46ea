import io
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from xpc.errors import InputError
from xpc.io.files import read_table
from xpc.io.files.writing import write_frames

MIXED = pd.DataFrame(
    {
        "=name": ["=1+1", "'=quoted", "-x", "@a", "NA", "?", "'-1'", 'a,"b"\nc', None],
        "count": pd.array([-1, None, 3, 4, 5, 6, 7, 8, None], dtype="Int64"),
        "size": [-0.5, 0.1 + 0.2, 1e-300, 1.234, 5, 6, 7, 8, None],
        "ok": pd.array([True, False] * 4 + [None], dtype="boolean"),
        "day": pd.to_datetime(["2024-01-02", "2024-02-01"] * 4 + [None]),
        "zip": ["00123", "10001"] * 4 + [None],
    }
)


@pytest.mark.parametrize("name", ["t.csv", "t.TSV", "t.csv.gz", "t.tsv.gz", "t.txt", "t.parquet"])
def test_round_trip(tmp_path, name):
    write_frames([MIXED], tmp_path / name)
    assert_frame_equal(read_table(tmp_path / name), MIXED, check_exact=True)


@pytest.mark.parametrize("name", ["t.data", "t.npy", "t.npy.gz", "t.parquet"])
@pytest.mark.parametrize("rows", [[[1, 0, 1], [0, 0, 1]], [[0.5, np.nan], [np.nan, np.nan]]])
def test_headerless_round_trip(tmp_path, name, rows):
    write_frames([pd.DataFrame(rows)], tmp_path / name)
    assert_frame_equal(read_table(tmp_path / name), pd.DataFrame(rows))


@pytest.mark.parametrize("path", [None, "-"])
def test_standard_output(capsys, path):
    write_frames([pd.DataFrame([[1, 0], [0, 1]], index=[7, 8])], path)
    assert capsys.readouterr().out == "1,0\n0,1\n"


def test_standard_output_is_utf8_in_any_locale(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    write_frames([pd.DataFrame({"city": ["Zürich"]})], None)
    assert sys.stdout.buffer.getvalue() == "city\nZürich\n".encode()


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_formulas_are_neutralised_and_numbers_are_not(capsys, dtype):
    text = pd.Series(["=A1", "+b", "-2+3", " @c", "-5", None], dtype=dtype)
    numbers = pd.array([-1, -2, None, 4, 5, 6], dtype="Int64")
    write_frames([pd.DataFrame({"@t": text, "n": numbers})], None)
    assert capsys.readouterr().out == "'@t,n\n'=A1,-1\n'+b,-2\n'-2+3,\n' @c,4\n-5,5\n,6\n"


def test_carriage_return_starts_no_row(capsys):
    write_frames([pd.DataFrame({"t": ["a\r=1"]})], None)
    assert capsys.readouterr().out == 't\n"a\n=1"\n'


def test_input_is_not_modified(tmp_path):
    frame = MIXED.copy()
    write_frames([frame], tmp_path / "t.csv")
    assert_frame_equal(frame, MIXED)


@pytest.mark.parametrize("name", ["t.npy", "t.xlsx", "absent/t.csv"])
def test_refusals_leave_nothing_behind(tmp_path, name):
    with pytest.raises(InputError, match="cannot write"):
        write_frames([MIXED], tmp_path / name)
    assert not list(tmp_path.iterdir())
