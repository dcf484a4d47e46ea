"""HCLT and DAGCircuit."""

import numpy as np
import oracle
import pandas as pd
import pytest
from examples import binary, clustered, people, with_missing
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import xpc
from xpc.errors import InputError

SIZES = [2, 3, 2, 4, 2, 2]
SMALL = {"n_hidden": 3, "max_iter": 3, "random_state": 0}


@pytest.fixture(params=[xpc.HCLT, xpc.DAGCircuit])
def model(request):
    return request.param(**SMALL)


@pytest.mark.filterwarnings("ignore::xpc.errors.XPCWarning")
@parametrize_with_checks([xpc.HCLT(**SMALL), xpc.DAGCircuit(**SMALL, n_blocks=3)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_scores_match_enumeration(model, gaps):
    model.fit(with_missing(clustered(300, SIZES), gaps))
    assert oracle.joint(model.circuit_)[1].sum() == pytest.approx(1, abs=1e-9)
    rows = with_missing(clustered(60, SIZES, seed=1), 0.4)
    expected = np.log(oracle.marginals(model.circuit_, rows))
    np.testing.assert_allclose(model.score_samples(rows), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_hidden_states_beat_a_plain_tree(model, gaps):
    train, test = np.split(clustered(4000, [3] * 12), 2)
    train = with_missing(train, gaps)
    model.set_params(n_hidden=8, max_iter=15).fit(train)
    assert model.score(test) > xpc.ChowLiuTree().fit(train).score(test) + 0.1


def test_weights_are_repeats_and_threads_change_nothing(model):
    X, weights = with_missing(clustered(700, SIZES), 0.05), np.arange(700) % 4
    scores = model.fit(X, sample_weight=weights).score_samples(X)
    repeated = clone(model).set_params(n_jobs=3).fit(X.repeat(weights, axis=0))
    np.testing.assert_allclose(repeated.score_samples(X), scores, rtol=1e-9)
    assert not np.allclose(clone(model).fit(X).score_samples(X), scores)


def test_held_out_rows_are_counted_but_validation_rows_are_not(model):
    X = binary(200)
    for options in ({}, {"X_val": binary(150, seed=1)}):
        circuit = model.set_params(max_iter=30).fit(X, **options).circuit_
        assert circuit.structure.weight_counted(circuit.counts) == pytest.approx(200, rel=0.02)
    with pytest.raises(InputError, match="in the validation rows"):
        model.fit(X, X_val=X[:, :3])


@pytest.mark.parametrize(("partitions", "is_shared"), [(1, False), (3, True)])
def test_regions_have_several_parents(partitions, is_shared):
    circuit = xpc.DAGCircuit(n_partitions=partitions, **SMALL).fit(binary(200, 16)).circuit_
    structure, scopes = circuit.structure, oracle.scopes(circuit.structure)
    cuts = {
        (scopes[child], scopes[node])
        for node in range(structure.root + 1)
        for child in structure.children_of(node)
        if scopes[child] != scopes[node]
    }
    assert (len({child for child, _ in cuts}) < len(cuts)) == is_shared
    assert circuit.is_structured != is_shared
    assert oracle.is_smooth(circuit)
    assert oracle.is_decomposable(circuit)


@pytest.mark.parametrize("option", ["n_hidden", "max_iter", "n_blocks", "n_partitions"])
@pytest.mark.parametrize("value", [0, 10**5, 2.5])
def test_bad_options_are_named(option, value):
    with pytest.raises(InputError, match=option):
        xpc.DAGCircuit(**{option: value}).fit(binary(50))


def test_too_many_states_are_refused_before_any_work():
    with pytest.raises(InputError, match="the limit is"):
        xpc.HCLT(n_hidden=256).fit(binary(50, 1100))


@pytest.mark.parametrize(("name", "kind"), [("hclt", xpc.HCLT), ("dag", xpc.DAGCircuit)])
def test_the_command_fits_and_saves(name, kind, command, tmp_path):
    table = people(300).drop(columns="first seen")
    table.to_parquet(data := tmp_path / "people.parquet")
    options = "--model", name, "--n-hidden", 3, "--max-iter", 3, "--seed", 0, "--valid", data
    options += "--weight-type", "counts"
    assert command("fit", data, "-o", tmp_path / "m.xpc", *options)[0] == 0
    loaded, table = xpc.load(tmp_path / "m.xpc"), pd.read_parquet(data)
    direct = kind(**SMALL, weight_type="counts").fit(table, X_val=table)
    assert type(loaded) is kind
    assert loaded.get_params() == direct.get_params()
    np.testing.assert_allclose(loaded.score_samples(table), direct.score_samples(table))
