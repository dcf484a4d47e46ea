"""What users of scikit-learn and Dask expect, and solvers or weights that go wrong."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from examples import binary
from scipy.optimize import OptimizeResult
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import xpc
from xpc.coresets.selection import METHODS

X = binary(300, 6)
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def test_predicting_a_y_that_was_not_used_warns():
    for model in (xpc.ChowLiuTree(), make_pipeline(xpc.ChowLiuTree())):
        model.fit(X[:, 1:], X[:, 0]).score(X[:, 1:], X[:, 0])
        with pytest.warns(xpc.XPCWarning, match="did not use y.*CircuitClassifier"):
            model.predict_proba(X[:, 1:])
        assert model.fit(X).predict_proba(X).shape == (300, 2)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_set_output_keeps_each_column_under_its_name(make):
    columns = {"a": [1.0, 2.0] * 9, "b": [30.0, 40.0] * 9}
    imputer = xpc.CircuitImputer(xpc.ChowLiuTree()).set_output(transform="pandas")
    found = imputer.fit(make(columns)).transform(make({"b": [30.0, 40.0], "a": [None, 2.0]}))
    assert found.to_dict("list") == {"a": [1, 2], "b": [30, 40]}


@pytest.mark.parametrize(
    "wrapper", [xpc.CircuitImputer, xpc.CircuitClassifier, xpc.CircuitOutlierDetector]
)
def test_nested_options_reach_the_default_estimator(wrapper):
    assert clone(wrapper().set_params(estimator__effort="fast")).estimator.effort == "fast"
    search = GridSearchCV(wrapper(), {"estimator__effort": ["fast"]}, scoring=lambda *_: 0, cv=2)
    assert search.fit(X[:, 1:], X[:, 0]).best_estimator_.estimator_.effort == "fast"
    assert search.estimator.estimator is None


@pytest.mark.parametrize("names", [(0, 1), ("x", "y")])
def test_wrappers_take_a_circuit_written_by_hand(names):
    parts = [xpc.Product([xpc.Categorical(n, [p, 1 - p]) for n in names]) for p in (0.9, 0.1)]
    model = xpc.from_nodes(xpc.Sum(parts, [0.5, 0.5]))
    rows = pd.DataFrame([[0, 0], [1, 1]] * 50 + [[0, 1]], columns=names)
    gappy = pd.DataFrame([[1, np.nan]], columns=names)
    assert xpc.CircuitImputer(model).fit(rows).transform(gappy).iloc[0, 1] == 1
    assert xpc.CircuitOutlierDetector(model).fit(rows).predict(rows[-2:]).tolist() == [1, -1]
    labels = np.array(["no", "yes"])[rows.iloc[:, 1]]
    for features in (rows.iloc[:, :1], rows.to_numpy()[:, :1]):
        classifier = xpc.CircuitClassifier(model).fit(features, labels)
        assert classifier.predict(features[:2]).tolist() == ["no", "yes"]
    with pytest.raises(xpc.XPCError, match="one for y"):
        xpc.CircuitClassifier(model).fit(rows, labels)


def test_score_takes_weights():
    model, weights = xpc.EmpiricalCircuit().fit(X[:5]), np.arange(300) * (np.arange(300) < 5)
    expected = model.score(X.repeat(weights, axis=0))
    assert model.score(X, sample_weight=weights) == pytest.approx(expected)
    rows = dd.from_pandas(FRAME.assign(w=weights), 3)
    assert model.score(rows[list(FRAME)], sample_weight=rows.w) == pytest.approx(expected)
    with pytest.raises(xpc.XPCError, match="every weight is zero"):
        model.score(X, sample_weight=0)


@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_weights_stay_with_their_rows_through_a_shuffle(method):
    table = pd.DataFrame({"a": np.arange(4000) // 7 % 2, "key": np.arange(4000) % 97})
    rows = dd.from_pandas(table.assign(w=1 + 8 * table.a), 8).shuffle("key", shuffle_method=method)
    model = xpc.ChowLiuTree().fit(rows[["a"]], sample_weight=rows.w)
    assert model.probability({"a": 1}) == pytest.approx(0.9, abs=0.001)


def test_some_columns_of_a_parquet_folder(tmp_path):
    dd.from_pandas(FRAME, 6).to_parquet(tmp_path)
    rows, own = dd.read_parquet(tmp_path)[["a", "b"]], FRAME[["a", "b"]]
    expected = xpc.ChowLiuTree().fit(own).score_samples(own)
    np.testing.assert_allclose(xpc.ChowLiuTree().fit(rows).score_samples(rows).compute(), expected)


@pytest.mark.filterwarnings("ignore:.*stopped early")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1e-305, 1e15, np.append(1e-305, np.ones(299))])
def test_the_scale_of_the_weights_does_not_spoil_a_coreset(method, scale):
    model, size = xpc.ChowLiuTree().fit(X), None if method == "exact" else 12
    options = {"method": method, "random_state": 0, "time_limit": 0.2}
    core = xpc.coreset(model, X, size, sample_weight=scale, **options)
    assert ((core.weights > 0) & np.isfinite(core.weights)).all()
    plain = xpc.coreset(model, X, size, **options)
    assert core.relative_error == pytest.approx(plain.relative_error, abs=0.25)


def test_solvers_that_fail(monkeypatch):
    def give_up(*arguments, **options):
        raise RuntimeError("Maximum number of iterations reached.")

    model = xpc.ChowLiuTree().fit(X)
    monkeypatch.setattr("scipy.optimize.nnls", give_up)
    with pytest.raises(xpc.XPCError, match=r"iterations reached.*method='match'"):
        xpc.coreset(model, X, method="exact")
    monkeypatch.setattr("scipy.optimize.milp", lambda *_, **__: OptimizeResult(x=None, status=4))
    with pytest.warns(xpc.XPCWarning, match="solver failed"):
        found = xpc.coreset(model, X, 3, method="milp")
    np.testing.assert_array_equal(found.indices, xpc.coreset(model, X, 3, method="greedy").indices)
    monkeypatch.setattr("scipy.optimize.minimize", lambda _, x, **__: OptimizeResult(x=x * np.nan))
    assert xpc.coreset(model, X, 9, random_state=0).weights.sum() == pytest.approx(300)
