import json
from html.parser import HTMLParser
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from pandas.testing import assert_frame_equal

import xpc
from xpc._runtime.parallel import SERIAL
from xpc.comparison import compare as comparison
from xpc.comparison.columns import compare_columns
from xpc.comparison.pooled import pool
from xpc.errors import InputError
from xpc.io.values import factorise


@pytest.fixture
def no_classifier(monkeypatch):
    """For tests of the other measures, which take a tenth of its time."""
    monkeypatch.setattr("xpc.comparison.realism.MIN_ROWS", 10**9)


def orders(rows, seed):
    rng = np.random.default_rng(seed)
    size = rng.normal(50, 10, rows)
    return pd.DataFrame(
        {
            "order_id": np.arange(rows) + 10**5 * seed,
            "size": size,
            "price": (2 * size + rng.normal(0, 8, rows)).round(2),
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(18, 70, rows)),
            "town": rng.choice(["Oslo", "Rome", "Lima"], rows, p=[0.6, 0.3, 0.1]),
            "paid": rng.random(rows) < 0.8,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=rows), "D"),
            "note": [f"note {seed} {row}" for row in range(rows)],
        }
    )


def compare(*tables, **options):
    return xpc.compare(*tables, random_state=0, **options)


def changed(frame):
    return list(frame.index[frame["changed"]])


def test_two_draws_of_one_source_show_nothing_despite_their_keys():
    reference, other = orders(1500, 1), orders(600, 2)
    report = compare(reference, other)
    assert (report.differs, report.closeness, report.copies, report.leaks) == (False, *[None] * 3)
    assert report.realism > 0.9
    assert report.columns["kind"][["order_id", "note", "day"]].tolist() == ["key", "text", "date"]
    assert repr(report).startswith("No difference beyond chance")
    assert_frame_equal(reference, orders(1500, 1))


def test_a_shifted_column_comes_first_and_keeps_its_relations():
    report = compare(orders(1000, 1), orders(1000, 2).eval("price = price + 20"))
    assert (changed(report.columns), changed(report.pairs)) == (["price"], [])
    assert report.columns["distance"].iloc[0] == pytest.approx(0.36, abs=0.06)  # 2 Φ(0.46) - 1
    assert report.realism < 0.2


def test_a_broken_relation_shows_in_its_pair_and_in_no_column():
    other = orders(1000, 2).assign(price=orders(1000, 3)["price"])
    report = compare(orders(1000, 1), other)
    assert (changed(report.columns), changed(report.pairs)) == ([], [("size", "price")])
    pair = report.pairs.iloc[0]
    assert pair["strength_reference"] > 0.5 > 0.15 > pair["strength_other"]
    assert (report.differs, report.realism < 0.5) == (True, True)


@pytest.mark.parametrize(
    ("first", "second", "distance", "difference"),
    [
        ("aaab", "abbb", 0.5, "a: 75.0% -> 25.0%"),
        ([1, 2, 3, 4], [1, 1, 4, 4], 0.5, "2 to 3: 50.0% -> 0.0%"),
        ([1, 2, 3, 4], [1, 2, 3, None], 0.25, "(missing): 0.0% -> 25.0%"),
        ([1.5, np.inf], [None, None], 1, "(missing): 0.0% -> 100.0%"),
        ([1, 2], ["1", "2.0"], 0, ""),
        ([b"\xff"], [b"\xfe", b"\xff"], 0.5, "\\udcff: 100.0% -> 50.0%"),
        (pd.to_datetime(["2024-01-31"]), ["2024-01-31"], 0, ""),
        (pd.to_datetime(["2024-01-31 10:00Z"]), pd.to_datetime(["2024-01-31 12:00+02:00"]), 0, ""),
        (
            pd.to_timedelta(["1h"]),
            pd.to_timedelta(["60min", "2h"]),
            0.5,
            "0 days 01:00:00: 100.0% -> 50.0%",
        ),
    ],
)
def test_distances_are_shares_of_rows(first, second, distance, difference):
    report = compare(pd.DataFrame({"x": list(first)}), pd.DataFrame({"x": list(second)}))
    row = report.columns.loc["x"]
    assert (row["distance"], row["difference"]) == (pytest.approx(distance), difference)
    assert row["gaps_other"] == pd.isna(list(second)).mean()
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["realism"] is None
    assert "<svg" in report._repr_html_()


@pytest.mark.usefixtures("no_classifier")
def test_a_rare_new_label_or_gap_is_found_below_the_chance_of_its_column():
    reference = orders(3000, 1)[["size", "town"]]
    other = reference.copy()
    other.loc[:29] = [np.nan, "Bern"]
    columns = compare(reference, other).columns
    assert columns["changed"].all()
    assert (columns["distance"] < columns["chance"]).all()
    assert set(columns["difference"]) == {"(missing): 0.0% -> 1.0%", "Bern: 0.0% -> 1.0%"}


def test_many_columns_of_any_shape_raise_no_false_alarm():
    rng = np.random.default_rng(0)
    draws = [
        rng.standard_cauchy,
        lambda n: rng.random(n) < 0.01,
        lambda n: rng.zipf(1.5, n).astype(str),
    ]
    columns = [pool(at, *(factorise(draws[at % 3](n)) for n in (1500, 60))) for at in range(90)]
    assert not changed(compare_columns(columns, {}, rng, SERIAL)[0])


