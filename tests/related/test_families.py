import itertools
import os
import sqlite3
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpc

LINKS = ["orders.customer_id -> customers.id", "lines.order_id -> orders.id"]


def shop(count=400, seed=0):
    """Rich customers order more, every week or so; an order's lines are numbered."""
    rng = np.random.default_rng(seed)
    joined = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=count), "D")
    customers = pd.DataFrame({"id": rng.permutation(9 * count)[:count], "joined": joined})
    customers["is_rich"] = rng.random(count) < 0.3
    orders = customers.loc[customers.index.repeat(rng.poisson(1.5 + 4 * customers.is_rich))]
    orders = orders.rename(columns={"id": "customer_id"}).reset_index(drop=True)
    days = pd.Series(rng.integers(5, 10, len(orders))).groupby(orders.customer_id).cumsum()
    orders["day"] = orders.pop("joined") + pd.to_timedelta(days, "D")
    orders["net"] = (rng.lognormal(3, 0.2, len(orders)) * (1 + 3 * orders.pop("is_rich"))).round(2)
    orders["post"] = rng.uniform(2, 6, len(orders)).round(2)
    orders["total"] = (orders.net + orders.post).round(2)
    orders["store"] = np.array(["north", "south", "west"])[orders.customer_id % 3]
    orders["id"] = [f"O-{n:05}" for n in orders.index]
    lines = pd.DataFrame({"order_id": orders.id.repeat(rng.integers(1, 4, len(orders))).to_numpy()})
    lines["line"] = lines.groupby("order_id").cumcount() + 1
    lines["units"] = np.where(rng.random(len(lines)) < 0.2, np.nan, rng.integers(1, 5, len(lines)))
    return {"customers": customers, "orders": orders, "lines": lines}


@pytest.fixture(scope="module")
def model():
    options = {"order": {"orders": "day"}, "keys": {"lines": ["order_id", "line"]}}
    return xpc.RelatedTables(**options, random_state=0).fit(shop())


def test_links_are_found_from_names_and_values(model):
    assert model.links_ == LINKS


def test_a_synthetic_shop_works_as_the_real_one(model):
    real, made = shop(), model.synthesize(scale=3, random_state=0)
    customers, orders, lines = made.values()
    assert len(customers) == 1200
    for name, table in made.items():
        assert table.dtypes.equals(real[name].dtypes)
        assert len(table) == pytest.approx(3 * len(real[name]), rel=0.1)
    for name in ("customers", "orders"):
        assert made[name].id.is_unique
        assert not made[name].id.isin(real[name].id).any()
    joined = orders.merge(customers, left_on="customer_id", right_on="id", validate="m:1")
    assert len(joined) == len(orders)
    by = joined.groupby("customer_id")
    steps = (joined.day - by.day.shift().fillna(joined.joined)).dt.days
    assert steps.between(5, 9).mean() > 0.98
    assert (by.store.nunique() == 1).all()
    np.testing.assert_allclose(orders.total, orders.net + orders.post)
    np.testing.assert_allclose(joined.groupby("is_rich").net.median(), [20, 80], rtol=0.05)
    counts = customers.id.map(by.size()).fillna(0).groupby(customers.is_rich).mean()
    np.testing.assert_allclose(counts, [1.5, 5.5], rtol=0.15)
    assert lines.order_id.isin(orders.id).all()
    assert (lines.line == lines.groupby("order_id").cumcount() + 1).all()
    assert lines.units.isna().mean() == pytest.approx(0.2, abs=0.03)


def test_scores_find_the_strange_customer(model):
    new = shop(200, 1)
    counts = new["customers"].id.map(new["orders"].customer_id.value_counts()).fillna(0)
    strange = np.flatnonzero((counts == 2) & ~new["customers"].is_rich)[0]
    before = model.score_samples(new)
    is_theirs = new["orders"].customer_id == new["customers"].id[strange]
    new["orders"].loc[is_theirs, "day"] -= pd.Timedelta(days=90)
    new["orders"].loc[is_theirs, "total"] += 5
    scores = model.score_samples(new)
    assert np.flatnonzero(scores != before).tolist() == [strange]
    assert scores[strange] == scores[counts <= 2].min()


