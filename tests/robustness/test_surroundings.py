"""Threads, forks, read-only installs and little memory."""

import hashlib
import multiprocessing
import os
import shutil
import struct
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from examples import binary, with_missing

import xpc
from xpc._runtime.parallel import Workers
from xpc.formats import model_file


def python(code, folder, **environment):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=folder,
        env={name: value for name, value in (os.environ | environment).items() if value},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_read_only_install_without_a_home_works(tmp_path):
    package = tmp_path / "xpc"
    shutil.copytree(
        Path(xpc.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # Permissions do not stop root, but a file in the place of each cache folder does.
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    np.save(tmp_path / "rows.npy", X := binary())
    before = set(tmp_path.rglob("*"))
    code = """
        import numpy, xpc
        X = numpy.load("rows.npy")
        print(xpc.__file__, xpc.ChowLiuTree().fit(X).score(X), sep="\\n")
    """
    where, score = python(code, tmp_path, HOME=str(home), XDG_CACHE_HOME="", NUMBA_CACHE_DIR="")
    assert Path(where).parent.samefile(package)
    assert float(score) == xpc.ChowLiuTree().fit(X).score(X)
    assert set(tmp_path.rglob("*")) == before


def answers(seed, model=None):
    X = binary(3000, 12)
    own = xpc.EXPC(n_estimators=4, n_jobs=2, random_state=seed).fit(X)
    model, rows = model or own, with_missing(X)
    found = own.score_samples(X), model.score_samples(rows), model.impute(rows)
    return [*found, model.sample(50, random_state=seed), model.edge_counts(X)]


def test_several_threads_can_fit_and_share_one_model():
    def unused_model():
        return xpc.XPC(random_state=0).fit(binary(3000, 12))

    shared, start = unused_model(), threading.Barrier(6)

    def together(seed):
        start.wait()
        return answers(seed, shared)

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(together, range(6)))
    np.testing.assert_equal(found, [answers(seed, unused_model()) for seed in range(6)])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_use_threads_after_its_parent_did():
    expected = [answers(seed) for seed in range(2)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_equal(pool.map_async(answers, range(2)).get(timeout=120), expected)


@pytest.mark.parametrize("nanoseconds", [1e6, 1e9])
def test_threads_keep_the_order_and_raise_the_first_error(nanoseconds):
    def run(function):
        return list(Workers(3).map(function, range(200), "", nanoseconds))

    assert run(lambda item: item * item) == [item * item for item in range(200)]
    with pytest.raises(KeyError, match="150"):
        run(dict.fromkeys(range(150)).__getitem__)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory that is enforced")
def test_limits_are_met_with_a_message_under_two_gibibytes(tmp_path):
    archive = bytearray(model_file.pack({"model.json": b"{}", "counts": b"0"})[:-64])
    # The directory's last entry claims 3 GiB, as that of a file of packed zeros would.
    struct.pack_into("<I", archive, archive.rindex(b"PK\x01\x02") + 24, 3 << 30)
    (tmp_path / "huge.xpc").write_bytes(archive + hashlib.sha256(archive).hexdigest().encode())
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        import warnings
        import numpy as np, scipy.sparse, xpc

        warnings.simplefilter("error", xpc.XPCWarning)
        labels = np.arange(200_000).repeat(2)[:, None]
        for call in [
            lambda: xpc.XPC().fit(scipy.sparse.eye_array(10**6, format="csr")),
            lambda: xpc.AutoCircuit().fit(np.broadcast_to(1.0, (10**6, 10_001))),
            lambda: xpc.XPC(column_types={0: "categorical"}).fit(labels),
            lambda: xpc.XPC(conjunction_length=40).fit(np.eye(64)),
            lambda: xpc.EXPC(n_estimators=10**9).fit(np.eye(64)),
            lambda: xpc.load("huge.xpc"),
        ]:
            try:
                call()
            except (xpc.XPCError, xpc.XPCWarning) as error:
                print(error)
    """
    expected = ["1,000,000 columns", "10,001 columns", "100,000", "conjunction_length"]
    expected += ["n_estimators", "bytes unpacked; the limit"]
    messages = python(code, tmp_path, OPENBLAS_NUM_THREADS="1")
    for message, words in zip(messages, expected, strict=True):
        assert words in message
