"""Synthetic tables and model files give no one away, and `compare` tells when a table does."""

import json
import re
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import xpc
from xpc.errors import InputError
from xpc.learn.training import Training
from xpc.model import survey
from xpc.schema.stand_ins import find_pattern, pattern_from_json, pattern_to_json

pytestmark = pytest.mark.filterwarnings("ignore:Columns left out:xpc.errors.XPCWarning")
NAMING = ["name", "email", "number"]


def words(rng, count):
    letters = rng.choice(list("abdeghilmnorstu"), (count, 9))
    return ["".join(word[: rng.integers(4, 10)]).title() for word in letters]


def patients(count=200, seed=0):
    rng = np.random.default_rng(seed)
    first, last = words(rng, count), words(rng, count)
    numbers = rng.choice(10**9, count, replace=False)
    hosts = rng.choice(["post.org", "mail.net"], count)
    return pd.DataFrame(
        {
            "name": [f"{a} {b}" for a, b in zip(first, last, strict=True)],
            "email": [f"{a}.{b}@{h}".lower() for a, b, h in zip(first, last, hosts, strict=True)],
            "number": [f"{n // 10**6:03}-{n // 10**4 % 100:02}-{n % 10**4:04}" for n in numbers],
            "diagnosis": rng.choice(["flu", "asthma", "gout", "angina"], count),
        }
    )


def visits(people, repeats=3):
    rows = people.loc[people.index.repeat(repeats)].sample(frac=1, random_state=0)
    fees = np.random.default_rng(1).lognormal(4, 0.4, len(rows)).round(2)
    return rows.assign(fee=fees).reset_index(drop=True)


