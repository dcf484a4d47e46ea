"""Parquet, workbooks and JSON Lines, whose values have types."""

import gzip
import io
import json
import uuid
import zipfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from xpc import read_table
from xpc.errors import InputError, XPCWarning
from xpc.io.files.spelling import write_frames


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(column):
    return [None if pd.isna(value) else value for value in column]


def write_parts(parts):
    for name, columns in parts.items():
        Path("parts", name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), f"parts/{name}.parquet")


def workbook(rows, edit=lambda name, content: content, path="t.xlsx"):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(name, old.read(name).decode()))
    return path


@pytest.fixture
def impute(command):
    """Fills a gap in a Parquet file that also has these columns, which the model ignores."""

    def impute(columns, output):
        pq.write_table(pa.table({"x": [1, 1, None], **columns}), "t.parquet")
        pq.write_table(pa.table({"x": [1, 1, 1]}), "x.parquet")
        assert command("fit", "x.parquet", "-o", "m.xpc", "--model", "tree")[0] == 0
        status, _, err = command("impute", "m.xpc", "t.parquet", "-o", output)
        return status, err

    return impute


@pytest.mark.parametrize("ids", [pd.RangeIndex(120), pd.Index([7 * n % 120 for n in range(120)])])
def test_a_partitioned_frame_has_its_true_ids_or_none(ids):
    frame = pd.DataFrame({"x": ids, "c": [n % 3 for n in range(120)]}, ids.rename("id"))
    frame.to_parquet("parts", partition_cols=["c"])
    found = read_table("parts")
    assert (sorted(found.x), list(found.get("id", found.x))) == (sorted(ids), list(found.x))


def test_rows_cut_from_a_frame_do_not_get_its_first_ids():
    table = pa.Table.from_pandas(pd.DataFrame({"x": range(9)}).rename_axis("id"))
    pq.write_table(table.slice(4), "t.parquet")
    assert read_table("t.parquet").to_dict("list") == {"x": [4, 5, 6, 7, 8]}


@pytest.mark.parametrize("index", [[5, 3], pd.MultiIndex.from_tuples([(1, 2), (3, 4)])])
def test_metadata_may_name_an_index_that_is_gone(index):
    table = pa.Table.from_pandas(pd.DataFrame({"x": [1, 2]}, index))
    pq.write_table(table.select(["x"]), "t.parquet")
    assert read_table("t.parquet").to_dict("list") == {"x": [1, 2]}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["08", "09", "10"], ["08", "09", "10"]),
        (["1", "2", "other"], ["1", "2", "other"]),
        (["1", "2", "__HIVE_DEFAULT_PARTITION__"], [1, 2, None]),
    ],
)
def test_folder_keys_have_one_type(command, keys, expected):
    write_parts({f"month={key}/0": {"x": [1.5]} for key in keys})
    assert values(read_table("parts").month) == expected
    assert command("impute", "parts", "-o", "out.parquet")[0] == 0
    assert pq.read_table("out.parquet")["month"].to_pylist()[:2] == expected[:2]


@pytest.mark.parametrize(
    "first",
    [pa.nulls(2), pa.nulls(2, pa.float64()), pa.array(["a", None]).dictionary_encode()],
    ids=["null", "float", "dictionary"],
)
def test_parts_share_the_type_of_a_text_column(command, first):
    write_parts({"0": {"x": [1, 2], "t": first}, "1": {"x": [1.5, None], "t": ["a", "b"]}})
    assert command("fit", "parts", "--ignore", "t", "--model", "tree", "-o", "m.xpc")[0] == 0
    assert command("impute", "m.xpc", "parts", "-o", "out.parquet")[0] == 0
    found = pq.read_table("out.parquet").to_pydict()
    assert (found["t"], found["x"][:3]) == ([*first.to_pylist(), "a", "b"], [1, 2, 1.5])


def test_a_first_piece_without_text_is_written():
    write_frames([pd.DataFrame({"t": [None]}), pd.DataFrame({"t": ["a"]})], "t.parquet")
    assert pq.read_table("t.parquet").to_pydict() == {"t": [None, "a"]}


def test_parts_whose_types_conflict_are_refused():
    write_parts({"0": {"x": [1]}, "1": {"x": [date(2024, 1, 1)]}})
    with pytest.raises(InputError, match="'x' the types int64 and date32"):
        read_table("parts")


def test_numbers_may_begin_in_a_later_part_of_json_lines():
    Path("0.jsonl").write_text('{"a": "x", "n": null}\n')
    Path("1.jsonl").write_text('{"n": 2, "a": "y"}\n')
    assert values(read_table("*.jsonl").n) == [None, 2]


