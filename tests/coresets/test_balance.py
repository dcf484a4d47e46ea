import numpy as np
import pandas as pd
import pytest
from examples import binary, clustered

import xpc
from xpc.coresets import balance, features, incidence, match
from xpc.kernels.rows.packing import frozen


def orders(rows, seed=0):
    rng, codes = np.random.default_rng(seed), clustered(rows, [5, 2, 3], seed)
    price = np.exp(rng.normal(codes[:, 0] / 3, 0.3))
    table = pd.DataFrame({"town": np.array(list("abcde"))[codes[:, 0]], "paid": codes[:, 1] > 0})
    return table.assign(price=price, tax=price * rng.normal(1 + codes[:, 2], 0.1))


TABLE = orders(3000)


@pytest.fixture(scope="module")
def model():
    model = xpc.AutoCircuit(effort="fast", random_state=0).fit(TABLE[:1000])
    assert model.circuit_.leaves
    return model


def error_over_noise(core, table, weights=None):
    """The squared error of means and products, where a subsample of the same size has 1."""
    cells = pd.get_dummies(
        table.rank(numeric_only=True).join([table.town, table.isna().tax.rename("gap")])
    )
    cells = cells.astype(float).fillna(0).to_numpy()
    products = np.einsum("ij,ik->ijk", cells, cells).reshape(len(cells), -1)
    products = products[:, products.std(axis=0) > 0]
    whole = np.average(products, 0, weights)
    misses = np.average(products[core.indices], 0, core.weights) - whole
    return len(core) * np.mean(misses**2 / np.average((products - whole) ** 2, 0, weights))


@pytest.mark.parametrize("case", ["plain", "gaps", "weights", "sampled"])
def test_it_keeps_means_and_pairs_with_nearly_equal_weights(model, case, monkeypatch):
    table, weights = TABLE, np.ones(len(TABLE))
    if case == "gaps":
        table = table.mask(np.random.default_rng(0).random(table.shape) < [0.1, 0, 0.1, 0.2])
    if case == "weights":
        weights = np.where(table.paid, 3, 0.5) * (table.index % 7 > 0)
    if case == "sampled":
        monkeypatch.setattr(balance, "_MOST_CANDIDATES", 2000)
        monkeypatch.setattr(balance, "_OFFERED", 700)
        monkeypatch.setattr(features, "_ROWS_TO_RELATE", 500)
    core = xpc.coreset(model, table, 150, sample_weight=weights, random_state=0)
    assert (len(set(core.indices)), core.error_bound) == (150, None)
    assert weights[core.indices].all()
    assert core.weights.sum() == pytest.approx(weights.sum())
    assert core.weights.sum() ** 2 / (core.weights**2).sum() > 0.85 * 150
    assert error_over_noise(core, table, weights) < 0.25


def test_match_takes_the_same_features_where_edges_cannot_be_matched(model, monkeypatch):
    X = binary(300, 12)
    soft = xpc.XPC(deterministic=False, min_samples_leaf=50, random_state=0).fit(X)
    monkeypatch.setattr(incidence, "MAX_SHARED_EDGES", 10)
    for own, rows in ((model, TABLE[:300]), (soft, X)):
        first, second = (
            xpc.coreset(own, rows, 20, method=method, random_state=0)
            for method in ("match", "balance")
        )
        np.testing.assert_array_equal(first.weights, second.weights)


def test_a_new_tree_loses_less_than_on_a_subsample():
    train, test = np.split(binary(8000, 24), 2)
    model, lost = xpc.ChowLiuTree().fit(train), {}
    for method in ("balance", "uniform"):
        core = xpc.coreset(model, train, 0.04, method=method, random_state=0)
        new = xpc.ChowLiuTree().fit(core.rows, sample_weight=core.weights)
        lost[method] = model.score(test) - new.score(test)
    assert lost["balance"] < 0.3 * lost["uniform"]


def test_a_heavy_row_keeps_its_weight(model):
    weights = np.append(500, np.ones(499))
    core = xpc.coreset(model, TABLE[:500], 30, sample_weight=weights, random_state=0)
    assert (core.indices[0], core.weights[0]) == (0, pytest.approx(500, rel=0.05))


def test_a_stream_of_sorted_chunks_is_balanced_in_bounded_room(model):
    table = TABLE.sort_values("price", ignore_index=True)
    stream = xpc.StreamingCoreset(model, 40, random_state=0)
    for first in range(0, 3000, 300):
        stream.partial_fit(table[first : first + 300])
        assert len(stream._pool.indices) <= 32 * 40
    core = stream.coreset()
    pd.testing.assert_frame_equal(core.rows, table.iloc[core.indices])
    assert core.weights.sum() == pytest.approx(3000)
    assert error_over_noise(core, table) < 0.4
    with pytest.raises(xpc.XPCError, match="method must be"):
        xpc.StreamingCoreset(model, 40, method="greedy")


def test_threads_change_nothing(model):
    first, second = (
        xpc.coreset(model.set_params(n_jobs=jobs), TABLE, 30, random_state=0) for jobs in (1, 3)
    )
    np.testing.assert_array_equal(first.weights, second.weights)


@pytest.mark.parametrize("size", [1, 2, 39, 40])
def test_constant_and_empty_columns_at_the_ends_of_the_sizes(model, size):
    table = TABLE[:40].assign(town="a", paid=True, tax=np.nan)
    core = xpc.coreset(model, table, size, random_state=0)
    assert (len(set(core.indices)), core.weights.sum()) == (size, pytest.approx(40))


def test_the_kernel_and_the_sums_agree_with_listed_features():
    rng = np.random.default_rng(0)
    cells, scores = rng.integers(4, size=(3, 50), dtype=np.uint8), rng.random((2, 50), np.float32)
    worth, weights = rng.random((3, 256), np.float32), rng.normal(size=50)
    held = np.eye(256)[cells] * np.sqrt(worth)[:, None]
    listed = np.hstack([*held, np.einsum("ai,bi->iab", scores, scores).reshape(50, -1)])
    own, kernel = balance._Features(frozen(cells), scores, worth), listed @ listed.T
    np.testing.assert_allclose(own.kernel(np.array([3, 9])), kernel[[3, 9]], rtol=1e-5)
    np.testing.assert_allclose(own.squares(), np.diag(kernel), rtol=1e-5)
    np.testing.assert_allclose(own.dot(own.sums(weights)), kernel @ weights, atol=1e-4)


def test_exchanging_improves_match_also_when_rounds_see_a_part_of_the_rows(monkeypatch):
    X = binary(3000, 30)
    model = xpc.XPC(min_samples_leaf=600, random_state=0).fit(X)
    monkeypatch.setattr(match, "_SEARCHED", 1)
    monkeypatch.setattr(match, "_SEARCHED_PER_ROW", 20)
    lost = []
    for effort in (match._ONE_PATH, match._ONE_PATH._replace(exchanging=0)):
        monkeypatch.setattr(match, "_ONE_PATH", effort)
        core = xpc.coreset(model, X, 50, random_state=0)
        assert (len(set(core.indices)), core.weights.sum()) == (len(core), pytest.approx(3000))
        lost.append(model.score(X) - model.refit(core.rows, core.weights).score(X))
    assert lost[0] < 0.5 * lost[1]
