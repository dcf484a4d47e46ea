"""Rules, calendars and cells that do not apply hold in every job alike."""

import numpy as np
import pandas as pd
import pytest

import xpc

LEARNERS = [xpc.ChowLiuTree(), xpc.AutoCircuit(effort="fast", random_state=0)]
MINUTE, START = pd.Timedelta(minutes=1), pd.Timestamp("2020-01-01")


@pytest.fixture(params=LEARNERS, ids=lambda learner: type(learner).__name__)
def fit(request):
    return request.param.__sklearn_clone__().fit


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def without(table, *columns):
    return table.assign(**{name: table[name].mask(np.ones(len(table), bool)) for name in columns})


def outputs(model, real, *columns):
    """Draws, and every kind of fill of these columns."""
    rows = without(real[:300], *columns)
    yield from (model.sample(2000, random_state=0), model.synthesize(2000, random_state=0))
    yield from (model.impute(rows, how, random_state=0) for how in ("best", "median", "sample"))
    yield model.most_likely(rows[:20], approximate=True)


def orders(rng, n=2000):
    ordered = START + pd.to_timedelta(rng.integers(5 * 365 * 1440, size=n), "min")
    is_fast = rng.random(n) < 0.5
    minutes = np.where(is_fast, rng.integers(5, 60, n), rng.integers(60, 240, n))
    return pd.DataFrame({"ordered": ordered, "packed": ordered + minutes * MINUTE, "fast": is_fast})


def invoices(rng, n=2000):
    net, post = rng.lognormal(3, 0.5, n).round(2), rng.uniform(2, 9, n).round(2)
    return pd.DataFrame({"net": net, "post": post, "total": (net + post).round(2)})


@pytest.mark.parametrize("missing", [["packed"], ["ordered"], ["ordered", "packed"]], ids=str)
def test_fills_keep_the_duration_of_an_ordered_pair(fit, rng, missing):
    model = fit(real := orders(rng))
    assert model.rules_ == ["ordered <= packed"]
    for made in outputs(model, real, *missing):
        minutes = (made["packed"] - made["ordered"]) / MINUTE
        assert minutes.between(5, 239).all()
        assert ((minutes < 66) == made["fast"]).mean() > 0.85
    assert model.probability("ordered > 2022-06-01 and packed < 2022-06-01") == 0


def test_fills_follow_a_start_beyond_the_range_seen(fit, rng):
    later = (real := orders(rng)).assign(ordered=real["ordered"] + pd.Timedelta(days=4000))
    filled = fit(real).impute(without(later, "packed"))
    assert ((filled["packed"] - filled["ordered"]) / MINUTE).between(5, 239).all()


def test_quantiles_of_an_end_lie_after_its_start(fit, rng):
    model = fit((real := orders(rng))[:1500])
    rows = real[1500:]
    low, high = model.predict_quantiles(rows, "packed", [0.05, 0.95]).T
    assert (low > rows["ordered"]).all()
    assert rows["packed"].between(low, high).mean() == pytest.approx(0.9, abs=0.05)
    low, high = model.predict_quantiles(rows, "ordered", [0.05, 0.95]).T
    assert (high < rows["packed"]).all()
    assert rows["ordered"].between(low, high).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    "missing", [["net", "post"], ["net", "total"], ["post", "total"], ["net"]], ids=str
)
def test_fills_add_up(fit, rng, missing):
    model = fit(real := invoices(rng))
    assert model.rules_ == ["total = net + post"]
    for made in outputs(model, real, *missing):
        np.testing.assert_allclose(made["total"], made["net"] + made["post"], atol=1e-9)
        assert (made >= 0).all(axis=None)


def test_events_on_a_total_agree_with_the_rows(fit, rng):
    model = fit(real := invoices(rng))
    assert model.probability("total > 30") == pytest.approx((real["total"] > 30).mean(), abs=0.02)
    assert model.probability("total > 30") + model.probability("total <= 30") == pytest.approx(1)
    assert model.probability("total < 20 and net > 20") == 0
    assert model.probability("net < 18.01", given="total == 20") == 1
    assert model.expectation("total") == pytest.approx(real["total"].mean(), rel=0.02)
    near = real["post"][real["total"].between(11, 13)].mean()
    assert model.expectation("post", given="total == 12") == pytest.approx(near, abs=0.6)
    drawn = model.sample(500, given="total == 12 and post > 3", random_state=0)
    assert np.allclose(drawn["net"] + drawn["post"], 12)
    assert drawn["post"].min() > 3
    assert drawn["post"].nunique() > 200


