import copy
import json
import pickle
import re
import uuid
import zipfile
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from scipy.stats import ks_2samp

import xpc
from xpc.errors import InputError
from xpc.formats import model_file
from xpc.model import draws, survey, synthesis

pytestmark = pytest.mark.filterwarnings("ignore:Columns left out:xpc.errors.XPCWarning")
YEAR = 365 * 86_400


def rides(n=2000):
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(YEAR, size=n), "s")
    kind = rng.choice(["member", "tourist"], n)
    seconds = rng.lognormal(np.where(kind == "member", 6, 7.5), 0.4).round()
    return pd.DataFrame(
        {"start": start, "stop": start + pd.to_timedelta(seconds, "s"), "kind": kind}
    )


def flights(n=3000):
    rng = np.random.default_rng(0)
    origin, dest = rng.integers(3, size=n), rng.integers(90, size=n)
    dest -= (origin == 0) & (dest % 2 == 1)  # some routes are not flown
    hour, minute = rng.integers(5, 24, n), rng.integers(60, size=n)
    return pd.DataFrame(
        {
            "dep_time": 100 * hour + minute,
            "origin": np.array(["EWR", "JFK", "LGA"])[origin],
            "dest": [f"D{at}" for at in dest],
            "distance": rng.integers(200, 2500, 90)[dest] + 7 * origin,
            "hour": hour,
            "minute": minute,
        }
    )


def staff(n=1500):
    rng = np.random.default_rng(0)
    status = rng.choice(["active", "retired", "quit"], n, p=[0.6, 0.1, 0.3])
    hired = pd.Timestamp("2010-01-01") + pd.to_timedelta(rng.integers(3000, size=n), "D")
    left = hired + pd.to_timedelta(rng.integers(30, 2000, n), "D")
    base, bonus = rng.normal(3000, 500, n).round(2), rng.exponential(300, n).round(2)
    town = rng.integers(200, size=n)
    return pd.DataFrame(
        {
            "id": [f"C-{row:05}" for row in range(1, n + 1)],
            "status": status,
            "hired": hired,
            "left_on": left.where(status != "active"),
            "town": [f"t{at}" for at in town],
            "land": [f"L{at % 8}" for at in town],
            "base": base,
            "bonus": bonus,
            "total": (base + bonus).round(2),
        }
    )


STAFF_RULES = {"town -> land", "hired <= left_on", "total = base + bonus"}
STAFF_RULES.add("left_on does not apply if status == 'active'")


def tree(table, column_types=(), **options):
    towns = {"town": "categorical"} if "town" in getattr(table, "columns", ()) else {}
    towns = {"town": "categorical"} if "town" in getattr(table, "column_names", ()) else towns
    return xpc.ChowLiuTree(column_types=towns | dict(column_types), **options).fit(table)


def assert_is_staff(made):
    assert list(made) == list(staff(1))
    assert (made["left_on"].isna() == (made["status"] == "active")).all()
    assert not (made["hired"] > made["left_on"]).any()
    assert (made["land"] == "L" + (made["town"].str[1:].astype(int) % 8).astype(str)).all()
    assert np.allclose(made["total"], made["base"] + made["bonus"], rtol=0, atol=1e-9)
    assert made["id"].is_unique
    assert made["id"].str.fullmatch(r"C-\d{5}").all()


@pytest.fixture(scope="module")
def model():
    return tree(staff())


def test_rides_end_after_they_start_and_take_believable_times():
    real = rides()
    fitted = tree(real)
    made = fitted.synthesize(random_state=0)
    assert fitted.rules_ == ["start <= stop"]
    for kind in ("member", "tourist"):
        one, other = ((t["stop"] - t["start"])[t["kind"] == kind] for t in (real, made))
        assert other.min() > pd.Timedelta(0)
        assert ks_2samp(one.dt.seconds, other.dt.total_seconds()).statistic < 0.08


