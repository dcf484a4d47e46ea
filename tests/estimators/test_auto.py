"""AutoCircuit, shrinkage and EM."""

import pickle

import numpy as np
import oracle
import pytest
from examples import binary, build, clustered, learners, people, random_circuit, with_missing
from hypothesis import given
from hypothesis import strategies as st

import xpc
from xpc.circuit.evaluate import count_rows
from xpc.kernels.circuit.graph import SUM, TREE
from xpc.kernels.rows.packing import pack_codes
from xpc.learn import auto
from xpc.learn.tree_mixtures import TreeComponents

SIZES = [2, 3, 2, 2, 4, 2]


def fast(**options):
    return xpc.AutoCircuit(effort="fast", random_state=0, **options)


@pytest.mark.parametrize("gaps", [0, 0.02, 0.3])
def test_the_result_is_one_exact_circuit(gaps, tmp_path):
    X = with_missing(clustered(3000, [*SIZES, 2, 3]), gaps)
    model = xpc.AutoCircuit(random_state=0).fit(X)
    codes, p = oracle.joint(model.circuit_)
    assert (model.circuit_.is_smooth, model.circuit_.is_decomposable) == (True, True)
    assert p.sum() == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(np.exp(model.score_samples(codes)), p)
    np.testing.assert_allclose(
        np.exp(model.score_samples(X[:50])), oracle.marginals(model.circuit_, X[:50])
    )
    assert sum(kind["weight"] for kind in model.members_) == pytest.approx(1)
    assert sum(kind["members"] for kind in model.members_) == len(model.circuit_.members)
    model.save(tmp_path / "m.xpc")
    for copy in (xpc.load(tmp_path / "m.xpc"), pickle.loads(pickle.dumps(model))):
        assert copy.members_ == model.members_
        np.testing.assert_array_equal(copy.score_samples(X), model.score_samples(X))


def test_it_exports_and_gives_coresets(tmp_path):
    X = binary(300, 6)
    model = fast().fit(X)
    model.export(tmp_path / "m.jpc")
    np.testing.assert_allclose(
        xpc.load(tmp_path / "m.jpc").score_samples(X), model.score_samples(X)
    )
    assert xpc.coreset(model, X, 40, random_state=0).relative_error < 0.05


def test_it_beats_the_papers_ensemble_on_held_out_rows():
    train, valid, test = np.split(binary(4500, 30), 3)
    assert (
        fast().fit(train, X_val=valid).score(test)
        > xpc.EXPC(random_state=0).fit(train).score(test) + 0.2
    )


def test_a_seed_fixes_the_result_for_any_threads_order_or_weights():
    X, weights = with_missing(binary(900, 14), 0.01), np.random.default_rng(0).integers(0, 4, 900)
    weighted = fast(n_jobs=1).fit(X, sample_weight=weights)
    repeated = fast(n_jobs=3).fit(np.repeat(X, weights, axis=0)[::-1])
    np.testing.assert_array_equal(weighted.score_samples(X), repeated.score_samples(X))


@pytest.mark.parametrize("rows", [1, 2, 20])
@pytest.mark.filterwarnings("ignore::xpc.errors.XPCWarning")
def test_it_works_on_a_few_mixed_rows(rows):
    table = people(rows, gaps=0.1 * (rows > 2))
    model = xpc.AutoCircuit(random_state=0).fit(table)
    assert np.isfinite(model.score_samples(people(50, seed=1))).all()
    assert not model.impute(table).isna().any(axis=None)


def test_held_out_rows_are_counted_but_given_validation_rows_are_not():
    X = binary(500, 10)
    for options in ({}, {"X_val": binary(90, 10, seed=1)}):
        circuit = fast().fit(X, **options).circuit_
        assert circuit.structure.weight_counted(circuit.counts) == pytest.approx(500)


def test_a_large_table_is_sampled(monkeypatch):
    monkeypatch.setitem(auto.EFFORTS, "fast", auto.EFFORTS["fast"]._replace(rows=300))
    circuit = fast().fit(binary(5000, 30)).circuit_
    assert 200 < circuit.structure.weight_counted(circuit.counts) < 400


def test_bad_options_are_named():
    with pytest.raises(xpc.XPCError, match="effort"):
        xpc.AutoCircuit(effort="most").fit(binary())
    with pytest.raises(xpc.XPCError, match=r"validation rows.*3 features"):
        fast().fit(binary(), X_val=binary(9, 3))