def test_one_wrong_row_cancels_nothing_and_scores_as_strange(fit, rng):
    real = invoices(rng).join(orders(rng))
    real.loc[7, "total"] += 3
    real.loc[9, ["ordered", "packed"]] = real.loc[9, ["packed", "ordered"]].to_numpy()
    model = fit(real)
    assert model.rules_ == ["ordered <= packed", "total = net + post"]
    scores = model.score_samples(real)
    assert scores[[7, 9]].max() < np.quantile(scores, 0.005)
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("rows", [99, 50])
def test_rules_are_found_in_a_small_table(fit, rng, rows):
    real = invoices(rng, rows).join(orders(rng, rows))
    real = real.assign(
        town=(town := np.arange(rows) % 6).astype(str), land=np.array([*"abcabc"])[town]
    )
    assert set(fit(real).rules_) == {"ordered <= packed", "total = net + post", "town -> land"}


@pytest.mark.parametrize("seed", range(4))
def test_a_term_that_is_nearly_always_zero(seed):
    rng = np.random.default_rng(seed)
    fine = np.where(rng.permutation(2000) < 10, rng.uniform(5, 50, 2000).round(2), 0)
    real = invoices(rng).assign(fine=fine, total=lambda rows: (rows["total"] + fine).round(2))
    model = xpc.ChowLiuTree().fit(real)
    assert model.rules_ == ["total = net + post + fine"]
    made = model.synthesize(random_state=0)
    np.testing.assert_allclose(made["total"], made["net"] + made["post"] + made["fine"], atol=1e-9)


@pytest.mark.parametrize(
    "missing", [["revenue"], ["price"], ["units"], ["units", "price"]], ids=str
)
def test_a_product_is_kept_to_the_cent(fit, rng, missing):
    units, price = rng.integers(1, 21, 2000), rng.lognormal(2, 0.6, 2000).round(2)
    real = pd.DataFrame({"units": units, "price": price, "revenue": (units * price).round(2)})
    model = fit(real)
    assert model.rules_ == ["revenue = units * price"]
    for made in outputs(model, real, *missing):
        np.testing.assert_allclose(made["revenue"], made["units"] * made["price"], atol=0.005)


@pytest.mark.parametrize("missing", ["minutes", "charge"])
def test_a_rate_is_kept_to_the_cent(fit, rng, missing):
    minutes = rng.normal(180, 50, 2000).clip(0).round(1)
    model = fit(real := pd.DataFrame({"minutes": minutes, "charge": (0.17 * minutes).round(2)}))
    assert model.rules_ == ["charge = 0.17 * minutes"]
    for made in outputs(model, real, missing):
        np.testing.assert_allclose(made["charge"], 0.17 * made["minutes"], atol=0.00501)
    assert model.probability("charge > 34") == pytest.approx(
        model.probability("minutes > 200"), abs=1e-12
    )
    assert model.expectation("charge") == pytest.approx(
        0.17 * model.expectation("minutes"), rel=1e-3
    )


def test_ratios_and_copies_are_kept(fit, rng):
    kilos, metres = rng.normal(75, 12, 1000).round(1), rng.normal(1.72, 0.09, 1000).round(2)
    job = rng.choice([*"abcd"], 1000)
    real = pd.DataFrame({"kilos": kilos, "metres": metres, "bmi": (kilos / metres**2).round(1)})
    model = fit(real := real.assign(again=kilos, job=job, same=job))
    assert len(model.rules_) == 4
    for made in outputs(model, real, "bmi", "again", "job", "metres"):
        np.testing.assert_allclose(made["bmi"], made["kilos"] / made["metres"] ** 2, atol=0.35)
        assert made["again"].equals(made["kilos"])
        assert made["job"].equals(made["same"])
    made = model.sample(500, random_state=0)
    np.testing.assert_allclose(made["bmi"], made["kilos"] / made["metres"] ** 2, atol=0.0501)


@pytest.mark.parametrize("values", [8, 200])
@pytest.mark.parametrize("missing", [["low"], ["high"], ["low", "high"]], ids=str)
def test_a_strict_order_has_no_ties(fit, rng, values, missing):
    ends = np.sort(rng.integers(values, size=(2500, 2)), axis=1)
    real = pd.DataFrame(ends[ends[:, 0] < ends[:, 1]], columns=["low", "high"]).astype("Int64")
    model = fit(real)
    assert model.rules_ == ["low < high"]
    for made in outputs(model, real, *missing):
        assert (made["low"] < made["high"]).all()
    assert model.probability("low == 4 and high == 4") == 0