def test_flights_keep_their_times_and_distances():
    real = flights()
    fitted = tree(real)
    made = fitted.synthesize(6000, random_state=0)
    assert {"dep_time = 100 * hour + minute", "origin, dest -> distance"} <= set(fitted.rules_)
    assert (made["dep_time"] == 100 * made["hour"] + made["minute"]).all()
    routes = ["origin", "dest", "distance"]
    assert len(made.merge(real[routes].drop_duplicates())) == len(made)
    for name in ("dep_time", "distance", "minute"):
        assert ks_2samp(real[name], made[name]).statistic < 0.04


@pytest.mark.parametrize(
    "learner",
    [
        xpc.ChowLiuTree(),
        xpc.XPC(random_state=0),
        xpc.EXPC(n_estimators=2, random_state=0),
        xpc.RandomCircuit(random_state=0),
        xpc.AutoCircuit(effort="fast", random_state=0),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_every_learner_keeps_gaps_keys_and_rules(learner):
    real = staff()
    made = (
        learner.set_params(column_types={"town": "categorical"})
        .fit(real)
        .synthesize(random_state=0)
    )
    assert set(learner.rules_) == STAFF_RULES
    assert_is_staff(made)
    assert made.dtypes.equals(real.dtypes)
    assert made.index.equals(real.index)
    assert not set(made["id"]) & set(real["id"])
    assert abs(made["left_on"].isna().mean() - 0.6) < 0.05
    assert made["town"].nunique() > 190
    pd.testing.assert_frame_equal(real, staff())


@pytest.mark.parametrize(
    "given",
    [
        "total == 3333.33",
        "total > 4000 and bonus < 300",
        "land == L3",
        "town == t199",
        "left_on > 2018-01-01",
        "hired == 2012-03-04 and status != active",
        "total < 2500 or town in (t1, t2)",
    ],
)
def test_the_condition_holds_with_the_rules(model, given):
    made = model.synthesize(300, given=given, random_state=0)
    assert_is_staff(made)
    quoted = re.sub(r"(\d{4}-\d\d-\d\d|\b[tL]\d+|active)", r"'\1'", given)
    rows = made.assign(hired=made["hired"].astype(str)).query(quoted)
    assert len(rows) == 300


def test_a_given_end_moves_the_start():
    made = tree(rides()).synthesize(300, given="stop == 2024-06-01T12:00:00", random_state=0)
    assert (made["stop"] == "2024-06-01 12:00").all()
    assert (made["stop"] - made["start"]).dt.total_seconds().between(1, 10_000).all()


def test_a_condition_against_a_rule_is_refused(model):
    given = {"town": "t1", "land": "L2"}
    with pytest.raises(InputError, match="impossible"):
        model.synthesize(5, given=given)
    made = model.synthesize(200, given=given, rules=False, random_state=0)
    assert (made["land"] == "L2").all()
    assert (made["left_on"].isna() == (made["status"] == "active")).all()


@pytest.mark.parametrize("options", [{"n_samples": 0}, {"rules": "no"}, {"given": "id == 3"}])
def test_bad_options(model, options):
    with pytest.raises(InputError):
        model.synthesize(**options)


def test_an_unfitted_model_has_no_rules():
    assert not hasattr(xpc.XPC(), "rules_")
    with pytest.raises(xpc.XPCError, match="not fitted"):
        xpc.XPC().synthesize()


def test_sums_hold_up_to_rounding_and_no_further():
    rng = np.random.default_rng(0)
    a, b, c, noise = rng.normal(100, 20, (4, 1000))
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(YEAR, size=1000), "s")
    seconds = rng.integers(60, 20_000, 1000)
    table = pd.DataFrame({"a": a, "b": b, "net": a - 2 * b + 5, "c": c, "f": 1.8 * c + 32}).round(2)
    table = table.assign(near=(a + c + noise / 100).round(2), odd=a * np.pi, start=start)
    table = table.assign(stop=start + pd.to_timedelta(seconds, "s"), minutes=np.rint(seconds / 60))
    fitted = tree(table)
    assert {rule for rule in fitted.rules_ if " = " in rule} == {
        "a = 2 * b + net - 5",
        "5 * f = 9 * c + 160",
        "stop = start + 60 * minutes",
    }
    made = fitted.synthesize(random_state=0)
    assert (made["a"] - 2 * made["b"] + 5 - made["net"]).abs().max() < 0.0201
    assert (1.8 * made["c"] + 32 - made["f"]).abs().max() < 0.0141
    lengths = (made["stop"] - made["start"]).dt.total_seconds()
    assert (lengths - 60 * made["minutes"]).abs().max() <= 31
    assert (lengths % 60).nunique() > 50


def test_rules_are_found_in_a_wide_table_with_gaps():
    rng = np.random.default_rng(0)
    cells = rng.normal(50, 10, (600, 120)).round(1)
    cells[:, 100] = (cells[:, 3] + cells[:, 60] - cells[:, 119]).round(1)
    cells[:, 7] = (cells[:, 90] + rng.exponential(3, 600)).round(1)
    cells[rng.random(600) < 0.2, 60] = np.nan
    assert tree(cells, max_bins=4).rules_ == ["90 <= 7", "100 = 3 + 60 - 119"]


def test_many_sums_together_leave_rows():
    rng = np.random.default_rng(0)
    groups = [np.eye(8)[rng.integers(8, size=600)] for _ in range(40)]
    fitted = tree(np.column_stack([rng.normal(size=600), *groups]))
    made = fitted.synthesize(300, random_state=0)
    assert (made[:, 1:].reshape(300, 40, 8).sum(axis=2) == 1).all()


def test_a_long_chain_of_orders_is_kept():
    real = np.sort(np.random.default_rng(0).normal(size=(1200, 12)), axis=1)
    fitted = tree(real)
    made = fitted.synthesize(random_state=0)
    assert fitted.rules_ == [f"{j} <= {j + 1}" for j in range(11)]
    assert (np.diff(made) >= 0).all()
    # Rejecting reversed rows moves the outer columns out by 0.07, and a mean's error is 0.016.
    assert np.abs(made.mean(axis=0) - real.mean(axis=0)).max() < 0.12


def test_no_rule_comes_from_few_rows_chance_or_copies():
    assert tree(staff(15)).rules_ == tree(rides(15)).rules_ == []
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.integers(2 ** np.arange(1, 13), size=(400, 12)))
    assert (
        tree(noise.assign(rare=np.arange(400) == 7, far=rng.integers(5000, 9000, 400))).rules_ == []
    )
    assert tree(np.tile(rng.normal(size=(300, 5)), (4, 1))).rules_ == []


