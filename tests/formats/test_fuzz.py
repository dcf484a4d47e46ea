"""Damaged files load as working models, or raise XPCError: never anything else."""

import json
import os
import random
import zipfile
from contextlib import suppress

import examples
import numpy as np
import pandas as pd
import pytest
from examples import given_model

import xpc
from xpc.circuit.vtree import Vtree
from xpc.formats import model_file

pytestmark = pytest.mark.filterwarnings("ignore::xpc.errors.XPCWarning")

ROUNDS = int(os.environ.get("XPC_FUZZ_ROUNDS", "300"))
NUMBERS = [0, 1, 2, 3, -1, -2, 255, 256, 10_001, 2**31 - 1, -(2**31)]
FLOATS = [0.0, 0.5, 1.0, -1.0, 5e-324, 1e308, -1e308, float("inf"), float("nan")]
VALUES = [*NUMBERS, *FLOATS, 2**63, 10**400, None, True, "", "x", [], [[]], {}, [0, 0], {"a": 1}]
PSDD = "psdd 5\nL 0 0 1\nL 1 0 -1\nT 2 1 2 -1.6\nL 3 1 2\nD 4 2 2 0 2 -0.693147 1 3 -0.693147\n"


def entries(record):
    for key in record if isinstance(record, dict) else range(len(record)):
        yield record, key
        if isinstance(record[key], dict | list):
            yield from entries(record[key])


def mutate_json(content, rng):
    record = json.loads(content)
    everywhere = list(entries(record))
    (owner, key), (other, other_key) = rng.choices(everywhere, k=2)
    if (choice := rng.random()) < 0.15:
        del owner[key]
    else:
        borrowed = json.loads(json.dumps(other[other_key]))
        owner[key] = borrowed if choice < 0.4 else rng.choice(VALUES)
    return json.dumps(record).encode()


def mutate_bytes(content, rng):
    at = rng.randrange(len(content) + 1)
    return content[:at] + rng.randbytes(rng.randrange(3)) + content[at + rng.choice([0, 1, 9999]) :]


def mutate_text(content, rng):
    lines = [line.split() for line in content.decode().splitlines()]
    line, other = rng.choices(lines, k=2)
    at, new = rng.randrange(len(line)), [str(rng.choice(VALUES)), rng.choice(other)]
    line[at : at + rng.choice([0, 1, 1, 1])] = rng.choice([[], new[:1], new[1:], new[1:]])
    return "\n".join(map(" ".join, lines)).encode()


def mutate_members(members, rng):
    name = rng.choice([*members, *["model.json"] * 6])
    if name == "model.json":
        return members | {name: mutate_json(members[name], rng)}
    if not members[name] or rng.random() < 0.2:
        return members | {name: mutate_bytes(members[name], rng)}
    is_integer = name in ("nodes", "children", "slots")
    array = np.frombuffer(members[name], "<i4" if is_integer else "<f8").copy()
    array[rng.randrange(len(array))] = rng.choice(
        [*array[:9], *(NUMBERS if is_integer else FLOATS)]
    )
    return members | {name: array.tobytes()}


def survives(path, content, rows=None):
    """Whether the file loads. Whatever loads is put to work."""
    path.write_bytes(content)
    try:
        loaded = xpc.load(path)
    except xpc.XPCError:
        return False
    if isinstance(loaded, Vtree):
        assert loaded.scopes()[-1] == 2**loaded.n_columns - 1
        return True
    with suppress(xpc.XPCError):
        assert not np.isnan(loaded.score_samples(loaded.sample(5, random_state=0))).any()
    if rows is not None:
        with suppress(xpc.XPCError):
            assert not np.isnan(loaded.score_samples(rows)).any()
    return True


def table_model():
    codes = examples.clustered(60, [2, 3, 3])
    table = pd.DataFrame(
        {
            "flag": codes[:, 0] == 1,
            "job": np.array(["a", "b", "c"])[codes[:, 1]],
            "size": pd.Categorical(np.array(["s", "m", "l"])[codes[:, 2]]),
            "age": np.arange(60) / 7,
            "count": np.arange(60) ** 2,
            "day": pd.date_range("2020-01-01", periods=60, tz="UTC"),
        }
    )
    return xpc.ChowLiuTree(max_bins=3).fit(table), table[:5]


def gaussians():
    model, rows = table_model()
    table = model.sample(200, random_state=0).assign(age=np.arange(200) / 7)
    return xpc.XPC(leaves="gaussian", min_samples_leaf=60, random_state=0).fit(table), rows


def ensemble():
    X = examples.binary(100, 5)
    return xpc.EXPC(n_estimators=2, min_samples_leaf=20, random_state=0).fit(X), X[:5]


def given():
    return given_model(examples.random_circuit(3)), None


@pytest.mark.parametrize("make", [table_model, gaussians, ensemble, given])
def test_model_files(tmp_path, make):
    (model, rows), path, rng = make(), tmp_path / "m.xpc", random.Random(0)
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    outcomes = {
        survives(path, model_file.pack(mutate_members(members, rng)), rows) for _ in range(ROUNDS)
    }
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", ["m.jpc", "m.vtree", "m.json", "m.psdd", "tree.json"])
def test_other_formats(tmp_path, name):
    path, rng = tmp_path / name, random.Random(0)
    if name == "m.psdd":
        path.write_text(PSDD)
    elif name == "tree.json":
        params = {"tree": [2, -1, 1], "params": np.log(np.full((3, 2, 2), 0.5)).tolist()}
        tree = {"id": 0, "class": "BinaryCLT", "scope": [1, 0, 2], "params": params}
        path.write_text(json.dumps({"nodes": [tree], "edges": []}))
    else:
        xpc.ChowLiuTree().fit(examples.clustered(100, [2, 3, 2, 3])).export(path)
    content = path.read_bytes()
    ways = [mutate_bytes, *[mutate_json if path.suffix == ".json" else mutate_text] * 3]
    outcomes = {survives(path, rng.choice(ways)(content, rng)) for _ in range(ROUNDS)}
    assert outcomes == {True, False}
