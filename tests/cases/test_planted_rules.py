"""Random rules in random tables: all jobs agree with them, with each other and with an oracle."""

import itertools

import numpy as np
import pandas as pd
import pytest

import xpc
from xpc import col

pytestmark = pytest.mark.filterwarnings("ignore:.*do not apply", "ignore:pruning keeps")
ROWS = 900


def a_sum(rng, z):
    a, b = (np.exp(z / 3 + rng.normal(3, 0.4, ROWS)).round(2) for _ in "ab")
    times = int(rng.integers(1, 4))
    return {
        "a": a,
        "b": b,
        "total": (a + times * b).round(2),
    }, f"abs(a + {times} * b - total) < 1e-6"


def a_product(rng, z):
    units, price = rng.integers(1, 9, ROWS), np.exp(z / 3 + rng.normal(2, 0.4, ROWS)).round(2)
    columns = {"units": units, "price": price, "paid": (units * price).round(2)}
    return columns, "abs(units * price - paid) < 0.006"


def a_rate(rng, z):
    used, rate = (200 + 30 * z + rng.normal(0, 30, ROWS)).round(1), rng.integers(11, 99) / 100
    return {"used": used, "fee": (rate * used).round(2)}, f"abs({rate} * used - fee) < 0.06"


def an_order(rng, z):
    start = rng.integers(10_000, 90_000, ROWS)
    length = np.exp(z / 2 + rng.normal(4, 0.5, ROWS)).round() + 1
    return {"start": start, "stop": start + length}, "start < stop"


def a_look_up(rng, z):
    town = (3 * z + rng.normal(0, 2, ROWS)).round().clip(-5, 5).astype(int) + 5
    lands = rng.permutation(np.arange(11) % 3)
    check = " | ".join(f"(town == 't{at}') & (land == 'L{land}')" for at, land in enumerate(lands))
    return {"town": [f"t{at}" for at in town], "land": [f"L{at}" for at in lands[town]]}, check


def an_absence(rng, z):
    has = z + rng.normal(size=ROWS) > 0
    columns = {
        "owns": np.where(has, "yes", "no"),
        "worth": np.where(has, rng.gamma(9, 9, ROWS), np.nan),
    }
    return columns, "(owns == 'yes') == (worth == worth)"


KINDS = [a_sum, a_product, a_rate, an_order, a_look_up, an_absence]
LEARNERS = [
    xpc.ChowLiuTree(),
    xpc.XPC(random_state=0),
    xpc.AutoCircuit(effort="fast", random_state=0),
]


def planted(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=ROWS)
    parts = [KINDS[at](rng, z) for at in rng.permutation(len(KINDS))[:3]]
    columns = {name: cells for part, _ in parts for name, cells in part.items()}
    table = pd.DataFrame(columns | {"z": (z + rng.normal(0, 0.3, ROWS)).round(2)})
    return table[rng.permutation(table.columns)], [check for _, check in parts], rng


@pytest.mark.parametrize("seed", range(9))
def test_all_jobs_keep_the_planted_rules_and_agree(seed, tmp_path):
    real, checks, rng = planted(seed)
    first = LEARNERS[seed % 3].__sklearn_clone__().fit(real)
    first.save(tmp_path / "m.xpc")
    loaded, rows = (
        xpc.load(tmp_path / "m.xpc"),
        real[:60].mask(rng.random((60, real.shape[1])) < 0.4),
    )
    np.testing.assert_array_equal(loaded.score_samples(rows), first.score_samples(rows))
    for model in (loaded, first.refit(real[::2]), first.prune(real, 0.7)):
        assert model.rules_ == first.rules_
        drawn = model.sample(4000, random_state=0)
        fills = [model.impute(rows, how, random_state=0) for how in ("best", "median", "sample")]
        for made, check in itertools.product([drawn, model.synthesize(300), *fills], checks):
            assert made.eval(check, engine="python").all(), check
        assert np.isfinite(model.score_samples(pd.concat(fills))).all()

    for name in real.select_dtypes("number").drop(columns="z"):
        cut, given = real[name].median(), col("z") > 0
        share, truth = ((t[name] > cut)[t["z"] > 0].mean() for t in (drawn, real))
        assert model.probability(col(name) > cut, given) == pytest.approx(share, abs=0.04)
        assert first.probability(col(name) > cut, given) == pytest.approx(truth, abs=0.08)
        spread = real[name].std()
        assert model.expectation(name) == pytest.approx(drawn[name].mean(), abs=0.08 * spread)
        # A row of which only z is known has the quantile that the probabilities give.
        ((median,),) = first.predict_quantiles(
            pd.DataFrame({"z": [0.5]}), name, [0.5], partial=True
        )
        applies = {"owns": "yes"} if name == "worth" else {}
        below, most = (
            first.probability(test(median), {"z": 0.5} | applies)
            for test in (col(name).__lt__, col(name).__le__)
        )
        assert below - 0.04 < 0.5 < most + 0.04


@pytest.mark.parametrize("seed", range(20))
def test_shuffled_columns_have_no_rule(seed):
    real, _, rng = planted(seed)
    rows = [30, 60, 200, ROWS][seed % 4]
    shuffled = real[:rows].apply(lambda cells: rng.permutation(cells.to_numpy()))
    assert xpc.ChowLiuTree().fit(shuffled).rules_ == []