def test_rules_bear_a_slip_but_not_many():
    real = staff(4000)
    real.loc[3000, ["status", "left_on", "land"]] = "quit", pd.Timestamp("2000-01-01"), "L9"
    assert set(tree(real).rules_) == STAFF_RULES
    weighted = xpc.ChowLiuTree().fit(real, sample_weight=np.arange(4000) != 3000)
    assert set(weighted.rules_) == STAFF_RULES
    real.loc[:20, "land"] = "L9"
    assert "town -> land" not in tree(real).rules_


def test_further_rows_take_away_the_rules_that_they_break(model):
    later = staff(200).assign(total=lambda rows: rows["total"] + 1)
    with pytest.warns(xpc.XPCWarning, match=r"break 'total = base \+ bonus'.*call fit"):
        refitted, grown = model.refit(later), copy.copy(model).partial_fit(later)
    assert set(refitted.rules_) == set(grown.rules_) == STAFF_RULES - {"total = base + bonus"}
    assert set(model.rules_) == STAFF_RULES
    assert len(grown.synthesize()) == 1700


def test_gaps_follow_two_columns_and_each_other():
    rng = np.random.default_rng(0)
    a, b = rng.integers(3, size=(2, 3000))
    x, y, z = rng.normal(size=(3, 3000))
    x[(a == 0) | (b == 2)] = np.nan
    y[rng.random(3000) < np.where(a == 1, 0.5, 0.1)] = np.nan
    z[np.isnan(y)] = np.nan
    a, b, x, y, z = tree(np.column_stack([a, b, x, y, z])).synthesize(random_state=0).T
    assert (np.isnan(x) == ((a == 0) | (b == 2))).all()
    assert (np.isnan(y) == np.isnan(z)).all()
    assert np.isnan(y[a == 1]).mean() == pytest.approx(0.5, abs=0.07)
    assert np.isnan(y[a != 1]).mean() == pytest.approx(0.1, abs=0.04)


