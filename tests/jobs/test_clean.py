import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import xpc
from xpc.model.scores import score_cells
from xpc.model.variations import Variations

TOWNS = {"Aberdeen": "Scotland", "Cardiff": "Wales", "Leeds": "England", "Bristol": "England"}


def sales(rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    town, minutes = rng.choice(list(TOWNS), rows), rng.normal(180, 30, rows).round(1)
    height = rng.normal(170, 9, rows)
    return pd.DataFrame(
        {
            "town": town,
            "land": [TOWNS[name] for name in town],
            "minutes": minutes,
            "charge": (0.17 * minutes).round(2),
            "height": height.round().astype(int),
            "weight": (height - 100 + rng.normal(0, 4, rows)).round(1),
            "stars": rng.integers(1, 6, rows),
        }
    )


def spoiled(table):
    """The table with one slip of each kind, and what `clean` is to say of them."""
    dirty = table.astype({"weight": object})
    slips = [
        (3, "town", table.town[3][:2] + table.town[3][3:], table.town[3], "typo"),
        (10, "land", table.land[10].upper(), table.land[10], "case"),
        (20, "minutes", round(table.minutes[20] * 10), table.minutes[20], "unit"),
        (30, "height", -999, None, "sentinel"),
        (40, "weight", "ask again", None, "word"),
        (50, "height", -table.height[50], table.height[50], "sign"),
        (60, "stars", 987654, None, "wild"),
    ]
    for row, name, value, _, _ in slips:
        dirty.loc[row, name] = value
    return dirty, slips


def test_each_kind_of_slip_is_named_and_nothing_else_changes():
    dirty, slips = spoiled(table := sales())
    dirty.loc[70, "weight"] = None
    before, result = dirty.copy(), xpc.clean(dirty, random_state=0)
    changes = result.changes
    assert list(changes) == ["row", "column", "value", "repaired", "probability", "kind"]
    assert list(map(tuple, changes.drop(columns="probability").to_numpy())) == slips
    assert changes.probability.between(0.9, 1).all()
    table = table.astype({"height": "Int64", "stars": "Int64", "weight": object})
    for row, name in [(30, "height"), (40, "weight"), (60, "stars"), (70, "weight")]:
        table.loc[row, name] = None
    pd.testing.assert_frame_equal(result.table.fillna({"weight": 0}), table.fillna({"weight": 0}))
    pd.testing.assert_frame_equal(dirty, before)
    assert repr(result).startswith("Mended 4 cells, and emptied 3")


def test_a_sound_table_and_its_own_codes_stay_as_they_are():
    table, rng = sales(), np.random.default_rng(1)
    table["debt"] = np.where(rng.random(1200) < 0.2, -1, rng.lognormal(5, 1.5, 1200).round())
    table["grade"] = rng.choice(["SI1", "SI2", "I1", "A", "a"], 1200, p=[0.4, 0.3, 0.03, 0.17, 0.1])
    result = xpc.clean(table, random_state=0)
    assert result.changes.empty
    pd.testing.assert_frame_equal(result.table, table)


def test_probabilities_are_kept_on_many_slips():
    table, rng = sales(3000), np.random.default_rng(2)
    dirty = table.copy()
    for name in ("minutes", "height", "weight", "stars"):
        rows = rng.choice(3000, 60, False)
        dirty.loc[rows[:30], name] *= 10
        dirty.loc[rows[30:], name] = 9999
    dirty.loc[rng.choice(np.flatnonzero(table.town == "Cardiff"), 25, False), "town"] = "Cardif"
    changes = xpc.clean(dirty, random_state=0).changes
    true = np.array([table.at[cell.row, cell.column] for cell in changes.itertuples()], object)
    is_right = (changes.value != true) & (changes.repaired.isna() | (changes.repaired == true))
    assert is_right.mean() > 0.98
    assert len(changes) > 0.97 * (dirty != table).sum().sum()
    assert changes.query("column == 'minutes'").repaired.notna().mean() > 0.9  # from the charge


def test_a_reference_shows_slips_that_have_become_the_habit():
    new = sales(300, 1)
    dirty = new.assign(
        height=new.height * np.where(new.index < 150, 10, 1), town=new.town.str.upper()
    )
    result = xpc.clean(dirty[dirty.columns[::-1]], reference=sales(), random_state=0)
    pd.testing.assert_frame_equal(result.table[new.columns], new)
    with pytest.raises(xpc.XPCError, match=r"reference.*lacks the columns 'stars'"):
        xpc.clean(new, reference=sales().drop(columns="stars"))


@pytest.mark.parametrize("kind", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.to_numpy])
def test_a_table_comes_back_in_its_kind(kind):
    table = sales(300)[["height", "weight", "stars"]].astype(float)
    dirty = table.copy()
    dirty.loc[5, "height"] *= 100
    dirty.loc[6, "weight"], table.loc[6, "weight"] = -999, np.nan
    mended = xpc.clean(given := kind(dirty), random_state=0).table
    assert type(mended) is type(given)
    values = mended.to_pandas() if hasattr(mended, "to_pandas") else mended
    np.testing.assert_array_equal(values, table)


