import gzip
import json
import pickle
from math import log

import examples
import numpy as np
import oracle
import pandas as pd
import pytest
from examples import given_model

import xpc
from xpc.circuit.vtree import Vtree
from xpc.errors import InputError

JPC = f"""c a comment

jpc 8 \r
L 0 0 1
L 1 0 -1
C 2 0 2 {log(0.2)} {log(0.3)} {log(0.5)}
I 3 0 2 0
P 4 0 2 0 2
P 5 0 2 1 3
L 6 0 9
S 7 0 2 4 {log(0.6)} 5 {log(0.4)}
"""
PSDD = (
    f"psdd\nL 10 0 1\nL 4 0 -1\nT 7 1 2 {log(0.2)}\nL 8 1 2\nD 3 2 2 10 7 -0.693147 4 8 -0.693147\n"
)
VTREE = "vtree 5\nL 0 3\nL 2 1\nI 1 0 2\nL 4 2\nI 3 4 1\n"


def graph(key="edges", **changes):
    tables = np.log([[[0.9, 0.1], [0.2, 0.8]], [[0.3, 0.7], [0.3, 0.7]]]).tolist()
    nodes = {
        "root": {"class": "Product", "scope": [0, 1, 2]},
        "tree": {
            "class": "BinaryCLT",
            "scope": [0, 1],
            "params": {"tree": [1, -1], "params": tables},
        },
        "sum": {"class": "Sum", "scope": [2], "weights": [0.25, 0.75]},
        "bit": {"class": "Bernoulli", "scope": [2], "params": {"p": 1}},
        "die": {
            "class": "Categorical",
            "scope": [2],
            "params": {"categories": [2, 0], "probabilities": [0.6, 0.4]},
        },
    }
    edges = changes.get("links", [(1, 0, 0), (2, 0, 1), (4, 2, 1), (3, 2, 0)])
    return json.dumps(
        {
            "nodes": [{"id": at, **nodes[n], **changes.get(n, {})} for at, n in enumerate(nodes)],
            key: [dict(zip(("source", "target", "idx"), edge, strict=True)) for edge in edges],
        }
    )


@pytest.fixture
def load(tmp_path):
    def call(name, text):
        (tmp_path / name).write_text(text)
        return xpc.load(tmp_path / name)

    return call


def probabilities(model, rows):
    return np.exp(model.score_samples(np.array(rows, float)))


def test_jpc(load):
    model = load("m.JPC", JPC)
    assert probabilities(model, [[0, 0], [0, 1], [1, 2]]) == pytest.approx([0.4, 0, 0.3])
    assert model.circuit_.is_deterministic


def test_psdd(load):
    found = probabilities(load("m.psdd", PSDD), [[0, 0], [0, 1], [1, 0], [1, 1]])
    assert found == pytest.approx([0, 0.5, 0.4, 0.1], abs=1e-12)


def test_vtree(load):
    assert load("m.Vtree", VTREE) == Vtree(3, ((2, 0), (1, 3)))


@pytest.mark.parametrize("key", ["edges", "links"])
def test_json(load, key):
    found = probabilities(load("m.json", graph(key)), [[0, 1, 1], [1, 0, 2]])
    assert found == pytest.approx([0.7 * 0.2 * 0.25, 0.3 * 0.1 * 0.75 * 0.6])


