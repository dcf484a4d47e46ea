"""What chance alone gives, if both tables are drawn from one source."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

# The chance of a false alarm that each kind of measure is allowed, over all columns or pairs.
FALSE_ALARMS = 0.001
SIGMAS = float(-scipy.special.ndtri(FALSE_ALARMS))
_DEALS = 300


class Score(NamedTuple):
    """A measure of the whole table."""

    value: float
    chance: float  # as far as it goes by chance
    is_alarming: bool
    columns: tuple[Any, ...] = ()  # that it was found in, for a leak


def chance_limit(
    counts: np.ndarray,
    distance: Callable[[np.ndarray, np.ndarray], np.ndarray],
    n_tests: int,
    rng: np.random.Generator,
) -> float:
    """The distance that is seldom exceeded when the rows are dealt to the tables at random.

    `counts` holds those of the cells for each table. `distance` takes two batches of such counts.
    """
    both = counts.sum(axis=0)
    dealt = rng.multivariate_hypergeometric(both.ravel(), counts[0].sum(), _DEALS)
    dealt = dealt.reshape(_DEALS, *both.shape)
    squares = distance(dealt, both - dealt) ** 2
    limit, mean, variance = squares.max(), squares.mean(), squares.var()
    # The tail lies beyond so few deals. Squared distances are close to a gamma distribution.
    if variance > 1e-12 * mean**2:
        tail = scipy.special.gammainccinv(mean**2 / variance, FALSE_ALARMS / n_tests)
        limit = max(limit, tail * variance / mean)
    return min(1.0, float(np.sqrt(limit)))


def surprising_cell(counts: np.ndarray, n_tests: int) -> int | None:
    """The cell whose own share has changed beyond doubt, if one has.

    A new label in 1% of the rows is within the chance of a whole column, but not within its own.
    """
    sizes = counts.sum(axis=1, keepdims=True)
    expected = sizes * counts.sum(axis=0) / sizes.sum()
    inside, outside = (counts, expected), (sizes - counts, sizes - expected)
    evidence = (scipy.special.rel_entr(*inside) + scipy.special.rel_entr(*outside)).sum(axis=0)
    # Chernoff's bound, for both directions in each cell.
    is_sure = evidence.max() > np.log(counts.size * n_tests / FALSE_ALARMS)
    return int(evidence.argmax()) if is_sure else None


def exceeds(distance: float, limit: float) -> bool:
    """Whether the distance is over the limit by more than rounding."""
    return bool(distance > limit + 1e-9)