def test_a_time_may_lie_on_its_last_day(fit, rng):
    seen = START + pd.to_timedelta(rng.integers(700 * 86_400, size=1500), "s")
    real = pd.DataFrame(
        {"seen": seen, "left": seen.floor("D") + pd.to_timedelta(rng.poisson(1, 1500), "D")}
    )
    model = fit(real)
    assert model.rules_ == ["seen <= left"]
    for made in outputs(model, real, "left"):
        assert (made["left"] - made["seen"].dt.floor("D")).dt.days.between(0, 8).all()
    for made in outputs(model, real, "seen"):
        assert (made["left"] - made["seen"].dt.floor("D")).dt.days.between(0, 8).all()
    made = model.sample(2000, random_state=0)
    assert (made["left"] < made["seen"]).mean() == pytest.approx(np.exp(-1), abs=0.05)


def test_groups_of_indicators_keep_one_1_each(rng):
    first = rng.integers(5, size=1500)
    labels = [first, (first + rng.integers(2, size=1500)) % 7, *rng.integers(4, size=(4, 1500))]
    groups = [np.eye(column.max() + 1)[column] for column in labels]
    starts = np.cumsum([0, *(group.shape[1] for group in groups[:-1])])
    model = xpc.AutoCircuit(effort="fast", random_state=0).fit(real := np.hstack(groups))
    assert len(model.rules_) == 6
    hidden = np.where(rng.random((200, real.shape[1])) < 0.4, np.nan, real[:200])
    for made in (
        model.sample(2000, random_state=0),
        model.impute(hidden),
        model.impute(hidden, "sample"),
    ):
        assert (np.add.reduceat(made, starts, axis=1) == 1).all()
    assert model.probability({0: 1, 1: 1}) == 0
    assert xpc.ChowLiuTree().fit(real).rules_ == []


@pytest.mark.filterwarnings("ignore:Columns left out", "ignore:pruning keeps")
def test_operations_keep_rules_missing_values_and_identifiers(rng):
    real = invoices(rng).assign(
        id=[f"K{n:05}" for n in range(2000)], x=rng.choice([1, 2, np.nan], 2000)
    )
    model = xpc.XPC(structured=True, random_state=0).fit(real)
    for changed in (model.prune(real), model.multiply(model, approximate=True), model.refit(real)):
        made = changed.synthesize(random_state=0)
        assert changed.rules_ == model.rules_ == ["total = net + post"]
        assert made["id"].str.fullmatch(r"K\d{5}").all()
        assert made["x"].isna().mean() == pytest.approx(1 / 3, abs=0.05)
        np.testing.assert_allclose(made["total"], made["net"] + made["post"], atol=1e-9)


def test_nothing_lies_beyond_a_bound(fit, rng):
    z = rng.normal(size=3000)
    wind = (1.2 + z + rng.normal(0, 0.3, 3000)).clip(0).round(1)
    real = pd.DataFrame(
        {"wind": wind, "damp": (85 + 12 * z).clip(0, 100).round(), "pay": np.exp(z)}
    )
    model = fit(real)
    for event in ("wind < 0", "damp > 100", "pay < 0"):
        assert model.probability(event) == 0
    assert model.probability("wind == 0") == pytest.approx((wind == 0).mean(), abs=0.02)
    assert model.probability("wind >= 0") == pytest.approx(1)
    assert np.isfinite(model.score_samples(real.assign(wind=-1.0))).all()


def test_wind_on_the_published_table(published_data):
    real = xpc.read_table(published_data / "tables/bike.csv.gz")
    assert (
        xpc.AutoCircuit(effort="fast", random_state=0)
        .fit(real)
        .probability("`Wind speed (m/s)` < 0")
        == 0
    )


@pytest.mark.parametrize("zone", [None, "Europe/Rome", "Asia/Kolkata"])
def test_visits_keep_to_office_hours(fit, rng, zone):
    days = rng.choice(pd.bdate_range("2022-01-01", "2023-12-31"), 2000)
    seen = pd.DatetimeIndex(days + pd.to_timedelta(rng.integers(8 * 60, 17 * 60, 2000), "min"))
    real = pd.DataFrame(
        {"seen": seen.tz_localize(zone), "trend": seen.day_of_year + rng.normal(0, 50, 2000)}
    )
    model = fit(real)
    quantiles = pd.DatetimeIndex(model.predict_quantiles(real[:100], "seen").ravel())
    for times in (
        *(pd.DatetimeIndex(made["seen"]) for made in outputs(model, real, "seen")),
        quantiles,
    ):
        assert (times.day_of_week < 5).all()
        assert ((times.hour >= 8) & (times.hour < 17)).all()
    saturday = pd.Timestamp("2023-03-04", tz=zone)
    weekend = xpc.col("seen").between(saturday, saturday + pd.Timedelta(days=2))
    assert model.probability(weekend) < 1e-7
    assert (
        model.score(real.assign(seen=real["seen"] + pd.Timedelta(hours=10)))
        < model.score(real) - 10
    )