def test_binary_arrays_get_their_gaps_and_are_not_searched():
    bits = np.random.default_rng(0).integers(2, size=(500, 2))[:, [0, 0, 1]].astype(np.float32)
    fitted = tree(bits)
    assert fitted.rules_ == []
    np.testing.assert_array_equal(fitted.synthesize(random_state=1), fitted.sample(500, None, 1))
    bits[bits[:, 0] == 1, 2] = np.nan
    bits[::5, 1] = np.nan
    made = tree(bits).synthesize(random_state=0)
    assert np.isnan(made[:, 1]).mean() == pytest.approx(0.2, abs=0.06)
    assert made.dtype == np.float32
    assert (np.isnan(made[:, 2]) == (made[:, 0] == 1)).all()


def test_keys_are_fresh_and_unique_across_chunks(monkeypatch):
    monkeypatch.setattr(synthesis, "CHUNK_CELLS", 150)
    rng, rows = np.random.default_rng(0), range(120)
    real = pd.DataFrame(
        {
            "x": rng.normal(size=120),
            "row_id": np.arange(120, dtype=np.int8),
            "uuid": [str(uuid.UUID(bytes=rng.bytes(16), version=4)) for _ in rows],
            "mail": pd.Categorical([f"user{row}@example.com" for row in rows]),
            "code": [f"{'AB'[row % 2]}{row:03}" if row % 3 else None for row in rows],
            "card": [f"N{n}" for n in rng.choice(9000, 120, replace=False) + 1000],
        }
    )
    made = tree(real).synthesize(390, random_state=0)
    for name in real.columns[1:]:
        assert made[name].dropna().is_unique
    for name in real.columns[1:]:
        assert not set(made[name].dropna()) & set(real[name])
    assert {uuid.UUID(key).version for key in made["uuid"]} == {4}
    assert made["mail"].str.fullmatch(r"user\d+@example\.com").all()
    assert made["card"].str.fullmatch(r"N\d{4}").all()
    assert made["code"].dropna().str.fullmatch(r"[AB][01]\d\d1?").all()
    assert 0.25 < made["code"].isna().mean() < 0.42


def test_free_text_is_neither_stored_nor_copied(tmp_path):
    real = staff(200).assign(
        note=[f"Called about invoice {row}" for row in range(200)], none=np.nan
    )
    real = real.assign(tag=pd.Categorical(real["note"]), parts=[[1]] * 200)
    fitted = tree(real, column_types={"parts": "ignore"})
    with pytest.warns(xpc.XPCWarning, match="empty: 'note', 'tag', 'parts'. "):
        made = fitted.synthesize()
    assert list(made) == list(real)
    assert made[["note", "none", "tag", "parts"]].isna().all(axis=None)
    assert made.dtypes[["note", "none"]].equals(real.dtypes[["note", "none"]])
    fitted.save(tmp_path / "m.xpc")
    for content in (zipfile.ZipFile(tmp_path / "m.xpc").read("model.json"), pickle.dumps(fitted)):
        assert b"invoice" not in content
        assert b"C-00017" not in content


