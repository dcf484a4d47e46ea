import gzip
import json
import os
import zipfile

import numpy as np
import pytest
from examples import binary

import xpc
from xpc.formats import model_file


@pytest.fixture
def path(tmp_path):
    xpc.XPC(min_samples_leaf=100, random_state=0).fit(binary(300, 4)).save(tmp_path / "m.xpc")
    return tmp_path / "m.xpc"


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_any_truncation_or_changed_byte_is_refused(path):
    content = path.read_bytes()
    for at in range(len(content)):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            with pytest.raises(xpc.XPCError, match=r"truncated, altered|not an xpc model|empty"):
                model_file.read_model(damaged)


@pytest.mark.parametrize(
    ("name", "dtype", "value", "message"),
    [
        ("children", "<i4", 10**6, "child that does not come before"),
        ("children", "<i4", -1, "child that does not come before"),
        ("slots", "<i4", 99, "column that the circuit lacks"),
        ("nodes", "<i4", 2**31 - 1, "out of range"),
        ("counts", "<f8", np.nan, "out of range"),
        ("prior", "<f8", -1, "negative"),
    ],
)
def test_bad_arrays_under_a_right_checksum_are_refused(path, name, dtype, value, message):
    members = members_of(path)
    array = np.frombuffer(members[name], dtype).copy()
    array[0] = value
    path.write_bytes(model_file.pack(members | {name: array.tobytes()}))
    with pytest.raises(xpc.XPCError, match=rf"m\.xpc.*{message}"):
        xpc.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "version 99"),
        ({"estimator": "os.system"}, "no estimator"),
        ({"options": {"depth": 1}}, "no option 'depth'"),
        ({"options": {"column_types": 3}}, "column_types"),
        ({"schema": {}}, "names"),
        ({"ensemble": "yes"}, "ensemble"),
    ],
)
def test_a_bad_header_is_refused(path, change, message):
    members = members_of(path)
    header = json.dumps(json.loads(members["model.json"]) | change).encode()
    path.write_bytes(model_file.pack(members | {"model.json": header}))
    with pytest.raises(xpc.XPCError, match=message):
        xpc.load(path)


def test_probabilities_must_sum_to_one(path):
    members = members_of(path)
    path.write_bytes(model_file.pack(members | {"probabilities": members["prior"]}))
    with pytest.raises(xpc.XPCError, match="does not sum to 1"):
        xpc.load(path)


def test_the_unpacked_size_is_limited(path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(xpc.XPCError, match="limit is 100"):
        xpc.load(path)


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(xpc.XPCError, match="No space left"):
        xpc.ChowLiuTree().fit(binary()).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(xpc.XPCError, match=r"none\.xpc: No such file"):
        xpc.load(tmp_path / "none.xpc")
    with pytest.raises(xpc.XPCError, match=r"cannot write .*m\.xpc"):
        xpc.ChowLiuTree().fit(binary()).save(tmp_path / "none" / "m.xpc")


def test_options_of_numpy_types_are_saved(path):
    options = {
        "ordering": np.arange(3),
        "alpha": np.float32(0.5),
        "random_state": np.random.default_rng(0),
    }
    xpc.XPC(**options).fit(binary()).save(path)
    loaded = xpc.load(path)
    assert (loaded.ordering, loaded.alpha, loaded.random_state) == ([0, 1, 2], 0.5, None)


@pytest.mark.parametrize("name", ["m.json", "m.json.gz"])
def test_a_model_is_not_saved_under_a_name_that_load_takes_for_another_format(path, name):
    with pytest.raises(xpc.XPCError, match=r"\.json is another tool's format"):
        xpc.load(path).save(path.with_name(name))


def test_a_gzipped_model_is_known_by_its_content(path):
    bundle = model_file.pack({"model.json": b"{}", "tables/0": b""})
    for content, is_related in ((path.read_bytes(), False), (bundle, True)):
        (packed := path.with_name("packed")).write_bytes(gzip.compress(content))
        assert model_file.is_model_file(packed)
        assert model_file.holds_tables(packed) == is_related