def test_the_likelihood_of_a_tiny_family_sums_to_one():
    def family(parents):
        rows = [(at, *row) for at, (_, children) in enumerate(parents) for row in children]
        return {
            "p": pd.DataFrame({"id": range(len(parents)), "kind": [kind for kind, _ in parents]}),
            "c": pd.DataFrame(rows, columns=["p_id", "level", "mood"]),
        }

    rng, seen = np.random.default_rng(0), []
    for kind in rng.choice(["a", "b"], 400):
        levels = np.sort(rng.integers(kind == "a", 4, rng.integers(3)))
        seen.append((kind, [(level, rng.choice(["up", "down", None])) for level in levels]))
    fitted = xpc.RelatedTables(links="c.p_id -> p.id", order={"c": []}, random_state=0)
    rows = list(itertools.product(range(4), ["up", "down", None]))
    children = [c for count in range(3) for c in itertools.product(rows, repeat=count)]
    every = list(itertools.product("ab", children))
    chances = np.exp(fitted.fit(family(seen)).score_samples(family(every)))
    assert chances.sum() == pytest.approx(1, abs=1e-3)  # the rest is for unknown counts and labels
    made = fitted.synthesize(scale=50, random_state=0)
    by_parent = made["c"].groupby("p_id")["level"]
    is_rising = [len(c) == 2 and c[0][0] < c[1][0] for _, c in every]
    share = (by_parent.last() > by_parent.first()).sum() / len(made["p"])
    assert share == pytest.approx(chances[is_rising].sum(), abs=0.01)


def test_a_walk_of_whole_numbers_has_probabilities_that_sum_to_one():
    rng = np.random.default_rng(0)
    starts = rng.integers(1000, 1100, 600)
    walks = np.c_[starts, starts + rng.choice([0, 0, 1, 2, 7], 600)]

    def family(pairs):
        ids = np.arange(len(pairs))
        return {
            "p": pd.DataFrame({"id": ids}),
            "c": pd.DataFrame({"id": ids.repeat(2), "x": pairs.ravel()}),
        }

    fitted = xpc.RelatedTables(order={"c": []}, random_state=0).fit(family(walks))
    every = np.array(list(itertools.product(range(990, 1120), repeat=2)))
    chances = np.exp(fitted.score_samples(family(every)))
    assert chances.sum() == pytest.approx(1, abs=1e-3)
    assert chances[every[:, 0] == every[:, 1]].sum() == pytest.approx(0.4, abs=0.05)