@pytest.mark.filterwarnings("ignore:These columns come back empty")
@pytest.mark.parametrize("kind", [lambda table: table, pl.from_pandas, pa.Table.from_pandas])
def test_frames_keep_their_kind_and_types(kind, monkeypatch):
    monkeypatch.setattr(synthesis, "CHUNK_CELLS", 3000)
    real = staff(600).astype({"land": "category"})
    is_active = real["status"] == "active"
    real = real.assign(
        hired=real["hired"].dt.tz_localize("Europe/Rome"),
        flag=(real["base"] > 3000).astype("boolean").mask(is_active),
        count=real["bonus"].astype(int).astype("Int32").mask(is_active),
        price=[Decimal(f"{row % 70}.50") if row % 4 else None for row in range(600)],
        note=[f"some words on {row}" for row in range(600)],
    )
    made = tree(given := kind(real)).synthesize(random_state=0)
    assert type(made) is type(given)
    if kind is pl.from_pandas:
        assert made.schema == given.schema
    made = made.to_pandas() if hasattr(made, "to_pandas") else made
    assert list(made) == list(real)
    assert made["hired"].dtype == real["hired"].dtype
    for name in ("left_on", "flag", "count"):
        assert (made[name].isna() == (made["status"] == "active")).all()
    assert {type(price) for price in made["price"].dropna()} == {Decimal}
    assert made["note"].isna().all()


def test_arrays_keep_their_keys_in_place():
    rng = np.random.default_rng(0)
    real = np.column_stack([np.arange(300), rng.integers(5, size=300)])
    made = tree(real).synthesize()
    assert made.dtype == real.dtype
    assert made[:, 0].tolist() == list(range(300, 600))
    made = tree(staff(300).to_numpy()).synthesize()
    assert (made[0, 0], made.shape) == ("C-00301", (300, 9))


@pytest.mark.parametrize("strategy", ["best", "sample"])
@pytest.mark.parametrize("kind", [lambda table: table, pl.from_pandas, pa.Table.from_pandas])
def test_impute_uses_the_rules(model, strategy, kind):
    real = staff(300).assign(base=lambda rows: rows["base"] * 3)
    real["total"] = real["base"] + real["bonus"]
    gaps = real.copy()
    gaps.loc[:99, ["land", "total"]] = gaps.loc[100:199, "base"] = None
    gaps.loc[290:, ["town", "land", "total", "bonus"]] = None
    filled = model.impute(kind(gaps), strategy, random_state=0, everywhere=True)
    filled = filled.to_pandas() if hasattr(filled, "to_pandas") else filled
    names = ["land", "base", "total"]
    pd.testing.assert_frame_equal(filled[names][:290], real[names][:290], rtol=1e-12)
    assert filled.notna().all(axis=None)
    assert gaps["land"].isna().sum() == 110


def test_partial_rows_use_the_rules_that_they_can(model):
    rows = pd.DataFrame({"total": [np.nan], "town": ["t11"], "land": [None], "base": [3000.0]})
    filled = model.impute(rows, "median", partial=True)
    assert list(filled) == list(rows)
    assert filled["land"].tolist() == ["L3"]
    assert 3000 < filled["total"][0] < 3600


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csr_array])
def test_impute_uses_the_rules_in_arrays(kind):
    real = staff()[["base", "bonus", "total"]].to_numpy()
    filled = tree(real).impute(kind([[3000.25, 10, np.nan], [np.nan, np.nan, np.nan]]))
    filled = filled.toarray() if kind is not np.array else filled
    assert filled[0, 2] == 3010.25
    assert filled[1] == pytest.approx(real.mean(axis=0), rel=0.02)


def test_a_saved_model_makes_the_same_table(model, tmp_path):
    for fitted in (model, tree(rides(500))):
        fitted.save(tmp_path / "m.xpc")
        loaded = xpc.load(tmp_path / "m.xpc")
        assert loaded.rules_ == fitted.rules_ != []
        pd.testing.assert_frame_equal(*(m.synthesize(random_state=1) for m in (fitted, loaded)))


def test_models_without_training_rows_have_no_rules(request):
    saved = request.config.rootpath / "tests/robustness/saved/version-1"
    for name in ("mixed-xpc.xpc", "by-hand.xpc"):
        loaded = xpc.load(saved / name)
        assert loaded.rules_ == []
        assert loaded.synthesize(5).shape == (5, loaded.n_features_in_)
    with pytest.raises(InputError, match="give n_samples"):
        loaded.synthesize()


