"""Writing PSDDs and Graphviz graphs."""

import itertools
import re

import numpy as np
import oracle
import pandas as pd
import pytest
from examples import binary, clustered

import xpc

X = binary(600, 8)
PSDDS = {
    "tree": xpc.ChowLiuTree(),
    "empirical": xpc.EmpiricalCircuit(),
    **{
        f"xpc-{length}-{arity}": xpc.XPC(
            structured=True,
            conjunction_length=length,
            arity=arity,
            min_samples_leaf=15,
            random_state=0,
        )
        for length, arity in ((1, 2), (2, 2), (2, 4), (3, 3))
    },
}


def fields(path):
    return [line.split() for line in path.read_text().splitlines()[1:]]


def check_psdd(model, folder):
    """Read both files by the definition: primes on the left of the vtree, and exclusive."""
    model.export(folder / "m.psdd")
    model.export(folder / "m.vtree")
    vtree = {at: below for _, at, *below in fields(folder / "m.vtree")}
    codes, expected = oracle.joint(model.circuit_)
    homes, values = {}, {}
    for kind, at, home, *rest in fields(folder / "m.psdd"):
        homes[at] = home
        if kind == "D":
            primes, subs, logs = rest[1::3], rest[2::3], rest[3::3]
            assert {(homes[p], homes[s]) for p, s in zip(primes, subs, strict=True)} == {
                tuple(vtree[home])
            }
            assert not any(
                (values[a] * values[b]).any() for a, b in itertools.combinations(primes, 2)
            )
            terms = zip(primes, subs, logs, strict=True)
            values[at] = sum(values[p] * values[s] * np.exp(float(log)) for p, s, log in terms)
        else:
            assert vtree[home] == [rest[0].lstrip("-")]
            true = np.exp(float(rest[1])) if kind == "T" else float(int(rest[0]) > 0)
            values[at] = np.where(codes[:, abs(int(rest[0])) - 1], true, 1 - true)
    np.testing.assert_allclose(values[at], expected, rtol=1e-9)
    np.testing.assert_allclose(oracle.joint(xpc.load(folder / "m.psdd").circuit_)[1], expected)


@pytest.mark.parametrize("name", PSDDS)
def test_a_psdd_meets_the_definition(name, tmp_path):
    check_psdd(PSDDS[name].fit(X), tmp_path)
    check_psdd(xpc.load(tmp_path / "m.psdd"), tmp_path)


def test_a_product_is_a_psdd(tmp_path):
    first = PSDDS["xpc-2-4"].fit(X)
    check_psdd(first.multiply(first.fit_on_vtree(binary(600, 8, seed=1))), tmp_path)


def test_a_published_psdd_is_written_again(published_data, tmp_path):
    model, rows = xpc.load(published_data / "circuits/nltcs.psdd"), binary(50, 16)
    with pytest.warns(xpc.XPCWarning, match="primes.*overlap"):
        model.export(tmp_path / "m.psdd")
    found = xpc.load(tmp_path / "m.psdd").score_samples(rows)
    np.testing.assert_allclose(found, model.score_samples(rows))


def test_what_is_no_psdd(tmp_path):
    for model, message in [
        (xpc.XPC(min_samples_leaf=15, random_state=0).fit(X), "not structured"),
        (xpc.HCLT(n_hidden=2, max_iter=1).fit(X), "not deterministic"),
        (xpc.ChowLiuTree().fit(clustered(50, [2, 3])), "two values"),
    ]:
        with pytest.raises(xpc.NotTractableError, match=message):
            model.export(tmp_path / "m.psdd")
    assert not list(tmp_path.iterdir())


def pinwheel():
    """A deterministic sum in which each column tells only two of the three children apart."""
    shapes = np.array([[1, 0], [0, 1], [0.5, 0.5]])
    turns = (enumerate(np.roll(shapes, turn, axis=0)) for turn in range(3))
    children = [xpc.Product([xpc.Categorical(*leaf) for leaf in turn]) for turn in turns]
    return xpc.Sum(children, [0.2, 0.3, 0.5])


def test_overlapping_primes_are_written_with_a_warning(tmp_path):
    model = xpc.from_nodes(pinwheel())
    with pytest.warns(xpc.XPCWarning, match="primes.*overlap"):
        model.export(tmp_path / "m.psdd")
    found = oracle.joint(xpc.load(tmp_path / "m.psdd").circuit_)[1]
    np.testing.assert_allclose(found, oracle.joint(model.circuit_)[1])


def test_dot_has_every_node_and_edge(tmp_path):
    xpc.from_nodes(pinwheel()).export(tmp_path / "m.dot")
    text = (tmp_path / "m.dot").read_text()
    assert re.findall(r'-> n\d+ \[label="(.*)"\]', text) == ["0.2", "0.3", "0.5"]
    assert text.count("->") == 12
    assert set(re.findall(r"-> (n\d+)", text)) < set(re.findall(r"^  (n\d+) \[", text, re.M))
    assert 'label="2 = 1"' in text
    assert 'label="0\\n0: 0.5\\n1: 0.5"' in text


def test_dot_keeps_text_as_text(tmp_path):
    name = 'a"]; x -> y [\\N\n&lt;é'
    table = pd.DataFrame({name: ["b\\", 'c"'] * 50, "height": np.arange(100) / 7})
    xpc.ChowLiuTree(max_bins=8).fit(table).export(tmp_path / "m.dot")
    text = (tmp_path / "m.dot").read_text(encoding="utf-8")
    statement = r'  n\d+( -> n\d+)?( \[(shape=box, )?label="([^"\\]|\\["\\n])*"\])?;'
    assert all(re.fullmatch(statement, line) for line in text.splitlines()[2:-1])
    assert r'a\"]; x -> y [\\N &amp;lt;é = b\\"' in text
    assert "and 4 more" in text