@given(st.integers(0, 99), st.sampled_from([3, 40]))
def test_a_step_of_the_mixture_kernel_equals_the_general_pass(seed, count):
    rng, codes = np.random.default_rng(seed), clustered(200, SIZES[:3], seed).astype(np.int16)
    slots, weights = [(2, -1, 0), (0, 0, 0), (1, 0, 0)], rng.random(200)
    components = TreeComponents(codes, np.array(SIZES[:3]), np.array(slots))
    owners = rng.integers(count, size=200)
    masses, counts, prior = components.fit([weights], owners, count, 0, 2.0)
    nodes = [(TREE, slots, list(own)) for own in counts + prior] + [
        (SUM, list(range(count)), list(masses + 1e-3))
    ]
    unscaled = build(SIZES[:3], nodes)
    circuit = unscaled.with_counts(unscaled.probabilities)
    masses, counts, _ = components.fit([weights] * 2, owners, count, 0, 2.0)
    # The general pass is itself held to enumeration.
    expected = count_rows(circuit, pack_codes(codes, SIZES[:3]), weights)
    np.testing.assert_allclose(np.append(counts, masses), expected, atol=1e-6)


def test_shrinkage_helps_small_regions_and_keeps_determinism():
    train, test = np.split(binary(2000, 25), 2)
    plain, shrunk = (
        xpc.XPC(min_samples_leaf=16, shrinkage=s, random_state=0).fit(train) for s in (0, 4)
    )
    assert shrunk.score(test) > plain.score(test) + 1
    assert shrunk.circuit_.is_deterministic


def test_the_best_of_several_splits_finds_the_column_that_matters():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(2000, 8))
    X[:, 1:4] = X[:, [0]] ^ (rng.random((2000, 3)) < 0.2)
    for seed in range(5):
        model = xpc.XPC(
            conjunction_length=1, max_regions=4, n_split_candidates=60, random_state=seed
        )
        assert model.fit(X).circuit_.structure.slots[-1, 0] == 0


@pytest.mark.parametrize("name", ["xpc-not_deterministic-structured", "bagged", "random"])
def test_refining_gains_on_rows_with_gaps_and_leaves_the_original(name):
    model = learners()[name].fit(clustered(100, SIZES))
    rows = with_missing(clustered(600, SIZES), 0.2)
    before = model.score(rows)
    scores = [model.refine(rows, max_iter=steps).score(rows) for steps in (0, 1, 8)]
    assert before == scores[0] < scores[1] < scores[2]
    assert model.score(rows) == before


def test_refining_stops_where_validation_rows_stop_gaining():
    train, valid = binary(60, 12), binary(900, 12)[60:]
    model = xpc.EXPC(n_estimators=5, min_samples_leaf=10, random_state=0).fit(train)
    assert model.refine(train, X_val=valid).score(valid) >= model.score(valid)
    assert model.refine(train).score(valid) < model.score(valid)


@given(st.integers(0, 10**6))
def test_em_never_lowers_the_likelihood_with_shared_nodes(seed):
    circuit, rng = random_circuit(seed, zeros=0), np.random.default_rng(seed)
    codes, previous = oracle.assignments(circuit.structure.cardinalities), -np.inf
    rows, weights = pack_codes(codes, circuit.structure.cardinalities), rng.random(len(codes))
    for _ in range(4):
        score = weights @ np.log(oracle.joint(circuit)[1])
        assert score >= previous - 1e-9
        circuit, previous = (
            circuit.with_counts(count_rows(circuit, rows, weights, jointly=True)),
            score,
        )


def test_the_command_uses_it_by_default_and_says_what_it_chose(command, tmp_path):
    people(300).to_csv(tmp_path / "a.csv", index=False)
    status, _, err = command(
        "fit",
        tmp_path / "a.csv",
        "-o",
        tmp_path / "m.xpc",
        "--valid",
        tmp_path / "a.csv",
        "--effort",
        "fast",
    )
    kind = xpc.load(tmp_path / "m.xpc").members_[0]["kind"]
    assert (status, "AutoCircuit" in err, kind in err) == (0, True, True)
    assert kind in command("info", tmp_path / "m.xpc")[1]