def panel(count=300, repeats=7, seed=0):
    """Workers whose age in days, pay and sex never change."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "id": rng.permutation(count) + 1,
            "age_in_days": rng.integers(7000, 24_000, count),
            "pay": rng.lognormal(10, 0.4, count).round(),
            "sex": rng.choice(["f", "m"], count),
        }
    )
    return visits(people, repeats)


def fast(table, **options):
    return xpc.AutoCircuit(effort="fast", random_state=0, **options).fit(table)


def tree(table, **options):
    return xpc.ChowLiuTree(**options).fit(table)


def stored_text(model, folder):
    model.save(path := folder / "model.xpc")
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist())).decode("latin-1")


def identifiers(table, **options):
    columns = tree(table, **options)._model.schema.describe()
    return [column["name"] for column in columns if column["type"] == "identifier"]


def share_of_real(made, real, columns):
    return len(made.merge(real[columns].drop_duplicates())) / len(made)


@pytest.mark.parametrize("repeats", [3, 40, np.where(np.arange(200) < 30, 3, 1)], ids=str)
@pytest.mark.parametrize("names", [NAMING, ["a", "b", "c"]])
def test_people_get_stand_ins_and_the_file_holds_none(repeats, names, tmp_path):
    real = visits(patients(), repeats).rename(columns=dict(zip(NAMING, names, strict=True)))
    with pytest.warns(xpc.XPCWarning) as said:
        model = fast(real)
    (line,) = (str(warning.message) for warning in said)
    assert all(part in line for part in [*map(repr, names), "stand-ins", "--categorical"])
    made, stored = model.synthesize(random_state=0), stored_text(model, tmp_path)
    pd.testing.assert_frame_equal(made, xpc.load(tmp_path / "model.xpc").synthesize(random_state=0))
    patterns = [r"[A-Z][a-z]+ [A-Z][a-z]+", r"[a-z]+\.[a-z]+@example\.com", r"\d{3}-\d\d-\d{4}"]
    for name, pattern in zip(names, patterns, strict=True):
        assert not set(made[name]) & set(real[name])
        assert not any(value in stored for value in real[name])
        assert made[name].str.fullmatch(pattern).all()
        assert sorted(made[name].value_counts()) == sorted(real[name].value_counts())
    assert len(made[names].drop_duplicates()) == 200
    assert set(made["diagnosis"]) == set(real["diagnosis"])


def test_the_command_names_the_columns_that_it_replaces(command, tmp_path):
    (real := visits(patients())).to_csv(data := tmp_path / "visits.csv", index=False)
    model = tmp_path / "m.xpc"
    assert command("fit", data, "-o", model, "--model", "tree")[0] == 0
    for source, lines in (([data, "--no-entity"], 1), ([model], 1), ([data], 2)):
        status, out, said = command("synthesize", *source, "--seed", 0)
        assert (status, len(said.splitlines())) == (0, lines)
        assert all(part in said for part in [*NAMING, "--categorical"])
        assert not any(value in out for name in NAMING for value in real[name])
    declared = "--categorical", "name", "--identifier", "diagnosis"
    _, out, _ = command("synthesize", data, *declared, "--no-entity", "--seed", 0)
    assert sum(name in out for name in set(real["name"])) > 150
    assert "asthma" not in out
    assert re.search(r"number +identifier", command("info", model)[1])


def test_identifiers_pass_through_the_other_jobs(command, tmp_path):
    real = visits(patients()).assign(fee=lambda rows: rows["fee"].mask(rows.index % 9 == 0))
    assert tree(real).impute(real)[NAMING].equals(real[NAMING])
    real.to_csv(data := tmp_path / "visits.csv", index=False)
    for job in (["impute"], ["outliers"], ["coreset", "--size", 20]):
        assert command(*job, data, "-o", tmp_path / "out.csv")[0] == 0
        assert share_of_real(pd.read_csv(tmp_path / "out.csv"), real, NAMING) == 1


def test_a_household_keeps_its_members():
    people = patients(300).assign(address=[f"{7 + n // 3} Mill Road" for n in range(300)])
    made = tree(real := visits(people)).synthesize(random_state=0)
    assert not set(made["address"]) & set(real["address"])
    assert set(made.groupby("name")["address"].nunique()) == {1}
    assert set(made.groupby("address")["name"].nunique()) == {3}


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows,
        lambda rows: rows.rename(columns={"id": "x"}),
        lambda rows: rows.assign(id=rows["id"] * 2_654_435_761 % 900_000 + 100_000).rename(
            columns={"id": "x"}
        ),
        lambda rows: rows.drop(columns="id"),
    ],
    ids=["named", "unnamed", "scattered", "absent"],
)
def test_no_worker_is_put_together_again(change):
    real = change(panel())
    model = fast(real)
    made = model.synthesize(random_state=0)
    assert model.rules_ == []
    # A fresh age meets one of 300 among 17,000 in about 2% of rows.
    assert share_of_real(made, real, ["age_in_days"]) < 0.05
    assert share_of_real(made, real, ["age_in_days", "pay"]) < 0.002
    for name in set(real) & {"id", "x"}:
        assert not set(made[name]) & set(real[name])
        assert set(made[name].value_counts()) == {7}
    assert made["age_in_days"].mean() == pytest.approx(real["age_in_days"].mean(), rel=0.03)


def test_an_ignored_identifier_still_tells_whose_rows_these_are():
    made = fast(real := panel(), column_types={"id": "ignore"}).synthesize(random_state=0)
    assert share_of_real(made, real, ["age_in_days"]) < 0.05


def test_validation_rows_are_whole_entities(monkeypatch):
    sides, split = [], Training.split

    def watched(self, share, rng):
        sides.append(found := split(self, share, rng))
        return found

    monkeypatch.setattr(Training, "split", watched)
    fast(panel())
    ((kept, held_out),) = [pair for pair in sides if pair[1] is not None]
    assert not set(kept.entities) & set(held_out.entities)
    assert held_out.total_weight == pytest.approx(0.15 * 2100, abs=7)


def test_a_rule_needs_many_entities_or_many_values_of_each():
    rng = np.random.default_rng(0)
    low = rng.integers(1000, size=12)
    people = pd.DataFrame(
        {"patient": range(12), "low": low, "high": low + rng.integers(300, size=12)}
    )
    real = visits(people, 50).assign(tip=rng.uniform(1, 9, 600).round(2))
    assert tree(real.assign(paid=real["fee"] + real["tip"])).rules_ == ["paid = fee + tip"]


@pytest.mark.parametrize(
    "column",
    [
        {"town": [f"Bad {n % 60}dorf" for n in range(1800)]},
        {"x": [f"t{n % 60}" for n in range(1800)]},
        {"Name": [f"Iris {'ABC'[n % 3]}" for n in range(1800)]},
        {"customer_type_id": np.arange(1800) % 30},
        {"x": np.arange(1800) % 600},  # with a tax that it fixes
        {"cost_per_patient": np.arange(1800) * 7 % 1100},
        {"x": [f"2024-01-{1 + n % 30:02}" for n in range(1800)]},
        {"x": 1_700_000_000 + np.arange(1800) * 9973},
    ],
    ids=lambda column: f"{next(iter(column))}-{next(iter(column.values()))[7]}",
)
def test_labels_and_quantities_are_no_identifiers(column):
    table = pd.DataFrame(column)
    ranks = table.iloc[:, 0].rank(method="dense")
    fixed = ranks // 5 if table.iloc[:, 0].dtype.kind == "i" else ranks * 7 % 5
    assert identifiers(table.assign(land=fixed, noise=np.arange(1800) % 7)) == []


@pytest.mark.parametrize(
    "column",
    [
        {"x": [f"+49 171 55{n % 8:05}" for n in range(400)]},
        {"x": [f"{n % 9 + 1} High Street, Leeds" for n in range(400)]},
        {"PatientNo": np.arange(400) % 16},
        {"userid": np.arange(400) % 50 * 31},
        {"x": np.random.default_rng(0).integers(10**8, 10**9, 400)},
        {"x": pd.Categorical([f"AB-{n % 80:04}" for n in range(400)])},
        {"surname": words(np.random.default_rng(0), 100) * 4},
    ],
    ids=lambda column: f"{next(iter(column))}-{next(iter(column.values()))[7]}",
)
def test_each_sign_finds_an_identifier(column):
    real = pd.DataFrame(column).assign(y=np.random.default_rng(0).normal(size=400))
    (name,) = column
    assert identifiers(real) == [name]
    assert not set(tree(real).synthesize()[name]) & set(real[name])


def test_a_tiny_table_is_protected_too():
    made = tree(real := patients(6).assign(age=[31, 44, 45, 52, 60, 97]))
    with pytest.warns(xpc.XPCWarning, match="stand-ins in 'diagnosis'"):
        made = made.synthesize(50, random_state=0)
    assert not set(made.to_numpy().ravel()) & {*real.drop(columns="age").to_numpy().ravel(), 97}


@pytest.mark.parametrize("kind", [lambda table: table, pl.from_pandas])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_a_rare_label_is_never_given_out(kind, dtype):
    real = patients(400).drop(columns=NAMING).assign(children=np.arange(400) % 3)
    real.loc[:3, "diagnosis"], real.loc[4:8, "diagnosis"], real.loc[9, "children"] = (
        "kuru",
        "yaws",
        9,
    )
    real = kind(real.astype({"diagnosis": dtype}))
    made = fast(real).synthesize(20_000, random_state=0)
    assert set(made["diagnosis"]) == {"flu", "asthma", "gout", "angina", "yaws"}
    assert "kuru" not in repr(made["diagnosis"].dtype)
    assert set(made["children"]) == {0, 1, 2}
    public = fast(real, column_types={"diagnosis": "categorical"})
    assert "kuru" in set(public.synthesize(20_000, random_state=0)["diagnosis"])
    with pytest.raises(InputError, match="fewer than 5 entities"):
        tree(real).synthesize(5, given={"diagnosis": "kuru"})


def test_a_label_of_one_persons_many_rows_is_rare():
    people = patients()
    people.loc[:1, "diagnosis"] = "kuru"
    assert "kuru" not in set(tree(visits(people, 9)).synthesize(20_000)["diagnosis"])


def test_many_rare_labels_get_stand_ins_that_keep_their_look_up():
    town = np.append(np.arange(900) // 3, np.arange(600) % 20 + 300)
    real = pd.DataFrame({"town": [f"t{n}" for n in town], "land": [f"L{n % 8}" for n in town]})
    real = real.assign(height=np.random.default_rng(0).uniform(0, 900, 320).round(3)[town])
    with pytest.warns(xpc.XPCWarning, match=r"stand-ins in 'town'.*--categorical"):
        made = tree(real).synthesize(random_state=0)
    assert set(made["town"]) & set(real["town"]) == {f"t{n}" for n in range(300, 320)}
    assert made["town"].str.startswith("other").mean() == pytest.approx(0.6, abs=0.06)
    assert set(made.groupby("town")["land"].nunique()) == {1}
    assert made["height"].isin(real["height"][:900]).mean() < 0.01


def test_a_rare_entry_of_a_look_up_is_never_given_out():
    origin, dest = np.random.default_rng(0).integers([3, 30], size=(3000, 2)).T
    dest[(origin == 0) & (dest == 0)], origin[:2], dest[:2] = 1, 0, 0
    miles = np.random.default_rng(1).choice(3000, (3, 30), replace=False)[origin, dest]
    real = pd.DataFrame({"origin": [f"o{n}" for n in origin], "dest": [f"d{n}" for n in dest]})
    made = tree(real := real.assign(miles=miles)).synthesize(30_000, random_state=0)
    assert share_of_real(made, real[:2], list(real)) == 0
    assert share_of_real(made, real, list(real)) == 1


@pytest.mark.parametrize("top", [2_345_678.91, 234_567.89])
@pytest.mark.parametrize("learn", [tree, fast])
def test_a_lone_extreme_is_never_given_out(learn, top):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        salary = np.append(rng.lognormal(10.8, 0.3, 299).round(2), top)
        born = pd.Timestamp("1960-01-01") + pd.to_timedelta(rng.integers(14_000, size=300), "D")
        real = pd.DataFrame({"salary": salary, "born": born, "debt": rng.exponential(size=300)})
        made = learn(real.assign(debt=real["debt"] * (real.index % 2))).synthesize(
            5000, random_state=0
        )
        for name in ("salary", "born"):
            assert real[name].min() < made[name].min() < made[name].max() < real[name].max()
        assert made["salary"].max() < 0.8 * top
        assert made["salary"].std() == pytest.approx(salary[:-1].std(), rel=0.15)
        assert made["debt"].min() == 0  # which many hold


def test_one_persons_extreme_is_lone_in_any_number_of_rows():
    real = panel()
    real.loc[real["id"] == 1, "pay"] = 2_345_679
    model = fast(real)
    assert model.synthesize(20_000, random_state=0)["pay"].max() < 100_000
    with pytest.raises(InputError, match="fewer than 5 entities"):
        model.synthesize(5, given="pay > 1000000")


@pytest.mark.parametrize("rows", [2000, 30_000])
def test_scattered_keys_are_never_real(rows, tmp_path):
    rng = np.random.default_rng(0)
    keys = [f"P{n}" for n in rng.choice(9000, 2000, replace=False) + 1000]
    model = tree(pd.DataFrame({"key": keys, "x": rng.normal(size=2000)}))
    made, stored = model.synthesize(rows, random_state=0)["key"], stored_text(model, tmp_path)
    assert made.is_unique
    assert not set(made) & set(keys)
    assert made[:2000].str.fullmatch(r"P\d{4}").all()
    assert not any(key in stored for key in keys)


FORMS = [r"[A-C]\d[xy]", r"K-\d{1,3}", r"[A-Za-z]{1,3}", r"\w{1,8} \w{2}", r"(?s).{1,6}"]
KEYS = [st.from_regex(form, fullmatch=True) for form in FORMS]
KEYS += [st.integers(-(2**63), 2**63 - 1), st.integers(0, 300)]


@given(st.one_of(st.sets(keys, min_size=1, max_size=60) for keys in KEYS), st.booleans())
def test_stand_ins_differ_from_each_other_and_from_real_values(values, is_sample):
    real = np.array(sorted(values), object if isinstance(min(values), str) else np.int64)
    assume(pattern := find_pattern(real, 0.1 if is_sample else 1))
    assert pattern_from_json(json.loads(json.dumps(pattern_to_json(pattern)))) == pattern
    made = pattern.spell(pattern.vacancies.maker(np.random.default_rng(0))(np.arange(3000)))
    assert len(set(made.tolist()) - values) == 3000


def test_keys_outside_the_sample_of_a_large_table_are_not_met(monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 1000)
    keys = [f"P{n}" for n in np.random.default_rng(0).choice(90_000, 2000, replace=False) + 10_000]
    real = visits(patients(2000).assign(key=keys))
    made = tree(dd.from_pandas(real, npartitions=3)).synthesize(random_state=0)
    for name in [*NAMING, "key"]:
        assert not set(made[name]) & set(real[name])
    assert made["key"].nunique() < 5000


def halves(table):
    return table[: len(table) // 2], table[len(table) // 2 :]


def test_compare_finds_real_identifiers_in_rows_held_back_at_random():
    train, held_back = halves(visits(patients(), 6))
    public = dict.fromkeys(NAMING, "categorical")
    leaky = tree(train, column_types=public).synthesize(random_state=0)
    report = xpc.compare(held_back, leaky, train=train, random_state=0)
    assert report.leaks
    assert report.leaked_columns == report.to_dict()["leaked_columns"] == NAMING
    assert "Real people leak, through name, email, number." in repr(report)
    assert "Real people leak" in report._repr_html_()
    assert not xpc.compare(held_back, leaky, train=train, column_types=public).leaked_columns

    safe = tree(train).synthesize(random_state=0)
    report = xpc.compare(held_back, safe, train=train, random_state=0)
    assert report.leaks is False
    assert report.realism > 0.7
    safe.loc[0, "email"] = train["email"].iloc[0]
    assert xpc.compare(held_back, safe, train=train, random_state=0).leaked_columns == ["email"]


@pytest.mark.parametrize("by_person", [False, True])
@pytest.mark.parametrize("leaked", [["age_in_days", "pay", "sex"], ["age_in_days", "pay"]])
def test_compare_finds_real_people_under_new_keys(by_person, leaked):
    real = panel()
    train, held_back = halves(real.sort_values("id") if by_person else real)
    made = fast(train).synthesize(random_state=0)
    assert xpc.compare(held_back, made, train=train, random_state=0).leaks is False
    made.loc[:199, leaked] = train.sample(200, random_state=0)[leaked].to_numpy()
    for other in (made, made.drop(columns="id")):
        report = xpc.compare(held_back, other, train=train, random_state=0)
        assert report.leaks
        assert {"age_in_days", "pay"} <= set(report.leaked_columns) <= set(leaked)


def test_row_numbers_are_no_leak():
    real = patients(600).drop(columns=NAMING).assign(id=np.arange(600) % 300)
    train, other = halves(real)
    assert xpc.compare(other, other, train=train, random_state=0).leaks is False


@pytest.mark.filterwarnings("ignore:Labels that fewer")
@pytest.mark.parametrize(("name", "key"), [("wages", "id"), ("flights", "tailnum")])
def test_published_tables_give_no_one_away(published_data, name, key, tmp_path):
    real = xpc.read_table(published_data / f"tables/{name}.csv.gz")
    train, held_back = halves(real.sample(frac=1, random_state=0)[:8000])
    made = (model := fast(train)).synthesize(random_state=0)
    assert not set(made[key]) & set(train[key])
    assert not any(key in rule for rule in model.rules_)
    report = xpc.compare(held_back, made, train=train, random_state=0)
    assert report.leaked_columns == []
    # Wages has few values. By chance, up to 3 draws equal a real row, whether learned or held back.
    assert report.copies * len(made) < (4 if name == "wages" else 1)
    stored = stored_text(model, tmp_path)
    assert not any(value in stored for value in set(train[key]) if isinstance(value, str))
