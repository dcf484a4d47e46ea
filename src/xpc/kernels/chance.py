"""Random numbers inside kernels, by hashing a counter (the SplitMix64 finaliser)."""

import numpy as np

from xpc._runtime.jit import loop

_STRIDE = np.uint64(0x9E3779B97F4A7C15)


@loop
def mix(key: int, counter: int) -> int:
    """A new key. Draws addressed by row and node do not depend on blocks or threads."""
    bits = np.uint64(key) + np.uint64(counter + 1) * _STRIDE
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@loop
def uniform(key: int, counter: int) -> float:
    """A number in [0, 1)."""
    return (mix(key, counter) & (2**53 - 1)) * 2.0**-53


@loop
def draw_below(state: np.ndarray, bound: int) -> int:
    """The next whole number below `bound`, from the stream that `state[0]` holds."""
    state[0] = mix(state[0], 0)
    return int(uniform(state[0], 0) * bound)


@loop
def shuffle_front(state: np.ndarray, items: np.ndarray, count: int) -> None:
    """Put a random choice of `count` items first."""
    for at in range(count):
        other = at + draw_below(state, len(items) - at)
        items[at], items[other] = items[other], items[at]
