"""Quantiles, distributions, the regressor and multiple imputation."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import xpc


def houses(rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    area, in_town = rng.normal(100, 20, rows), rng.random(rows) < 0.4
    return pd.DataFrame(
        {
            "area": area,
            "place": np.where(in_town, "town", "farm"),
            "rooms": (area / 30 + rng.random(rows)).astype(int),
            "price": 2 * area + 50 * in_town + rng.normal(0, 10, rows),
        }
    )


@pytest.fixture(scope="module")
def model():
    return xpc.AutoCircuit(effort="fast", random_state=0).fit(houses())


def test_quantiles_are_near_the_true_ones_and_cover(model):
    new = houses(1000, 1)
    found = model.predict_quantiles(new, "price")
    truth = (2 * new.area + 50 * (new.place == "town")).to_numpy()[:, None] + 10 * norm.ppf(
        [0.05, 0.5, 0.95]
    )
    assert np.median(np.abs(found - truth)) < 2
    assert 0.87 < new.price.between(found[:, 0], found[:, 2]).mean() < 0.94
    filled = model.impute(new.assign(price=np.nan), "median")
    assert np.array_equal(filled.price, found[:, 1])
    assert set(model.predict_quantiles(new, "rooms").ravel()) <= set(houses().rooms)


@pytest.mark.parametrize("learner", [xpc.ChowLiuTree(), xpc.XPC(leaves="gaussian", random_state=0)])
def test_a_quantile_inverts_the_probability(learner):
    fitted, row = learner.fit(houses()), houses(1, 2)
    given = row.drop(columns="price").iloc[0].to_dict()
    for level, value in zip(
        [0.1, 0.7], fitted.predict_quantiles(row, "price", [0.1, 0.7])[0], strict=True
    ):
        assert fitted.probability(xpc.col("price") <= value, given) == pytest.approx(
            level, abs=1e-6
        )


@pytest.mark.parametrize(
    ("target", "levels", "message"),
    [("place", 0.5, "without an order"), ("price", [5, 95], "from 0 to 1"), ("price", [], "1 to")],
)
def test_bad_quantiles_are_refused(model, target, levels, message):
    with pytest.raises(xpc.XPCError, match=message):
        model.predict_quantiles(houses(3), target, levels)


def test_distributions_and_means_by_group_agree_with_the_rows(model):
    table = houses()
    observed = pd.crosstab(table.rooms, table.place, normalize="index")
    with pytest.warns(xpc.XPCWarning, match="1 of the groups"):  # a size that one house has
        found = model.distribution("place", by="rooms")
    assert (found.index.name, found.columns.name) == ("rooms", "place")
    assert (found - observed).abs().loc[[2, 3, 4]].max().max() < 0.04
    assert found.loc[3, "town"] == pytest.approx(model.probability({"place": "town"}, {"rooms": 3}))
    means = model.expectation("price", "area > 100", by="place")
    assert (means - table.query("area > 100").groupby("place").price.mean()).abs().max() < 2
    bins = model.distribution("price", {"place": "farm"})
    assert bins.sum() == pytest.approx(1)
    assert isinstance(bins.index, pd.IntervalIndex) or isinstance(bins.index[0], pd.Interval)
    assert model.expectation("price", by="area").iloc[2:-2].is_monotonic_increasing
    assert model.expectation("price", "rooms == 3", by=["place", "rooms"]).index.tolist() == [
        ("farm", 3),
        ("town", 3),
    ]


def test_a_frame_may_lack_columns_where_the_caller_says_so(model):
    rows = houses(5, 3)
    some, gaps = rows[["area"]], rows.assign(place=None, rooms=np.nan, price=np.nan)
    with pytest.raises(xpc.XPCError, match="partial=True"):
        model.marginals(some)
    assert np.array_equal(model.score_samples(some, partial=True), model.score_samples(gaps))
    assert np.array_equal(
        model.marginals(some, partial=True)["place"], model.marginals(gaps)["place"]
    )
    found = model.predict_quantiles(some, "price", partial=True)
    assert np.array_equal(found, model.predict_quantiles(gaps, "price"))
    assert model.impute(gaps[["area", "price"]], partial=True).equals(
        model.impute(gaps)[["area", "price"]]
    )


def test_the_regressor_predicts_means_and_quantiles():
    table, new = houses(), houses(500, 1)
    regressor = xpc.CircuitRegressor(xpc.AutoCircuit(effort="fast"), random_state=0)
    regressor.fit(table.drop(columns="price"), table.price)
    assert regressor.score(new.drop(columns="price"), new.price) > 0.94
    low, high = regressor.predict_quantiles(new.drop(columns="price"), [0.25, 0.75]).T
    assert new.price.between(low, high).mean() == pytest.approx(0.5, abs=0.08)


def test_multiple_imputations_carry_the_uncertainty_of_the_parameters():
    """With 30 observed values among 1,000, the filled means must vary as a mean of 30 does."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.integers(2, size=1000), "y": rng.normal(size=1000)})
    table.loc[30:, "y"] = np.nan
    filled = xpc.multiple_imputation(table, 20, estimator=xpc.ChowLiuTree(), random_state=0)
    assert all(own.y[:30].equals(table.y[:30]) and own.y.notna().all() for own in filled)
    assert 0.5 < np.std([own.y.mean() for own in filled]) * np.sqrt(30) < 2


def test_the_commands_predict_and_summarise(model, command, tmp_path):
    model.save(path := tmp_path / "m.xpc")
    (new := houses(4, 5)).drop(columns="price").to_csv(rows := tmp_path / "new.csv", index=False)
    status, out, _ = command("predict", path, rows, "--target", "price", "--quantiles", "0.05,0.95")
    found = pd.read_csv(io.StringIO(out))
    assert (status, list(found)[3:]) == (0, ["predicted price", "price 5%", "price 95%"])
    np.testing.assert_allclose(
        found.iloc[:, 4:], model.predict_quantiles(new, "price", [0.05, 0.95])
    )
    _, out, _ = command("predict", path, rows, "--target", "place", "--partial")
    assert list(pd.read_csv(io.StringIO(out)))[3:] == ["predicted place", "probability"]
    _, out, _ = command("query", path, "--mean", "price", "--by", "place")
    means = pd.read_csv(io.StringIO(out), index_col=0).price
    np.testing.assert_allclose(means, model.expectation("price", by="place"))
    _, out, _ = command("query", path, "--distribution", "place", "--given", "price > 250")
    assert pd.read_csv(io.StringIO(out), index_col=0).probability["town"] > 0.6
    assert command("query", path, "rooms == 3", "--by", "place")[0] == 2
    _, out, _ = command("info", path)
    assert "4,000" in out
    assert "area and price" in out
    assert "4,000 rows" in repr(model)
