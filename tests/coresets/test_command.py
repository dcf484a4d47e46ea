import io

import numpy as np
import pandas as pd
import pytest
from examples import clustered

import xpc


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    codes = clustered(400, [3, 2, 4])
    table = pd.DataFrame({"town": np.array(["Ayr", "Ely", "Rye"])[codes[:, 0]], "n": codes[:, 1]})
    table["price"] = np.random.default_rng(0).normal(codes[:, 2]).round(3)
    table.to_csv("t.csv", index=False, float_format="%.4f")
    return table


def test_without_a_model_it_keeps_lines_that_balance_the_table(command, table):
    status, out, err = command("coreset", "t.csv", "--size", "10%", "--seed", 0)
    assert (status, err) == (0, "Kept 40 of 400 rows, with weights in column 'weight'.\n")
    with open("t.csv") as file:
        assert {line.rsplit(",", 1)[0] for line in out.split()} <= set(file.read().split())
    core = pd.read_csv(io.StringIO(out))
    assert core.weight.sum() == pytest.approx(400)
    towns = core.groupby("town").weight.sum()
    np.testing.assert_allclose(towns, table.groupby("town").size(), atol=10)


def test_several_tables_with_weights_are_not_taken_for_a_model(command, table):
    for name in "ab":
        table.assign(w=np.arange(400) % 3).to_parquet(f"{name}.parquet")
    status, out, _ = command("coreset", "a.parquet", "b.parquet", "--size=9", "--weights=w")
    core = pd.read_csv(io.StringIO(out))
    assert (status, list(core), len(core)) == (0, [*table, "weight"], 9)
    assert core.weight.sum() == pytest.approx(798)


@pytest.mark.parametrize("name", ["m.xpc", "model"])
def test_a_model_is_known_by_its_name_or_its_content(command, table, name):
    model = xpc.ChowLiuTree().fit(table)
    model.save(name)
    status, out, err = command("coreset", name, "t.csv", "--method", "exact")
    core = pd.read_csv(io.StringIO(out))
    assert (status, "for any parameters" in err) == (0, True)
    np.testing.assert_allclose(
        model.edge_counts(core[list(table)], core.weight), model.edge_counts(table), atol=1e-6
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("t.csv", "give --size"),
        *[(f"t.csv --size {size}", "--size takes") for size in ("few", "0", "1.5", "nan", "120%")],
        ("t.csv --size 5 --method greedy", "without a MODEL"),
        ("m.xpc --size 5", "name the table after it"),
        ("m.xpc t.csv --size 5", "cannot load m.xpc"),
        ("t.csv --size 5 -o t.csv", "also an input"),
    ],
)
def test_a_mistake_is_named(command, table, arguments, message):
    status, out, err = command("coreset", *arguments.split())
    assert (status, out) == (2, "")
    assert message in err
