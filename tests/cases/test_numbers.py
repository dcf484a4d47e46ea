"""Numbers and labels on which a learned model must agree with its rows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import xpc


def fit(table, **options):
    return xpc.AutoCircuit(random_state=0, **{"effort": "fast"} | options).fit(table)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_prices_keep_two_decimals(rng):
    size = rng.lognormal(size=2000)
    table = pd.DataFrame({"size": size, "price": (20 * size + rng.gamma(3, size=2000)).round(2)})
    model, gaps = fit(table), table[:300].assign(price=np.nan)
    fills = [model.impute(gaps, how, random_state=0) for how in ("best", "median", "sample")]
    for rows in (model.sample(2000, random_state=0), *fills):
        assert (rows.price == rows.price.round(2)).all()


@pytest.mark.parametrize("effort", ["fast", "default"])
def test_no_sample_puts_a_town_in_another_land(rng, effort):
    town = rng.integers(200, size=4000)
    table = pd.DataFrame({"town": town.astype(str), "land": np.array(list("abcdefgh"))[town % 8]})
    if effort == "fast":
        table["size"] = rng.normal(10 * rng.integers(4, size=4000))
    drawn = fit(table, effort=effort).sample(5000, random_state=0)
    assert (drawn.land == np.array(list("abcdefgh"))[drawn.town.astype(int) % 8]).all()
    assert drawn.town.nunique() == 200


def test_a_range_follows_its_label(rng):
    kind = rng.integers(3, size=3000)
    lows = np.array([1, 10, 1000])
    table = pd.DataFrame(
        {"kind": np.array(list("abc"))[kind], "size": lows[kind] * rng.uniform(1, 2, 3000)}
    )
    drawn = fit(table).sample(9000, random_state=0)
    ratios = drawn["size"] / drawn.kind.map(dict(zip("abc", lows, strict=True)))
    assert (~ratios.between(1, 2)).groupby(drawn.kind).mean().max() < 0.02


@pytest.mark.parametrize(
    "learner", [xpc.AutoCircuit(effort="fast", random_state=0), xpc.ChowLiuTree()]
)
@pytest.mark.parametrize("decimals", [0, 12])
def test_a_sentinel_does_not_ruin_the_fills(rng, learner, decimals):
    level = rng.normal(size=2000)
    table = pd.DataFrame(
        {"level": level, "amount": rng.lognormal(5 + level / 2, 0.3).round(decimals)}
    )
    truth, table.loc[7, "amount"] = table.amount.copy(), 999_999_999
    filled = learner.fit(table).impute(table.assign(amount=np.nan)).amount
    assert filled.max() < 2 * truth.max()
    assert np.sqrt(((filled - truth) ** 2).mean()) < 0.75 * truth.std()


def test_clarity_given_colour_is_the_observed_share(published_data):
    table = xpc.read_table(next(published_data.glob("tables/diamonds*")))
    found = fit(table, effort="default").probability({"clarity": "SI2"}, {"color": "J"})
    assert found == pytest.approx(0.17, abs=0.025)


def test_each_of_500_labels_has_its_own_dependence(rng):
    shop, chances = rng.integers(500, size=25_000), rng.choice([0.05, 0.95], 500)
    table = pd.DataFrame({"shop": shop.astype(str), "late": rng.random(25_000) < chances[shop]})
    model = fit(table)
    found = model.predict_proba(pd.DataFrame({"shop": np.arange(500).astype(str)}), "late")[:, 1]
    assert np.abs(found - chances).mean() < 0.08
    assert model.probability({"late": True}, {"shop": "499"}) == pytest.approx(found[499])


def test_marginals_of_many_labels_take_little_memory(rng):
    item = np.arange(30_000) % 10_000
    table = pd.DataFrame({"item": item.astype(str), "weight": rng.normal(item % 5, 0.1)})
    model = fit(table)
    tracemalloc.start()
    shares = model.marginals(table[:3].assign(item=None))["item"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8
    assert shares[0][model.categories("item").astype(int) % 5 == 0].sum() > 0.8  # chance is 0.2


def test_a_tight_relation_is_kept_within_bins(rng):
    a, b = rng.normal(size=(2, 3000))
    table = pd.DataFrame({"a": a, "b": b, "total": a + b + rng.normal(0, 0.01, 3000)})
    model = fit(table)
    drawn = model.sample(2000, random_state=0)
    assert (drawn.total - drawn.a - drawn.b).abs().median() < 0.03
    assert (model.impute(table.assign(total=np.nan)).total - table.total).abs().median() < 0.02


def test_dates_depend_on_numbers_and_stay_days(rng):
    days = rng.integers(1500, size=2000)
    table = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    table["level"] = days + rng.normal(0, 10, 2000)
    filled = fit(table).impute(table.assign(day=table.day.mask(days >= 0))).day
    assert (filled == filled.dt.normalize()).all()
    assert (filled - table.day).abs().median() < pd.Timedelta(days=10)


def test_counts_keep_their_bound(rng):
    counts = rng.geometric(0.05, 4000) - 1
    model = fit(pd.DataFrame({"count": counts, "other": rng.normal(size=4000)}))
    assert model.probability("count < 0") < 0.005
    assert model.probability("count == 0") == pytest.approx(0.05, abs=0.015)


def test_a_given_number_beyond_a_float_is_matched_in_a_wide_column(rng):
    table = pd.DataFrame({"key": rng.integers(2**62, size=500), "x": rng.normal(size=500)})
    wanted = 2**61 + 1
    drawn = fit(table, column_types={"key": "numeric"}).sample(3, {"key": wanted}, random_state=0)
    assert drawn.key.tolist() == [wanted] * 3


def test_export_falls_back_on_bins_and_says_so(rng, tmp_path):
    a = rng.normal(size=1000)
    table = pd.DataFrame({"a": a, "b": a + rng.normal(0, 0.3, 1000), "high": a > 0.5})
    model = fit(table)
    with pytest.warns(xpc.XPCWarning) as caught:
        model.export(tmp_path / "m.jpc")
    assert "cannot hold Gaussian leaves" in str(caught[0].message)
    found = xpc.load(tmp_path / "m.jpc").probability({2: 1})
    assert found == pytest.approx(model.probability({"high": True}), abs=0.01)


def test_the_paper_learners_take_gaussian_leaves(rng):
    a = rng.normal(size=2000)
    table = pd.DataFrame({"a": a, "b": a**3 + rng.normal(0, 0.01, 2000)}).mask(
        rng.random((2000, 2)) < 0.1
    )
    for learner in (xpc.XPC(random_state=0), xpc.EXPC(n_estimators=3, random_state=0)):
        binned = learner.fit(table[:1500]).score(table[1500:])
        assert (
            learner.set_params(leaves="gaussian").fit(table[:1500]).score(table[1500:])
            > binned + 0.3
        )
