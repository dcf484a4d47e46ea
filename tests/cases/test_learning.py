"""Ordinary tables on which an exact model can still be a wrong one."""

import numpy as np
import pandas as pd
import pytest
from examples import binary, learners

import xpc

EFFORTS = ["fast", "default", "best"]
LEARNERS = {
    "tree": xpc.ChowLiuTree(),
    "xpc": xpc.XPC(random_state=0),
    "expc": xpc.EXPC(n_estimators=4, random_state=0),
    "auto": xpc.AutoCircuit(random_state=0),
}


def auto(effort):
    return xpc.AutoCircuit(effort=effort, random_state=0)


@pytest.mark.parametrize("effort", EFFORTS)
def test_two_equal_columns(effort):
    labels = np.repeat(["x", "y", "z"], 300)
    model = auto(effort).fit(pd.DataFrame({"a": labels, "b": labels}))
    assert model.probability({"b": "x"}, given={"a": "x"}) > 0.98


@pytest.mark.parametrize("effort", EFFORTS)
def test_a_contingency_table(effort):
    cells = pd.MultiIndex.from_product([["f", "m"], [1, 2, 3], ["no", "yes"]]).to_frame()
    counts = np.array([4, 140, 12, 90, 100, 95, 120, 60, 150, 25, 420, 85])
    model = auto(effort).fit(cells, sample_weight=counts)
    for (sex, deck), (no, yes) in zip(
        cells.index[::2].droplevel(2), counts.reshape(-1, 2), strict=True
    ):
        found = model.probability({2: "yes"}, given={0: sex, 1: deck})
        assert found == pytest.approx(yes / (yes + no), abs=0.05)


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize("rows", [12, 40, 150])
def test_a_tiny_table_is_no_worse_than_a_tree_or_independent_columns(effort, rows):
    gains = []
    for seed in range(6):
        train, test = np.split(binary(3000, 5, seed), [rows])
        ones = (train.sum(axis=0) + 0.5) / (rows + 1)
        independent = np.log(np.where(test, ones, 1 - ones)).sum(axis=1).mean()
        plain = np.array([xpc.ChowLiuTree().fit(train).score(test), independent])
        gains.append(auto(effort).fit(train).score(test) - plain)
    # On a dozen rows any dependence that a learner believes is partly luck.
    assert np.mean(gains, axis=0).min() > -2 / rows


@pytest.mark.parametrize("effort", EFFORTS)
def test_many_pairs_of_near_copies(effort):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(4000, 50))
    train, test = np.split(np.hstack([columns, columns + rng.normal(0, 0.1, (4000, 50))]), [3000])
    assert auto(effort).fit(train).score(test) > xpc.ChowLiuTree().fit(train).score(test) - 0.5


@pytest.mark.parametrize("name", LEARNERS)
def test_gaps_invent_no_dependence(name):
    rng = np.random.default_rng(0)
    bits = np.where(rng.random((20_000, 2)) < 0.8, np.nan, rng.integers(2, size=(20_000, 2)))
    model = LEARNERS[name].fit(bits)
    for value in (0, 1):
        assert model.probability({1: 1}, given={0: value}) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("order", [["group", "value"], ["value", "group"]])
def test_a_group_that_seldom_answers_keeps_its_own_answer(name, order):
    rng = np.random.default_rng(0)
    is_b = rng.random(10_000) < 0.5
    value = pd.Series(np.where(rng.random(10_000) < np.where(is_b, 0.05, 0.95), "x", "y"))
    value = value.mask(is_b & (rng.random(10_000) < 0.97))
    table = pd.DataFrame({"group": np.where(is_b, "b", "a"), "value": value})
    assert LEARNERS[name].fit(table[order]).probability({"value": "x"}, {"group": "b"}) < 0.15


@pytest.mark.parametrize("name", LEARNERS)
def test_a_dependence_is_found_where_97_in_100_cells_are_missing(name):
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(200_000, 6)).astype(float)
    bits[:, 4] = bits[:, 1]
    model = LEARNERS[name].fit(np.where(rng.random(bits.shape) < 0.97, np.nan, bits))
    assert model.probability({4: 1}, given={1: 1}) > 0.9
    assert model.probability({3: 1}, given={1: 1}) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("decimals", [2, 16])
def test_a_repeated_value_has_its_own_mass(name, decimals):
    rng = np.random.default_rng(0)
    price = rng.lognormal(4, 0.5, 5000).round(decimals)
    price[:100], price[100:125] = 52, 19.99
    model = LEARNERS[name].fit(pd.DataFrame({"price": price, "shop": rng.choice(["a", "b"], 5000)}))
    assert model.probability({"price": 52}) == pytest.approx(0.02, rel=0.2)
    assert model.probability({"price": 19.99}) == pytest.approx(0.005, rel=0.3)
    assert model.probability({"price": 52.01}) < 0.001
    assert np.mean(model.sample(20_000, random_state=0).price == 52) == pytest.approx(0.02, rel=0.3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_value_of_a_rounded_column_has_mass_and_any_can_be_given(dtype):
    length = np.random.default_rng(0).normal(5, 1, 5000).round(1).astype(dtype)
    model = xpc.ChowLiuTree().fit(pd.DataFrame({"x": length}))
    for event, share in [
        ("x == 5.1", np.isclose(length, 5.1).mean()),
        ("x <= 5.1", (length < 5.15).mean()),
        ("x < 5.1", (length < 5.05).mean()),
    ]:
        assert model.probability(event) == pytest.approx(share, abs=0.006)
    assert model.probability("x == 5.12") == 0
    assert model.sample(1, given={"x": 5.12}).x[0] == dtype(5.12)


@pytest.mark.parametrize("weight", [1e-305, 5e-324, 1e15])
@pytest.mark.parametrize("name", [*learners(), "auto"])
def test_extreme_weights_give_a_model(name, weight):
    rows = binary(200, 5).astype(float)
    rows[0, 0] = np.nan
    model = (
        learners()
        .get(name, auto("fast"))
        .set_params(weight_type="counts" if weight > 1 else "auto")
    )
    model.fit(rows, sample_weight=np.full(200, weight))
    assert np.exp(model.score_samples(np.indices([2] * 5).reshape(5, -1).T)).sum() == pytest.approx(
        1
    )