UNTOUCHED = {
    "struct": [{"a": 2**60 + 1}, {"a": None}, None],
    "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int64())),
    "list": [list(range(1001)), [2**60 + 1, None], None],
    "uuid": pa.array([uuid.UUID(int=n).bytes for n in range(3)], pa.uuid()),
    "nanos": pa.array([1, 2, None], pa.time64("ns")),
    # Older Arrow cannot write views to Parquet.
    "view": pa.array(["a", None, "b"], pa.string_view() if pa.cpp_version_info >= (21,) else None),
    "nothing": [None] * 3,
}


def test_untouched_columns_of_parquet_are_untouched(impute):
    columns = UNTOUCHED | {"bytes": [b"\xff", b"", None], "nan": [float("inf"), -0.0, None]}
    assert impute(columns, "out.parquet")[0] == 0
    assert pq.read_table("out.parquet").drop_columns("x") == pq.read_table(
        "t.parquet"
    ).drop_columns("x")


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx"])
def test_lists_and_records_are_written_whole_as_json(impute, output):
    assert impute(UNTOUCHED, output)[0] == 0
    row = read_table(output, text_columns=list(UNTOUCHED)).iloc[0]
    assert [json.loads(row[name]) for name in ("struct", "map", "list")] == [
        {"a": 2**60 + 1},
        [["k", 1]],
        list(range(1001)),
    ]
    assert row.uuid == str(uuid.UUID(int=0))


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.xlsx"])
def test_bytes_are_written_as_text_or_refused(impute, output):
    status, err = impute({"b": [b"\xff", b"a", None]}, output)
    assert (status, "bytes" in err.splitlines()[-1], Path(output).exists()) == (2, True, False)
    assert impute({"b": ["é".encode(), b"a", None]}, output)[0] == 0
    assert values(read_table(output).b) == ["é", "a", None]


def test_json_lines_are_valid_json(impute):
    inf = float("inf")
    columns = {"v": [inf, -inf, inf - inf], "in": [[inf]] * 3, "d": [Decimal("1.10")] * 3}
    assert impute(columns, "out.jsonl")[0] == 0
    lines = Path("out.jsonl").read_text().splitlines()
    rows = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert [row["v"] for row in rows] == ["inf", "-inf", None]
    assert (rows[0]["in"], rows[0]["d"]) == (["inf"], 1.1)
    write_frames([pd.DataFrame({"v": [inf, 1.5]})], "t.jsonl")
    assert values(read_table("t.jsonl").v) == [inf, 1.5]


@pytest.mark.parametrize("name", ["t.xlsx", "t.xlsx.gz", "t.parquet.gz"])
def test_early_dates_come_back(name):
    days = [
        datetime(1850, 5, 1),
        datetime(1899, 12, 31),
        datetime(1900, 2, 28),
        datetime(2024, 1, 1),
    ]
    write_frames([pd.DataFrame({"day": days})], name)
    assert values(read_table(name).day) == days
    assert not name.endswith("gz") or gzip.decompress(Path(name).read_bytes())[:2] in (b"PK", b"PA")


@pytest.mark.parametrize("text", ["a\uffff", "a\ufffe", "a\x01"])
def test_text_that_xml_cannot_hold_is_refused(text):
    with pytest.raises(InputError, match=r"cannot write t\.xlsx: row 2"):
        write_frames([pd.DataFrame({"t": [text]})], "t.xlsx")
    assert not list(Path().iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.npy", "t.jsonl", "t.csv.gz"])
def test_a_failed_write_gives_one_line(name):
    Path(name).symlink_to("/dev/full")
    with pytest.raises(InputError, match=f"cannot write {name}: .*No space left"):
        write_frames([pd.DataFrame({"x": range(5000)})], name)


@pytest.mark.parametrize("decimal", [None, ",", "."])
@pytest.mark.parametrize("suffix", ["xlsx", "jsonl"])
def test_a_stored_number_is_that_number_under_any_flag(suffix, decimal):
    rows = [("x", "t", "mixed"), (1.234, "1,2", 1.234), (2.345, "3,4", "1,2"), (5, "5,6", "NA")]
    rows = [row[:2] for row in rows] if decimal == "." else rows
    lines = (json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:])
    Path("t.jsonl").write_text("\n".join(lines))
    workbook(rows)
    found = read_table(f"t.{suffix}", decimal=decimal)
    assert (values(found.x), values(found.t)) == ([1.234, 2.345, 5], ["1,2", "3,4", "5,6"])
    assert decimal == "." or values(found.mixed) == [1.234, 1.2, None]


