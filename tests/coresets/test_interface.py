import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from examples import binary, learners, with_missing

import xpc
from xpc.coresets.selection import METHODS

X = binary(500, 9)
CONTAINERS = {
    "array": np.array,
    "sparse": scipy.sparse.coo_array,
    "pandas": pd.DataFrame,
    "polars": lambda rows: pl.DataFrame(rows, orient="row"),
}


@pytest.fixture(scope="module")
def model():
    return xpc.XPC(min_samples_leaf=150, random_state=0).fit(X)


def dense(rows):
    return rows.toarray() if scipy.sparse.issparse(rows) else np.asarray(rows)


@pytest.mark.filterwarnings("ignore:.*stopped early")
@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_the_contract(model, method):
    weights, size = np.arange(500) % 4 / 2, None if method == "exact" else 10
    options = {"method": method, "sample_weight": weights, "random_state": 0, "time_limit": 0.2}
    core, losses = xpc.coreset(model, X, size, **options), -model.score_samples(X)
    assert 0 < len(core) <= (size or len(model.edge_counts(X)))
    assert np.all(np.diff(core.indices) > 0)
    assert np.all((core.weights > 0) & (weights[core.indices] > 0))
    np.testing.assert_array_equal(core.rows, X[core.indices])
    objective = abs(weights @ losses - core.weights @ losses[core.indices])
    assert core.objective == pytest.approx(objective, abs=1e-8)
    assert core.relative_error == pytest.approx(objective / (weights @ losses))
    assert core.relative_error <= core.error_bound + 1e-12
    if method != "milp":
        np.testing.assert_array_equal(xpc.coreset(model, X, size, **options).weights, core.weights)


@pytest.mark.parametrize("method", [m for m in METHODS if m != "exact"])
def test_a_size_above_the_row_count_is_lossless(model, method):
    core = xpc.coreset(model, X, 501, method=method)
    assert (core.error_bound, core.weights.sum(), core.stopped_early) == (0, 500, False)


@pytest.mark.parametrize("method", METHODS)
def test_rows_that_are_all_alike_become_one(method):
    rows = np.ones((9, 3))
    core = xpc.coreset(
        xpc.EmpiricalCircuit().fit(rows), rows, None if method == "exact" else 1, method=method
    )
    assert (len(core), core.objective) == (1, 0)


def test_a_fraction_counts_rows(model):
    assert len(xpc.coreset(model, X, 0.1, method="uniform")) == 50


def test_a_stall_is_reported(model):
    with pytest.warns(xpc.XPCWarning, match="stopped early, after"):
        assert xpc.coreset(model, X, 400, method="greedy").stopped_early


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        *[(size, {}, "size") for size in (0, 0.0, -3, 1.5, None, "9", True)],
        (5, {"method": "best"}, "method must be"),
        (5, {"method": "exact"}, "leave out the size"),
        (5, {"sample_weight": np.zeros(500)}, "every weight is zero"),
        (5, {"sample_weight": -np.ones(500)}, "not negative"),
    ],
)
def test_bad_arguments_are_named(model, size, options, message):
    with pytest.raises(xpc.XPCError, match=message):
        xpc.coreset(model, X, size, **options)


@pytest.mark.parametrize("method", ["greedy", "milp", "random", "random_weights", "exact"])
def test_a_method_that_needs_one_path_says_so(model, method):
    size = None if method == "exact" else 5
    soft = xpc.XPC(deterministic=False, random_state=0).fit(X)
    with pytest.raises(xpc.NotTractableError, match="deterministic=True"):
        xpc.coreset(soft, X, size, method=method)
    with pytest.raises(xpc.XPCError, match="complete rows"):
        xpc.coreset(model, with_missing(X), size, method=method)