MALFORMED = [
    ("jpc", "", "no nodes"),
    ("jpc", PSDD, "line 1: expected the header 'jpc'"),
    ("jpc", JPC.replace("jpc 8", "jpc 9"), "line 3: the count is 9, but 8"),
    ("jpc", JPC.replace("jpc 8", "jpc 99999999999"), "line 3: the count .* 8,388,608"),
    ("jpc", JPC.replace("P 4 0 2 0 2", "P 4 0 2 0 7"), "line 8: the child 7 is not defined"),
    ("jpc", JPC.replace("P 4 0 2 0 2", "P 4 0 2 0 4"), "line 8: the child 4"),
    ("jpc", JPC.replace("P 4 0 2", "P 4 0 60000000"), "line 8: it ends"),
    ("jpc", JPC.replace("P 4 0 2", "P 4 0 1"), "line 8: it has too many fields"),
    ("jpc", JPC.replace("P 5", "P 4"), "line 9: the id 4 is already taken"),
    ("jpc", JPC.replace("P 5", "Q 5"), "line 9: a node is one of"),
    ("jpc", JPC.replace("L 0 0 1", "L 0 0 0"), "line 4: the literal is 0"),
    ("jpc", JPC.replace("I 3 0 2 0", "I 3 0 2 256"), "line 7: the value .* 255"),
    ("jpc", JPC.replace(str(log(0.6)), "nan"), "line 11: the weights"),
    ("jpc", JPC.replace(str(log(0.6)), "1e9"), "line 11: '1e9' is not the log"),
    ("jpc", "jpc 1\nL 0 0 2", "column 1 has no leaf"),
    ("psdd", PSDD.replace("7 -0.693147", "7 -0.69"), "line 6: the weights must sum to 1"),
    ("psdd", PSDD.replace("T 7 1 2 -", "T 7 1 2 "), "line 4: the probabilities"),
    ("psdd", PSDD.replace("T 7 1 2", "T 7 1 10001"), "line 4: the variable .* 10,000"),
    ("vtree", VTREE.replace("L 4 2", "L 4 1"), "line 5: the variable 1 already"),
    ("vtree", VTREE.replace("L 4 2", "L 4 7"), "the variable 2 has no leaf"),
    ("vtree", VTREE.replace("I 3 4 1", "I 3 4 0"), "line 6: a child already has a parent"),
    ("vtree", "vtree 2\nL 0 1\nL 1 2", "2 trees"),
    ("json", '{\n"nodes": [,', "not valid JSON.*line 2"),
    ("json", "[]", "'nodes'"),
    ("json", graph(links=[(2, 0, 0), (0, 2, 0)]), "cycle"),
    ("json", graph(links=[(9, 0, 0)]), "from 9 to 0"),
    ("json", graph(links=[(1, 0, 10**12)]), "node 0: the 'idx'"),
    ("json", graph(root={"id": 1}), "same id"),
    ("json", graph(sum={"weights": [1]}), "node 2: 'weights' must hold 2"),
    ("json", graph(bit={"class": "Gaussian"}), "node 3: .* not 'Gaussian'"),
    ("json", graph(bit={"scope": [10**9]}), "node 3: 'scope' .* 9,999"),
    ("json", graph(tree={"params": {"tree": [1, 0]}}), "node 1: .* cycle"),
]


@pytest.mark.parametrize(("suffix", "text", "message"), MALFORMED, ids=[m[2] for m in MALFORMED])
def test_a_malformed_file_is_refused(load, suffix, text, message):
    with pytest.raises(InputError, match=f"m.{suffix}: .*{message}"):
        load(f"m.{suffix}", text)


def test_the_pickle_of_pyjuice_is_refused(tmp_path):
    (tmp_path / "m.jpc").write_bytes(pickle.dumps([1]))
    with pytest.raises(InputError, match=r"pickle.*PyJuice"):
        xpc.load(tmp_path / "m.jpc")


@pytest.mark.parametrize("suffix", [".jpc", ".JSON"])
@pytest.mark.parametrize("name", [*examples.learners(), "empirical"])
def test_every_learner_round_trips(tmp_path, name, suffix):
    X = examples.clustered(300, [2, 3, 2, 2, 4, 2, 2])
    learner = xpc.EmpiricalCircuit() if name == "empirical" else examples.learners()[name]
    model = learner.set_params(column_types={1: "categorical", 4: "categorical"}).fit(X)
    model.export(tmp_path / f"m{suffix}")
    loaded, rows = xpc.load(tmp_path / f"m{suffix}"), np.vstack([X, examples.with_missing(X)])
    assert loaded.score_samples(rows) == pytest.approx(model.score_samples(rows), abs=1e-9)
    assert loaded.circuit_.is_deterministic or not model.circuit_.is_deterministic
    assert loaded.circuit_.is_structured or not model.circuit_.is_structured


@pytest.mark.parametrize("suffix", [".jpc", ".json"])
def test_random_circuits_round_trip(tmp_path, suffix):
    for seed in range(40):
        circuit = examples.random_circuit(seed)
        given_model(circuit).export(tmp_path / f"m{suffix}")
        found, expected = (
            {tuple(row): p for row, p in zip(*oracle.joint(c), strict=True) if p}
            for c in (xpc.load(tmp_path / f"m{suffix}").circuit_, circuit)
        )
        assert found == pytest.approx(expected)
        assert "inf" not in (tmp_path / f"m{suffix}").read_text().lower()


@pytest.mark.parametrize("name", ["tree", "xpc-deterministic-structured", "random-vtree"])
def test_a_structured_jpc_follows_the_exported_vtree(tmp_path, name):
    model = examples.learners()[name].fit(examples.binary(columns=12))
    model.export(tmp_path / "m.jpc")
    model.export(tmp_path / "m.vtree")
    assert set(model.circuit_.vtree.scopes()) <= set(xpc.load(tmp_path / "m.vtree").scopes())
    (_, *vtree), (header, *nodes) = (
        [line.split(" ") for line in (tmp_path / file).read_text().splitlines()]
        for file in ("m.vtree", "m.jpc")
    )
    below, homes = {at: rest for _, at, *rest in vtree}, {node[1]: node[2] for node in nodes}
    assert header == ["jpc", str(len(nodes))]
    assert list(homes) == list(map(str, range(len(nodes))))
    for kind, _, home, first, *rest in nodes:
        if kind == "S":
            assert {homes[child] for child in rest[::2]} == {home}
        elif kind == "P":
            assert [homes[child] for child in rest] == below[home]
        else:
            assert (kind, [first.lstrip("-")]) == ("L", below[home])