def small_table(rng, rows=1500):
    a, b = rng.integers(4, size=rows), rng.integers(3, size=rows)
    low = np.minimum(a, rng.integers(3, size=rows))
    high = low + 1 + (rng.random(rows) * (3 - low)).astype(int)
    table = pd.DataFrame({"a": a, "b": b, "total": a + b, "odd": a % 2, "low": low, "high": high})
    return table.assign(note=np.where(b > 0, rng.random(rows) < a / 4, np.nan))


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_queries_match_the_enumeration_of_all_rows(learner):
    rng = np.random.default_rng(0)
    model = learner.__sklearn_clone__().fit(real := small_table(rng))
    assert {"total = a + b", "a -> odd", "low < high", "note does not apply if b == 0"} <= {
        *model.rules_
    }
    values = [[*model.categories(name), *[np.nan] * (name == "note")] for name in real]
    every = pd.DataFrame(itertools.product(*values), columns=real.columns).astype(float)
    # Where the note applies, an empty one is summed out, and would count its rows twice.
    every = every[every["note"].notna() | (every["b"] == 0)]
    masses = pd.Series(np.exp(model.score_samples(every)), every.index)
    assert masses.sum() == pytest.approx(1, abs=1e-4)

    def mass(event):
        return masses[every.eval(event)].sum()

    events = [
        "total >= 3",
        "odd == 1 and high == 2",
        "note == 1 or low == 2",
        "total == 2 and a > 0",
    ]
    for event, given in itertools.permutations(events, 2):
        both = mass(f"({event}) and ({given})")
        assert model.probability(event, given) == pytest.approx(both / mass(given), abs=1e-4)
    shares = masses[every["odd"] == 1].groupby(every["total"]).sum()
    np.testing.assert_allclose(
        model.distribution("total", "odd == 1"), shares / shares.sum(), atol=1e-4
    )
    assert model.expectation("total") == pytest.approx(masses @ every["total"], abs=1e-3)
    joint = masses.groupby([every["total"], every["high"]]).sum().unstack().to_numpy()
    apart = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    information = np.sum(joint * np.log(joint / apart))
    assert model.mutual_information("total", "high") == pytest.approx(information, abs=1e-3)

    rows = real[:40].mask(rng.random((40, real.shape[1])) < 0.5)
    scores, marginals = model.score_samples(rows), model.marginals(rows)
    for at, (_, row) in enumerate(rows.iterrows()):
        fits = masses[(every[row.dropna().index] == row.dropna()).all(axis=1)]
        assert np.exp(scores[at]) == pytest.approx(fits.sum(), rel=1e-3)
        for name in real.columns[:-1]:
            shares = fits.groupby(every[name]).sum().reindex(model.categories(name), fill_value=0)
            np.testing.assert_allclose(marginals[name][at], shares / fits.sum(), atol=1e-3)


def test_the_entropy_and_likeliest_rows_match_the_enumeration():
    rng = np.random.default_rng(0)
    real = small_table(rng).drop(columns="note")
    model = xpc.ChowLiuTree().fit(real)
    other = model.refit(real[:200])
    every = pd.DataFrame(itertools.product(*map(model.categories, real)), columns=real.columns)
    scores = pd.Series(model.score_samples(every))
    assert model.entropy() == pytest.approx(-np.exp(scores) @ scores, abs=1e-3)
    divergence = np.exp(scores) @ (scores - other.score_samples(every))
    assert model.kl_divergence(other) == pytest.approx(divergence, abs=1e-3)
    rows = real[:40].mask(rng.random((40, real.shape[1])) < 0.6)
    best = [
        scores[(every[row.dropna().index] == row.dropna()).all(axis=1)].max()
        for _, row in rows.iterrows()
    ]
    np.testing.assert_allclose(model.score_samples(model.most_likely(rows)), best)


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_mass_sums_to_one_with_a_duration_and_round_figures(learner):
    rng = np.random.default_rng(0)
    start = np.where(
        rng.random(2000) < 0.6, 10 * rng.integers(20, size=2000), rng.integers(200, size=2000)
    )
    real = pd.DataFrame({"start": start, "stop": start + rng.poisson(4, 2000)})
    model = learner.__sklearn_clone__().fit(real)
    every = pd.DataFrame(
        itertools.product(range(-300, 600), range(-5, 40)), columns=["start", "stop"]
    )
    every["stop"] += every["start"]
    masses = pd.Series(np.exp(model.score_samples(every)))
    assert masses.sum() == pytest.approx(1, abs=2e-3)
    for event in ("stop > 104", "start == 50", "stop == 53 and start < 51"):
        assert model.probability(event) == pytest.approx(
            masses[every.eval(event)].sum(), rel=0.1, abs=1e-4
        )
    # A start that is missing is summed out.
    alone = np.exp(model.score_samples(pd.DataFrame({"start": np.nan, "stop": range(40, 60)})))
    np.testing.assert_allclose(alone, masses.groupby(every["stop"]).sum()[range(40, 60)], rtol=0.02)
