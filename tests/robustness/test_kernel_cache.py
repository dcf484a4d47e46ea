import os
import shutil
import subprocess
import sys
from pathlib import Path

import xpc

CODE = """
import numpy
from xpc.kernels.agreement import add_agreement
add_agreement(numpy.ones((1, 1)), numpy.ones(1), numpy.ones(1), found := numpy.zeros(1))
print(found)
"""


def test_installs_share_the_cache_until_a_helper_changes(tmp_path):
    def compiles(install):
        environment = {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path / "cache")}
        environment = os.environ | environment | {"HOME": str(tmp_path), "PYTHONPATH": ""}
        arguments = [sys.executable, "-c", CODE]
        done = subprocess.run(
            arguments, cwd=install, env=environment, capture_output=True, text=True
        )
        assert done.stdout == "[1.]\n", done.stderr
        return done.stderr.count("xpc is compiling")

    first, second = tmp_path / "first", tmp_path / "second"
    for install in (first, second):
        shutil.copytree(Path(xpc.__file__).parent, install / "xpc")
    assert [compiles(first), compiles(second)] == [1, 0]
    with (second / "xpc/kernels/chance.py").open("a") as helper:
        helper.write("# edited\n")
    assert compiles(second) == 1