def test_payments_keep_to_firsts_of_months(fit, rng):
    real = pd.DataFrame(
        {"due": rng.choice(pd.date_range("2010-01-01", "2023-12-01", freq="MS"), 900)}
    )
    for made in outputs(fit(real := real.assign(x=rng.normal(size=900))), real, "due"):
        assert (made["due"].dt.day == 1).all()


def test_days_written_as_numbers_are_real_days(fit, rng):
    days = START + pd.to_timedelta(rng.integers(1500, size=2000), "D")
    ends = days + pd.to_timedelta(rng.integers(1, 40, 2000), "D")
    real = pd.DataFrame({"day": days.strftime("%Y%m%d"), "end": ends.strftime("%Y%m%d")}).astype(
        "Int64"
    )
    model = fit(real)
    quantiles = pd.DataFrame(model.predict_quantiles(real[:50], "end")[:, 0], columns=["end"])
    for made in (
        *outputs(model, real, "end"),
        *outputs(model, real, "day"),
        quantiles.assign(day=real["day"]),
    ):
        day, end = (pd.to_datetime(made[name].astype(str), format="%Y%m%d") for name in real)
        assert (end - day).dt.days.between(1, 39).all()
    assert model.probability("20210132 <= day <= 20210200") < 1e-6


@pytest.mark.parametrize(("share", "figure"), [(0.97, 500), (0.78, 1000)])
def test_round_figures_are_about_as_many(fit, rng, share, figure):
    exact = rng.lognormal(12, 1, 2000)
    budget = np.where(rng.random(2000) < share, (exact / figure).round() * figure, exact.round())
    model = fit(
        real := pd.DataFrame(
            {"budget": budget, "staff": (exact**0.5 * rng.uniform(1, 2, 2000)).round()}
        )
    )
    drawn = model.impute(without(real, "budget"), "sample", random_state=0)
    for made in (model.sample(3000, random_state=0), model.synthesize(random_state=0), drawn):
        assert (made["budget"] % figure == 0).mean() == pytest.approx(share, abs=0.03)
        assert made["budget"].median() == pytest.approx(real["budget"].median(), rel=0.08)
    assert model.probability("budget == 151000") > 50 * model.probability("budget == 151001")


def test_a_fill_is_a_sentinel_or_an_ordinary_value(fit, rng):
    start = (START + pd.to_timedelta(rng.integers(1500, size=2000), "D")).as_unit("s")
    is_open, z = rng.random(2000) < 0.3, rng.normal(size=2000)
    end = (start + pd.to_timedelta(rng.integers(10, 90, 2000), "D")).as_unit("s")
    end = end.where(~is_open, np.datetime64("9999-12-31", "s"))
    reading = np.where(z > 1, -200, rng.uniform(0.5, 900, 2000).round(1))
    real = pd.DataFrame(
        {"start": start, "end": end, "reading": reading, "z": z + rng.normal(0, 0.5, 2000)}
    )
    model = fit(real := real.assign(active=is_open ^ (rng.random(2000) < 0.2)))
    for made in outputs(model, real, "end", "reading"):
        is_sentinel = made["end"].dt.year == 9999
        assert (made["end"][is_sentinel] == np.datetime64("9999-12-31", "s")).all()
        assert (made["end"] - made["start"])[~is_sentinel].dt.days.between(10, 89).all()
        assert ((made["reading"] == -200) | (made["reading"] >= 0.5)).all()
    filled = model.impute(without(real, "end", "reading"))
    assert ((filled["end"].dt.year == 9999) == is_open).mean() > 0.75
    assert ((filled["reading"] == -200) == (reading == -200)).mean() > 0.87
    assert model.probability("-200 < reading < 0") == 0
    assert model.probability("end > 9000-01-01") == pytest.approx(0.3, abs=0.03)


