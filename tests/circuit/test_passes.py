import numpy as np
import oracle
import pytest
from examples import build, random_circuit, random_rows
from hypothesis import given
from hypothesis import strategies as st

from xpc.circuit.evaluate import count_rows, fill_codes, log_likelihoods, random_keys
from xpc.kernels.circuit.graph import TREE
from xpc.kernels.rows.packing import pack_codes

seeds = st.integers(0, 10**6)


@given(seeds, st.booleans(), st.sampled_from([1, 31, 150, 1100]))
def test_scores_match_enumeration(seed, hidden, count):
    circuit = random_circuit(seed, hidden=hidden)
    codes = random_rows(circuit.structure.cardinalities, count, seed)
    scores = log_likelihoods(circuit, pack_codes(codes, circuit.structure.cardinalities))
    np.testing.assert_allclose(np.exp(scores), oracle.marginals(circuit, codes), rtol=1e-12)


@given(seeds, st.booleans(), st.booleans())
def test_counts_match_the_derivative_of_the_likelihood(seed, hidden, weighted):
    circuit = random_circuit(seed, columns=3, hidden=hidden)
    codes = random_rows(circuit.structure.cardinalities, 200, seed)
    weights = np.random.default_rng(seed).random(200) if weighted else np.ones(200)
    rows = pack_codes(codes, circuit.structure.cardinalities)
    counts = count_rows(circuit, rows, weights if weighted else None)
    np.testing.assert_allclose(counts, oracle.expected_counts(circuit, codes, weights), atol=1e-9)


@pytest.mark.parametrize("alike", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_draws_follow_the_posterior(seed, alike):
    circuit = random_circuit(seed)
    sizes, (codes, probabilities) = circuit.structure.cardinalities, oracle.joint(circuit)
    evidence = np.where(np.arange(4) == seed % 5, codes[probabilities.argmax()], -1)
    rows = pack_codes(np.tile(evidence, (20_000, 1)), sizes)
    drawn, _ = fill_codes(circuit, rows, random_keys(np.random.default_rng(0), 20_000), alike=alike)
    posterior = probabilities * oracle.agrees(codes, evidence)
    assert oracle.fits_frequencies(oracle.tally(drawn, sizes), posterior)


def test_a_wide_tree_does_not_underflow():
    columns = 3000
    slots = [(0, -1, 0)] + [(column, 0, 0) for column in range(1, columns)]
    circuit = build([2] * columns, [(TREE, slots, [0.5, 0.5] + [0.99, 0.01] * 2 * (columns - 1))])
    codes = np.ones((2, columns), int)
    codes[1, 0] = -1
    expected = (columns - 1) * np.log(0.01) + np.log([0.5, 1])
    scores = log_likelihoods(circuit, pack_codes(codes, [2] * columns))
    np.testing.assert_allclose(scores, expected, rtol=1e-12)


@given(seeds, st.sampled_from([1, 3, 300]))
def test_long_binary_trees_with_hidden_states_match_the_oracle(seed, reach):
    rng, columns = np.random.default_rng(seed), 300
    slots = [
        (column, rng.integers(max(-1, at - reach), at), 2 * (rng.random() < 0.8))
        for at, column in enumerate(rng.permutation(columns))
    ]
    chances = rng.uniform(0.02, 0.98, sum(1 + (up >= 0) + hidden for _, up, hidden in slots))
    circuit = build([2] * columns, [(TREE, slots, np.c_[chances, 1 - chances].ravel())])
    codes = rng.integers(2, size=(600, columns))
    filled = [np.where(np.arange(columns) == seed % columns, value, codes) for value in (0, 1, -1)]
    zero, one = (oracle.node_values(circuit, rows)[-1] for rows in filled[:2])
    scores = log_likelihoods(circuit, pack_codes(np.vstack(filled[1:]), [2] * columns))
    np.testing.assert_allclose(scores, np.log(np.r_[one, zero + one]), rtol=1e-12)
