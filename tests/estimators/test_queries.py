"""Every query against enumeration."""

import itertools

import numpy as np
import oracle
import pytest
from examples import (
    binary,
    clustered,
    given_model,
    learners,
    random_circuit,
    random_rows,
    with_missing,
)
from hypothesis import assume, given
from hypothesis import strategies as st

import xpc
from xpc import col

SIZES = [2, 3, 2, 4, 2]
LEARNED = {name: model.fit(clustered(300, SIZES)) for name, model in learners().items()}


def hand_built(seed, **options):
    circuit = random_circuit(seed, columns=5, **options)
    return given_model(circuit)


seeds = st.integers(0, 10**6)
models = st.sampled_from(sorted(LEARNED)).map(LEARNED.get) | seeds.map(hand_built)


def random_event(rng, codes, depth=3):
    """An event, the same as text, and the assignments that it holds."""
    kind, j = rng.integers(7 if depth else 4), int(rng.integers(codes.shape[1]))
    value, other = map(int, rng.choice(codes[:, j], 2))
    if kind < 4:
        return [
            (col(j) == value, f"{j} == {value}", codes[:, j] == value),
            (col(j) != value, f"{j} != {value}", codes[:, j] != value),
            (col(j) <= value, f"{j} <= {value}", codes[:, j] <= value),
            (
                col(j).isin([value, other]),
                f"{j} in ({value}, {other})",
                np.isin(codes[:, j], [value, other]),
            ),
        ][kind]
    (a, a_text, in_a), (b, b_text, in_b) = (random_event(rng, codes, depth - 1) for _ in range(2))
    return [
        (a & b, f"({a_text} and {b_text})", in_a & in_b),
        (a | b, f"({a_text} OR {b_text})", in_a | in_b),
        (~a, f"not {a_text}", ~in_a),
    ][kind - 4]


def possible_rows(model, seed, count=70):
    codes = random_rows(model.circuit_.structure.cardinalities, count, seed, gaps=0.6)
    codes = np.vstack([codes, np.full(5, -1)])
    return np.where(codes < 0, np.nan, codes)[oracle.marginals(model.circuit_, codes) > 0]


@given(models, seeds)
def test_queries_on_events(model, seed):
    rng, (codes, p) = np.random.default_rng(seed), oracle.joint(model.circuit_)
    (event, text, inside), (condition, _, known) = (random_event(rng, codes) for _ in range(2))
    assert model.probability(event) == pytest.approx(p[inside].sum(), abs=1e-12)
    assert model.probability(text) == pytest.approx(p[inside].sum(), abs=1e-12)
    if not p[known].any():
        with pytest.raises(xpc.XPCError, match="impossible"):
            model.probability(event, condition)
        return
    p = p * known / p[known].sum()
    assert model.probability(event, given=condition) == pytest.approx(p[inside].sum(), abs=1e-12)
    a, b = map(int, rng.permutation(5)[:2])
    assert model.expectation(a, condition) == pytest.approx(p @ codes[:, a], abs=1e-12)
    information = oracle.mutual_information(codes[:, a], codes[:, b], p)
    assert model.mutual_information(a, b, condition) == pytest.approx(information, abs=1e-10)


@given(models, seeds)
def test_posteriors_and_imputation(model, seed):
    rows, (codes, p) = possible_rows(model, seed), oracle.joint(model.circuit_)
    weights = np.array([p * oracle.agrees(codes, row) for row in rows])
    weights /= weights.sum(axis=1, keepdims=True)
    found, filled = model.marginals(rows), model.impute(rows)
    for j in range(5):
        expected = weights @ (codes[:, [j]] == model.categories(j))
        np.testing.assert_allclose(found[j], expected, atol=1e-12)
        chosen = expected[np.arange(len(rows)), filled[:, j].astype(int)]
        np.testing.assert_allclose(chosen, expected.max(axis=1), atol=1e-12)
    hidden = rows.copy()
    hidden[:, 3] = np.nan
    np.testing.assert_allclose(model.predict_proba(rows, 3), model.marginals(hidden)[3], atol=1e-12)


@given(models | seeds.map(lambda seed: hand_built(seed, hidden=False, zeros=0.9)), seeds)
def test_most_likely_is_exact_or_refused(model, seed):
    rows, (codes, p) = possible_rows(model, seed), oracle.joint(model.circuit_)
    best = np.array([p[oracle.agrees(codes, row)].max() for row in rows])
    filled = model.most_likely(rows, approximate=True)
    np.testing.assert_array_equal(filled[~np.isnan(rows)], rows[~np.isnan(rows)])
    assert np.isfinite(model.score_samples(filled)).all()
    if model.circuit_.is_deterministic:
        np.testing.assert_allclose(np.exp(model.score_samples(model.most_likely(rows))), best)
    else:
        with pytest.raises(xpc.NotTractableError, match="deterministic=True"):
            model.most_likely(rows)


@given(models, seeds)
def test_samples_given_an_event(model, seed):
    codes, p = oracle.joint(model.circuit_)
    event, _, inside = random_event(np.random.default_rng(seed), codes)
    assume(p[inside].any())
    drawn = oracle.tally(
        model.sample(4000, event, random_state=1), model.circuit_.structure.cardinalities
    )
    # Forty tests are run, so each is held to a stricter level.
    assert oracle.fits_frequencies(drawn, p * inside, level=1e-5)


