import itertools

import numpy as np
import oracle
import pytest
from examples import binary, clustered, learners
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import xpc
from xpc.circuit.evaluate import log_likelihoods
from xpc.coresets import exact, milp
from xpc.coresets.incidence import Incidence

pytestmark = pytest.mark.filterwarnings("ignore:.*stopped early")
SIZES = [2, 3, 2, 2, 4, 2, 2, 2]
SINGLE = {
    "tree": xpc.ChowLiuTree(),
    "xpc": xpc.XPC(min_samples_leaf=40, random_state=0),
    "structured": xpc.XPC(min_samples_leaf=40, structured=True, random_state=0),
    "random": xpc.RandomCircuit(min_samples_leaf=40, random_state=0),
    "empirical": xpc.EmpiricalCircuit(),
}
ENSEMBLE = {"ensemble": xpc.EXPC(n_estimators=3, min_samples_leaf=100, random_state=0)}


@pytest.fixture
def X():
    return clustered(600, SIZES)


def incidence(model, X):
    """The dense matrix of rows by edges, one row at a time."""
    return np.array([model.edge_counts(row[None]) for row in X])


def literal_greedy(matrix, weights, log_weights, size):
    """Algorithm 1, as printed."""
    gamma, picks = np.zeros(len(matrix)), []
    for _ in range(size):
        left = (weights - gamma) @ matrix
        bounds = np.array([left[row > 0].min() for row in matrix])
        gains = bounds * -(matrix @ log_weights)
        if gains.max() < 1e-9:
            break
        picks.append(int(np.argmax(gains > gains.max() * (1 - 1e-12))))
        gamma[picks[-1]] = bounds[picks[-1]]
    return np.sort(picks), gamma[np.sort(picks)]


@pytest.mark.parametrize("name", SINGLE)
def test_the_loss_is_linear_in_the_edge_counts(name, X):
    model, weights = SINGLE[name].fit(X), np.linspace(0, 2, len(X))
    loss = model.edge_counts(X, weights) @ model.circuit_.edge_log_weights
    assert loss == pytest.approx(weights @ model.score_samples(X), rel=1e-12)
    assert model.circuit_.is_deterministic


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("name", ["tree", "xpc-not_deterministic-structured", "bagged"])
def test_the_operator_agrees_with_its_matrix(name, gaps, X):
    model = learners()[name].fit(X)
    rows = np.where(np.random.default_rng(0).random((60, 8)) < gaps, np.nan, X[:60])
    matrix, operator = (
        incidence(model, rows),
        Incidence(model.circuit_, model._fitted().encode(rows).rows),
    )
    values = np.random.default_rng(1).normal(size=matrix.shape[1])
    np.testing.assert_allclose(operator.dot(values), matrix @ values, atol=1e-4)
    if name == "tree" and not gaps:
        np.testing.assert_array_equal(operator.sparse().toarray(), matrix)


@pytest.mark.parametrize("name", ["tree", "xpc", "structured", "random"])
@pytest.mark.parametrize("size", [5, 80])
@pytest.mark.parametrize("weighted", [False, True])
def test_lazy_greedy_picks_what_algorithm_1_picks(name, size, weighted):
    X = clustered(300, SIZES)
    weights = np.random.default_rng(0).uniform(0.5, 3, len(X)) if weighted else np.ones(len(X))
    model = SINGLE[name].fit(X)
    picks, gamma = literal_greedy(
        incidence(model, X), weights, model.circuit_.edge_log_weights, size
    )
    core = xpc.coreset(model, X, size, method="greedy", sample_weight=weights)
    np.testing.assert_array_equal(core.indices, picks)
    np.testing.assert_allclose(core.weights, gamma)
    assert core.stopped_early == (len(picks) < size)


def least_objective(model, X, size):
    """The best J over every subset of the distinct rows, each by a linear program."""
    rows = np.unique(X, axis=0)
    matrix, counts, losses = (
        incidence(model, rows),
        model.edge_counts(X),
        -model.score_samples(rows),
    )
    subsets = map(list, itertools.combinations(range(len(rows)), size))
    carried = max(-linprog(-losses[rows], matrix[rows].T, counts).fun for rows in subsets)
    return -model.score_samples(X).sum() - carried


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_milp_equals_exhaustive_search(seed, size):
    X = binary(14, 4, seed)
    model = xpc.ChowLiuTree().fit(X)
    core = xpc.coreset(model, X, size, method="milp")
    assert core.objective == pytest.approx(least_objective(model, X, size), abs=1e-4)
    assert core.gap == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_the_product_free_solution_is_optimal_with_the_epsilon_of_corollary_1(size):
    X = binary(50, 3)
    model = xpc.EmpiricalCircuit().fit(X)
    core = xpc.coreset(model, X, size, method="greedy")
    counts = np.unique(X, axis=0, return_counts=True)[1]
    terms = np.sort(-counts * np.log(counts / 50))[::-1]
    assert core.objective == pytest.approx(least_objective(model, X, size))
    assert core.relative_error == pytest.approx(terms[size:].sum() / terms.sum())


