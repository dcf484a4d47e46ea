"""Mixed tables, from end to end."""

import io
import json

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from examples import learners, people
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import xpc
from xpc import col

TABLE = people(600)


@pytest.fixture(scope="module")
def model():
    return xpc.XPC(min_samples_leaf=100, random_state=0).fit(TABLE)


@pytest.mark.parametrize("name", learners())
def test_a_mixed_model_integrates_to_one(name):
    model = learners()[name].fit(TABLE[["job", "height"]])
    # Steps grow away from the data, to take in the tails.
    edges = np.concatenate(
        [
            140 - np.geomspace(1e7, 1e-3, 3000),
            np.linspace(140, 210, 40_000),
            210 + np.geomspace(1e-3, 1e7, 3000),
        ]
    )
    grid = pd.DataFrame({"height": (edges[1:] + edges[:-1]) / 2})
    densities = [
        np.exp(model.score_samples(grid.assign(job=job))) for job in model.categories("job")
    ]
    assert np.sum(densities @ np.diff(edges)) == pytest.approx(1, abs=1e-3)


def test_samples_keep_types_and_agree_with_the_marginals(model):
    drawn = model.sample(30_000, random_state=0)
    assert drawn.dtypes.to_dict() == TABLE.dtypes.to_dict()
    assert drawn["age"].between(TABLE["age"].min(), TABLE["age"].max()).all()
    exact = model.marginals(TABLE[:1].mask(np.ones((1, TABLE.shape[1]), bool)))
    for name in ("job", "member"):
        counts = drawn[name].value_counts().reindex(model.categories(name)).to_numpy()
        assert oracle.fits_frequencies(counts, exact[name][0])
    events = {
        "gain == 0": drawn["gain"] == 0,
        "30 < age <= 41": (drawn["age"] > 30) & (drawn["age"] <= 41),
        "height > 171.3 or job = cook": (drawn["height"] > 171.3) | (drawn["job"] == "cook"),
        "`first seen` < 2021-06-01 and member == true": (drawn["first seen"] < "2021-06-01")
        & drawn["member"],
    }
    for event, holds in events.items():
        assert model.probability(event) == pytest.approx(holds.mean(), abs=0.01), event


def test_conditions_on_ranges_and_points(model):
    given = col("height").between(170.5, 172.25) | (col("age") > 60)
    drawn = model.sample(20_000, given, random_state=0)
    assert (drawn["height"].between(170.5, 172.25) | (drawn["age"] > 60)).all()
    assert model.expectation("height", given) == pytest.approx(drawn["height"].mean(), abs=0.3)
    assert model.mutual_information("height", "age", given) > model.mutual_information(
        "height", "age"
    )
    assert model.probability({"height": 171.37}) == 0
    row = TABLE[:1].mask(np.ones((1, TABLE.shape[1]), bool)).assign(height=171.37)
    cook = list(model.categories("job")).index("cook")
    expected = model.predict_proba(row, "job")[0, cook]
    assert model.probability({"job": "cook"}, {"height": 171.37}) == pytest.approx(expected)
    assert (model.sample(9, {"height": 171.37})["height"] == 171.37).all()
    assert isinstance(model.expectation("first seen"), pd.Timestamp)
    with pytest.raises(xpc.XPCError, match=r"no column 'hieght'.*'height'"):
        model.probability({"hieght": 3})


def test_entropy_of_a_mixed_model_is_the_mean_surprise(model):
    assert model.entropy() == pytest.approx(
        -model.score(model.sample(50_000, random_state=0)), abs=0.05
    )


@pytest.mark.parametrize("method", ["best", "sample", "most_likely"])
def test_filling_keeps_everything_else(model, method):
    rows = TABLE.iloc[::-2, ::-1].assign(note="=1+1")
    filled = model.most_likely(rows) if method == "most_likely" else model.impute(rows, method, 0)
    assert rows.isna().any(axis=None)
    assert not filled.isna().any(axis=None)
    pd.testing.assert_frame_equal(filled.where(rows.notna()), rows)


def test_imputation_uses_the_other_columns(model):
    truth = people(600, seed=1).dropna()
    filled = model.impute(truth.assign(height=np.nan))
    assert (filled["height"] - truth["height"]).std() < 0.8 * truth["height"].std()


def test_training_with_gaps_recovers_the_distribution():
    full = people(6000, gaps=0)[["job", "member"]]
    # Whether a cell is missing depends on the other cell, so dropping rows would mislead.
    rows = full.assign(job=full["job"].mask(full["member"] & (np.arange(6000) % 4 > 0)))
    found = xpc.ChowLiuTree().fit(rows).probability({"job": "cook"})
    assert found == pytest.approx((full["job"] == "cook").mean(), abs=0.015)
    assert abs((rows["job"].dropna() == "cook").mean() - found) > 0.05


def test_polars_in_gives_polars_out_also_after_loading(tmp_path):
    frame = pl.from_pandas(TABLE)
    xpc.ChowLiuTree().fit(frame).save(tmp_path / "m.xpc")
    loaded = xpc.load(tmp_path / "m.xpc")
    assert loaded.sample(3).schema == loaded.impute(frame).schema == frame.schema
    np.testing.assert_allclose(
        loaded.score_samples(frame), xpc.ChowLiuTree().fit(TABLE).score_samples(TABLE)
    )


