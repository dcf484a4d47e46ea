"""Files that other tools wrote, against the values that those tools give."""

import numpy as np
import oracle
import pytest

import xpc


def test_little_4var(published_data):
    model = xpc.load(published_data / "circuits/little_4var.psdd")
    patterns = {"0000": 0.07, "0110": 0.03, "0011": 0.14, "000?": 0.35, "?10?": 0.1, "0???": 0.8}
    rows = [[np.nan if cell == "?" else int(cell) for cell in pattern] for pattern in patterns]
    assert np.exp(model.score_samples(np.array(rows))) == pytest.approx(list(patterns.values()))


@pytest.mark.parametrize(
    ("name", "expected"), [("nltcs.psdd", -6.044764), ("deeprob_nltcs_xpc.json", -6.309471)]
)
def test_mean_log_likelihood_on_nltcs(published_data, name, expected):
    rows = np.loadtxt(published_data / "twenty/nltcs.test.data.gz", delimiter=",")
    model = xpc.load(published_data / "circuits" / name)
    assert model.score(rows) == pytest.approx(expected, abs=1e-6)


def test_rounded_weights_are_scaled_to_a_mass_of_one(published_data):
    model = xpc.load(published_data / "circuits/asia.uai.psdd")
    mass = np.exp(model.score_samples(oracle.assignments([2] * 8))).sum()
    assert mass == pytest.approx(1, abs=1e-12)


def test_overlapping_primes_are_checked(published_data):
    for number in (1, 2, 3):
        circuit = xpc.load(published_data / f"circuits/simple2.{number}.psdd").circuit_
        assert circuit.is_deterministic == oracle.is_deterministic(circuit)


@pytest.mark.parametrize("name", ["little_4var", "nltcs"])
def test_a_psdd_follows_its_vtree(published_data, name):
    circuit = xpc.load(published_data / f"circuits/{name}.psdd").circuit_
    vtree = xpc.load(published_data / f"circuits/{name}.vtree")
    assert set(circuit.vtree.scopes()) == set(vtree.scopes())
