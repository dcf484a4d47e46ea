"""What holds for every learner."""

import pickle

import numpy as np
import oracle
import pytest
from examples import binary, clustered, learners, with_missing
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import xpc

SIZES = {"binary": [2] * 12, "categorical": [2, 5, 2, 2, 3, 4, 2]}


@pytest.fixture(params=learners())
def model(request):
    return learners()[request.param]


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_sums_to_one_and_marginals_match_enumeration(model, sizes, gaps):
    model.fit(with_missing(clustered(500, sizes), gaps))
    codes, probabilities = oracle.joint(model.circuit_)
    scores = model.score_samples(codes)
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(scores, np.log(probabilities), rtol=0, atol=1e-9)
    rows = with_missing(clustered(80, sizes, seed=1), 0.5)
    rows[0] = np.nan
    expected = np.log(oracle.marginals(model.circuit_, rows))
    np.testing.assert_allclose(model.score_samples(rows), expected, rtol=0, atol=1e-9)


def test_samples_follow_the_model(model):
    sizes = [2, 3, 2, 2, 2]
    model.fit(clustered(300, sizes))
    drawn = model.sample(30_000, random_state=0)
    assert oracle.fits_frequencies(oracle.tally(drawn, sizes), oracle.joint(model.circuit_)[1])
    np.testing.assert_array_equal(drawn, model.sample(30_000, random_state=0))


@pytest.mark.parametrize("gaps", [0, 0.0005])
def test_threads_change_nothing(model, gaps):
    X = with_missing(binary(9000, 100), gaps)
    if "max_regions" in model.get_params():
        model.set_params(max_regions=20)
    if "max_depth" in model.get_params():
        model.set_params(max_depth=6)
    one, *others = (clone(model).set_params(n_jobs=n).fit(X).score_samples(X) for n in (1, 2, 5))
    for scores in others:
        np.testing.assert_array_equal(scores, one)


def test_saving_and_pickling_keep_scores_and_options(model, tmp_path):
    X = with_missing(clustered(300, SIZES["categorical"]), 0.05)
    model.set_params(column_types={1: "categorical"}).fit(X).save(tmp_path / "m.xpc")
    for copy in (
        xpc.load(tmp_path / "m.xpc"),
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(X),
    ):
        assert type(copy) is type(model)
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(copy.score_samples(X), model.score_samples(X))


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_whole_weights_equal_repeated_rows(model, sizes, gaps):
    X = with_missing(clustered(200, sizes), gaps)
    weights = np.random.default_rng(0).integers(0, 6, len(X))
    weighted = clone(model).fit(X, sample_weight=weights).score_samples(X)
    repeated = clone(model).fit(np.repeat(X, weights, axis=0)).score_samples(X)
    np.testing.assert_allclose(weighted, repeated, rtol=1e-9 if gaps else 0)


def test_a_row_scores_the_same_alone(model):
    X = binary()
    rows = np.vstack([with_missing(X[:20]), X[:20]])
    model.fit(X)
    alone = [model.score_samples(row[None])[0] for row in rows]
    np.testing.assert_array_equal(model.score_samples(rows), alone)


@pytest.mark.parametrize(
    "X",
    [binary(1), binary(5), binary(100, 1), np.zeros((100, 4)), np.eye(300, 9)],
    ids=["one row", "few rows", "one column", "constant", "sparse"],
)
def test_data_that_allows_no_split_gives_a_model(model, X):
    scores = model.fit(X).score_samples(oracle.assignments([2] * X.shape[1]))
    assert np.isfinite(scores).all()
    assert np.exp(scores).sum() == pytest.approx(1)


def test_the_callers_arrays_are_unchanged(model):
    X, weights = with_missing(binary()), np.linspace(0, 2, 400)
    X.flags.writeable = weights.flags.writeable = False
    assert np.isfinite(model.fit(X, sample_weight=weights).score(X))


@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        (np.zeros((0, 3)), None, "no rows"),
        (np.zeros((3, 0)), None, "no columns"),
        (np.zeros(3), None, "Reshape"),
        (np.zeros((2, 2)), [1, -1], "row 1 has -1"),
        (np.zeros((2, 2)), [1, np.nan], "row 1 has nan"),
        (np.zeros((2, 2)), [0, 0], "every weight is zero"),
        (np.zeros((2, 2)), [1], "each of 2 rows"),
        (np.zeros((2, 2)), ["a", "b"], "must hold numbers"),
        (np.zeros((2, 2)), [1e308, 1e308], "limit"),
    ],
)
def test_bad_training_data_is_named(X, weights, message):
    with pytest.raises(xpc.XPCError, match=message) as caught:
        xpc.XPC().fit(X, sample_weight=weights)
    assert isinstance(caught.value, ValueError)


def test_bad_rows_to_score_are_named():
    with pytest.raises(NotFittedError) as caught:
        xpc.XPC().score_samples(binary())
    assert isinstance(caught.value, xpc.XPCError)
    model = xpc.XPC().fit(binary())
    with pytest.raises(xpc.XPCError, match=r"7 features.*expecting 8"):
        model.score_samples(binary(5, 7))
    with pytest.raises(xpc.XPCError, match="no rows"):
        model.score(binary()[:0])
    with pytest.raises(xpc.XPCError, match="n_samples"):
        model.sample(0)
