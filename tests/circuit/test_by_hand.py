import examples
import numpy as np
import oracle
import pandas as pd
import pytest
from sklearn.base import clone

import xpc
from xpc import Categorical, Product, Sum
from xpc.circuit.scalar import assemble, expand
from xpc.errors import InputError
from xpc.kernels.circuit.graph import SUM, TREE

ROWS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


def bit(column, p=0.5):
    return Categorical(column, [1 - p, p])


def mixture(a=0, b=1):
    parts = [Product([bit(a, 0.4), bit(b, 0.5)]), Product([bit(a, 0.5), bit(b, 0.2)])]
    return Sum(parts, [0.2, 0.8])


def probabilities(model, rows=ROWS):
    return np.exp(model.score_samples(rows))


def test_a_mixture_of_two_products():
    model = xpc.from_nodes(mixture())
    assert probabilities(model) == pytest.approx([0.38, 0.36, 0.14, 0.12])
    assert not model.circuit_.is_deterministic


def test_two_sums_that_share_leaves():
    def circuit(leaves):
        sums = [Sum(leaves(), weights) for weights in ([0.3, 0.7], [0.9, 0.1])]
        parts = [Product([sums[0], bit(1, 0.1)]), Product([sums[1], bit(1, 0.8)])]
        return xpc.from_nodes(Sum(parts, [0.5, 0.5]))

    common = [bit(0, 0.2), bit(0, 0.7)]
    shared, apart = circuit(lambda: common), circuit(lambda: [bit(0, 0.2), bit(0, 0.7)])
    assert shared.circuit_.n_nodes == apart.circuit_.n_nodes - 2
    assert probabilities(shared) == pytest.approx(probabilities(apart))
    X = examples.binary(200, 2)
    scores = [shared.score(X)]
    for _ in range(10):
        shared = shared.refit(X, alpha=1e-12)
        scores.append(shared.score(X))
    assert np.diff(scores).min() > -1e-9
    assert scores[-1] > scores[0]


def test_named_columns_come_in_the_order_they_appear():
    model = xpc.from_nodes(mixture("z", "a"))
    assert list(model.sample(2, random_state=0).columns) == ["z", "a"]
    assert probabilities(model, pd.DataFrame({"a": [0], "z": [1]})) == pytest.approx([0.36])


def test_rounded_weights_are_scaled():
    model = xpc.from_nodes(Categorical(np.int64(0), np.array([0.33333] * 3)))
    assert probabilities(model, [[0], [1], [2]]) == pytest.approx([1 / 3] * 3, abs=1e-12)


@pytest.mark.parametrize(
    ("root", "message"),
    [
        (Sum([bit(0), bit(0)], [1.5, -0.5]), "from 0 to 1"),
        (Sum([bit(0), bit(0)], [0.5, np.nan]), "from 0 to 1"),
        (Sum([bit(0), bit(0)], [0.5, 0.4]), "sum to 0.9"),
        (Sum([bit(0), bit(0)], [1]), "2 children and 1 weights"),
        (Sum([bit(0), Categorical(0, [0.2, 0.3, 0.5])], [0.5, 0.5]), "2 values in one leaf and 3"),
        (Categorical(0, {0: 0.3, 1: 0.7}), "list of numbers"),
        (Categorical(0, [[0.3, 0.7]]), "list of numbers"),
        (Categorical(0, 1), "list of numbers"),
        (Categorical(0, np.full(512, 1 / 512)), "256 values"),
        (Product([bit(0), bit(2)]), "column 1 has no leaf"),
        (Product([bit(0), bit("a")]), "every column by name"),
        (Product([]), "one or more children"),
        (Product(bit(0)), "list of one or more"),
        (Product([bit(0), [bit(1)]]), "not list"),
        (bit(-1), "position from 0"),
        (bit(True), "position from 0"),
        (bit(10**12), "10,000 columns"),
    ],
)
def test_mistakes_are_named(root, message):
    with pytest.raises(InputError, match=message):
        xpc.from_nodes(root)


def test_a_cycle_is_refused():
    root = Product([bit(0)])
    root.children.append(Sum([root], [1]))
    with pytest.raises(InputError, match="cycle"):
        xpc.from_nodes(root)


@pytest.mark.parametrize(
    ("root", "lacks"),
    [(Sum([bit(0), bit(1)], [0.5, 0.5]), "smooth"), (Product([mixture(), bit(1)]), "decomposable")],
)
def test_an_intractable_circuit_is_built_and_says_so(root, lacks):
    model = xpc.from_nodes(root)
    assert not getattr(model.circuit_, f"is_{lacks}")
    with pytest.raises(xpc.NotTractableError, match=lacks):
        model.score_samples(ROWS)


def test_deep_sharing_needs_no_recursion():
    root = bit(0, 0.3)
    for _ in range(3000):
        root = Sum([root, root], [0.5, 0.5])
    assert probabilities(xpc.from_nodes(root), [[1]]) == pytest.approx([0.3])


def test_save_and_load(tmp_path):
    model = xpc.from_nodes(mixture("a", "b")).set_params(handle_unknown="error")
    model.save(tmp_path / "m.xpc")
    loaded = xpc.load(tmp_path / "m.xpc")
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    assert np.array_equal(probabilities(loaded), probabilities(model))
    assert loaded.fit(ROWS).score(ROWS) == model.fit(ROWS).score(ROWS)


def test_fit_starts_from_the_given_circuit_each_time():
    X, model = examples.binary(100, 2), xpc.from_nodes(mixture())
    expected = probabilities(model.refit(X))
    assert probabilities(model.fit(ROWS).fit(X)) == pytest.approx(expected)
    assert not hasattr(clone(model), "circuit_")
    assert probabilities(clone(model).fit(X)) == pytest.approx(expected)
    with pytest.raises(InputError, match="no circuit to fit"):
        type(model)().fit(X)


def test_fitting_smooths_what_is_allowed_and_keeps_zeros():
    model = xpc.from_nodes(Categorical(0, [0.5, 0.5, 0])).partial_fit([[0]])
    assert probabilities(model, [[0], [1], [2]]) == pytest.approx([1.01 / 1.02, 0.01 / 1.02, 0])


@pytest.mark.parametrize("seed", range(40))
def test_expanding_keeps_the_distribution(seed):
    circuit = examples.random_circuit(seed, hidden=seed % 2)
    nodes = expand(circuit)
    rebuilt = assemble(nodes)
    assert oracle.joint(rebuilt)[1] == pytest.approx(oracle.joint(circuit)[1])
    assert all(all(node.weights) for node in nodes if node.kind == SUM)
    assert rebuilt.is_deterministic or not circuit.is_deterministic


def test_a_long_chain_expands_to_linear_size():
    slots = [(column, column - 1, 0) for column in range(3000)]
    tables = [0.5, 0.5] + [0.9, 0.1, 0.1, 0.9] * 2999
    circuit = examples.build([2] * 3000, [(TREE, slots, tables)])
    assert len(expand(circuit)) <= circuit.n_nodes