def leaves_of(record):
    """Each entry of a JSON record, but only the first of a list of numbers."""
    for key in record if isinstance(record, dict) else range(len(record)):
        yield record, key
        if isinstance(record[key], dict | list):
            yield from leaves_of(record[key])
        elif isinstance(record, list):
            break


@pytest.mark.filterwarnings("ignore::xpc.errors.XPCWarning")
def test_a_damaged_record_is_refused_or_works(tmp_path, monkeypatch):
    monkeypatch.setattr(draws, "_PATIENCE", 200)
    real = staff(500).join(rides(500)).drop(columns=["hired", "kind"])
    tree(real.assign(town=real["town"].str[-1], land=real["town"].str[-1] > "4"), max_bins=3).save(
        path := tmp_path / "m.xpc"
    )
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header, refused = json.loads(members["model.json"]), 0
    parts = [header["rules"], header["missingness"], header["schema"]["left_out"]]
    parts.append(header["schema"]["disclosures"])
    values = [-1, 10**6, 1e308, None, "x", [], {}, 0, 2.5]
    for at, (owner, key) in enumerate(list(leaves_of(parts))):
        kept, owner[key] = owner[key], values[at % len(values)]
        path.write_bytes(model_file.pack({**members, "model.json": json.dumps(header).encode()}))
        owner[key], refused = kept, refused + 1
        with suppress(InputError):
            loaded = xpc.load(path)
            assert (
                len(loaded.synthesize(3, random_state=0))
                == len(loaded.impute(real[:3], everywhere=True))
                == 3
            )
            refused -= 1
    assert refused > at / 2


def test_a_large_table_gives_its_facts_through_the_sample(monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 1500)
    real = staff(3000)
    made = tree(dd.from_pandas(real, npartitions=3)).synthesize(random_state=0)
    assert_is_staff(made)
    assert len(made) == 3000
    assert not set(made["id"]) & set(real["id"])


def test_the_command_writes_chunks_from_a_model(model, command, tmp_path, monkeypatch):
    monkeypatch.setattr(synthesis, "CHUNK_CELLS", 2000)
    model.save(saved := tmp_path / "model")
    for name in ("out.csv", "out.parquet"):
        status, _, said = command("synthesize", saved, "-n", 900, "-o", tmp_path / name)
        assert status == 0
        assert "town -> land" in said
        assert_is_staff(made := xpc.read_table(tmp_path / name))
        assert len(made) == 900
    _, out, said = command("synthesize", saved, "-n", 3, "--no-rules", "--given", "land == L1")
    assert (out.count(",L1,"), "rule" in said) == (3, False)
    for arguments, cause in [
        (["synthesize", saved, tmp_path / "out.csv"], "not both"),
        (["synthesize", saved, "-o", saved], "also an input"),
        (["synthesize", tmp_path / "none.xpc"], "cannot load"),
        (["impute", saved], "name the table"),
    ]:
        status, _, said = command(*arguments)
        assert (status, cause in said) == (2, True)


def test_the_commands_learn_from_a_table(command, tmp_path):
    lines = ["a;b;sum", *(f"{n % 7};{n % 5};{n % 7 + n % 5}" for n in range(140))]
    (data := tmp_path / "t.csv").write_text("\n".join([*lines, "3;4;", ""]))
    assert command("impute", data, "--seed", 0)[1].splitlines() == [*lines, "3;4;7"]
    assert command("synthesize", data, "--seed", 0, "-o", tmp_path / "out.csv")[0] == 0
    made = pd.read_csv(tmp_path / "out.csv", sep=";")
    assert len(made) == 141
    assert not ((made["a"] + made["b"] - made["sum"]).abs() > 0).any()


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("rides", {"start_time <= stop_time", "start_station -> start_lat"}),
        ("flights", {"dep_time = 100 * hour + minute", "origin, dest -> distance"}),
    ],
)
def test_the_rules_of_published_tables(published_data, name, rules):
    assert rules <= set(tree(xpc.read_table(published_data / f"tables/{name}.csv.gz")).rules_)
