"""Answers that must agree with counting the rows."""

import numpy as np
import pandas as pd
import pytest

import xpc


def fit(table, **options):
    return xpc.AutoCircuit(random_state=0, **options).fit(table)


@pytest.fixture(scope="module")
def churn(published_data):
    return fit(xpc.read_table(published_data / "tables/churn.csv.gz"))


@pytest.mark.parametrize(
    ("given", "share", "tolerance"),
    [
        ("number_customer_service_calls >= 4 and total_day_minutes < 160", 0.88, 0.2),
        ("number_customer_service_calls >= 4 and total_day_minutes > 200", 0.24, 0.1),
        ("international_plan == 'yes' and voice_mail_plan == 'yes'", 0.35, 0.08),
    ],
)
def test_churn_given_two_conditions_is_near_the_observed_share(churn, given, share, tolerance):
    assert churn.probability("churn == 'yes'", given) == pytest.approx(share, abs=tolerance)


def test_a_mean_that_no_row_is_near_comes_with_a_warning(churn):
    given = "total_day_minutes > 340 and number_customer_service_calls > 7"
    with pytest.warns(xpc.XPCWarning, match="a guess"):
        churn.expectation("total_eve_minutes", given)


def test_imputations_keep_the_slope_of_wages_on_education(published_data):
    table = xpc.read_table(published_data / "tables/wages.csv.gz").drop(columns="id")
    full = table.assign(wage=np.log(table.wage))
    shares = np.where(full.columns == "wage", 0.4, 0.2)
    gaps = full.mask(np.random.default_rng(0).random(full.shape) < shares)

    def regress(rows):
        X = pd.get_dummies(rows, drop_first=True).astype(float).assign(one=1.0)
        y = X.pop("wage").to_numpy()
        at, inverse = X.columns.get_loc("education"), np.linalg.inv(X.T @ X)
        slopes = inverse @ (X.to_numpy().T @ y)
        return slopes[at], np.var(y - X.to_numpy() @ slopes) * inverse[at, at]

    tables = xpc.multiple_imputation(gaps, 5, random_state=0)
    slopes, variances = np.transpose([regress(rows) for rows in tables])
    error = np.sqrt(variances.mean() + 1.2 * slopes.var(ddof=1))
    assert slopes.mean() == pytest.approx(0.055, abs=0.008)
    assert abs(slopes.mean() - regress(full)[0]) < 2 * error


@pytest.mark.parametrize(("share", "most"), [(0.003, 0.2), (0.01, 0.06), (0.03, 0.02)])
def test_draws_of_a_rare_label_lie_in_its_range(share, most):
    rng, n = np.random.default_rng(0), 5000
    is_rare = rng.random(n) < share
    table = pd.DataFrame(
        {
            "kind": np.where(is_rare, "rare", rng.choice(list("abc"), n)),
            "x": np.where(is_rare, rng.uniform(500, 600, n), rng.normal(100, 20, n)),
            "y": rng.normal(size=n),
            "z": rng.choice(list("uvw"), n),
        }
    )
    drawn = fit(table).sample(3000, {"kind": "rare"}, random_state=0)
    assert 1 - drawn.x.between(490, 610).mean() < most


def test_draws_lie_in_tight_clusters_and_not_between():
    rng = np.random.default_rng(0)
    centres = rng.uniform(-50, 50, (10, 2))
    places = centres[rng.integers(10, size=3000)] + rng.normal(0, 0.05, (3000, 2))
    drawn = fit(places).sample(5000, random_state=0)
    distances = np.abs(drawn[:, None] - centres).max(axis=2).min(axis=1)
    assert (distances > 0.5).mean() < 0.015


def test_many_ordered_levels_make_a_small_file(tmp_path):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(10_000, 4)) @ rng.normal(size=(4, 17)) + rng.normal(size=(10_000, 17))
    fit((z / z.std(axis=0) * 3 + 7.5).round().clip(0, 15).astype(int)).save(tmp_path / "m.xpc")
    assert (tmp_path / "m.xpc").stat().st_size < 5e6


def test_an_interaction_of_three_columns_agrees_with_counting():
    """The outcome follows the parity of three conditions, so no two of them tell anything."""
    rng, n = np.random.default_rng(0), 4000
    shared = rng.normal(size=(n, 2)) @ rng.normal(size=(2, 5))
    table = pd.DataFrame(shared + rng.normal(0, 0.5, (n, 5)), columns=list("vwxyz"))
    table = table.assign(plan=rng.choice(["a", "b"], n), town=rng.choice(["p", "q"], n))
    is_odd = (table.plan == "a") ^ (table.town == "p") ^ (table.x > 0)
    table["left"] = rng.random(n) < np.where(is_odd, 0.8, 0.15)
    model = fit(table)
    counted = table.groupby(["plan", "town", table.x > 0]).left.mean()
    errors = [
        model.probability({"left": True}, f"plan == {plan} and town == {town} and {side}") - share
        for (plan, town, is_high), share in counted.items()
        for side in ["x > 0" if is_high else "x <= 0"]
    ]
    assert np.abs(errors).max() < 0.13  # ignoring the interaction gives 0.33
