import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import xpc


def parcels(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    side, is_dense = rng.lognormal(3, 0.4, rows), rng.random(rows) < 0.5
    weight = side**3 * np.where(is_dense, 8e-3, 1e-3) * rng.lognormal(0, 0.05, rows)
    return pd.DataFrame(
        {
            "side": side.round(1),
            "weight": weight.round(2),
            "stuff": np.where(is_dense, "steel", "wood"),
            "price": (5 + weight / 10 + rng.gamma(4, 0.2, rows)).round(2),
        }
    )


@pytest.fixture(scope="module")
def spoiled():
    table = parcels()
    table.loc[10, "weight"] *= 10
    table.loc[20, "price"] *= -1
    table.loc[30, "stuff"] = {"steel": "wood", "wood": "steel"}[table.stuff[30]]
    return table, xpc.CircuitOutlierDetector(contamination="auto", random_state=0).fit(table)


def test_one_wrong_cell_puts_its_row_at_the_top_and_is_named(spoiled):
    table, detector = spoiled
    assert {10, 20, 30} <= set(np.argsort(detector.score_samples(table))[:30])
    found = detector.explain(table)
    assert list(found) == ["row", "column", "value", "surprise", "expected", "low", "high"]
    assert found.equals(found.sort_values(["row", "surprise"], ascending=[True, False]))
    first, truth = found.groupby("row").first(), parcels()
    assert first.column[[10, 20]].tolist() == ["weight", "price"]
    assert first.value[10] == table.weight[10]
    assert first.low[10] <= first.expected[10] <= first.high[10]
    assert first.expected[10] == pytest.approx(truth.weight[10], rel=0.25)
    label = found.query("row == 30 and column == 'stuff'")
    assert label.expected.tolist() == [truth.stuff[30]]
    assert found.row.nunique() < 0.05 * len(table)


def test_gaps_make_no_row_strange_and_a_new_label_does(spoiled):
    table, detector = spoiled
    gaps = parcels(300, 1).mask(np.random.default_rng(0).random((300, 4)) < 0.3)
    assert (detector.predict(gaps) == -1).mean() < 0.05
    with pytest.warns(xpc.XPCWarning, match="Unknown values"):
        found = detector.explain(table[:1].assign(stuff="lead"))
    assert found[["column", "value"]].to_numpy().tolist() == [["stuff", "lead"]]
    assert detector.explain(table[100:101]).empty


def test_a_long_table_is_scored_in_blocks_as_its_rows_are_alone():
    table = parcels(120_000)
    table.loc[[10, 110_000], "weight"] *= 10
    detector = xpc.CircuitOutlierDetector(contamination="auto", random_state=0).fit(table)
    table.loc[[5, 60_000], "stuff"] = "lead"
    with pytest.warns(xpc.XPCWarning, match="Unknown values") as said:
        scores = detector.score_samples(table)
    assert len(said) == 1
    assert (scores[[5, 10, 60_000, 110_000]] < np.quantile(scores, 0.01)).all()
    np.testing.assert_allclose(scores[99_000:], detector.score_samples(table[99_000:]), atol=1e-3)


@pytest.mark.parametrize("columns", [4, 80])
def test_a_cluster_of_outliers_is_not_learned(columns):
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(970, columns)), rng.normal(3.5, 0.1, (30, columns))])
    detector = xpc.CircuitOutlierDetector(random_state=0).fit(rows)
    assert roc_auc_score(np.arange(1000) >= 970, -detector.score_samples(rows)) > 0.95
    assert (detector.predict(rows) == -1).mean() == pytest.approx(0.05, abs=0.002)


def test_auto_flags_what_stands_apart_and_little_else():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(950, 3)), rng.normal(size=(50, 3)) * 30])
    detector = xpc.CircuitOutlierDetector(contamination="auto", random_state=0)
    flags = detector.fit_predict(rows) == -1
    assert flags[950:].mean() > 0.9
    assert flags[:950].mean() < 0.02
    assert (detector.fit_predict(rows[:950]) == -1).mean() < 0.01


def test_the_command_lists_the_strangest_rows_with_reasons(spoiled, command, tmp_path):
    spoiled[0].to_csv(path := tmp_path / "parcels.csv", index=False, sep=";", float_format="%.3f")
    status, _, _ = command("outliers", path, "--top", 30, "--seed", 0, "-o", tmp_path / "top.csv")
    top = pd.read_csv(tmp_path / "top.csv", sep=";", dtype={"weight": str})
    assert (status, len(top)) == (0, 30)
    assert top.strangeness.is_monotonic_decreasing
    found = top.set_index("row").loc[11]
    assert found.weight == f"{spoiled[0].weight[10]:.3f}"
    assert found.reason.startswith("weight is")
    xpc.ChowLiuTree().fit(parcels()).save(tmp_path / "m.xpc")
    status, out, _ = command("outliers", path, "--model", tmp_path / "m.xpc", "--top", 5)
    assert (status, len(out.splitlines())) == (0, 6)


def test_a_cell_is_not_expected_from_what_is_computed_from_it():
    rng = np.random.default_rng(0)
    minutes = np.append(6.0, rng.normal(180, 20, 600).round(1))
    table = pd.DataFrame({"minutes": minutes, "charge": (0.17 * minutes).round(2)})
    table["calls"] = rng.poisson(90, 601)
    found = xpc.CircuitOutlierDetector(random_state=0).fit(table).explain(table[:1]).iloc[0]
    assert found["column"] == "minutes"
    assert 130 < found["low"] < found["expected"] < found["high"] < 230
