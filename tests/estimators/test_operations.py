"""Products, marginal MAP, pruning and nodes, against enumeration."""

import itertools

import numpy as np
import oracle
import pandas as pd
import pytest
from examples import (
    binary,
    clustered,
    given_model,
    learners,
    people,
    random_circuit,
    random_rows,
    with_missing,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import xpc
from xpc.errors import InputError
from xpc.inference import marginal_map, product

SIZES = [2, 3, 2, 4, 2]
TRAIN, OTHER = with_missing(clustered(300, SIZES), 0.02), clustered(300, SIZES, seed=1)
LATENT = {"n_hidden": 4, "max_iter": 2, "random_state": 0}


def every_learner():
    return learners() | {
        "hclt": xpc.HCLT(**LATENT),
        "dag": xpc.DAGCircuit(n_blocks=4, **LATENT),
        "auto": xpc.AutoCircuit(effort="fast", random_state=0),
        "empirical": xpc.EmpiricalCircuit(),
    }


LEARNED = {name: model.fit(TRAIN) for name, model in every_learner().items()}
seeds = st.integers(0, 10**6)
random_models = seeds.map(lambda seed: given_model(random_circuit(seed, columns=5)))


def joint(model):
    return oracle.joint(model.circuit_)[1]


def size(model):
    return model.circuit_.structure.n_parameters


def possible_rows(model, seed, gaps):
    codes = random_rows(model.circuit_.structure.cardinalities, 40, seed, gaps)[18:]
    codes = np.vstack([codes, np.full(codes.shape[1], -1)])
    return np.where(codes < 0, np.nan, codes)[oracle.marginals(model.circuit_, codes) > 0]


def check_product(first, second):
    expected = joint(first) * joint(second)
    found = first.multiply(second)
    assert found.log_normaliser_ == pytest.approx(np.log(expected.sum()), abs=1e-9)
    np.testing.assert_allclose(joint(found), expected / expected.sum(), rtol=1e-9)
    rows = possible_rows(found, 0, 0.5)
    scores = np.log(oracle.marginals(found.circuit_, rows))
    np.testing.assert_allclose(found.score_samples(rows), scores, atol=1e-9)
    return found


@pytest.mark.parametrize(
    "name",
    [
        "xpc-deterministic-structured",
        "xpc-not_deterministic-structured",
        "expc-deterministic-structured",
    ],
)
def test_products_on_one_vtree(name):
    first = LEARNED[name]
    found = check_product(first, first.fit_on_vtree(OTHER))
    assert found.circuit_.is_structured
    assert found.circuit_.is_deterministic >= first.circuit_.is_deterministic


@pytest.mark.parametrize("name", ["tree", "hclt", "random", "xpc-deterministic-not_structured"])
def test_products_of_one_structure(name):
    check_product(LEARNED[name], LEARNED[name].refit(OTHER))


@settings(max_examples=15)
@given(random_models, seeds)
def test_any_circuit_multiplies_with_a_mixture_of_independent_columns(model, seed):
    rng, sizes = np.random.default_rng(seed), model.circuit_.structure.cardinalities
    leaves = [
        [xpc.Categorical(j, rng.dirichlet([1] * k)) for j, k in enumerate(sizes)] for _ in "ab"
    ]
    other = xpc.from_nodes(xpc.Sum([*map(xpc.Product, leaves)], [0.3, 0.7]))
    check_product(model, other)
    check_product(other, model)


def test_what_cannot_be_multiplied(monkeypatch):
    X = binary(400, 12)
    first, second = (xpc.XPC(min_samples_leaf=30, random_state=seed).fit(X) for seed in (0, 1))
    with pytest.raises(xpc.NotTractableError, match=r"not compatible.*fit_on_vtree"):
        first.multiply(second)
    with pytest.raises(InputError, match="differ in their columns"):
        first.multiply(LEARNED["tree"])
    with pytest.raises(InputError, match="not ndarray"):
        first.multiply(X)
    zero, one = (xpc.from_nodes(xpc.Categorical(0, own)) for own in ([1, 0], [0, 1]))
    with pytest.raises(InputError, match="0 everywhere"):
        zero.multiply(one)
    monkeypatch.setattr(product, "MAX_EDGES", LEARNED["hclt"].circuit_.n_edges)
    with pytest.raises(xpc.NotTractableError, match="the limit"):
        LEARNED["hclt"].multiply(LEARNED["hclt"])


def test_bins_are_multiplied_only_on_request():
    table = people(300)[["job", "height"]]
    model = xpc.ChowLiuTree(max_bins=4).fit(table)
    with pytest.raises(xpc.NotTractableError, match=r"'height'.*approximate=True"):
        model.multiply(model)
    squared = model.multiply(model, approximate=True)
    np.testing.assert_allclose(joint(squared), joint(model) ** 2 / np.sum(joint(model) ** 2))


def test_results_are_saved_and_a_refit_forgets_the_normaliser(tmp_path):
    model = LEARNED["hclt"]
    for made in (model.prune(TRAIN), model.multiply(model)):
        made.save(tmp_path / "m.xpc")
        loaded = xpc.load(tmp_path / "m.xpc")
        np.testing.assert_array_equal(loaded.score_samples(TRAIN), made.score_samples(TRAIN))
    assert loaded.log_normaliser_ == made.log_normaliser_
    assert not hasattr(made.refit(TRAIN), "log_normaliser_")


def check_marginal_map(model, seed):
    rng, rows = np.random.default_rng(seed), possible_rows(model, seed, 0.8)
    columns = rng.permutation(5)[: rng.integers(1, 6)]
    filled, (codes, p) = model.most_likely(rows, columns=columns), oracle.joint(model.circuit_)
    is_chosen = np.isnan(rows) & np.isin(range(5), columns)
    np.testing.assert_array_equal(np.where(is_chosen, np.nan, filled), rows)
    groups = np.unique(codes[:, columns], axis=0, return_inverse=True)[1]
    best = [np.bincount(groups, p * oracle.agrees(codes, row)).max() for row in rows]
    assert not np.isnan(filled[is_chosen]).any()
    np.testing.assert_allclose(oracle.marginals(model.circuit_, filled), best, rtol=1e-9)


@pytest.mark.parametrize("name", LEARNED)
def test_marginal_map_of_learned_circuits(name):
    for seed in range(4):
        check_marginal_map(LEARNED[name], seed)


@given(
    random_models | seeds.map(lambda s: given_model(random_circuit(s, 5, False, zeros=0.9))), seeds
)
def test_marginal_map_of_random_circuits(model, seed):
    check_marginal_map(model, seed)


def test_marginal_map_needs_no_search_where_the_chosen_columns_decide(monkeypatch):
    monkeypatch.setattr(marginal_map, "MAX_BOUNDS", 0)
    options = {"structured": True, "ordering": [0, 1, 2, 3], "min_samples_leaf": 12}
    model, row = xpc.XPC(**options, random_state=0).fit(binary(600, 10)), np.full((1, 10), np.nan)
    assert not np.isnan(model.most_likely(row, columns=range(4))[:, :4]).any()
    with pytest.raises(xpc.NotTractableError, match=r"limit.*approximate=True"):
        model.most_likely(row, columns=range(4, 10))
    assert not np.isnan(model.most_likely(row, True, columns=range(4, 10))[:, 4:]).any()


def test_marginal_map_on_a_table():
    table = people(400, gaps=0)
    model = xpc.HCLT(max_bins=6, **LATENT).fit(table)
    rows = table[:3].assign(job=None, age=pd.NA, height=np.nan)
    filled = model.most_likely(rows, columns=["job", "age"])
    assert filled["height"].isna().all()
    cases = itertools.product(model.categories("job"), range(20, 66))
    scores = [model.score_samples(rows.assign(job=job, age=age)) for job, age in cases]
    np.testing.assert_allclose(model.score_samples(filled), np.max(scores, axis=0))
    assert model.most_likely(rows, columns="job")["age"].isna().all()
    for columns, message in (([], "empty"), (["wage"], "wage")):
        with pytest.raises(InputError, match=message):
            model.most_likely(rows, columns=columns)
    certain = xpc.from_nodes(xpc.Product([xpc.Categorical(j, [1, 0]) for j in (0, 1)]))
    with pytest.raises(InputError, match="row 1 is impossible"):
        certain.most_likely([[0, np.nan], [1, np.nan]], columns=[1])


def check_pruned(model, rows, keep):
    pruned, before = model.prune(rows, keep), joint(model)
    after = joint(pruned)
    assert after.sum() == pytest.approx(1, abs=1e-9)
    assert (after[before > 0] > 0).all()
    np.testing.assert_allclose(
        pruned.score_samples(rows), np.log(oracle.marginals(pruned.circuit_, rows)), atol=1e-9
    )
    return pruned


@pytest.mark.parametrize("keep", [0.5, 0.7])
@pytest.mark.parametrize("name", [name for name in LEARNED if name != "empirical"])
def test_pruned_learners(name, keep):
    model = LEARNED[name]
    pruned = check_pruned(model, TRAIN[:200], keep)
    assert size(pruned) <= keep * size(model)
    assert pruned.circuit_.is_deterministic >= model.circuit_.is_deterministic


@pytest.mark.filterwarnings("ignore:pruning keeps")
@given(random_models, seeds, st.sampled_from([0.1, 0.5, 0.9]))
def test_pruned_random_circuits(model, seed, keep):
    assert size(check_pruned(model, possible_rows(model, seed, 0.3), keep)) <= size(model)


@pytest.mark.parametrize("name", ["xpc-deterministic-structured", "bagged", "hclt", "dag", "tree"])
def test_pruning_takes_little_more_than_it_must(name):
    X = clustered(1000, [4] * 12)
    model = every_learner()[name].fit(X)
    assert 0.4 * size(model) < size(model.prune(X, 0.6)) <= 0.6 * size(model)


def test_pruning_follows_the_weighted_flows():
    shapes = [0.9, 0.1], [0.1, 0.9]
    parts = [xpc.Product([xpc.Categorical(j, own) for j in range(4)]) for own in shapes]
    model, rows = xpc.from_nodes(xpc.Sum(parts, [0.5, 0.5])), np.array([[0] * 4, [1] * 4])
    for weights, likelier in (([9, 1], 0), ([1, 9], 1)):
        pruned = model.prune(rows, 0.5, weights)
        assert size(pruned) == 8
        assert pruned.probability({0: likelier}) == pytest.approx(0.9, abs=0.01)


def test_pruning_keeps_the_components_that_matter():
    rows = np.repeat([[0] * 6, [1] * 6], 50, axis=0)
    shapes = np.array([[0, 1] * 3, [0] * 6, [1, 0] * 3, [1] * 6]) * 0.8 + 0.1
    parts = [xpc.Product([xpc.Categorical(j, [1 - p, p]) for j, p in enumerate(s)]) for s in shapes]
    pruned = xpc.from_nodes(xpc.Sum(parts, [0.4, 0.1, 0.4, 0.1])).prune(rows)
    assert pruned.score(rows) == pytest.approx(np.log(0.5), abs=0.01)


def test_the_limits_of_pruning():
    model = LEARNED["tree"]
    np.testing.assert_array_equal(joint(model.prune(TRAIN, 1)), joint(model))
    with pytest.warns(xpc.XPCWarning, match=f"keeps {sum(SIZES)} of {size(model)} parameters"):
        model.prune(TRAIN, 0.01)
    for keep in (0, 1.5, "half"):
        with pytest.raises(InputError, match="keep"):
            model.prune(TRAIN, keep)


@pytest.mark.parametrize("name", LEARNED)
def test_nodes_give_the_same_scores_on_a_table(name):
    table = people(150).assign(key=[f"k{at}" for at in range(150)])
    model = every_learner()[name].set_params(max_bins=4, column_types={"key": "ignore"}).fit(table)
    again = xpc.from_nodes(model.to_nodes())
    np.testing.assert_allclose(again.score_samples(table), model.score_samples(table), rtol=1e-9)
    assert again.sample(2, random_state=0).dtypes.equals(model.sample(2, random_state=0).dtypes)


@given(random_models)
def test_nodes_of_random_circuits(model):
    np.testing.assert_allclose(joint(xpc.from_nodes(model.to_nodes())), joint(model), atol=1e-12)


def test_shared_nodes_stay_shared():
    rain = xpc.Categorical("rain", [0.6, 0.4])
    days = [xpc.Product([rain, xpc.Categorical("wind", [p, 1 - p])]) for p in (0.5, 0.8)]
    first, second = xpc.from_nodes(xpc.Sum(days, [0.2, 0.8])).to_nodes().children
    assert first.children[0] is second.children[0]
    assert first.children[0].column == "rain"


def test_nodes_can_be_changed_and_cut_out(tmp_path):
    table = people(300, gaps=0)[["job", "member"]]
    model = xpc.ChowLiuTree().fit(table)
    root = model.to_nodes()
    branch = root.children[0]
    (member,) = (leaf for leaf in branch.children if 0 not in leaf.probabilities)
    assert member.column == "member"
    changed = xpc.from_nodes(xpc.Product([xpc.Categorical("job", [0.5, 0.3, 0.2]), member]))
    assert changed.probability({"job": "nurse"}) == pytest.approx(0.3)
    xpc.from_nodes(member).save(tmp_path / "m.xpc")
    expected = model.probability({"member": True}, given={"job": "cook"})
    assert xpc.load(tmp_path / "m.xpc").probability({"member": True}) == pytest.approx(expected)
    stranger = xpc.ChowLiuTree().fit(table.replace("cook", "baker")).to_nodes()
    for bad, message in [
        (xpc.Sum([root, stranger], [0.5, 0.5]), "models that differ"),
        (xpc.Product([member, xpc.Categorical("wage", [1])]), "no column 'wage'"),
        (xpc.Product([member, xpc.Categorical("job", [1])]), "3 values"),
    ]:
        with pytest.raises(InputError, match=message):
            xpc.from_nodes(bad)