def test_text_among_stored_values_follows_the_flags():
    path = workbook([("x", "day"), (1.234, date(2024, 2, 1)), ("1,234", "01/02/2024")])
    with pytest.raises(InputError, match="'1,234' may have a thousands mark"):
        read_table(path, date_format="%d/%m/%Y")
    found = read_table(path, decimal=",", date_format="%d/%m/%Y")
    assert found.to_dict("list") == {"x": [1.234] * 2, "day": [pd.Timestamp("2024-02-01")] * 2}
    assert values(read_table(path, text_columns=["x", "day"]).x) == ["1.234", "1,234"]


def test_a_workbook_is_not_read_by_the_decimal_comma_of_another_file():
    workbook([("x", "n"), (1.234, 1)], path="b.xlsx")
    Path("a.csv").write_text("x;n\n1,5;2\n")
    with pytest.raises(InputError, match=r"b\.xlsx: .*decimal commas"):
        read_table(".")


def test_a_table_need_not_start_in_the_first_column():
    found = read_table(workbook([(), (None, "x", "t"), (None, 1, "a"), (None, 2, "b")]))
    assert found.to_dict("list") == {"x": [1, 2], "t": ["a", "b"]}


@pytest.mark.parametrize("cell", ["12.50", "1.200,5", "39.1 kg"])
def test_figures_stored_as_strings_are_reported(cell):
    with pytest.warns(XPCWarning, match="column 'x'.* stored as a string"):
        assert values(read_table(workbook([("n", "x"), *[(1, cell)] * 30])).x) == [cell] * 30


def test_a_cover_sheet_points_to_the_others():
    book = openpyxl.Workbook()
    book.create_sheet("Data")
    book.save("t.xlsx")
    with pytest.warns(XPCWarning, match="'Data', pass --sheet"), pytest.raises(InputError):
        read_table("t.xlsx")


def test_error_cells_are_missing_values():
    rows = [("n", "x", "t"), (1, 1.5, "a"), (2, "#N/A", "#REF!"), (3, "#DIV/0!", "b")]
    found = read_table(workbook(rows))
    assert (values(found.x), values(found.t)) == ([1.5, None, None], ["a", None, "b"])


def with_result(result):
    return lambda _, xml: (
        xml.replace("<v />", result).replace("<v/>", result).replace("<v></v>", result)
    )


@pytest.mark.parametrize("result", ["<v></v>", "", "<v>0</v>"])
def test_a_formula_without_a_result_is_named(result):
    with pytest.raises(InputError, match="formula in cell B2 has no saved result"):
        read_table(workbook([("n", "x"), (1, "=A2+1"), (2, "=A3+1")], with_result(result)))


def test_a_formula_gives_its_result_whatever_other_sheets_hold():
    path = workbook([("n", "x"), (1, "=A2+1")], with_result("<v>2</v>"))
    assert values(read_table(path).x) == [2]
    book = openpyxl.load_workbook(path, data_only=True)
    book.create_sheet("Sums").append(["=1+1"])
    book.save(path)
    assert values(read_table(path).x) == [2]


@pytest.mark.parametrize("pattern", [".", "*.xlsx"])
def test_a_lock_file_is_skipped(pattern):
    Path("~$a.xlsx").write_bytes(b"\x03Ann" + bytes(50))
    workbook([("x",), (1,), (2,)], path="a.xlsx")
    assert values(read_table(pattern).x) == [1, 2]


def strict(_, xml):
    for kind in ("spreadsheetml/2006/main", "officeDocument/2006/relationships"):
        new = f"purl.oclc.org/ooxml/{kind.replace('/2006', '')}"
        xml = xml.replace(f"schemas.openxmlformats.org/{kind}", new)
    return xml


@pytest.mark.parametrize("edit", [strict, lambda _, xml: xml.replace("gray125", "plaid")])
def test_workbooks_of_other_programs_are_read(edit):
    found = read_table(workbook([("x", "day"), (1.5, date(2024, 1, 31))], edit))
    assert found.to_dict("list") == {"x": [1.5], "day": [pd.Timestamp("2024-01-31")]}


@pytest.mark.parametrize("part", ["styles", "sheet1", "workbook.xml"])
def test_a_damaged_workbook_gives_one_line(part):
    path = workbook([("x",), (1,)], lambda name, xml: xml[:-150] if part in name else xml)
    try:
        found = values(read_table(path).x)
    except InputError as error:
        found = str(error)
    assert found == [1] or ("damaged" in found and "\n" not in found)
