"""A coreset's error against its size."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from xpc.errors import XPCWarning
from xpc.estimators.coresets import coreset
from xpc.io.frames import as_table

_SMALLEST_SHOWN = 1e-9


def coreset_error(
    model: Any,
    X: Any,
    *,
    sizes: Sequence[float] | None = None,
    methods: Sequence[str] = ("match", "uniform"),
    random_state: Any = None,
) -> Figure:
    """The relative error of each method's coreset, by default from 0.1% to 10% of the rows."""
    if sizes is None:
        counts = np.ceil(np.geomspace(0.001, 0.1, 7) * as_table(X).shape[0])
        sizes = np.unique(counts.astype(int)).tolist()
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for method in methods:
        with warnings.catch_warnings():
            # A stall shows in the picture, as a line that ends.
            warnings.filterwarnings("ignore", ".*stopped early", XPCWarning)
            cores = [
                coreset(model, X, size, method=method, random_state=random_state) for size in sizes
            ]
        errors = [max(core.relative_error, _SMALLEST_SHOWN) for core in cores]
        axes.loglog([len(core) for core in cores], errors, marker="o", label=method)
    axes.set(xlabel="rows in the coreset", ylabel="relative error of the log-likelihood")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
