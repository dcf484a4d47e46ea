"""All noise and all accounting, by OpenDP. Budgets are in zero-concentrated privacy (rho)."""

from collections import defaultdict
from functools import cache, partial
from typing import Any

import numpy as np
import scipy

from xpc.errors import MissingExtraError

try:
    import opendp.prelude as dp
except ImportError as error:
    raise MissingExtraError("private", "a private model needs OpenDP") from error

# OpenDP takes a user's word for how far one unit moves a count only with these.
dp.enable_features("contrib", "honest-but-curious")
_UNITS = dp.user_domain("tables", lambda _: True), dp.symmetric_distance()
_SLACK = 1 + 1e-9  # so that rounding never overdraws the budget


def _limited(rho: float, delta: float, label_delta: float) -> Any:
    measure = dp.approximate(dp.zero_concentrated_divergence())
    odometer = dp.c.make_fully_adaptive_composition(*_UNITS, measure)
    limited = dp.c.make_privacy_filter(odometer, 1, (rho, label_delta))
    return dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(limited), delta)


@cache
def _largest_rho(epsilon: float, *deltas: float) -> float:
    def is_within(steps: float) -> bool:
        return bool(_limited(epsilon * steps / 2**30, *deltas).map(1)[0] <= epsilon)

    return float(epsilon * dp.binary_search(is_within, (1, 2**30)) / 2**30)


class Budget:
    """A filter that refuses any release past (epsilon, delta).

    Each method takes exact figures, the most by which one unit can move them, and a share of rho.
    """

    def __init__(self, epsilon: float, delta: float, finds_labels: bool) -> None:
        self.label_delta = delta / 2 * finds_labels  # the chance of releasing a label of one unit
        self.rho = _largest_rho(epsilon, delta, self.label_delta)
        self.whole_run = _limited(self.rho, delta, self.label_delta)
        self._ask, self.spent = self.whole_run(None), defaultdict[str, float](float)

    def deviation(self, sensitivity: float, share: float) -> float:
        return float(_SLACK * sensitivity / np.sqrt(2 * share * self.rho))

    def _release(self, exact: Any, space: Any, distance: Any, noise: Any, use: str) -> Any:
        transformation: Any = dp.t.make_user_transformation
        query = transformation(*_UNITS, *space, lambda _: exact, distance) >> noise
        is_pure = query.output_measure == dp.zero_concentrated_divergence()
        query = dp.c.make_approximate(query) if is_pure else query
        self.spent[use] += query.map(1)[0] / self.rho
        return self._ask(query)

    def noisy_counts(
        self, counts: np.ndarray, sensitivity: float, share: float, use: str
    ) -> np.ndarray:
        """With discrete Gaussian noise. `sensitivity` is in the Euclidean norm."""
        space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T=float)
        noise = dp.m.then_gaussian(self.deviation(sensitivity, share))
        found = self._release(
            counts.ravel().tolist(), space, lambda d: d * float(sensitivity), noise, use
        )
        return np.array(found, float).reshape(counts.shape)

    def noisy_best(self, scores: list[float], sensitivity: float, share: float, use: str) -> int:
        """The exponential mechanism."""
        space = dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.linf_distance(T=float)
        noise = dp.m.then_noisy_max(
            dp.zero_concentrated_divergence(), self.deviation(sensitivity, share)
        )
        return int(self._release(scores, space, lambda d: d * float(sensitivity), noise, use))

    def common_keys(
        self, counts: dict[str, int], rows: int, share: float, delta_share: float, use: str
    ) -> dict[str, int]:
        """The keys whose noisy count passes a threshold. A unit has at most so many rows."""
        space = (
            dp.map_domain(dp.atom_domain(T=str), dp.atom_domain(T="i64")),
            dp.l02inf_distance(dp.absolute_distance(T=float)),
        )
        scale, delta = self.deviation(rows, share), self.label_delta * delta_share

        def distance(d: int) -> tuple[int, float, float]:
            return d * rows, float(d * rows), float(d * rows)

        threshold = int(rows - scale * scipy.special.ndtri(delta / rows))
        noise = partial(dp.m.make_gaussian_threshold, *space, scale)
        while noise(threshold).map(distance(1))[1] * _SLACK > delta:
            threshold += 1 + int(scale / 50)
        # Sorted, since the order in which the keys were met is no part of the release.
        return dict(sorted(self._release(counts, space, distance, noise(threshold), use).items()))