def test_a_milp_out_of_time_reports_its_gap_and_is_no_worse_than_greedy(X):
    model = SINGLE["xpc"].fit(X)
    with pytest.warns(xpc.XPCWarning, match="time limit, with a gap"):
        core = xpc.coreset(model, X, 12, method="milp", time_limit=0)
    assert core.stopped_early
    assert 0 < core.gap < 1
    assert core.objective <= xpc.coreset(model, X, 12, method="greedy").objective


@given(st.sampled_from(["balance", "match", "greedy", "uniform", "random"]), st.integers(0, 99))
def test_the_bound_holds_for_random_parameters(method, seed):
    X, rng = binary(300, 5), np.random.default_rng(seed)
    model = xpc.XPC(min_samples_leaf=100, random_state=seed).fit(X)
    core = xpc.coreset(model, X, 8 + seed % 16, method=method, random_state=seed)
    allowed, rows = model.circuit_.probabilities > 0, model._fitted().encode(X).rows
    for sharpness in (1, 5, 20):
        other = model.circuit_.with_counts(allowed * 100 * rng.random(len(allowed)) ** sharpness)
        losses = -log_likelihoods(other, rows)
        error = abs(losses.sum() - core.weights @ losses[core.indices])
        assert error <= (core.error_bound + 1e-12) * losses.sum()


@pytest.mark.parametrize("name", SINGLE | ENSEMBLE)
def test_exact_keeps_the_counts_with_no_more_rows_than_edges(name):
    X, weights = clustered(3000, SIZES), np.random.default_rng(0).uniform(0.1, 5, 3000)
    model = (SINGLE | ENSEMBLE)[name].fit(X[: 3000 if name == "empirical" else 300])
    core = xpc.coreset(model, X, None, method="exact", sample_weight=weights)
    counts = model.edge_counts(X, weights)
    np.testing.assert_allclose(model.edge_counts(core.rows, core.weights), counts, rtol=1e-6)
    assert len(core) <= len(counts)


def test_match_beats_a_subsample_at_refitting():
    train, test = np.split(binary(8000, 16), 2)
    model = xpc.XPC(min_samples_leaf=800, random_state=0).fit(train)
    lost = {}
    for method in ("match", "uniform"):
        core = xpc.coreset(model, train, 0.04, method=method, random_state=0)
        lost[method] = model.score(test) - model.refit(core.rows, core.weights, alpha=1).score(test)
    assert lost["match"] < 0.1 * lost["uniform"]


@pytest.mark.parametrize(
    "name", ["expc-deterministic-structured", "xpc-not_deterministic-structured"]
)
def test_match_uses_expected_counts_where_rows_fork(name, X):
    rows = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    model = learners()[name].set_params(min_samples_leaf=200).fit(rows)
    counts, errors = model.edge_counts(rows), {}
    for method in ("match", "uniform"):
        core = xpc.coreset(model, rows, 80, method=method, random_state=0)
        errors[method] = np.abs(model.edge_counts(core.rows, core.weights) - counts).sum()
        assert core.error_bound is None
    assert errors["match"] < 0.4 * errors["uniform"]


def test_random_baselines_keep_within_equation_10(X):
    model = SINGLE["xpc"].fit(X)
    full, scaled = (
        xpc.coreset(model, X, 1, method=m, random_state=3) for m in ("random", "random_weights")
    )
    bound = model.edge_counts(X)[model.edge_counts(full.rows) > 0].min()
    assert full.weights[0] == bound
    assert 0 < scaled.weights[0] < bound
    for method in ("random", "random_weights"):
        core = xpc.coreset(model, X, 100, method=method, random_state=0)
        assert np.all(model.edge_counts(core.rows, core.weights) <= model.edge_counts(X) + 1e-9)


def test_a_weighted_subsample_is_unbiased():
    X, weights = binary(6, 3), np.array([20, 1, 2, 3, 0.5, 1])
    model, sums = xpc.ChowLiuTree().fit(X), np.zeros(6)
    for seed in range(400):
        core = xpc.coreset(model, X, 3, method="uniform", sample_weight=weights, random_state=seed)
        assert (len(core), core.weights.sum()) == (3, pytest.approx(weights.sum()))
        sums[core.indices] += core.weights
    np.testing.assert_allclose(sums / 400, weights, atol=0.25)


def test_size_limits_are_stated(X, monkeypatch):
    monkeypatch.setattr(milp, "MAX_ROWS", 10)
    monkeypatch.setattr(exact, "MAX_LINKED_EDGES", 10)
    model = SINGLE["tree"].fit(X)
    with pytest.raises(xpc.XPCError, match="at most 10 distinct rows"):
        xpc.coreset(model, X, 5, method="milp")
    with pytest.raises(xpc.XPCError, match="at most 10 edges"):
        xpc.coreset(model, X, None, method="exact")


def test_a_random_circuit_keeps_to_its_depth_and_leaf_size(X):
    circuit = xpc.RandomCircuit(max_depth=5, min_samples_leaf=30, random_state=1).fit(X).circuit_
    structure, depths = circuit.structure, []
    for node in range(structure.root + 1):
        depths.append(max((depths[child] + 1 for child in structure.children_of(node)), default=0))
        if not depths[-1]:
            assert oracle.tree_tables(structure, circuit.counts, node)[0][2].sum() >= 30
    assert depths[-1] == 5
