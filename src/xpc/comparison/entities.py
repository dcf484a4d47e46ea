"""A table with several rows for each entity, as one row for each: what a comparison then sees."""

from typing import Any

import numpy as np
import pandas as pd

from xpc._runtime import checks
from xpc.io.containers import Table
from xpc.io.names import Names
from xpc.io.pandas_frames import frame_of


def by_entity(table: Table, entity: Any, order: Any) -> pd.DataFrame:
    """Each column's first value under its own name, its mean, and its changes from row to row."""
    names, labels = Names(table.labels), table.labels
    key, clocks = labels[names.position(entity)], checks.one_or_many([] if order is None else order)
    frame = frame_of({name: table.factorised(at) for at, name in enumerate(labels)})
    if order is None:  # "the row before" is then any other
        frame = frame.sample(frac=1, random_state=0)
    frame = frame.sort_values([key, *(labels[names.position(c)] for c in clocks)], kind="stable")
    frame = frame[frame[key].notna()].reset_index(drop=True)
    owners = pd.factorize(frame[key])[0]
    is_later = np.diff(owners, prepend=-1) == 0
    found = {key: frame[key][~is_later].to_numpy(), "(rows)": np.bincount(owners)}
    for name, cells in frame.drop(columns=key).items():
        earlier, parts = cells.shift(), dict[str, Any]()
        is_pair = is_later & cells.notna() & earlier.notna()
        parts["changes"] = cells.ne(earlier).astype(float).where(is_pair)
        if cells.dtype.kind in "iufMm":
            steps = (cells - earlier).where(is_pair)
            parts |= {"mean": cells, "step": steps if order is not None else steps.abs()}
        found[name] = cells[~is_later].reset_index(drop=True)
        for part, values in parts.items():
            means = values.groupby(owners).mean()
            # Sums in another order must not tell two tables apart.
            found[f"{name} ({part})"] = means.round(9) if means.dtype == float else means
    return pd.DataFrame(found)
