import numpy as np
import pandas as pd
import pytest

from xpc.io.files import text, typed
from xpc.model import survey


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a few thousand rows as hard as millions."""
    monkeypatch.setattr(text, "BLOCK_BYTES", 24_000)
    monkeypatch.setattr(typed, "BLOCK_CELLS", 700 * 32)
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 1000)


@pytest.fixture
def orders():
    """Sorted by day, with a town that only the last row has."""
    rng, rows = np.random.default_rng(0), 3000
    kind = rng.integers(3, size=rows)
    table = pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) // 100, "D"),
            "town": np.array(["Ayr", "Bonn", "Cádiz"])[(kind + (rng.random(rows) < 0.2)) % 3],
            "price": np.round(rng.gamma(2 + 3 * kind) * 10, 2),
            "items": 1 + rng.binomial(3, (1 + kind) / 4),
            "paid": rng.random(rows) < 0.2 + 0.3 * kind,
        }
    )
    table.loc[rows - 1, "town"] = "Zug"
    return table