@pytest.mark.usefixtures("no_classifier")
@pytest.mark.parametrize("rows", [300, 2400])
def test_copies_and_near_copies_are_exposed_at_any_size_of_train(rows):
    train, reference, fresh = orders(rows, 1), orders(600, 2), orders(600, 3)
    honest = compare(reference, fresh, train=train)
    assert (honest.copies, honest.leaks) == (0, False)
    assert honest.closeness == pytest.approx(0.5, abs=0.08)
    rekeyed = train[:150].assign(order_id=range(150))
    copied = compare(reference, pd.concat([rekeyed, fresh[150:]]), train=train)
    assert (copied.copies, copied.leaks) == (0.25, True)
    jittered = compare(reference, train[:300].eval("size = size + 0.01"), train=train)
    assert (jittered.copies, jittered.closeness, jittered.leaks) == (0, 1, True)


@pytest.mark.usefixtures("no_classifier")
def test_rows_that_repeat_by_nature_are_no_leak():
    train, reference, other = np.split(
        np.random.default_rng(0).integers(2, size=(1200, 3)), [800, 1000]
    )
    report = compare(reference, scipy.sparse.csr_array(other), train=train)
    assert (report.copies, report.leaks, report.differs) == (1, False, False)
    assert report.closeness == pytest.approx(0.5, abs=0.05)


@pytest.mark.usefixtures("no_classifier")
@pytest.mark.parametrize(
    "form",
    [pl.from_pandas, pa.Table.from_pandas, np.asarray, lambda frame: dd.from_pandas(frame, 3)],
)
def test_every_kind_of_table_is_sampled_alike_and_all_of_train_is_searched(form, monkeypatch):
    monkeypatch.setattr(comparison, "SAMPLE_ROWS", 200)
    reference, train = orders(400, 1), orders(1000, 2)
    expected = compare(reference, train[500:], train=train)
    report = compare(reference, form(train[500:]), train=form(train))
    assert report.to_dict() == expected.to_dict()
    assert (report.copies, report.sizes["train"]) == (1, (1000, pytest.approx(200, abs=50)))


@pytest.mark.usefixtures("no_classifier")
def test_columns_are_matched_by_name_and_the_others_are_listed():
    other = orders(200, 2).iloc[:, ::-1].drop(columns="age").rename(columns={"town": "Town"})
    with pytest.warns(xpc.XPCWarning, match="train lacks 'price'"):
        report = compare(
            orders(200, 1), other.assign(tip=1), train=orders(50, 3).drop(columns="price")
        )
    assert changed(report.columns) == ["age", "tip"]
    assert repr(report).splitlines()[-3:-1] == ["Only in reference: age", "Only in other: tip"]


@pytest.mark.usefixtures("no_classifier")
def test_a_reference_that_was_learned_from_is_reported():
    with pytest.warns(xpc.XPCWarning, match="hides any leak"):
        compare(orders(50, 1), orders(50, 2), train=orders(50, 1))


def test_numbers_against_words_are_compared_as_labels():
    with pytest.warns(xpc.XPCWarning, match="'x' holds numbers in only one"):
        report = compare(pd.DataFrame({"x": [1.0, 2.0]}), pd.DataFrame({"x": ["1", "two"]}))
    assert report.columns.loc["x", "distance"] == 0.5


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (pd.DataFrame({"a": []}), "other: .*0 rows"),
        (pd.DataFrame({"b": [1]}), "share no column"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "other: .*2 columns named 'a'"),
        ("t.csv", "other: .*not this str"),
    ],
)
def test_bad_tables_are_named(other, message):
    with pytest.raises(InputError, match=message):
        compare(pd.DataFrame({"a": [1, 2]}), other)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.usefixtures("no_classifier")
def test_the_page_stands_alone_and_users_text_stays_text(tmp_path):
    name, label = "<script>a</script>", '"><img src=x>'
    labels = np.repeat([label, "\x1b[2J&amp;"], 100)
    reference = pd.DataFrame({name: labels, "<i>": labels, "<u>": 1})
    report = compare(reference, pd.DataFrame({name: labels, "<i>": np.tile(labels[99:101], 100)}))
    report.save(tmp_path / "r.html")
    for page in (Page((tmp_path / "r.html").read_text("utf-8")), Page(report._repr_html_())):
        assert "svg" in page.names
        assert not page.names & {"script", "img", "i", "u", "link", "src", "href"}
        assert {name, label, " [2J&amp;", f"{name} & <i>"} <= set(page.texts)
    with pytest.raises(InputError, match=r"\.html or \.json"):
        report.save(tmp_path / "r.pdf")


@pytest.mark.usefixtures("no_classifier")
def test_the_command(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reference = orders(300, 1).assign(code=["007", "12", "34"] * 100)
    reference.to_csv("a.csv", index=False)
    other = orders(300, 2).eval("size = size * 2").assign(code=["12", "34"] * 150)
    other.to_csv("b.csv", index=False)
    other.to_parquet("train.parquet")
    line = "compare a.csv b.csv --train train.parquet --ignore DAY --seed 0"
    status, out, err = command(*line.split(), "--json", "-o", "r.html")
    facts = json.loads(out)
    assert (status, err, facts["copies"], len(facts["columns"])) == (0, "Saved r.html\n", 1, 8)
    assert [c["column"] for c in facts["columns"] if c["changed"]] == ["size", "code"]
    assert "a.csv (reference) and b.csv (other)" in Path("r.html").read_text("utf-8")
    assert command(*line.split())[1].startswith(
        "The tables differ. Real people leak, through order_id, note."
    )
    for flags, cause in [("--ignore=dya", "Did you mean 'day'"), ("-o r.png", ".html")]:
        status, _, err = command("compare", "a.csv", "b.csv", *flags.split())
        assert (status, cause in err) == (2, True)
