"""A plain subsample."""

import numpy as np

from xpc.coresets.problem import Choice


def uniform(weights: np.ndarray, size: int, rng: np.random.Generator) -> Choice:
    """`size` different rows, each as likely as it is heavy, that keep the total weight."""
    if size >= len(weights):
        return Choice(np.arange(len(weights)), weights, is_lossless=True)
    order = rng.permutation(len(weights))
    order = order[np.argsort(-weights[order], kind="stable")]
    heaviest = weights[order]
    # A row that outweighs an even share of the rest is always taken, as it is.
    shares = np.cumsum(heaviest[::-1])[::-1][:size] / (size - np.arange(size))
    sure = int(np.argmax(heaviest[:size] <= shares))
    others = rng.permutation(order[sure:])
    marks = (rng.random() + np.arange(size - sure)) * shares[sure]
    drawn = np.unique(np.searchsorted(np.cumsum(weights[others])[:-1], marks, side="right"))
    each = heaviest[sure:].sum() / len(drawn)
    positions = np.concatenate([order[:sure], others[drawn]])
    return Choice(positions, np.concatenate([heaviest[:sure], np.full(len(drawn), each)]))
