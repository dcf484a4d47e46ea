"""Information and tails of Gaussian leaves against closed forms, and pruning against fresh fits."""

import numpy as np
import pandas as pd
import pytest
from examples import people
from scipy.integrate import quad
from scipy.stats import kstest, norm, truncnorm

import xpc
from xpc import Categorical, Gaussian, Product, Sum, col
from xpc.circuit.scalar import count_parameters
from xpc.datasets import load_twenty
from xpc.errors import InputError


def normal_divergence(p, q):
    return np.log(q.std / p.std) + (p.std**2 + (p.mean - q.mean) ** 2) / (2 * q.std**2) - 0.5


def two_kinds(first, second):
    """A label that tells which of two Gaussians x comes from."""
    kinds = [Categorical("kind", [1, 0]), Categorical("kind", [0, 1])]
    parts = [Product([k, Gaussian("x", *g)]) for k, g in zip(kinds, (first, second), strict=True)]
    return xpc.from_nodes(Sum(parts, [0.25, 0.75]))


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (5, 1e-4), (-3e7, 2e5)])
def test_the_entropy_of_a_gaussian(mean, std):
    found = xpc.from_nodes(Gaussian(0, mean, std)).entropy()
    assert found == pytest.approx(norm.entropy(mean, std), abs=1e-4)


def test_the_entropy_of_overlapping_gaussians():
    def density(x):
        return 0.3 * norm.pdf(x, 0, 0.1) + 0.7 * norm.pdf(x, 1, 2)

    expected = quad(lambda x: -density(x) * np.log(density(x)), -20, 20, points=[-1, 0, 1])[0]
    model = xpc.from_nodes(Sum([Gaussian(0, 0, 0.1), Gaussian(0, 1, 2)], [0.3, 0.7]))
    assert model.entropy() == pytest.approx(expected, abs=1e-4)


def test_information_of_many_gaussians_is_estimated_with_a_warning():
    first, second = ([Gaussian(j, mean, 0.1 * (j + 1)) for j in range(4)] for mean in (0, 0.1))
    p, q = xpc.from_nodes(Product(first)), xpc.from_nodes(Product(second))
    with pytest.warns(xpc.XPCWarning, match="standard error of 0.00"):
        entropy, divergence = p.entropy(), p.kl_divergence(q)
    assert entropy == pytest.approx(sum(norm.entropy(0, leaf.std) for leaf in first), abs=0.02)
    assert divergence == pytest.approx(sum(map(normal_divergence, first, second)), abs=0.02)


def test_information_of_a_learned_mixture_is_in_the_units_of_its_scores():
    table, later = people(400, gaps=0), people(400, gaps=0, seed=1)
    model = xpc.AutoCircuit(effort="fast", random_state=0).fit(table[["height", "age", "job"]])
    refit, drawn = model.refit(later[["height", "age", "job"]]), model.sample(20_000, None, 0)
    assert model.circuit_.leaves
    with pytest.warns(xpc.XPCWarning, match="draws"):
        entropy, divergence = model.entropy(), model.kl_divergence(refit)
    assert entropy == pytest.approx(-model.score(drawn), abs=0.05)
    assert divergence == pytest.approx(model.score(drawn) - refit.score(drawn), abs=0.02)


@pytest.mark.parametrize(("mean", "std"), [(0.5, 2), (100, 0.01)])
def test_the_divergence_of_a_gaussian_from_its_refit(mean, std):
    model = xpc.from_nodes(Gaussian(0, 0, 1))
    refit = model.refit(np.random.default_rng(0).normal(mean, std, (500, 1)))
    for p, q in (model, refit), (refit, model), (model, model):
        expected = normal_divergence(p.to_nodes(), q.to_nodes())
        assert p.kl_divergence(q) == pytest.approx(expected, rel=1e-4, abs=1e-9)


def test_the_divergence_of_gaussians_beside_a_label():
    p, q = two_kinds((0, 1), (3, 2)), two_kinds((1, 1), (3, 1))
    assert p.kl_divergence(q) == pytest.approx(0.25 * 0.5 + 0.75 * (1.5 - np.log(2)), abs=1e-4)
    with pytest.raises(InputError, match="differ in their columns"):
        xpc.from_nodes(Gaussian("x", 0, 1)).kl_divergence(xpc.from_nodes(Gaussian("y", 0, 1)))


@pytest.mark.parametrize(
    ("low", "high"), [(8, np.inf), (7, np.inf), (-np.inf, -50), (9, 9.1), (-1, 0.5), (300, 400)]
)
def test_means_and_probabilities_in_the_tails(low, high):
    model = xpc.from_nodes(Gaussian(0, 0, 1))
    event = col(0).between(*np.clip([low, high], -1e9, 1e9))
    assert model.expectation(0, event) == pytest.approx(truncnorm.mean(low, high), rel=1e-7)
    inside = np.clip(0, low, high)
    expected = norm.logpdf(inside) - truncnorm.logpdf(inside, low, high)
    assert model.log_probability(event) == pytest.approx(expected, rel=1e-9)


