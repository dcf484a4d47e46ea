import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import examples

import xpc
from xpc._ahead import COMMON, RARE
from xpc.kernels.__main__ import kernels_of

CODE = """
import numpy
from xpc.kernels.agreement import add_agreement
add_agreement(numpy.ones((1, 1)), numpy.ones(1), numpy.ones(1), found := numpy.zeros(1))
print(found)
"""
JOBS = """
import numpy, xpc
from examples import binary, people
from xpc._ahead import COMMON
from xpc.kernels.__main__ import kernels_of
from xpc.kernels.signatures import signatures

table = people(300)
model = xpc.AutoCircuit(effort="fast", random_state=0).fit(table)
model.impute(table), model.synthesize(5), xpc.coreset(model, table, 20)
X = binary()
gappy = numpy.where(numpy.random.default_rng(0).random(X.shape) < 0.2, numpy.nan, X)
for rows in X, gappy:
    xpc.EXPC(n_estimators=2, structured=True, random_state=0).fit(rows).score(rows)
    xpc.ChowLiuTree().fit(rows)
for kernel in (own for name in COMMON for own in kernels_of(name)):
    assert set(kernel.signatures) <= set(signatures(kernel.py_func)), kernel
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


def test_a_kernel_loaded_while_its_caller_compiles_can_be_called(tmp_path):
    start = "from numpy import *; from xpc.kernels.paths import *; paths = zeros((1, 1), uint16)"
    callee, caller = (
        "print(weight_bounds(paths, ones(1)))",
        "pick_greedily(paths, *ones((2, 1)), 1)",
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for lines in [start, callee], [start, caller, callee]:
        arguments = [sys.executable, "-c", "\n".join(lines)]
        done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "[1.]\n"), done.stderr


def test_every_module_of_kernels_is_compiled_ahead():
    names = [own.name for own in pkgutil.iter_modules(xpc.kernels.__path__)]
    assert sorted(filter(kernels_of, names)) == sorted([*COMMON, *RARE])


def test_the_jobs_call_kernels_as_they_are_declared():
    # A process of its own, since other tests call kernels directly, with any types.
    tests = Path(examples.__file__).parent
    subprocess.run([sys.executable, "-c", JOBS], cwd=tests, check=True, timeout=300)


def test_compile_names_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file")}
    arguments = [sys.executable, "-m", "xpc", "compile"]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert (done.returncode, "set NUMBA_CACHE_DIR" in done.stderr) == (2, True)


def test_a_process_that_holds_a_module_starts_no_helpers_to_wait_for_it(tmp_path):
    code = "from xpc.kernels.__main__ import compile_modules; compile_modules(['planes'])"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, timeout=300)
    assert [path.name for path in tmp_path.glob("*/*.done")] == ["planes.done"]