def test_the_command_keeps_every_other_cell_as_it_was_spelled(command, tmp_path):
    dirty, slips = spoiled(sales())
    text = dirty.assign(key=[f"{i:05}" for i in range(1200)], weight=dirty.weight.map(str))
    text["weight"] = text.weight.str.replace(".", ",")
    text.to_csv(path := tmp_path / "in.csv", sep=";", decimal=",", index=False, float_format="%.3f")
    status, out, said = command("clean", path, "--seed", 0, "--changes", tmp_path / "changes.csv")
    lines = zip(path.read_text().splitlines(), out.splitlines(), strict=True)
    changed = {at - 1: new.split(";") for at, (old, new) in enumerate(lines) if old != new}
    assert (status, list(changed)) == (0, [slip[0] for slip in slips])
    assert changed[20][2] == f"{sales().minutes[20]:.3f}".replace(".", ",")
    assert changed[40][5] == ""
    assert "Mended 4 cells" in said
    listed = pd.read_csv(tmp_path / "changes.csv")
    assert (listed.row - 1).tolist() == list(changed)
    assert listed.value[4] == "ask again"
    command("clean", path, "--seed", 0, "-o", tmp_path / "out.parquet")
    again = xpc.read_table(tmp_path / "out.parquet")
    assert again.weight.equals(pd.read_csv(io.StringIO(out), sep=";", decimal=",").weight)


def test_chunks_give_what_one_frame_gives(command, tmp_path):
    dirty, _ = spoiled(sales())
    for at in range(3):
        dirty[400 * at : 400 * at + 400].to_csv(tmp_path / f"part-{at}.csv", index=False)
    out = command("clean", tmp_path / "part-*.csv", "--seed", 0)[1]
    whole = xpc.clean(dirty, random_state=0).table.to_csv(index=False)
    pd.testing.assert_frame_equal(*(pd.read_csv(io.StringIO(text)) for text in (out, whole)))


@pytest.mark.parametrize("flag", ["-o", "--changes"])
def test_the_input_is_never_written_over(flag, command, tmp_path):
    sales(30).to_csv(path := tmp_path / "in.csv", index=False)
    status, _, said = command("clean", path, flag, path)
    assert (status, "also an input" in said) == (2, True)


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_a_tiny_table_is_left_alone(rows):
    table = sales(rows).assign(day=pd.Timestamp("2024-01-31"), empty=np.nan, yes=True)
    assert xpc.clean(table, random_state=0).changes.empty


def test_a_bad_confidence_is_refused():
    with pytest.raises(xpc.XPCError, match=r"confidence must be a number from 0.5 to 1"):
        xpc.clean(sales(30), confidence=90)


def test_variations_score_as_whole_rows_do():
    model, rng = (
        xpc.AutoCircuit(effort="fast", random_state=0).fit(sales(400))._model,
        np.random.default_rng(0),
    )
    cells = model.read(sales(40, 1).mask(rng.random((40, 7)) < 0.2)).positions
    rows, columns = rng.integers(40, size=300), rng.integers(7, size=300)
    positions = cells[columns, rng.integers(40, size=300)]
    varied = cells[:, rows]
    varied[columns, np.arange(300)] = positions
    assert not model.binding
    found = Variations(model, cells).scores(rows, columns, positions)
    np.testing.assert_allclose(found, score_cells(model, varied), atol=1e-6)
