"""How many rows lie behind an answer, and the warning where none does."""

import json

import numpy as np
import pandas as pd
import pytest

import xpc

UNSEEN = "kind == 'low' and size > 18"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    is_high = rng.random(1000) < 0.3
    size, kind = rng.normal(20 * is_high, 1), np.where(is_high, "high", "low")
    return pd.DataFrame({"kind": kind, "size": size, "a": rng.normal(size=1000)})


@pytest.fixture(scope="module")
def model(table):
    return xpc.ChowLiuTree().fit(table.assign(b=np.arange(1000) % 2))


def test_support_is_near_the_count(model, table):
    for given in ("kind == 'high'", "kind == 'low' and size > 0.5", "size > 20 or size < -1"):
        assert model.support(given) == pytest.approx(len(table.query(given)), rel=0.1)
        assert model.support(given) == pytest.approx(1000 * model.probability(given))
    assert model.support(None) == pytest.approx(1000)
    assert model.support("size > 1 and size < 0") == 0
    assert 0 < model.support(UNSEEN) < 1


def test_a_single_number_stands_for_its_bin(model):
    shares = model.distribution("a")
    for span, share in shares.iloc[[3, 8]].items():
        assert model.support({"a": span.mid}) == pytest.approx(1000 * share)
        model.expectation("size", {"a": span.mid})  # a warning would be an error


@pytest.mark.parametrize(
    "learner", [xpc.ChowLiuTree(), xpc.AutoCircuit(effort="fast", random_state=0)]
)
@pytest.mark.parametrize("decimals", [2, 12])
def test_a_number_far_from_every_row_has_no_support(table, learner, decimals):
    rows = table.round(decimals)
    model = learner.fit(rows)
    for far in ({"size": 10.0}, {"size": 500.0}, {"size": -40.0}, {"a": [7.0, 9.0]}):
        assert model.support(far) < 1, far
    for near in (0.1, 20.1, rows["size"].min(), rows["size"].max()):
        assert model.support({"size": near}) > 1, near
    with pytest.warns(xpc.XPCWarning, match="a guess"):
        model.expectation("a", {"size": 500.0})


def test_a_sentinel_code_has_the_support_of_its_rows(table):
    model = xpc.ChowLiuTree().fit(table.assign(a=table.a.mask(table.index < 80, -200)))
    assert model.support({"a": -200}) == pytest.approx(80, abs=2)


def test_counted_weights_and_further_rows_add_to_it(table):
    weighted = xpc.ChowLiuTree().fit(table, sample_weight=np.full(1000, 3))
    high = (table.kind == "high").sum()
    assert weighted.support({"kind": "high"}) == pytest.approx(3 * high, rel=0.01)
    assert weighted.partial_fit(table).support({"kind": "high"}) == pytest.approx(4 * high, 0.01)


@pytest.mark.parametrize(
    ("query", "arguments"),
    [
        ("probability", ["a > 0"]),
        ("log_probability", ["a > 0"]),
        ("expectation", ["a"]),
        ("distribution", ["a"]),
        ("mutual_information", ["a", "b"]),
    ],
)
def test_an_answer_without_a_row_behind_it_warns_at_the_callers_line(model, query, arguments):
    getattr(model, query)(*arguments, given="kind == 'high' and size > 18")
    with pytest.warns(xpc.XPCWarning, match="the answer is a guess") as caught:
        getattr(model, query)(*arguments, given=UNSEEN)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("query", ["expectation", "distribution"])
def test_groups_without_a_row_are_counted_in_one_warning(model, query):
    with pytest.warns(xpc.XPCWarning, match="in 1 of the groups") as caught:
        found = getattr(model, query)("a", "size > 18", by="kind")
    assert (len(found), [warning.filename for warning in caught]) == (2, [__file__])


def test_a_circuit_by_hand_has_no_support_and_no_warning():
    model = xpc.from_nodes(xpc.Product([xpc.Categorical(name, [1e-9, 1 - 1e-9]) for name in "ab"]))
    assert model.probability({"a": 1}, {"b": 0}) == pytest.approx(1)
    with pytest.raises(xpc.XPCError, match="not learned from rows"):
        model.support({"b": 0})


@pytest.mark.filterwarnings("default::xpc.errors.XPCWarning")
def test_the_command_tells_it_on_standard_error(model, command, tmp_path):
    model.save(path := tmp_path / "m.xpc")
    status, out, err = command("query", path, "a > 0", "--given", "b == 1", "--json")
    assert (status, list(json.loads(out))) == (0, ["probability"])
    assert "About 500 of 1,000 training rows" in err
    assert command("query", path, "a > 0")[2] == ""
    status, out, err = command("query", path, "--mean", "a", "--given", UNSEEN)
    assert (status, "guess" in out, "guess" in err) == (0, False, True)