def deaths(rng, n=2000):
    age = rng.integers(50, 95, n)
    death = (rng.random(n) < (age - 45) / 100).astype(int)
    cause = pd.Series(rng.choice(["heart", "cancer", "lung"], n)).where(death == 1)
    return pd.DataFrame({"age": age, "death": death, "cause": cause})


def test_the_living_have_no_cause_of_death(fit, rng, command, tmp_path):
    model = fit(real := deaths(rng))
    assert model.rules_ == ["cause does not apply if death == 0"]
    assert model.probability("death == 1", given="cause == heart") == 1
    assert model.probability("cause == heart") == pytest.approx(
        (real["cause"] == "heart").mean(), abs=0.02
    )
    assert model.distribution("cause").sum() == pytest.approx(1)
    living = (real["death"] == 0).sum()
    with pytest.warns(xpc.XPCWarning, match=f"{living:,} cells of 'cause' do not apply"):
        filled = model.impute(without(real, "cause"))
    with pytest.warns(xpc.XPCWarning, match="do not apply"):
        made = list(outputs(model, real, "cause", "death"))
    for table in (filled, *made):
        assert (table["cause"].isna() == (table["death"] == 0)).all()
    assert model.impute(real, everywhere=True).notna().all(axis=None)
    assert xpc.CircuitImputer(xpc.ChowLiuTree()).fit_transform(real).notna().all(axis=None)
    model.save(path := tmp_path / "m.xpc")
    real.to_csv(data := tmp_path / "t.csv", index=False)
    assert "do not apply" in command("impute", path, data)[2]
    assert ",\n" not in command("impute", path, data, "--everywhere")[1]


def test_causes_of_death_on_the_published_table(published_data):
    real = xpc.read_table(published_data / "tables/flchain.csv.gz")
    model = xpc.AutoCircuit(effort="fast", random_state=0).fit(real)
    assert model.probability("death == 1", given="chapter == Circulatory") == 1
    with pytest.warns(xpc.XPCWarning, match="do not apply"):
        assert model.impute(real)["chapter"].isna().equals(real["death"] == 0)


@pytest.mark.filterwarnings("ignore:.*do not apply")
@pytest.mark.parametrize("answers", [["yes", "no"], ["yes", "no", "twice"]], ids=str)
def test_an_age_at_moving_tells_of_a_move(fit, rng, answers):
    moved = rng.choice(answers, 1500, p=[0.15, 0.85] if len(answers) == 2 else [0.1, 0.85, 0.05])
    real = pd.DataFrame(
        {"moved": moved, "age": np.where(moved == "no", np.nan, rng.integers(18, 70, 1500))}
    )
    model, movers = fit(real), without(real.dropna(), "moved")
    for how in ("best", "sample"):
        assert "no" not in set(model.impute(movers, how, random_state=0)["moved"])
    assert model.predict_proba(movers, "moved")[:, 0].max() < 1e-4


def test_values_that_are_merely_missing_are_filled(fit, rng):
    real = deaths(rng).assign(cause=rng.choice(["heart", "lung", None], 2000, p=[0.1, 0.1, 0.8]))
    model = fit(real)
    assert model.rules_ == []
    assert model.impute(real).notna().all(axis=None)


def test_a_refit_warns_of_a_broken_order(rng):
    model = xpc.ChowLiuTree().fit(real := orders(rng, 600))
    assert model.refit(real[:300]).rules_ == ["ordered <= packed"]
    swapped = real.assign(ordered=real["packed"], packed=real["ordered"])
    with pytest.warns(xpc.XPCWarning, match="break 'ordered <= packed'") as caught:
        assert model.refit(swapped).rules_ == []
    assert [warning.filename for warning in caught] == [__file__]


def test_a_refit_warns_of_cells_that_now_apply(rng):
    real = pd.DataFrame({"status": rng.choice(["open", "sent"], 600), "days": rng.random(600)})
    model = xpc.ChowLiuTree().fit(real.assign(days=real.days.where(real.status == "sent")))
    with pytest.warns(xpc.XPCWarning, match="days does not apply.*no longer"):
        assert model.refit(real).rules_ == []


def test_export_points_to_categories_only_for_columns(rng, tmp_path):
    model = xpc.ChowLiuTree().fit(orders(rng, 600))
    with pytest.warns(xpc.XPCWarning) as caught:
        model.export(tmp_path / "a.jpc")
    _, of_columns, of_latent = (str(warning.message) for warning in caught)
    assert ("categories" in of_columns, "packed - ordered" in of_columns) == (True, False)
    assert ("categories" in of_latent, "packed - ordered" in of_latent) == (False, True)