def test_a_row_that_the_model_rules_out_is_named():
    model = xpc.EmpiricalCircuit().fit([[0, 0], [1, 1]])
    with pytest.raises(xpc.XPCError, match="row 1 has probability 0"):
        xpc.coreset(model, [[0, 0], [0, 1]], 1)
    with pytest.warns(xpc.XPCWarning, match="weight 1 have probability 0"):
        model.partial_fit([[0, 0], [0, 1]])
    assert np.exp(model.score([[0, 0]])) == pytest.approx(2 / 3)


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_stream_counts_through_its_chunks_in_bounded_room(model, kind):
    stream = xpc.StreamingCoreset(model, 40, random_state=0)
    for chunk in np.split(X, [7, 7, 200, 300]):
        stream.partial_fit(CONTAINERS[kind](chunk))
        assert len(stream._pool.indices) <= 120
    core, losses = stream.coreset(), -model.score_samples(X)
    assert len(core) <= 40
    assert core.indices.max() > 300
    assert isinstance(
        core.rows, scipy.sparse.sparray if kind == "sparse" else type(CONTAINERS[kind](X))
    )
    np.testing.assert_array_equal(dense(core.rows), X[core.indices])
    assert core.objective == pytest.approx(abs(losses.sum() - core.weights @ losses[core.indices]))
    subsample = xpc.coreset(model, X, 40, method="uniform", random_state=0)
    assert core.error_bound < 0.5 * subsample.error_bound


def test_a_short_stream_is_lossless_and_an_empty_one_says_so(model):
    stream = xpc.StreamingCoreset(model, 50).partial_fit(X[:5], np.zeros(5))
    with pytest.raises(xpc.XPCError, match="no rows yet"):
        stream.coreset()
    core = stream.partial_fit(X[:9]).partial_fit(X[:20], np.full(20, 2)).coreset()
    assert (core.error_bound, core.weights.sum(), core.indices[0]) == (0, 49, 5)


@pytest.mark.parametrize("name", ["tree", "random", "greedy", "expc-deterministic-structured"])
def test_partial_fit_equals_a_refit_on_all_the_rows(name):
    model = learners()[name].partial_fit(X[:200])
    first = model.score_samples(X)
    whole = model.refit(X)
    np.testing.assert_array_equal(model.score_samples(X), first)
    np.testing.assert_allclose(model.refit(X[:200]).score_samples(X), first, rtol=1e-12)
    model.partial_fit(X[200:350]).partial_fit(X[350:])
    np.testing.assert_allclose(model.score_samples(X), whole.score_samples(X), rtol=1e-12)


def test_refit_with_alpha_smooths_and_keeps_determinism(model):
    refitted = model.refit(X[:1], alpha=1e6)
    assert (refitted.alpha, model.alpha, refitted.circuit_.is_deterministic) == (1e6, 0.01, True)
    np.testing.assert_array_equal(refitted.circuit_.edges, model.circuit_.edges)
    assert refitted.circuit_.edge_log_weights.max() == pytest.approx(np.log(0.5), abs=1e-4)


def test_the_commands_output_is_read_back_by_fit(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("all.csv", X, "%d", ",")
    command("fit", "all.csv", "-o", "m.xpc", "--model", "tree")
    status, _, err = command(
        "coreset", "m.xpc", "all.csv", "--size", "20%", "-o", "core.csv", "--seed", 0
    )
    assert (status, len(pd.read_csv("core.csv")) <= 100) == (0, True)
    assert "column 'weight'" in err
    fit = ["fit", "core.csv", "-o", "n.xpc", "--weights", "weight"]
    assert command(*fit, "--model", "tree")[0] == 0
    assert xpc.load("n.xpc").n_features_in_ == 9
    assert command(*fit, "--refit", "m.xpc")[0] == 0
    assert xpc.load("n.xpc").score(X) == pytest.approx(xpc.load("m.xpc").score(X), abs=1e-4)
    assert "--arity does not go" in command(*fit, "--refit", "m.xpc", "--arity", 2)[2]
    assert command("coreset", "m.xpc", "all.csv", "--size", "few")[0] == 2


def test_the_plot_has_a_line_of_errors_for_each_method(model):
    figure = xpc.plot.coreset_error(model, X, sizes=[2, 8], methods=["greedy"])
    (line,) = figure.axes[0].lines
    errors = [xpc.coreset(model, X, size, method="greedy").relative_error for size in (2, 8)]
    np.testing.assert_array_equal(line.get_xydata(), np.transpose([[2, 8], errors]))
