import numpy as np
import oracle
import pytest
from examples import binary, build, learners, random_circuit

import xpc
from xpc.circuit import determinism
from xpc.circuit.evaluate import log_likelihoods
from xpc.kernels.circuit.graph import PRODUCT, SUM, TREE
from xpc.kernels.rows.packing import pack_codes

PROPERTIES = ["is_smooth", "is_decomposable", "is_deterministic", "is_structured"]


def leaf(column, *probabilities):
    return TREE, [(column, -1, 0)], probabilities


@pytest.mark.parametrize("name", PROPERTIES)
def test_checks_agree_with_brute_force_on_random_circuits(name):
    answers = []
    for seed in range(300):
        valid = name == "is_deterministic" or seed % 2 == 0
        circuit = random_circuit(seed, hidden=seed % 5 == 0, valid=valid, zeros=0.7)
        answers.append(getattr(oracle, name)(circuit))
        assert getattr(circuit, name) == answers[-1], seed
    assert 10 < sum(answers) < 290


@pytest.mark.parametrize("name", learners())
def test_checks_agree_with_brute_force_on_learned_circuits(name, monkeypatch):
    # Large circuits cannot be enumerated, so the proof alone must do.
    monkeypatch.setattr(determinism, "MAX_ENUMERATED", 0)
    model = learners()[name].fit(binary())
    circuit, options = model.circuit_, model.get_params()
    for check in PROPERTIES:
        assert getattr(circuit, check) == getattr(oracle, check)(circuit)
    is_single = "n_estimators" not in options
    assert circuit.is_deterministic == (options.get("deterministic", True) and is_single)
    # These two are structured only by chance.
    assert circuit.is_structured == options.get("structured", True) or name in ("greedy", "random")


def test_every_scope_is_a_node_of_the_vtree():
    circuit = learners()["expc-deterministic-structured"].fit(binary()).circuit_
    nodes = set(circuit.vtree.scopes())
    assert {sum(1 << c for c in scope) for scope in oracle.all_scopes(circuit.structure)} <= nodes


@pytest.mark.parametrize(
    ("root", "missing"),
    [((SUM, [0, 1], [0.5, 0.5]), "smooth"), ((PRODUCT, [0, 1, 1]), "decomposable")],
)
def test_scoring_names_a_missing_property(root, missing):
    circuit = build([2, 2], [leaf(0, 0.5, 0.5), leaf(1, 0.5, 0.5), root])
    with pytest.raises(xpc.NotTractableError, match=f"not {missing}"):
        log_likelihoods(circuit, pack_codes(np.zeros((1, 2)), [2, 2]))


def test_size_counts_the_edges_of_the_expanded_tree():
    chain = build([2] * 3, [(TREE, [(0, -1, 0), (1, 0, 0), (2, 1, 0)], [0.5] * 10)])
    # Five sums of two edges; the two columns with a child have two products of two edges each.
    assert (chain.n_nodes, chain.n_edges) == (6 + 5 + 4, 10 + 8)
    pair = build([2, 2], [leaf(0, 0.5, 0.5), leaf(1, 1, 0), (PRODUCT, [0, 1])])
    assert (pair.n_nodes, pair.n_edges) == (3, 2)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([leaf(0, 1, 0), (SUM, [1], [1])], "does not come before it"),
        ([leaf(1, 1, 0)], "column that the circuit lacks"),
        ([(TREE, [(0, 0, 0)], [1, 0])], "tree parent"),
        ([(TREE, [(0, -1, 999)], [1, 0])], "hidden states"),
        ([leaf(0, 1, 0), leaf(0, 1, 0)], "cannot be reached"),
        ([leaf(0, 1, 0), (7, [0])], "unknown kind"),
        ([leaf(0, 1, 0), (PRODUCT, [])], "needs children"),
        ([leaf(0, 1, 0, 0)], "number of parameters"),
    ],
)
def test_a_malformed_structure_is_refused(nodes, message):
    with pytest.raises(xpc.XPCError, match=message):
        build([2], nodes)


def test_arrays_cannot_be_changed():
    circuit = xpc.ChowLiuTree().fit(binary()).circuit_
    for array in (circuit.probabilities, circuit.counts, *circuit.structure.graph):
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0
