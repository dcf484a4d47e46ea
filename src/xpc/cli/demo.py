"""`xpc demo`: learn scikit-learn's digits, and draw new ones."""

import time
from typing import Any

import xpc
from xpc.cli.common import note

_SIDE, _SHOWN = 8, 4


def demo() -> None:
    """Learn handwritten digits, compare with a plain tree, and draw new ones."""
    import numpy as np
    from sklearn.datasets import load_digits

    pixels = np.random.default_rng(0).permutation(load_digits().data >= _SIDE)
    train, test = np.split(pixels, [len(pixels) * 4 // 5])
    models = {
        "Chow-Liu tree": xpc.ChowLiuTree(),
        "40 XPCs": xpc.EXPC(conjunction_length=3, min_samples_leaf=32, random_state=0),
        "AutoCircuit": xpc.AutoCircuit(effort="fast", random_state=0),
    }
    note("Compiling for this processor. The first run takes a while; later ones use a cache.")
    for model in models.values():
        model.fit(train).score(test)
    print(
        f"Digits: {len(train):,} pictures to learn from and {len(test)} held out, of 8 x 8 bits.\n"
    )
    print(f"{'':15}{'held-out log-likelihood':>25}{'time to fit':>14}")
    for name, model in models.items():
        started = time.perf_counter()
        model.fit(train)
        milliseconds = 1000 * (time.perf_counter() - started)
        print(f"{name:15}{model.score(test):25.2f}{milliseconds:11.1f} ms")
    print("\nNew digits, drawn from the last model:\n")
    drawn = model.sample(2 * _SHOWN, random_state=0)
    for row in np.split(drawn, 2):
        _draw(row)


def _draw(pictures: Any) -> None:
    for line in pictures.reshape(-1, _SIDE, _SIDE).transpose(1, 0, 2):
        print("   ".join("".join("##" if ink else ". " for ink in part) for part in line).rstrip())
    print()
