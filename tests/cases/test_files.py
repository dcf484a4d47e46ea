"""Delimited text as people export it."""

import time
from pathlib import Path

import pandas as pd
import pytest

from xpc import read_table
from xpc.errors import InputError, XPCWarning


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, **options):
    Path("t.csv").write_text(text, encoding="utf-8")
    return read_table("t.csv", **options)


def values(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.fixture(params=["UTC0", "EST5EDT", "CST-8"])
def _local_zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs to set the local zone")
@pytest.mark.usefixtures("_local_zone")
class TestZones:
    @pytest.mark.parametrize(
        ("cells", "date_format"),
        [
            (["2020-01-01 10:00:00+00", "2020-01-01 07:00:00.0-03"], None),
            (["2020-01-01 15:30:00+05:30", "2020-01-01 11:00:00+01"], None),
            (["2020-01-01 05:00:00 EST", "2020-01-01 06:00:00 EDT"], None),
            (["1 Jan 2020 12:00 CEST", "1 Jan 2020 10:00 GMT"], None),
            (["Jan 01 02:00 PST 2020", "Jan 01 10:00 UTC 2020"], "%b %d %H:%M %Z %Y"),
        ],
    )
    def test_a_time_is_the_same_on_every_machine(self, cells, date_format):
        found = read("\n".join(["at", *cells]), date_format=date_format, header=True)["at"]
        assert values(found) == [pd.Timestamp("2020-01-01 10:00Z")] * 2

    def test_a_name_of_several_zones_is_text(self):
        with pytest.warns(XPCWarning, match="CST' was read as text"):
            assert values(read("at\n2020-01-01 10:00 CST\n")["at"]) == ["2020-01-01 10:00 CST"]


@pytest.mark.parametrize("cell", ["2020-01-01 10:00:00+02", "2020-01-01 10:00:00 EST"])
def test_a_fill_has_the_zone_of_its_column(command, cell):
    Path("t.csv").write_text("n,at\n" + f"1,{cell}\n" * 5 + "1,\n")
    assert command("impute", "t.csv")[1] == "n,at\n" + f"1,{cell}\n" * 6


@pytest.mark.parametrize(
    ("text", "notes"),
    [
        ("a,b,note\n1,2\n3,4\n5,6,late\n7,8\n", [None, None, "late", None]),
        ("a,b,note\n1,2,late\n3,4\n5,6,late\n", ["late", None, "late"]),
        ("a,b,note\n1,2\n3,4\n", [None, None]),
        ("Report\n\na;b;note\n1,5;2\n3,5;4\n5,5;6;late\n", [None, None, "late"]),
        ("a;b;note\n1,5;2\n3,5;4\n5,5;6;late\n7,5;8;late\n", [None, None, "late", "late"]),
        ("a,b,note\nx,y\nx,z\nx,y,late\nx,y\n", [None, None, "late", None]),
        ("a,b,note\n" + "1,2,late\n" * 300 + "3,4\n5,6\n", ["late"] * 300 + [None, None]),
    ],
    ids=range(7),
)
def test_rows_may_omit_their_empty_last_cells(text, notes):
    with pytest.warns(XPCWarning, match=r"line \d+: .*lack their last cells") as caught:
        found = read(text)
    assert (list(found), values(found.note), len(caught)) == (["a", "b", "note"], notes, 1)


@pytest.mark.parametrize("note", ["Source: a survey", "Source: a survey,,"])
def test_a_note_below_the_table_is_not_taken_for_a_row(note):
    with pytest.raises(InputError, match="line 7"):
        read("id,a,b\n" + "1,2,3\n" * 5 + note)


def test_omitted_cells_are_filled(command):
    Path("t.csv").write_text("a,b\n" + "1,x\n1\n" * 5)
    assert command("impute", "t.csv")[1] == "a,b\n" + "1,x\n" * 10


@pytest.mark.parametrize(
    ("name", "odd"),
    [("Supplier ID", "{}A"), ("Transaction number", "REDACTED"), ("vendorId", "{}/01")],
)
def test_keys_of_which_a_few_are_no_numbers_are_text(name, odd):
    keys = [odd.format(n) if n % 80 == 7 else str(n) for n in range(1000, 1400)]
    assert values(read("\n".join([f"{name},x", *(f"{key},1" for key in keys)]))[name]) == keys


def test_a_few_codes_under_another_name_are_text_with_a_warning():
    keys = [f"{n}-B" if n % 80 == 7 else str(n) for n in range(1000, 1400)]
    with pytest.warns(XPCWarning, match="'1047-B'.* read as text"):
        assert values(read("\n".join(["Supplier", *keys])).Supplier) == keys


def test_losses_are_negative_as_accounts_write_them():
    found = read('a,b,c\n"(1,200.50)",3.25-,(1)\n4.00,5.00,(2)\n')
    assert found.to_dict("list") == {"a": [-1200.5, 4], "b": [-3.25, 5], "c": ["(1)", "(2)"]}


def test_a_spreadsheets_errors_among_numbers_are_missing():
    assert values(read("x\n1.5\n#DIV/0!\n#VALUE!\n2\n").x) == [1.5, None, None, 2]


BODY = "".join(f"p{n},{n % 7},{n % 5}.5,{'ab'[n % 2]}\n" for n in range(30))
HEADER = "who,age,mass,kind\n"


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("Person,,Measured,\n" + HEADER, "line 1 .*groups.*--skip-rows 0"),
        (",Body,Body,Other\n" + HEADER, "line 1 .*groups"),
        ("Report\n\n,2023,,2024\n" + HEADER, "line 3 .*groups.*--skip-rows 2"),
        (HEADER + ",years,kg,\n", "line 2 .*units.*--header-rows 1"),
        (HEADER + "text,[a],%,label\n", "line 2 .*units"),
        (HEADER + ",,kg,\n", "line 2 .*units"),
        (HEADER + "Who?,How old?,How heavy?,Which?\n-,years,kg,-\n", "line [23] .*units"),
    ],
)
def test_rows_around_the_header_are_skipped_and_named(top, message):
    with pytest.warns(XPCWarning, match=message):
        found = read(top + BODY)
    pd.testing.assert_frame_equal(found, read(HEADER + BODY))


def test_a_surveys_second_header_is_skipped_unless_it_is_declared_data():
    text = "id,Tea?,Milk?\n,Answer,Answer\n" + "".join(f"{n},yes,no\n" for n in range(9))
    with pytest.warns(XPCWarning, match="line 2 .*--header-rows 1"):
        assert len(read(text)) == 9
    assert (len(read(text, header_rows=1)), len(read(text, header_rows=2))) == (10, 9)


def test_a_first_row_with_one_slip_is_not_skipped():
    with pytest.raises(InputError, match=r"line 2, column 'age'.*--header-rows 2"):
        read(HEADER + "Ann,unknown,,c\n" + BODY)