@st.composite
def schemas(draw):
    """Tables with single or composite keys, and links that may be empty, repeated or circular."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    sizes, tables, keys, links = (
        draw(st.lists(st.sampled_from([1, 3, 30, 90]), min_size=2, max_size=4)),
        {},
        {},
        [],
    )
    for at, size in enumerate(sizes):
        kind = draw(st.sampled_from(["number", "text", "pair"]))
        ids = {"number": np.arange(size) * 7, "text": [f"k{n}" for n in range(size)]}
        table = (
            {"id": ids[kind]}
            if kind in ids
            else {"a": np.arange(size) // 5, "b": np.arange(size) % 5}
        )
        keys[f"t{at}"] = list(table)
        tables[f"t{at}"] = pd.DataFrame(table | {"x": rng.normal(size=size).round(2)})
    names = st.sampled_from(list(tables))
    for at, (child, parent, nulls) in enumerate(
        draw(
            st.lists(
                st.tuples(names, names, st.sampled_from([0, 0, 0.3, 1])), min_size=1, max_size=5
            )
        )
    ):
        chosen = tables[parent][keys[parent]].sample(
            len(tables[child]), replace=True, random_state=at
        )
        is_null = rng.random(len(chosen)) < nulls
        for key in keys[parent]:
            tables[child][f"{key}_{at}"] = chosen[key].reset_index(drop=True).mask(is_null)
        links.append((child, [f"{key}_{at}" for key in keys[parent]], parent, keys[parent]))
    return tables, keys, links


@settings(max_examples=40, deadline=None, derandomize=True)
@given(schemas(), st.sampled_from([0.3, 1, 2.5]))
def test_every_key_is_valid_in_any_schema(schema, scale):
    tables, keys, links = schema
    texts = [f"{c}.{','.join(ours)} -> {p}.{','.join(theirs)}" for c, ours, p, theirs in links]
    with warnings.catch_warnings(action="ignore", category=xpc.XPCWarning):
        fitted = xpc.RelatedTables(links=texts, keys=keys, random_state=0).fit(tables)
        made = fitted.synthesize(scale, random_state=0)
        assert np.isfinite(fitted.score_samples(tables)).all()
    for name, key in keys.items():
        assert list(made[name]) == list(tables[name])
        assert made[name][key].notna().all(axis=None)
        assert not made[name].duplicated(key).any()
    for child, ours, parent, theirs in links:
        linked = made[child][ours].dropna()
        assert set(map(tuple, linked.to_numpy())) <= set(
            map(tuple, made[parent][theirs].to_numpy())
        )
        if tables[child][ours].notna().all(axis=None) and len(made[parent]):
            assert len(linked) == len(made[child])


def test_a_link_table_repeats_no_pair_and_keeps_who_is_popular():
    rng = np.random.default_rng(0)
    films = pd.DataFrame({"id": range(60), "is_hit": np.arange(60) < 10})
    pairs = {
        "user_id": rng.integers(300, size=2000),
        "film_id": rng.integers(0, rng.choice([10, 60], 2000)),
    }
    tables = {
        "users": pd.DataFrame({"id": range(300)}),
        "films": films,
        "likes": pd.DataFrame(pairs).drop_duplicates(),
    }
    made = xpc.RelatedTables(random_state=0).fit(tables).synthesize(random_state=0)
    assert not made["likes"].duplicated().any()
    assert len(made["likes"]) == pytest.approx(len(tables["likes"]), rel=0.1)
    counts = made["films"].id.map(made["likes"].film_id.value_counts())
    assert counts[made["films"].is_hit].mean() > 3 * counts[~made["films"].is_hit].mean()


def test_a_cycle_is_kept_valid_and_the_user_is_told():
    staff = pd.DataFrame({"id": range(100), "manager_id": [None, *np.arange(99) // 5]})
    with pytest.warns(xpc.XPCWarning, match="staff.manager_id -> staff.id closes a cycle"):
        made = xpc.RelatedTables(random_state=0).fit({"staff": staff}).synthesize()["staff"]
    rows = pd.Series(made.index, made.id)[made.manager_id.dropna()]
    assert len(rows) > 90
    assert (rows.to_numpy() < made.index[made.manager_id.notna()]).all()


@pytest.mark.parametrize(
    ("table", "column", "value", "message"),
    [
        (
            "orders",
            "customer_id",
            99999,
            "'orders', row 8: customer_id = 99999 is in no row of 'customers'",
        ),
        ("orders", "id", "O-00002", "'orders', row 8: the key id = O-00002 is also that of row 3"),
    ],
)
def test_orphans_and_repeated_keys_are_named(table, column, value, message):
    tables = shop(30)
    tables[table].loc[7, column] = value
    with pytest.raises(xpc.XPCError, match=message):
        xpc.RelatedTables(links=LINKS).fit(tables)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"links": ["orders.customer_id = customers.id"]}, "a link is written"),
        ({"links": ["order.customer_id -> customers.id"]}, "Did you mean 'orders'"),
        ({"order": {"orders": ["date"]}}, "table 'orders': There is no column 'date'"),
        ({"order": ["day"]}, "order must be a dict"),
    ],
)
def test_a_mistake_in_the_options_is_named(options, message):
    with pytest.raises(xpc.XPCError, match=message):
        xpc.RelatedTables(**options).fit(shop(30))


def test_too_deep_a_family_is_refused():
    tables = {f"t{at}": pd.DataFrame({"id": [1, 2], "up": [1, 2]}) for at in range(18)}
    with pytest.raises(xpc.XPCError, match="limit of 16 tables deep"):
        xpc.RelatedTables(links=[f"t{at + 1}.up -> t{at}.id" for at in range(17)]).fit(tables)


def test_a_saved_family_gives_the_same_and_holds_no_key(model, tmp_path):
    model.save(path := tmp_path / "shop.xpc")
    loaded = xpc.load(path)
    assert (loaded.links_, loaded.order) == (LINKS, {"orders": "day"})
    np.testing.assert_array_equal(loaded.score_samples(shop()), model.score_samples(shop()))
    for ours, theirs in zip(
        *(m.synthesize(random_state=1).values() for m in (loaded, model)), strict=True
    ):
        pd.testing.assert_frame_equal(ours, theirs)
    from xpc.formats.model_file import _unpack

    parts = [part for name, part in _unpack(path.read_bytes()).items() if name.startswith("tables")]
    assert not any(b"O-00017" in member for part in parts for member in _unpack(part).values())


def test_no_result_depends_on_threads_or_the_kind_of_frame():
    tables = shop(100)
    frames = {name: pl.from_pandas(table) for name, table in tables.items()}
    one, other = (
        xpc.RelatedTables(random_state=0, n_jobs=jobs)
        .fit(given)
        .synthesize(random_state=0)["orders"]
        for given, jobs in ((tables, 1), (frames, 2))
    )
    assert isinstance(other, pl.DataFrame)
    assert other.to_pandas().equals(one)


def test_a_long_sequence_keeps_its_clock():
    rng = np.random.default_rng(0)
    readings = pd.DataFrame(
        {"sensor": np.arange(6).repeat(1200), "tick": np.tile(np.arange(1200), 6)}
    )
    made = xpc.synthesize(readings.assign(x=rng.random(7200)), 1, entity="sensor", order="tick")
    assert len(made) == 1200
    assert (made.tick.diff().dropna() == 1).all()


def visits(count=300):
    rng = np.random.default_rng(0)
    patient, year = np.arange(count).repeat(4), np.tile(np.arange(2018, 2022), count)
    table = pd.DataFrame({"patient": [f"p{n}@clinic.example" for n in patient], "year": year})
    table["age"] = rng.integers(20, 70, count)[patient] + year - 2018
    table["illness"] = np.where(patient == 7, "kuru", rng.choice(["flu", "gout"], count)[patient])
    table["fee"] = np.where(patient == 9, 2345678.91, rng.lognormal(4, 0.3, len(table)).round(2))
    return table.sample(frac=1, random_state=0)


def assert_whole_people(made):
    by = made.groupby("patient")
    assert (by.year.diff().dropna() == 1).all()
    assert (by.age.diff().dropna() == 1).mean() > 0.97
    assert (by.illness.nunique() == 1).all()
    assert set(made.illness) == {"flu", "gout"}
    assert made.fee.max() < 1000
    assert not made.patient.isin(visits().patient).any()


def test_entities_stay_whole_and_no_one_is_given_away():
    made = xpc.synthesize(visits(), 500, entity="patient", order="year", random_state=0)
    assert (made.patient.nunique(), len(made)) == (500, pytest.approx(2000, abs=20))
    assert_whole_people(made)


def test_an_identifier_that_repeats_is_an_entity_by_default(command, tmp_path):
    visits().to_csv(path := tmp_path / "visits.csv", index=False)
    _, _, said = command("synthesize", path, "--seed", 0, "-o", tmp_path / "made.csv")
    assert "'patient', whose rows are drawn together, in the order of 'year'" in said
    made = pd.read_csv(tmp_path / "made.csv")
    assert len(made) == 1200
    assert_whole_people(made)
    command("fit", path, "--entity", "Patient", "--order", "year", "-o", tmp_path / "m.xpc")
    command("synthesize", tmp_path / "m.xpc", "-n", 50, "-o", tmp_path / "made.csv")
    assert pd.read_csv(tmp_path / "made.csv").patient.nunique() == 50
    assert "1,200 in rows" in command("info", tmp_path / "m.xpc")[1]
    assert "only synthesize and info" in command("sample", tmp_path / "m.xpc")[2]


def test_a_comparison_by_entity_sees_broken_sequences():
    real = visits(600)
    first, second = (real[real.patient.str.len() % 2 == 0], real[real.patient.str.len() % 2 == 1])
    shuffled = second.assign(age=np.random.default_rng(0).permutation(second.age))
    options = {"entity": "patient", "order": "year", "random_state": 0}
    assert not xpc.compare(first, second, **options).differs
    report = xpc.compare(first, shuffled, **options)
    assert report.columns.changed["age (step)"]
    assert xpc.compare(first, second, train=second, **options).leaks


def broken_links(path):
    with sqlite3.connect(path) as db:
        return db.execute("PRAGMA foreign_key_check").fetchall()


def schema_of(path):
    with sqlite3.connect(path) as db:
        return sorted(db.execute("SELECT name, sql FROM sqlite_master"), key=str)


def test_a_database_comes_back_with_its_schema(command, tmp_path):
    with sqlite3.connect(path := tmp_path / "shop.sqlite") as db:
        db.executescript("""
            CREATE TABLE "cus""tomers; DROP" (id INTEGER PRIMARY KEY, joined TEXT NOT NULL,
                is_rich BOOL);
            CREATE TABLE orders (customer_id INTEGER REFERENCES "cus""tomers; DROP", day DATE,
                net REAL,
                post REAL, total REAL CHECK (total > 0), store TEXT, id TEXT PRIMARY KEY);
            CREATE TABLE lines (order_id TEXT REFERENCES orders (id), line INTEGER, units INTEGER,
                PRIMARY KEY (order_id, line));
            CREATE TABLE notes (order_id TEXT, line INTEGER,
                FOREIGN KEY (order_id, line) REFERENCES lines);
            CREATE TABLE unused (id INTEGER PRIMARY KEY, order_id TEXT REFERENCES orders);
            CREATE INDEX by_day ON orders (day);
            CREATE VIEW sales AS SELECT sum(total) FROM orders;
        """)
        tables = shop(200)
        tables["notes"] = tables["lines"].iloc[::4, :2]
        for name, table in zip(
            ['"cus""tomers; DROP"', *list(tables)[1:]], tables.values(), strict=True
        ):
            rows = table.astype(dict.fromkeys(table.select_dtypes("datetime"), str)).astype(object)
            db.executemany(
                f"INSERT INTO {name} VALUES ({','.join('?' * table.shape[1])})",
                rows.to_numpy().tolist(),
            )
    assert "error" not in command("fit", path, "-o", tmp_path / "m.xpc", "--seed", 0)[2]
    status, _, said = command(
        "synthesize", tmp_path / "m.xpc", "--scale", 2, "-o", made := tmp_path / "made.db"
    )
    assert (status, said) == (0, "")
    assert (broken_links(made), schema_of(made)) == ([], schema_of(path))
    with sqlite3.connect(made) as db:
        assert db.execute('SELECT count(*) FROM "cus""tomers; DROP"').fetchone() == (400,)
        assert db.execute("SELECT count(*) FROM orders WHERE date(day) IS NOT day").fetchone() == (
            0,
        )
        assert db.execute("SELECT count(*) FROM notes").fetchone()[0] > 300
    assert "also an input" in command("synthesize", path, "-o", path)[2]


FORUM = Path(os.environ.get("XPC_DATA_HOME", "")) / "data" / "related" / "forum"


@pytest.mark.skipif(not FORUM.is_dir(), reason="needs the forum's tables in $XPC_DATA_HOME")
def test_the_forum_comes_back_with_its_five_links(command, tmp_path):
    assert "also an input" in command("synthesize", "--tables", FORUM, "-o", FORUM)[2]
    command("fit", "--tables", FORUM, "--seed", 0, "-o", path := tmp_path / "forum.xpc")
    assert len(xpc.load(path).links_) == 5
    command("synthesize", path, "--seed", 0, "-o", made := tmp_path / "forum.sqlite")
    assert broken_links(made) == []
    with sqlite3.connect(made) as db:
        for name in ("users", "posts", "badges", "links"):
            count = db.execute(f"SELECT count(*) FROM {name}").fetchone()[0]
            assert count == pytest.approx(len(pd.read_csv(FORUM / f"{name}.csv.gz")), rel=0.25)
        for column in ("OwnerUserId", "LastEditorUserId"):
            early = "SELECT avg(p.CreationDate < u.CreationDate) FROM posts p JOIN users u"
            early += f" ON u.Id = {column}"
            assert db.execute(early).fetchone()[0] < (0.005 if column == "OwnerUserId" else 0.3)


def test_a_folder_comes_back_as_a_folder(command, tmp_path):
    (folder := tmp_path / "shop").mkdir()
    for name, table in shop(100).items():
        table.to_csv(folder / f"{name}.csv", index=False, sep=";")
    flags = "--tables", folder, "--link", LINKS[0], "--link", LINKS[1], "--order", "orders.day"
    assert command("synthesize", *flags, "-o", tmp_path / "made")[0] == 0
    orders, lines = (
        pd.read_csv(tmp_path / "made" / f"{n}.csv", sep=";") for n in ("orders", "lines")
    )
    assert lines.order_id.isin(orders.id).all()
    assert orders.groupby("customer_id").day.is_monotonic_increasing.all()
