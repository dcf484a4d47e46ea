import json
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpc
from xpc.private import curator
from xpc.private.cells import Cells
from xpc.private.junction import JunctionTree


def patients(count=8000):
    rng = np.random.default_rng(0)
    age, ward = rng.integers(20, 80, count), rng.choice(["east", "west", "north"], count)
    return pd.DataFrame(
        {
            "age": age,
            "ward": ward,
            "is_ill": rng.random(count) < np.where(age >= 50, 0.8, 0.1),
            "dose": np.where(ward == "east", np.nan, rng.normal(30, 4, count).round(1)),
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(300, size=count), "D"),
            "year": 2013,
        }
    )


def check(model):
    assert model.probability("is_ill == True", given="age >= 55") == pytest.approx(0.8, abs=0.06)
    assert model.expectation("dose") == pytest.approx(30, abs=1)
    made = model.synthesize(random_state=0)
    made = made.to_pandas() if hasattr(made, "to_pandas") else made
    assert len(made) == pytest.approx(8000, abs=200)
    assert made.dose.isna().eq(made.ward == "east").mean() > 0.95
    assert made.dose.dropna().round(1).equals(made.dose.dropna())
    assert made.day.between("2020-12-01", "2021-11-30").mean() > 0.97
    assert made.day.equals(made.day.dt.normalize())
    assert (made.year == 2013).mean() > 0.95
    assert made.age.dtype.kind == "i"


@pytest.fixture(scope="module")
def model():
    return xpc.PrivateCircuit(epsilon=5, domain={"age": (0, 110)}, random_state=1).fit(patients())


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_a_junction_tree_and_its_circuit_agree_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, 5).tolist()
    sets = [tuple(sorted(rng.choice(5, rng.integers(1, 4), replace=False))) for _ in range(4)]
    weights = {key: rng.normal(size=[sizes[j] for j in key]) for key in sets}
    codes = oracle.assignments(sizes)
    masses = np.exp(sum(table[tuple(codes[:, key].T)] for key, table in weights.items()))
    tree = JunctionTree(sizes, sets)
    log_total, beliefs = tree.calibrated(weights)
    assert log_total == pytest.approx(np.log(masses.sum()))
    _, found = oracle.joint(tree.circuit(beliefs, sizes, 1000.0))
    np.testing.assert_allclose(found, masses / masses.sum(), atol=1e-8)


def test_the_answers_agree_with_the_table_and_survive_saving(model, tmp_path):
    check(model)
    model.save(tmp_path / "m.xpc")
    loaded = xpc.load(tmp_path / "m.xpc")
    assert (loaded.privacy_, loaded.privacy_.public) == (model.privacy_, ["age"])
    assert loaded.domain == {"age": {"min": 0, "max": 110}}
    pd.testing.assert_frame_equal(loaded.synthesize(20), model.synthesize(20))
    assert not loaded.impute(patients(50).assign(age=np.nan)).age.isna().any()


def test_the_noise_takes_no_seed(model):
    again = xpc.PrivateCircuit(**model.get_params()).fit(patients())
    assert again.expectation("age") != model.expectation("age")


@pytest.mark.parametrize("form", [pl.from_pandas, lambda t: dd.from_pandas(t, 5)])
def test_other_tables_and_counting_without_kept_codes(form, monkeypatch):
    monkeypatch.setattr(curator, "_KEPT_CELLS", 0)
    check(xpc.PrivateCircuit(epsilon=5).fit(form(patients())))


def test_zero_among_fractions_is_drawn_as_zero():
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=5000).clip(0)})
    made = xpc.PrivateCircuit(epsilon=3).fit(table).synthesize(2000)
    assert (made.x == 0).mean() == pytest.approx(0.5, abs=0.07)


def test_an_array_gives_an_array():
    rows = np.random.default_rng(0).integers(3, size=(5000, 2)).repeat(2, axis=1)
    made = xpc.PrivateCircuit(epsilon=5).fit(rows).synthesize(1000)
    assert made.shape == (1000, 4)
    assert (made[:, 0] == made[:, 1]).mean() > 0.95


def test_an_entity_with_many_rows_counts_for_no_more_than_the_cap():
    table = pd.DataFrame({"who": [*range(4000), *[-1] * 4000], "x": ["a"] * 4000 + ["b"] * 4000})
    options = {"epsilon": 3, "entity": "who", "max_rows_per_entity": 2}
    assert list(xpc.PrivateCircuit(**options).fit(table).categories("x")) == ["a"]


@pytest.mark.parametrize(
    "names", [10**18 + np.arange(1500), ["x" * 200 + str(n) for n in range(1500)]]
)
def test_entities_with_long_names_stay_apart(names):
    options = {"epsilon": 20, "entity": "who", "max_rows_per_entity": 1}
    model = xpc.PrivateCircuit(**options).fit(pl.DataFrame({"who": names, "x": "a"}))
    assert len(model.synthesize()) == pytest.approx(1500, abs=30)


