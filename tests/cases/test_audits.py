"""Inputs on which an audit must name the right rows and cells."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

import xpc

pytestmark = pytest.mark.filterwarnings("ignore:Unknown values")


def calls(rows, seed=0):
    rng = np.random.default_rng(seed)
    minutes, has_plan = rng.normal(180, 40, rows).round(1), rng.random(rows) < 0.3
    return pd.DataFrame(
        {
            "minutes": minutes,
            "charge": (0.17 * minutes).round(2),
            "data": (rng.lognormal(3, 0.3, rows) * (1 + has_plan)).round(1),
            "plan": np.where(has_plan, "yes", "no"),
            "stars": rng.integers(1, 6, rows),
        }
    )


def fitted(table):
    return xpc.CircuitOutlierDetector(contamination="auto", random_state=0).fit(table)


@pytest.fixture(scope="module")
def detector():
    return fitted(calls(2500))


@pytest.mark.parametrize("saved", ["detector", "model"])
def test_last_months_model_finds_this_months_gross_errors(saved, detector, command, tmp_path):
    new = calls(2500, 1)
    new.loc[:749, "data"] *= 30
    new.to_csv(tmp_path / "new.csv", index=False)
    (detector if saved == "detector" else detector.estimator_).save(old := tmp_path / "old.xpc")
    _, out, said = command("outliers", tmp_path / "new.csv", "--model", old, "--top", 750)
    top = pd.read_csv(io.StringIO(out))
    assert set(top.row) == set(range(1, 751))
    assert top.reason.str.startswith("data is").all()
    assert top.reason.str.contains(";").mean() < 0.02
    assert (detector.predict(new)[:750] == -1).all()
    assert 750 <= int(said.split(": ")[-1].split()[0]) < 790


def test_python_the_command_and_a_loaded_detector_agree(detector, command, tmp_path):
    calls(2500).to_csv(path := tmp_path / "calls.csv", index=False)
    _, first, _ = command("outliers", path, "--seed", 0, "--save", saved := tmp_path / "d.xpc")
    assert command("outliers", path, "--model", saved)[1] == first
    loaded, new = xpc.load(saved), calls(300, 2).assign(data=lambda rows: rows.data[::-1].values)
    np.testing.assert_array_equal(loaded.score_samples(new), detector.score_samples(new))
    pd.testing.assert_frame_equal(loaded.explain(new), detector.explain(new))
    assert loaded.offset_ == detector.offset_
    top = pd.read_csv(io.StringIO(first))
    scores = detector.score_samples(calls(2500))[top.row - 1]
    np.testing.assert_allclose(top.strangeness, -scores, atol=0.006)


def test_a_saved_detector_holds_no_identifier_and_no_row(tmp_path):
    table = calls(300)[["minutes", "data"]].assign(email=[f"p{i}x@mail.org" for i in range(300)])
    with pytest.warns(xpc.XPCWarning, match="email"):
        fitted(table).save(path := tmp_path / "d.xpc")
    with zipfile.ZipFile(path) as archive:
        assert not any(b"p17x@" in archive.read(name) for name in archive.namelist())
    remoteness = xpc.load(path)._detector.remoteness
    middle, _, spread = remoteness.standard
    steps = (remoteness.large_sets.reshape(-1, 2) * spread + middle)[:, None] - 10 * table.values[
        :, :2
    ]
    assert (np.abs(steps).max(axis=2) < 0.01).any(axis=1).mean() < 0.005


def test_a_label_never_seen_is_flagged(detector):
    rows = calls(20, 3).assign(plan="noo")
    assert (detector.predict(rows) == -1).all()
    assert detector.explain(rows).groupby("row").column.first().tolist() == ["plan"] * 20


@pytest.mark.parametrize("seed", range(3))
def test_a_wild_number_is_the_reason_in_a_small_table(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.normal(100, 5, 40).round(1), "b": rng.choice([*"xyz"], 40)})
    table.loc[5, "a"] = 999999
    cells = fitted(table).explain(table, every_row=True)
    assert cells.query("row == 5").column.tolist() == ["a"]
    assert 90 < cells.query("row == 5").expected.item() < 110
    assert cells.surprise.idxmax() == cells.query("row == 5").index[0]
    assert (cells.value != cells.expected).all()


def orders(rows):
    net, post = np.random.default_rng(0).lognormal([4, 2], 0.5, (rows, 2)).round(2).T
    return pd.DataFrame({"net": net, "post": post, "total": (net + post).round(2)})


def test_a_total_off_its_sum_is_among_the_strangest():
    table = orders(500)
    table.loc[77, "total"] = round(table.total[77] * 1.05, 2)
    detector = fitted(table)
    assert 77 in np.argsort(detector.score_samples(table))[:10]
    cell = detector.explain(table).query("row == 77").iloc[0]
    assert (cell["column"], cell["expected"]) == ("total", pytest.approx(orders(500).total[77]))


def test_the_further_a_new_number_lies_the_stranger_it_is(detector):
    rows = calls(1, 4).loc[[0] * 4].assign(stars=[5, 20, 100, 10_000])
    assert (np.diff(detector.score_samples(rows)) < -1).all()
    assert (np.diff(detector.explain(rows[1:]).query("column == 'stars'").surprise) > 1).all()


@pytest.mark.parametrize("kind", ["exact", "noisy", "few values"])
def test_right_values_just_past_the_range_are_not_suspect(kind):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 100, (2, 2000)).round(1)
    if kind == "few values":
        a, b = rng.binomial(4, 0.5, (2, 2000))
    c = a + b if kind != "noisy" else (2 * a + rng.normal(0, 0.3, 2000)).round(1)
    table = pd.DataFrame({"a": a, "b": b, "c": c})
    is_new = table.c > {"exact": 196, "noisy": 196, "few values": 7}[kind]
    detector = fitted(table[~is_new])
    assert is_new.any()
    assert (detector.predict(table[is_new]) == 1).all()
    assert detector.explain(table[is_new]).query("column == 'c' or surprise > 9").empty


@pytest.mark.parametrize("is_learned", [True, False])
def test_minutes_ten_times_too_large_do_not_blame_the_charge(is_learned, detector):
    table = calls(2500)
    table.loc[9, "minutes"] *= 10
    cells = (fitted(table) if is_learned else detector).explain(table[9:10])
    assert cells.column.tolist() == ["minutes"]
    assert cells.expected[0] == pytest.approx(calls(2500).minutes[9], abs=0.11)


def test_a_word_among_numbers_is_reported(command, tmp_path):
    table = calls(400).astype({"data": object, "stars": object})
    table.loc[0, "data"], table.loc[8, "stars"] = "see note", "five"
    table.to_csv(path := tmp_path / "calls.csv", index=False)
    top = pd.read_csv(io.StringIO(command("outliers", path, "--top", 2, "--seed", 0)[1]))
    assert sorted(top.reason.str.split(",").str[0]) == ["data is see note", "stars is five"]
    for frame in (table, pd.read_csv(path)):
        cells = fitted(frame).explain(frame).nlargest(2, "surprise")
        assert set(cells.value) == {"see note", "five"}


def test_the_page_says_how_a_mean_moved():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(190, 30, (2, 1500)).round(), rng.normal(0, 10, (2, 1500)).round()
    before = pd.DataFrame({"chol": x[0], "ldl": x[0] + noise[0]})
    after = pd.DataFrame({"chol": x[1] + 14, "ldl": x[1][::-1] + noise[1]})
    before["site"], after["site"] = rng.choice([*"abcdefgh"], (2, 1500))
    after.loc[:24, "site"] = "south"
    report = xpc.compare(before, after, random_state=0)
    page, moved = report._repr_html_(), report.columns.moved["chol"]
    assert moved == f"median {before.chol.median():g} -> {after.chol.median():g}"
    assert moved.replace(">", "&gt;") in page
    assert moved in repr(report)
    assert report.columns.reason["chol"] == "the distance is beyond chance"
    assert "south" in report.columns.reason["site"]
    assert report.columns.reason["site"] in page
    pair = page[page.index("The pair in both tables") :]
    assert ">chol</text>" in pair
    assert ">ldl</text>" in pair