def test_what_cannot_be_exported(tmp_path):
    model = xpc.EXPC(n_estimators=3, min_samples_leaf=12, random_state=0).fit(examples.binary())
    with pytest.raises(xpc.NotTractableError, match="structured=True"):
        model.export(tmp_path / "m.vtree")
    with pytest.raises(InputError, match=r"\.dot, \.jpc, \.json, \.psdd, \.vtree"):
        model.export(tmp_path / "m.svg")
    assert not list(tmp_path.iterdir())


def test_labels_and_bins_are_exported_as_codes(tmp_path):
    table = pd.DataFrame({"job": list("abcc") * 50, "age": np.arange(200) / 7, "bit": [0, 1] * 100})
    model = xpc.ChowLiuTree().fit(table)
    with pytest.warns(xpc.XPCWarning, match="codes.*'job'.*'age'.*categories") as caught:
        model.export(tmp_path / "m.jpc")
    assert "'bit'" not in str(caught[0].message)
    found = probabilities(xpc.load(tmp_path / "m.jpc"), [[2, np.nan, np.nan]])
    assert found == pytest.approx([0.5], abs=0.01)


def test_a_loaded_deterministic_circuit_gives_coresets(tmp_path):
    X = examples.binary(2000)
    xpc.XPC(min_samples_leaf=200, random_state=0).fit(X).export(tmp_path / "m.jpc")
    model = xpc.load(tmp_path / "m.jpc")
    core = xpc.coreset(model, X, None, method="exact")
    assert len(core.indices) < len(np.unique(X, axis=0))
    assert model.edge_counts(core.rows, core.weights) == pytest.approx(model.edge_counts(X))


def test_the_command(tmp_path, command, load):
    load("m.psdd", PSDD)
    assert command("export", tmp_path / "m.psdd", tmp_path / "m.json") == (0, "", "")
    assert probabilities(xpc.load(tmp_path / "m.json"), [[1, 0]]) == pytest.approx([0.4])
    load("m.vtree", VTREE)
    for source, target, message in [
        ("m.psdd", "m.txt", "suffix"),
        ("m.json", "m.json", "also an input"),
        ("m.vtree", "m.jpc", "not a model"),
    ]:
        status, _, error = command("export", tmp_path / source, tmp_path / target)
        assert status == 2
        assert message in error


@pytest.mark.parametrize("variant", examples.VARIANTS, ids=str)
def test_deeprob_kit_agrees_on_an_export(tmp_path, variant):
    io = pytest.importorskip("deeprob.spn.structure.io", reason="needs deeprob-kit")
    from deeprob.spn.algorithms.inference import log_likelihood

    X = examples.clustered(600, [2] * 9 + [3])
    options = {"min_samples_leaf": 40, "random_state": 0, "column_types": {9: "categorical"}}
    model = xpc.XPC(**variant, **options).fit(X)
    model.export(tmp_path / "m.json")
    rows = np.vstack([X, examples.with_missing(X)]).astype(np.float32)
    theirs = log_likelihood(io.load_spn_json(str(tmp_path / "m.json")), rows)
    assert theirs.ravel() == pytest.approx(model.score_samples(rows), abs=1e-4)


def test_a_binomial_node_gives_the_binomial_distribution(tmp_path):
    (tmp_path / "m.jpc").write_text(f"jpc 1\nB 0 0 1 3 {np.log(0.25)}\n")
    scores = xpc.load(tmp_path / "m.jpc").score_samples([[0], [1], [2], [3]])
    np.testing.assert_allclose(np.exp(scores), np.array([27, 27, 9, 1]) / 64)
    for fields, message in [("256 -1", "trials"), ("3 0.5", "not from 0 to 1")]:
        (tmp_path / "m.jpc").write_text(f"jpc 1\nB 0 0 1 {fields}\n")
        with pytest.raises(xpc.XPCError, match=f"line 2: .*{message}"):
            xpc.load(tmp_path / "m.jpc")


def test_a_gzipped_circuit_is_read_up_to_the_limit(tmp_path, monkeypatch):
    path = tmp_path / "m.jpc.gz"
    path.write_bytes(gzip.compress(b"c\n" * 1000 + b"jpc 1\nL 0 0 1\n"))
    xpc.load(path).export(tmp_path / "again.jpc.gz")
    assert xpc.load(tmp_path / "again.jpc.gz").score([[1]]) == 0
    monkeypatch.setattr("xpc._runtime.files.MAX_BYTES", 1000)
    with pytest.raises(xpc.XPCError, match="limit of 1,000 bytes"):
        xpc.load(path)
    path.write_bytes(gzip.compress(b"jpc 1\n")[:-9])
    with pytest.raises(xpc.XPCError, match="cut short"):
        xpc.load(path)
