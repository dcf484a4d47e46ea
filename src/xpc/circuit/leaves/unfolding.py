"""Correlated Gaussians as mixtures of independent ones, so that ranges can be summed apart.

A covariance is a diagonal one plus a singular rest. The rest is integrated by the trapezoid rule,
whose error falls as a Gaussian of the spacing, since the diagonal part smooths any function.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import gamma, ndtri

# In the scale of the integrand; the error is then 3e-8.
_SPACING = 1.05
MAX_NODES, _NODES_AT_ONCE = 1 << 22, 1 << 18


class Nodes(NamedTuple):
    """Independent Gaussians, grouped by the component that they make up."""

    owners: np.ndarray
    weights: np.ndarray
    moments: np.ndarray  # (2, columns, nodes): means and variances
    is_random: bool  # the nodes are a quasi-random sample, since a grid would be too large


def unfold(
    means: np.ndarray, covariances: np.ndarray, is_linked: np.ndarray, chosen: np.ndarray
) -> Iterator[Nodes]:
    """The nodes of the chosen components. Only columns that `is_linked` keep their dependence."""
    means, is_linked, unit = means[chosen], is_linked[chosen], np.eye(means.shape[1])
    links = is_linked[:, :, None] & is_linked[:, None]
    covariances = covariances[chosen] * np.maximum(links, unit)
    scales = np.diagonal(np.linalg.inv(covariances), axis1=1, axis2=2) ** -0.5
    scaled = covariances / scales[:, :, None] / scales[:, None]
    least = np.linalg.eigvalsh(scaled)[:, :1]
    rests, axes = np.linalg.eigh((scaled - least[:, :, None] * unit) * links)
    rests = np.where(rests > 1e-9 * least, rests, 0)[:, ::-1]
    loadings = scales[:, :, None] * axes[:, :, ::-1] * np.sqrt(rests)[:, None]
    variances = scales**2 * np.where(is_linked, least, 1)
    spacings = np.where(rests > 0, _SPACING / np.sqrt(1 + rests / least), 0)

    ranks = (rests > 0).sum(axis=1)
    radii = np.sqrt(32 + 3 * ranks)
    sizes = (np.sqrt(np.pi) * radii) ** ranks / gamma(1 + ranks / 2)
    sizes /= np.where(rests > 0, spacings, 1).prod(axis=1)
    most = MAX_NODES
    while np.minimum(sizes, most).sum() > MAX_NODES and most > 64:
        most //= 2
    for is_random in (False, True):
        some = np.flatnonzero((sizes > most) == is_random)
        batches = np.cumsum(np.minimum(sizes[some], most)) // _NODES_AT_ONCE
        for batch in np.unique(batches):
            members = some[batches == batch]
            owners, weights, points = (
                _sample(chosen[members], most, len(unit))
                if is_random
                else _grid(spacings[members], radii[members])
            )
            owners, centres = members[owners], means[members[owners]]
            for axis, point in enumerate(points[: ranks[members].max()]):
                centres += loadings[:, :, axis][owners] * point[:, None]
            moments = np.array([centres.T, variances[owners].T])
            yield Nodes(chosen[owners], weights, moments, is_random)


def _grid(spacings: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Owners, weights and (axes, nodes) points of grids within balls."""
    owners, weights, left = np.arange(len(radii)), np.ones(len(radii)), radii**2
    points = np.empty((0, len(radii)))
    for spacing in spacings.T[spacings.any(axis=0)]:
        reach = (np.sqrt(left.clip(0)) / np.where(spacing > 0, spacing, np.inf)[owners]).astype(int)
        parents = np.arange(len(owners)).repeat(2 * reach + 1)
        owners = owners[parents]
        middles = np.cumsum(2 * reach + 1) - reach - 1
        point = (np.arange(len(parents)) - middles[parents]) * spacing[owners]
        heights = np.where(spacing > 0, spacing / np.sqrt(2 * np.pi), 1)[owners]
        weights, left = (
            weights[parents] * heights * np.exp(-(point**2) / 2),
            left[parents] - point**2,
        )
        points = np.vstack([points[:, parents], point])
    return owners, weights, points


def _sample(seeds: np.ndarray, count: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_grid`: Sobol points, in two halves that each have a random shift of their own."""
    from scipy.stats import qmc

    points = qmc.Sobol(size, scramble=False).random(count // 2)
    shifts = np.concatenate([np.random.default_rng(seed).random((2, 1, size)) for seed in seeds])
    points = ndtri(((points + shifts) % 1).clip(1e-15)).reshape(-1, size).T
    return np.arange(len(seeds)).repeat(count), np.full(len(seeds) * count, 1 / count), points