@pytest.mark.parametrize("name", ["tree", "expc-not_deterministic-structured"])
def test_sampled_imputations_follow_the_posterior(name):
    model, row = LEARNED[name], np.array([np.nan, 2, np.nan, np.nan, 1])
    codes, p = oracle.joint(model.circuit_)
    drawn = model.impute(np.tile(row, (20_000, 1)), "sample", random_state=0)
    assert oracle.fits_frequencies(oracle.tally(drawn, SIZES), p * oracle.agrees(codes, row))


def test_map_for_all_81_patterns_leaves_the_callers_array():
    model = xpc.XPC(min_samples_leaf=20, conjunction_length=1, random_state=0).fit(binary(300, 4))
    rows = np.array(list(itertools.product([0, 1, np.nan], repeat=4)))
    before, (codes, p) = rows.copy(), oracle.joint(model.circuit_)
    best = [p[oracle.agrees(codes, row)].max() for row in rows]
    np.testing.assert_allclose(np.exp(model.score_samples(model.most_likely(rows))), best)
    assert not np.isnan(model.impute(rows)).any()
    np.testing.assert_array_equal(rows, before)


@pytest.mark.parametrize(
    ("condition", "shares"), [(None, [0.8, 0.15, 0.05]), ({1: 1}, [0.4, 0.375, 0.225])]
)
def test_branches_are_drawn_by_their_posterior(condition, shares):
    branches = [
        xpc.Product([xpc.Categorical(0, np.eye(3)[at]), xpc.Categorical(1, [1 - p, p])])
        for at, p in enumerate([0.1, 0.5, 0.9])
    ]
    drawn = xpc.from_nodes(xpc.Sum(branches, [0.8, 0.15, 0.05])).sample(50_000, condition, 0)
    assert oracle.fits_frequencies(np.bincount(drawn[:, 0]), np.array(shares))


def test_evidence_on_a_child_reaches_its_parent_in_samples():
    model = xpc.ChowLiuTree(alpha=1e-9).fit(oracle.assignments([2, 2]), sample_weight=[9, 1, 1, 9])
    for seen, other in ((1, 0), (0, 1)):
        assert model.sample(20_000, {seen: 1}, 0)[:, other].mean() == pytest.approx(0.9, abs=0.01)


def test_a_second_model_can_follow_the_first_ones_vtree(tmp_path):
    first = xpc.XPC(structured=True, min_samples_leaf=60, random_state=0).fit(binary(400, 20))
    first.save(tmp_path / "m.xpc")
    rows = with_missing(binary(4000, 20, seed=1), 0.01)
    second = xpc.load(tmp_path / "m.xpc").fit_on_vtree(rows)
    assert second.score(rows) > first.score(rows) + 1
    assert second.circuit_.n_edges != first.circuit_.n_edges
    drawn = first.sample(100_000, random_state=0)
    assert first.kl_divergence(second) == pytest.approx(
        first.score(drawn) - second.score(drawn), rel=0.02
    )
    with pytest.raises(xpc.NotTractableError, match="structured=True"):
        LEARNED["greedy"].fit_on_vtree(rows)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ("0 == 1 and", "expected a column at character 11"),
        ("0 == 1 1", "expected 'and', 'or' or the end"),
        ("0 in (1 0)", "expected ','"),
        ("(0 == 1", r"expected '\)'"),
        ("0 == 'a", "not closed"),
        ("__import__('os').system('true')", "expected a comparison"),
        ("9 == 1", "no column 9"),
        ("(" * 500, "nested at most"),
        ("0" * 200_000, "at most 100,000 characters"),
        (3, "an event is a dict"),
        ({0: None}, "missing value"),
    ],
    ids=range(11),
)
def test_a_bad_event_is_named(event, message):
    with pytest.raises(xpc.XPCError, match=message):
        LEARNED["tree"].probability(event)


def test_misuse_of_operators_is_named():
    with pytest.raises(xpc.XPCError, match="neither true nor false"):
        bool(col(0) == 1)
    with pytest.raises(xpc.XPCError, match="parentheses"):
        _ = col(0) > 1 & col(1) < 2


def test_long_chains_are_fine_and_too_many_cases_are_refused():
    model = xpc.ChowLiuTree().fit(binary(100, 300))
    any_one = " or ".join(f"{j} == 1" for j in range(300))
    assert model.probability(any_one, {0: 0}) == pytest.approx(1)
    with pytest.raises(xpc.XPCError, match="too large"):
        model.probability(" and ".join(f"({j} == 1 or {j + 1} == 1)" for j in range(0, 60, 2)))


@given(
    st.lists(
        st.sampled_from([*"012()[],'`<=!& ", "and", "not", " in ", "x", "1e999", "nan"]), max_size=9
    )
)
def test_any_text_gives_a_probability_or_our_error(parts):
    for text in ("".join(parts), "1 " + "".join(parts), "1 <" + "".join(parts)):
        try:
            probability = LEARNED["tree"].probability(text)
        except xpc.XPCError:
            continue
        assert 0 <= probability <= 1
