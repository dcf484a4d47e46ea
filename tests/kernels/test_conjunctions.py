"""The kernels that count conjunctions and give their probabilities, against plain NumPy."""

import numpy as np
import pytest

from xpc.kernels.gaussian.conjunctions import (
    GROUP,
    add_probabilities,
    count_extensions,
    find_slopes,
)

CONDITIONS, COMPONENTS = 7, 3 * GROUP
SPANS = [(0, COMPONENTS), (GROUP, 2 * GROUP)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def conjunctions(rng):
    """Short ones are padded with condition 0. Some name a condition twice, or with its negation."""
    lines = np.delete(np.arange(2 * CONDITIONS), CONDITIONS)
    return (rng.choice(lines, (80, 4)) * (rng.random((80, 4)) < 0.75)).astype(np.int16)


@pytest.fixture
def chances(rng):
    chances = rng.random((CONDITIONS, COMPONENTS), np.float32)
    chances[0], chances[1, ::3], chances[2, ::5] = 1, 0, 1
    return chances


def probabilities(chances, conjunctions):
    """Of each conjunction in each component."""
    chances = chances.astype(float)
    return np.vstack([chances, 1 - chances])[conjunctions].prod(axis=1)


@pytest.mark.parametrize("rows", [1, 64, 65, 1500])
@pytest.mark.parametrize("extensions", [1, CONDITIONS])
def test_counts_are_those_of_the_rows(rng, conjunctions, rows, extensions):
    is_met = rng.random((CONDITIONS, rows)) < 0.6
    is_met[0] = True
    is_met = np.vstack([is_met, ~is_met])
    padded = np.pad(is_met, ((0, 0), (0, -rows % 64)))
    bits = np.packbits(padded, axis=1, bitorder="little").view(np.uint64)
    counts = np.full((len(conjunctions), extensions), np.nan, np.float32)
    count_extensions(bits, conjunctions, counts)
    expected = is_met[conjunctions].all(axis=1).astype(int) @ is_met[:extensions].T
    np.testing.assert_array_equal(counts, expected)


@pytest.mark.parametrize("span", SPANS)
def test_probabilities_of_a_span_are_added(rng, chances, conjunctions, span):
    weights, own = rng.random(COMPONENTS, np.float32), slice(*span)
    before = rng.random(len(conjunctions))
    add_probabilities(chances, weights, span, conjunctions, found := before.copy())
    expected = probabilities(chances[:, own], conjunctions) @ weights[own]
    np.testing.assert_allclose(found, before + expected, rtol=1e-6)


@pytest.mark.parametrize("span", SPANS)
def test_slopes_are_finite_differences(rng, chances, conjunctions, span):
    pulls, own = rng.normal(size=len(conjunctions)), slice(*span)
    found, expected = np.full((2, *chances.shape), np.nan, np.float32)
    find_slopes(chances, span, conjunctions, pulls, found)

    def value(step):
        return pulls @ probabilities(chances[:, own] + step, conjunctions)

    steps = 1e-5 * np.eye(CONDITIONS)[1:, :, None]
    expected[:, own] = [value(0), *((value(step) - value(-step)) / 2e-5 for step in steps)]
    np.testing.assert_allclose(found, expected, atol=1e-5)
