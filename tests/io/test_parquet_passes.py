import numpy as np
import pandas as pd

from xpc._runtime.parallel import SERIAL
from xpc.io.files import typed
from xpc.io.files.options import Options
from xpc.io.files.reading import Files


def test_a_large_row_group_is_not_read_to_count_its_rows(tmp_path, monkeypatch):
    table, read = pd.DataFrame({"a": np.arange(250), "b": np.arange(250) % 7}), []
    next_rows = typed._next_rows
    monkeypatch.setattr(typed, "BLOCK_CELLS", 100 * 32)
    monkeypatch.setattr(typed, "_next_rows", lambda *own: read.append(own[1]) or next_rows(*own))
    table.to_parquet(tmp_path / "t.parquet")
    files = Files([str(tmp_path / "t.parquet")], Options(), SERIAL)
    assert (files.starts, read) == ([0, 100, 200, 250], [])
    pd.testing.assert_frame_equal(files.read(SERIAL), table)
