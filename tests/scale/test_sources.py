"""The same rows give the same schema and counts, wherever they lie."""

import dask.dataframe as dd
import numpy as np
import pytest

import xpc
from xpc.model import survey


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("sample_rows", [1000, 5000])
def test_a_frame_files_and_dask_agree(command, orders, tmp_path, monkeypatch, sample_rows):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", sample_rows)
    monkeypatch.chdir(tmp_path)
    model, rows = xpc.XPC(random_state=0).fit(orders), dd.from_pandas(orders, 7)
    model.save("m.xpc")
    orders.to_parquet("one.parquet")
    rows.to_parquet("many", write_index=False)
    results = [(xpc.XPC(random_state=0).fit(rows), model.refit(rows))]
    for source in ("one.parquet", "many"):
        assert command("fit", source, "--model", "xpc", "--seed", 0, "-o", "a.xpc")[0] == 0
        assert command("fit", source, "--refit", "m.xpc", "-o", "b.xpc")[0] == 0
        results.append((xpc.load("a.xpc"), xpc.load("b.xpc")))
    for fitted, refitted in results:
        assert fitted._model.schema.same_codes(model._model.schema)
        np.testing.assert_array_equal(refitted.circuit_.counts, model.circuit_.counts)