@pytest.mark.filterwarnings("error")
def test_no_odd_cell_causes_an_error_or_a_warning():
    odd = [[1], b"\xff", 10**5000, Decimal("1.5"), Decimal("sNaN"), "\ud800", np.arange(2), None]
    cells = np.fromiter(["a"] * 1500 + odd, object)
    far = np.append(np.zeros(1500, np.int64), 2**30)
    times = pa.table(
        {
            "day": pa.array(far.astype(np.int32)).cast(pa.date32()),
            "zoned": pa.array(far * 10**6).cast(pa.timestamp("ms", "Europe/Paris")),
            "clock": pa.array(far + 1000).cast(pa.time64("ns")),
            "list": [[1]] * len(far),
        }
    )
    for table in (
        pd.DataFrame({"x": cells}, dtype=object),
        np.array([["a"]] * 1500 + [["\ud800"]], object),
        np.append(np.ones(1500), np.finfo(np.longdouble).max)[:, None],
        times,
        pl.from_arrow(times),
        times.to_pandas(types_mapper=pd.ArrowDtype),
    ):
        xpc.PrivateCircuit(epsilon=20).fit(table)


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]"])
def test_a_cell_with_a_nul_does_not_rename_others(dtype):
    cells = Cells.of(pd.Series(["a\0b", "a", None], dtype=dtype))
    assert [cells.labels()[at] for at in cells.places] == ["ab", "a", None]


def test_what_would_void_the_guarantee_is_refused(model):
    table = patients(300)
    for method in (model.refit, model.refine, model.partial_fit, model.prune):
        with pytest.raises(xpc.XPCError, match="void its guarantee"):
            method(table)
    with pytest.raises(xpc.XPCError, match="void a private model's guarantee"):
        xpc.synthesize(table, estimator=model)
    with pytest.raises(xpc.XPCError, match="no weights"):
        xpc.PrivateCircuit().fit(table, sample_weight=np.ones(300))


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"epsilon": 0}, 99, "epsilon"),
        ({"epsilon": np.nan}, 99, "epsilon"),
        ({"delta": 0.1}, 99, "delta"),
        ({"domain": {"age": (9, 1)}}, 99, "rising order"),
        ({"domain": {"aeg": (1, 9)}}, 99, "no column 'aeg'"),
        ({"max_rows_per_entity": 3}, 99, "needs entity"),
        ({}, 20, "too small for epsilon=1"),
        ({}, 0, "too small for epsilon=1"),
    ],
)
def test_bad_input_is_named(options, rows, message):
    with pytest.raises(xpc.XPCError, match=message):
        xpc.PrivateCircuit(**options).fit(patients(rows))


def test_a_far_date_in_a_parquet_file_causes_no_error(command, tmp_path):
    days = pa.array([18_000] * 3000 + [2**30], pa.date32())
    pq.write_table(pa.table({"note": days, "day": days}), path := tmp_path / "p.parquet")
    status, rows, _ = command("synthesize", path, "--epsilon", 20, "--ignore", "note", "-n", 50)
    assert (status, rows.split()[0]) == (0, "day")
    assert rows.count("2019-04-14") > 40


def test_the_commands(command, tmp_path):
    data, domain, saved = (tmp_path / name for name in ("p.csv", "d.json", "m.xpc"))
    patients().assign(note="x").to_csv(data, index=False, sep=";", decimal=",")
    domain.write_text(
        json.dumps({"AGE": {"min": 0, "max": 110}, "ward": ["east", "west", "north"]})
    )
    flags = data, "--epsilon", 5, "--domain", domain, "--decimal", ",", "--ignore", "note"
    assert command("fit", *flags, "-o", saved)[0] == 0
    check(xpc.load(saved))
    assert "epsilon 5, delta 1e-09, for each row" in command("info", saved)[1]
    assert json.loads(command("info", saved, "--json")[1])["privacy"]["public"] == ["age", "ward"]
    status, rows, _ = command("synthesize", *flags, "-n", 3)
    assert (status, rows.splitlines()[0]) == (0, "age,ward,is_ill,dose,day,year")
    for others, message in [
        (["--delta", 1e-6], "need --epsilon"),
        (["--epsilon", 1, "--valid", data], "--valid does not go with --epsilon"),
        (["--epsilon", 1, "--categorical", "ward"], "--domain"),
        (["--epsilon", 1, "--domain", data], "not JSON"),
    ]:
        status, _, said = command("fit", data, "-o", saved, *others)
        assert (status, message in said) == (2, True)
