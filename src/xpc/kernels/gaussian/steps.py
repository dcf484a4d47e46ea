"""Sums over the steps of a lattice under Gaussian weights."""

import math

import numpy as np

from xpc._runtime.jit import kernel
from xpc.kernels.signatures import Floats, Floats2D, Ints, Writable
from xpc.kernels.vector.lanes import LANES, exp, load
from xpc.kernels.vector.vectors import store

# Standard deviations, beyond which a Gaussian has under 1e-10 of its mass.
REACH = 6.5
MARGIN = 32  # of each level of a pyramid, on both sides


@kernel
def add_expectations(
    pyramid: Floats2D,
    level_start: Ints,
    means: Floats,
    variances: Floats,
    weights: Floats,
    owners: Ints,
    out: Writable[Floats2D],
) -> None:
    """Add to each Gaussian's line of `out` its weighted expectation of the pyramid's functions.

    Level l > 0 has every (2 ** l)-th step, smoothed by a variance of twice the stride squared.
    A Gaussian takes the highest level on which the rest of its variance is no less than that.
    """
    for at in range(len(means)):
        level, stride = 0, 1.0
        while 16 * stride**2 <= variances[at] and level < len(level_start) - 2:
            level, stride = level + 1, 2 * stride
        variance, mean = variances[at] / stride**2 - 2 * (level > 0), means[at] / stride + MARGIN
        reach, first = REACH * np.sqrt(variance), level_start[level]
        low = max(0, math.ceil(mean - reach))
        high = min(level_start[level + 1] - first, math.floor(mean + reach) + 1)
        if low >= high:
            continue
        mass = np.exp(-((low - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        ratio, bend = np.exp((mean - low - 0.5) / variance), np.exp(-1 / variance)
        totals, mass, lone = out[owners[at]], mass * weights[at], 0.0
        for step in range(np.uint64(first + low), np.uint64(first + high)):
            if len(totals) == 1:
                lone += mass * pyramid[step, 0]
            else:
                for function in range(len(totals)):
                    totals[function] += mass * pyramid[step, function]
            mass, ratio = mass * ratio, ratio * bend
        totals[0] += lone


@kernel
def add_densities(
    means: Floats,
    variances: Floats,
    weights: Floats,
    owners: Ints,
    out: Writable[Floats2D],
) -> None:
    """Add each Gaussian's weighted density to its line of `out`, which has LANES spare steps."""
    lanes, width = np.arange(LANES) * 1.0, out.shape[1]
    for at in range(len(means)):
        mean, variance = means[at], variances[at]
        reach, line = REACH * np.sqrt(variance), owners[at] * width
        low = max(0, math.ceil(mean - reach))
        offsets = load(lanes, 0) + (low - mean)
        masses = exp(offsets * offsets * (-0.5 / variance))
        masses = masses * (weights[at] / np.sqrt(2 * np.pi * variance))
        ratios = exp((offsets + LANES / 2) * (-LANES / variance))
        bend = np.exp(-(LANES**2) / variance)
        for step in range(low, min(width - LANES, math.floor(mean + reach) + 1), LANES):
            store(out, line + step, load(out, line + step) + masses)
            masses, ratios = masses * ratios, ratios * bend