def test_conditions_between_and_beyond_two_gaussians():
    model = two_kinds((0, 1), (100, 1))
    assert model.expectation("x", "20 < x < 30") == pytest.approx(truncnorm.mean(20, 30))
    assert model.expectation("x", "x > 8 and kind == 0") == pytest.approx(8.121, abs=1e-3)
    assert model.probability({"kind": 1}, {"x": 50}) == pytest.approx(0.75)
    assert model.probability({"kind": 1}, "x > 500") == 1
    means = model.expectation("x", "x < -8", by="kind")
    pd.testing.assert_index_equal(means.index, pd.Index([0, 1], name="kind"), exact=False)
    assert list(means) == pytest.approx([-8.121, -8.009], abs=1e-3)
    found = model.mutual_information("x", "kind", "x < -40 or x > 140")
    assert found == pytest.approx(-0.25 * np.log(0.25) - 0.75 * np.log(0.75))


def test_draws_in_a_tail_are_right_or_refused():
    model = xpc.from_nodes(Gaussian(0, 0, 1))
    drawn = model.sample(2000, col(0) > 5, random_state=0)[:, 0]
    assert kstest(drawn, truncnorm(5, np.inf).cdf).pvalue > 1e-3
    for far, event in (model, col(0) > 8), (two_kinds((0, 1), (100, 1)), "20 < x < 30"):
        with pytest.raises(xpc.NotTractableError, match="too far in the tail"):
            far.sample(5, event)


def size(model):
    return count_parameters(model.circuit_)


def symptoms(rows, seed, levels=2):
    """Sixteen columns that all rise with one hidden severity, so that no tree fits them."""
    rng, thresholds = np.random.default_rng(seed), np.linspace(0, 1.5, 16)
    noisy = rng.normal(size=(rows, 1)) + 0.5 * rng.normal(size=(rows, 16)) - thresholds
    return np.digitize(noisy, np.arange(levels - 1))


def best_fresh_score(train, held_out, most, **options):
    leaves = len(train) // np.array([2, 4, 8, 16, 32, 64])
    fits = [xpc.XPC(min_samples_leaf=n, random_state=0, **options).fit(train) for n in leaves]
    return max(model.score(held_out) for model in fits if size(model) <= most)


@pytest.mark.parametrize("keep", [0.5, 0.25])
@pytest.mark.parametrize("structured", [True, False])
@pytest.mark.parametrize("levels", [2, 3])
def test_a_pruned_xpc_is_near_a_fresh_one_of_its_size(levels, structured, keep):
    train, held_out = symptoms(8000, 0, levels), symptoms(8000, 1, levels)
    model = xpc.XPC(structured=structured, min_samples_leaf=150, random_state=0).fit(train)
    pruned = model.prune(train, keep)
    assert size(pruned) <= keep * size(model)
    assert pruned.circuit_.is_deterministic
    assert pruned.circuit_.is_structured >= structured
    fresh = best_fresh_score(train, held_out, keep * size(model), structured=structured)
    assert pruned.score(held_out) > fresh - 0.1


def test_an_xpc_pruned_to_one_tree_is_near_the_best_tree():
    train = symptoms(8000, 0)
    tree = xpc.ChowLiuTree().fit(train)
    model = xpc.XPC(structured=True, random_state=0).fit(train)
    pruned = model.prune(train, (size(tree) + 1) / size(model))
    assert pruned.score(train) == pytest.approx(tree.score(train), abs=0.1)


def test_pruning_keeps_the_links_of_smoothed_trees():
    """Each column copies the one before, mostly. A last hidden state would carry none of that."""
    flips = np.random.default_rng(0).random((3000, 40)) < 0.2
    train, held_out = np.split(np.cumsum(flips, axis=1) % 2, [2000])
    pruned = xpc.XPC(deterministic=False, random_state=0).fit(train).prune(train, 0.4)
    assert pruned.score(held_out) > xpc.ChowLiuTree().fit(train).score(held_out) - 1


def test_pruning_on_nltcs(published_data):
    train, valid, _ = load_twenty("nltcs", published_data / "twenty")
    for leaf in (128, 400, 512):
        model = xpc.XPC(structured=True, min_samples_leaf=leaf, random_state=0).fit(train)
        assert model.prune(train, 0.5).score(valid) > -6.35
    psdd = xpc.load(published_data / "circuits" / "nltcs.psdd")
    assert psdd.prune(train, 0.5).score(valid) > xpc.ChowLiuTree().fit(train).score(valid) + 0.2