def test_an_identifier_is_left_out_and_passes_through():
    rows = TABLE.assign(customer=[f"C{n}" for n in range(600)])
    with pytest.warns(xpc.XPCWarning, match="'customer'"):
        model = xpc.ChowLiuTree().fit(rows)
    assert model.impute(rows)["customer"].equals(rows["customer"])
    core = xpc.coreset(model, rows, 20, random_state=0)
    pd.testing.assert_frame_equal(core.rows, rows.iloc[core.indices])


def test_a_gap_is_never_a_value():
    assert xpc.XPC().fit([[1], [np.nan], [3]]).categories(0).tolist() == [1, 3]


def test_a_constant_column_fits_scores_and_samples():
    model = xpc.XPC().fit(np.zeros((100, 1)))
    assert -12 < model.score([[1]]) < -6
    assert model.sample(100, random_state=0).mean() < 0.05


@pytest.mark.parametrize(("train", "unknown"), [(["a", "b"] * 9, "c"), ([0, 1] * 9, 0.5)])
def test_an_unknown_value_follows_handle_unknown(train, unknown):
    model, rows = (
        xpc.ChowLiuTree().fit(pd.DataFrame({"x": train})),
        pd.DataFrame({"x": [unknown] * 3}),
    )
    with pytest.warns(xpc.XPCWarning, match="column 'x'") as caught:
        assert -20 < model.score(rows) < np.log(1 / 18)
    assert len(caught) == 1
    with pytest.warns(xpc.XPCWarning, match="missing"):
        assert model.set_params(handle_unknown="missing").score(rows) == pytest.approx(0)
    with pytest.raises(xpc.XPCError, match="column 'x'"):
        model.set_params(handle_unknown="error").score(rows)


def test_further_out_of_range_scores_lower_and_finite(model):
    scores = model.score_samples(TABLE.iloc[[0] * 4].assign(height=[230, 300, 1e6, 1e300]))
    assert np.isfinite(scores).all()
    assert np.all(np.diff(scores) < 0)


def test_the_classifier_works_in_a_grid_search():
    rows = TABLE.dropna(subset="job")
    grid = {"estimator__min_samples_leaf": [50, 500]}
    search = GridSearchCV(xpc.CircuitClassifier(xpc.XPC(), random_state=0), grid, cv=2)
    search.fit(rows.drop(columns="job"), rows["job"])
    assert search.best_score_ > rows["job"].value_counts(normalize=True).max() + 0.2


def test_the_imputer_works_in_a_pipeline():
    rows, labels = TABLE[["age", "height"]].astype(float), TABLE["member"]
    pipeline = make_pipeline(xpc.CircuitImputer(xpc.ChowLiuTree()), LogisticRegression())
    assert pipeline.fit(rows, labels).score(rows, labels) > 0.6
    assert pipeline[0].get_feature_names_out().tolist() == ["age", "height"]


def test_the_detector_flags_a_strange_row():
    detector = xpc.CircuitOutlierDetector(xpc.ChowLiuTree(), contamination=0.1).fit(TABLE)
    assert (detector.predict(TABLE) == -1).mean() == pytest.approx(0.1, abs=0.01)
    assert detector.predict(TABLE.dropna()[:1].assign(height=400.0)) == [-1]


def test_the_commands_on_a_mixed_file(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("people.csv", index=False, sep=";")
    assert (
        command("fit", "people.csv", "-o", "m.xpc", "--model", "tree", "--ignore", "GAIN")[0] == 0
    )
    assert "gain        ignored" in command("info", "m.xpc")[1]
    filled = pd.read_csv(io.StringIO(command("impute", "m.xpc", "people.csv")[1]), sep=";")
    assert (filled.shape, filled.drop(columns="gain").isna().any(axis=None)) == (TABLE.shape, False)
    drawn = pd.read_csv(
        io.StringIO(command("sample", "m.xpc", "-n", 7, "--given", "job == cook")[1])
    )
    assert drawn["job"].tolist() == ["cook"] * 7
    asked = command("query", "m.xpc", "age > 40", "--given", "'first seen' >= 2021-01-01")[1]
    expected = xpc.load("m.xpc").probability(col("age") > 40, col("first seen") >= "2021-01-01")
    assert float(asked) == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", ["penguins.csv", "diamonds.csv.gz", "mammography.csv.gz", "adult-train.csv.gz"]
)
def test_published_tables_work_as_they_are(command, published_data, tmp_path, name):
    data, model = published_data / "tables" / name, tmp_path / "m.xpc"
    assert command("fit", data, "-o", model, "--model", "xpc", "--seed", 0)[0] == 0
    assert -60 < json.loads(command("score", model, data, "--json")[1])["mean_log_likelihood"] < 20
    assert command("impute", model, data, "-o", tmp_path / "filled.csv")[0] == 0
    filled = xpc.read_table(tmp_path / "filled.csv")
    assert (filled.shape, filled.isna().any(axis=None)) == (xpc.read_table(data).shape, False)
    assert len(command("sample", model, "-n", 5)[1].splitlines()) in (5, 6)
    if name.startswith("adult"):
        status, _, err = command("score", model, data.with_name("adult-test.csv.gz"))
        assert (status, "column 14 has" in err, "<=50K." in err) == (0, True, True)
