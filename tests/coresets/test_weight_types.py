import itertools

import numpy as np
import pytest
from examples import binary, learners

import xpc
from xpc.model.weights import importance_scale

X, TEST = np.split(binary(1200, 30), [200])
CELLS = np.array(list(itertools.product(range(2), range(3), range(4))))


def fast(**options):
    return xpc.AutoCircuit(effort="fast", random_state=0, **options)


@pytest.fixture(scope="module")
def unweighted():
    return fast().fit(X).score(TEST)


def test_a_subsample_with_weights_of_25_is_learned_as_its_rows(unweighted):
    weights = np.full(len(X), 25)
    assert fast().fit(X, sample_weight=weights).score(TEST) == pytest.approx(unweighted, abs=0.1)
    assert fast(weight_type="counts").fit(X, sample_weight=weights).score(TEST) < unweighted - 1


def test_survey_weights_are_validated_on_whole_rows(unweighted):
    weights = np.random.default_rng(0).integers(100_000, 200_000, len(X))
    assert fast().fit(X, sample_weight=weights).score(TEST) > unweighted - 0.2


def test_a_table_without_small_counts_is_learned_as_counts():
    counts = np.random.default_rng(0).permutation(np.geomspace(8, 2000, 24).round())
    learned = np.exp(fast().fit(CELLS, sample_weight=counts).score_samples(CELLS))
    assert np.abs(learned - counts / counts.sum()).sum() / 2 < 0.01


@pytest.mark.parametrize("name", ["tree", "xpc-deterministic-not_structured", "bagged", "random"])
@pytest.mark.parametrize(("weight_type", "least"), [("auto", 0), ("counts", 8)])
def test_counts_equal_repeated_rows(name, weight_type, least):
    counts = least + np.arange(len(X)) % 4
    weighted = learners(weight_type=weight_type)[name].fit(X, sample_weight=counts)
    repeated = learners()[name].fit(X.repeat(counts, axis=0))
    np.testing.assert_allclose(weighted.score_samples(TEST), repeated.score_samples(TEST))


@pytest.mark.parametrize("name", ["tree", "xpc-deterministic-not_structured", "random"])
def test_importance_is_smoothed_and_split_by_the_effective_rows(name):
    weights = np.random.default_rng(0).lognormal(size=len(X))
    effective = weights * weights.sum() / (weights**2).sum()
    expected = learners(weight_type="counts")[name].fit(X, sample_weight=effective)
    for scale in (1e-6, 1e6):
        found = learners(weight_type="importance")[name].fit(X, sample_weight=scale * weights)
        np.testing.assert_allclose(found.score_samples(TEST), expected.score_samples(TEST))


def test_later_rows_add_to_importance_weights_in_their_unit():
    rows, weights = np.array([[0], [1]] * 50), np.full(100, 1000.5)
    model = xpc.ChowLiuTree().fit(rows, sample_weight=weights)
    model.partial_fit(np.ones((100, 1)), sample_weight=weights)
    assert np.exp(model.score([[1]])) == pytest.approx(0.75, abs=1e-3)


@pytest.mark.parametrize(
    ("rows", "weights"),
    [
        (binary(200, 8), np.full(200, 25.0)),  # rows that repeat
        (CELLS[::5], np.full(5, 25.0)),  # few rows, which differ by chance
        (binary(200, 8), 8.0 + np.arange(200)),
    ],
)
def test_in_doubt_it_takes_importance_and_says_so(rows, weights):
    with pytest.warns(xpc.XPCWarning, match="each row is taken as one observation.*weight_type"):
        scale = importance_scale("auto", rows, weights)
    assert scale * weights.sum() == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert importance_scale("importance", rows, weights) == scale
    assert importance_scale("counts", rows, weights) is None


def test_a_wrong_type_is_named():
    with pytest.raises(xpc.XPCError, match="weight_type must be one of"):
        xpc.ChowLiuTree(weight_type="survey").fit(X)
