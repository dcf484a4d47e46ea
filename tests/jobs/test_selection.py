"""xpc.synthesize: the draws that a classifier finds most like the real rows."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

import xpc
from xpc.cli import app
from xpc.comparison import selection
from xpc.model import synthesis

pytestmark = pytest.mark.filterwarnings("ignore:Columns left out:xpc.errors.XPCWarning")
TREE = xpc.ChowLiuTree()


def parity(rows=2000, seed=0):
    """No tree can hold that `c` follows `a` and `b` together."""
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, rows)) < 0.35
    c = a ^ b ^ (rng.random(rows) < 0.1)
    labels = {name: np.where(bits, "y", "n") for name, bits in {"a": a, "b": b, "c": c}.items()}
    return pd.DataFrame(labels | {"x": rng.normal(size=rows).round(3) + a * 0.5})


def orders(rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    net, post = rng.lognormal(3, 0.5, rows).round(2), rng.uniform(2, 9, rows).round(2)
    placed = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 10**7, rows), "s")
    table = pd.DataFrame({"net": net, "post": post, "total": net + post, "placed": placed})
    return table.assign(
        email=[f"user{n}@mail.org" for n in rng.choice(10**6, rows, replace=False)],
        sent=placed + pd.to_timedelta(rng.integers(60, 9000, rows), "s"),
        shop=np.where(np.arange(rows) < 3, "secret", rng.choice(["web", "town"], rows)),
        rating=np.where(rng.random(rows) < 0.3, np.nan, rng.integers(1, 6, rows)),
    )


def share_odd(table):
    return ((table.a == "y") ^ (table.b == "y") == (table.c == "y")).mean()


def test_selection_gives_back_what_the_model_misses():
    real = parity()
    assert share_odd(TREE.fit(real).synthesize(random_state=0)) < 0.65
    made = xpc.synthesize(real, estimator=TREE, random_state=0)
    assert share_odd(made) == pytest.approx(share_odd(real), abs=0.06)
    assert (made.a == "y").mean() == pytest.approx((real.a == "y").mean(), abs=0.04)


def test_rules_conditions_missing_values_and_protection_hold():
    real = orders()
    before, made = real.copy(), xpc.synthesize(real, 900, estimator=TREE, random_state=0)
    pd.testing.assert_frame_equal(real, before)
    assert (list(made), len(made)) == (list(real), 900)
    assert (made.dtypes == real.dtypes).all()
    np.testing.assert_allclose(made.total, made.net + made.post)
    assert (made.sent >= made.placed).all()
    assert made.rating.isna().mean() == pytest.approx(0.3, abs=0.06)
    assert not set(made.email) & set(real.email)
    assert "secret" not in set(made.shop)
    assert made.net.max() < real.net.max()
    large = xpc.synthesize(real, 50, estimator=TREE, given="total > 50 and rating == 5")
    assert ((large.total > 50) & (large.rating == 5)).all()


def test_a_payment_equals_its_bill_as_often_as_in_the_real_rows():
    rng = np.random.default_rng(0)
    bill = rng.lognormal(7, 1, 3000).round()
    paid = np.where(rng.random(3000) < 0.25, bill, (bill * rng.uniform(0.1, 1.5, 3000)).round())
    real = pd.DataFrame({"bill": bill, "paid": paid})
    made = xpc.synthesize(real, estimator=TREE, random_state=0)
    assert (made.bill == made.paid).mean() == pytest.approx(0.25, abs=0.05)
    bounded = xpc.synthesize(real, 500, estimator=TREE, given="paid < 900", random_state=0)
    assert bounded.paid.max() < 900


@pytest.mark.parametrize("rows", [30, 100, 300])
def test_a_small_table_gets_no_selection_and_so_no_more_copies(rows):
    real = parity(rows)
    plain = TREE.fit(real).synthesize(random_state=np.random.default_rng(3))
    pd.testing.assert_frame_equal(xpc.synthesize(real, estimator=TREE, random_state=3), plain)


def test_the_classifier_sees_one_row_of_each_person():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"id": np.arange(600), "born": rng.integers(7000, 24_000, 600)})
    people["pay"] = rng.lognormal(10, 0.4, 600).round()
    real = people.loc[people.index.repeat(8)].assign(fee=rng.lognormal(4, 0.4, 4800).round(2))
    assert selection.ClassifierSelector(TREE.fit(real)._fitted(), real).real.shape[1] == 600
    made = xpc.synthesize(real, estimator=TREE, random_state=0)
    assert len(made.merge(people[["born", "pay"]])) == 0
    assert made.born.isin(people.born).mean() < 0.07  # chance gives 0.035


@pytest.mark.parametrize("form", [pl.from_pandas, lambda table: table.to_numpy()])
def test_it_gives_the_kind_of_table_that_it_was_given(form):
    rng = np.random.default_rng(0)
    real = form(pd.DataFrame(rng.random((700, 14)) < 0.4).add_prefix("bit").astype("uint8"))
    made = xpc.synthesize(real, 40, estimator=TREE, random_state=0)
    assert (type(made), made.shape) == (type(real), (40, 14))


def test_a_seed_fixes_the_rows_whatever_the_threads():
    made = [
        xpc.synthesize(parity(), estimator=xpc.ChowLiuTree(n_jobs=jobs), random_state=1)
        for jobs in (1, 2)
    ]
    pd.testing.assert_frame_equal(*made)


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(synthesis, "CHUNK_CELLS", 4000)
    real, peaks = parity(600), []
    model = TREE.fit(real)._fitted()
    for rows in (2000, 10_000):
        chosen = selection.ClassifierSelector(model, real)
        chunks = synthesis.synthetic_chunks(model, rows, None, True, 0, chosen)
        tracemalloc.start()
        assert sum(map(len, chunks)) == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_the_command_selects_when_it_has_the_real_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(xpc, "AutoCircuit", lambda random_state, **_: xpc.ChowLiuTree())
    parity().to_csv(source := tmp_path / "real.csv", index=False)
    arguments = ["synthesize", str(source), "--seed", "0", "-o", str(made := tmp_path / "made.csv")]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert share_odd(pd.read_csv(made)) > 0.8


def test_without_rules_each_case_of_a_condition_gets_rows():
    model = TREE.fit(orders()[["net", "post", "total"]])
    made = model.synthesize(300, given="total > 50 or post < 3", rules=False, random_state=0)
    assert ((made.total > 50) | (made.post < 3)).all()
    assert 0.3 < (made.total > 50).mean() < 0.7


@pytest.mark.parametrize(
    ("options", "cause"), [({"estimator": "tree"}, "estimator"), ({"n_samples": 0}, "n_samples")]
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(xpc.XPCError, match=cause):
        xpc.synthesize(parity(50), **options)
