import functools
import gzip
import hashlib
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pooch
import pytest

import xpc
from xpc import datasets

CONTENT = {"train": b"0,1,1\n1,0,0\n", "valid": b"1,1,1\n", "test": b"0,0,1\n"}
SUMS = {
    f"{name}.{part}.data": hashlib.sha256(content).hexdigest()
    for name in ("nltcs", "dna")
    for part, content in CONTENT.items()
}
PUBLISHED, SOURCE = datasets._CHECKSUMS, datasets._SOURCE


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """A server on loopback in place of the real one, and the folder that it serves."""
    folder = tmp_path / "served" / "nltcs"
    folder.mkdir(parents=True)
    for part, content in CONTENT.items():
        (folder / f"nltcs.{part}.data").write_bytes(content)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(datasets, "_SOURCE", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets, "_CHECKSUMS", SUMS)
        monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
        yield folder
        server.shutdown()


def test_files_are_downloaded_once(served, tmp_path):
    for _ in range(2):
        train, valid, test = datasets.load_twenty("nltcs", tmp_path / "home")
        assert (train.tolist(), valid.tolist(), test.tolist()) == (
            [[0, 1, 1], [1, 0, 0]],
            [[1, 1, 1]],
            [[0, 0, 1]],
        )
        assert train.dtype == np.uint8
        for file in served.iterdir():
            file.unlink()


def test_a_download_is_tried_again(served, tmp_path, monkeypatch):
    file = served / "nltcs.train.data"
    file.unlink()
    monkeypatch.setattr(pooch.core.time, "sleep", lambda _: file.write_bytes(CONTENT["train"]))
    assert datasets.load_twenty("nltcs", tmp_path / "home")[0].shape == (2, 3)


def test_a_damaged_download_is_replaced_and_a_callers_own_file_is_not(tmp_path):
    (tmp_path / "nltcs.train.data").write_bytes(b"0,1,1\n")
    assert datasets.load_twenty("nltcs", tmp_path)[0].shape == (2, 3)
    (tmp_path / "dna.train.data.gz").write_bytes(gzip.compress(b"0,1,1\n"))
    with pytest.raises(xpc.XPCError, match="not the published file"):
        datasets.load_twenty("dna", tmp_path)


def test_a_wrong_checksum_keeps_nothing(served, tmp_path):
    (served / "nltcs.train.data").write_bytes(b"1,1,1\n")
    with pytest.raises(xpc.XPCError, match="SHA256"):
        datasets.load_twenty("nltcs", tmp_path / "home")
    assert not list((tmp_path / "home").iterdir())


def test_a_failed_download_is_named(tmp_path):
    with pytest.raises(xpc.XPCError, match=r"dna\.train\.data.*404"):
        datasets.load_twenty("dna", tmp_path / "home")


def test_gzipped_files_in_the_folder_are_used(tmp_path):
    for part, content in CONTENT.items():
        (tmp_path / f"dna.{part}.data.gz").write_bytes(gzip.compress(content))
    assert datasets.load_twenty("dna", tmp_path)[1].tolist() == [[1, 1, 1]]


def test_the_source_is_a_fixed_tag():
    assert "/v1.0.1/" in SOURCE


def test_an_unknown_name_lists_the_twenty():
    assert len(datasets.TWENTY) == 20
    with pytest.raises(xpc.XPCError, match=r"nltcs.*'mnist'"):
        datasets.load_twenty("mnist")


def test_checksums_are_those_of_the_published_files(published_data):
    for file, checksum in PUBLISHED.items():
        content = gzip.decompress((published_data / "twenty" / f"{file}.gz").read_bytes())
        assert hashlib.sha256(content).hexdigest() == checksum
