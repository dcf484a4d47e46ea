import logging
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import examples
import llvmlite.binding
import numba
import pytest

import xpc
from xpc._runtime import jit, kernel_cache
from xpc._runtime.ahead import COMMON, RARE, compile_ahead, done_mark
from xpc._runtime.parallel import SERIAL
from xpc.kernels.__main__ import kernels_of

CODE = """
import numpy
from xpc.kernels.coresets.agreement import add_agreement
add_agreement(numpy.ones((1, 1)), numpy.ones(1), numpy.ones(1), found := numpy.zeros(1))
print(found)
"""
JOBS = """
import numpy, xpc
from examples import binary, people
from xpc._runtime.ahead import COMMON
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

# Prints what a small kernel with a helper gives, and whether it came from the cache.
CALL = """
from xpc._runtime.jit import kernel, loop
halve = loop(lambda x: x / 2)
@kernel
def quarter(x):
    return halve(halve(x))
print(quarter(2.0), bool(quarter.stats.cache_hits))
"""
OTHER_PROCESSOR = """
import llvmlite.binding as llvm
features = llvm.get_host_cpu_features()
features.popitem()
llvm.get_host_cpu_features = lambda: features
"""


def is_loaded_in_new_process(cache, before="", **settings):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)} | settings
    arguments = [sys.executable, "-c", f"{before}\n{CALL}"]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert done.stdout in ("0.5 True\n", "0.5 False\n"), done.stderr
    return "True" in done.stdout


def double(x):
    return 2 * x


def is_loaded():
    """Whether a new kernel, which must give the right answer, comes from the cache."""
    compiled = jit.kernel(double)
    assert compiled(21) == 42
    return bool(compiled.stats.cache_hits)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache in which `double` is compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernel_cache, "folder", kernel_cache.folder.__wrapped__)
    assert [is_loaded(), is_loaded()] == [False, True]
    return kernel_cache.folder()


def with_other_machine_code(content):
    """Still a sound pickle, which Numba would load and run."""
    start = max(content.find(b"\x7fELF"), 0) + 64
    return content[:start] + bytes(200) + content[start + 200 :]


@pytest.mark.parametrize("pattern", ["*", "*.nbi", "*.nbc", "*.sha256"])
@pytest.mark.parametrize(
    "damage", [lambda content: b"", lambda content: content[:-9], with_other_machine_code]
)
def test_damaged_files_are_compiled_again_and_replaced(cache, pattern, damage):
    for path in cache.glob(pattern):
        path.write_bytes(damage(path.read_bytes()))
    assert [is_loaded(), is_loaded()] == [False, True]


def test_folders_in_the_place_of_files_only_cost_the_compiling(cache):
    for path in list(cache.iterdir()):
        path.unlink()
        path.mkdir()
    assert not is_loaded()


def test_compiling_ahead_trusts_no_mark_of_an_earlier_run(cache):
    done_mark(cache, "coresets.agreement").touch()
    compile_ahead(cache, ["coresets.agreement"], SERIAL)
    assert list(cache.glob("agreement.*.nbc"))


def test_a_missing_common_kernel_has_the_others_compiled_ahead(monkeypatch):
    asked, log = [], logging.getLogger("xpc")
    monkeypatch.setattr(kernel_cache, "may_start_helpers", True)
    monkeypatch.setattr(kernel_cache, "core_count", lambda: 2)
    monkeypatch.setattr(kernel_cache, "compile_ahead", lambda _, names, __: asked.append(names))
    for name in (RARE[0], COMMON[0], COMMON[1]):
        kernel_cache._compile_common(f"xpc.kernels.{name}", log)
        assert asked == [COMMON] * (name in COMMON)


def test_a_later_kernel_announces_no_further_minute(cache):
    said = [kernel_cache._announcement(f"xpc.kernels.{name}") for name in (COMMON[0], RARE[0])]
    assert ["minute" in line for line in said] == [True, False]


def test_another_python_has_a_folder_of_its_own(cache, monkeypatch):
    with monkeypatch.context() as other:
        other.setattr(sys.implementation, "cache_tag", "cpython-399")
        assert kernel_cache.folder() != cache
        assert [is_loaded(), is_loaded()] == [False, True]
    assert is_loaded()


def test_another_processor_compiles_for_itself(cache, monkeypatch):
    monkeypatch.setattr(numba.config, "CPU_NAME", None)
    monkeypatch.setattr(llvmlite.binding, "get_host_cpu_name", lambda: "other")
    assert kernel_cache.folder() != cache


def test_a_generic_cache_is_reused_on_another_processor(tmp_path):
    assert not is_loaded_in_new_process(tmp_path, NUMBA_CPU_NAME="generic")
    assert is_loaded_in_new_process(tmp_path, OTHER_PROCESSOR, NUMBA_CPU_NAME="generic")


@pytest.mark.parametrize(
    "hook",
    ["caching.IndexDataCacheFile", "compiler.CompileResult._rebuild"],
)
def test_a_missing_hook_of_the_cache_only_costs_the_compiling(cache, monkeypatch, hook):
    monkeypatch.delattr(f"numba.core.{hook}")
    assert not is_loaded()


@pytest.mark.parametrize(
    "change",
    [
        "del codegen.JITCodeLibrary, cpu.CPUTargetOptions",
        "quick._Library._optimize_final_module = lambda self: self._codegen.no_such_method()",
        "del quick._Library._optimize_functions",
    ],
    ids=["missing", "changed", "never called"],
)
def test_plain_njit_takes_over_from_broken_hooks_of_the_compiler(tmp_path, change):
    start = "from numba.core import codegen, cpu"
    if "quick" in change:
        start = "import xpc._runtime.compiler as quick"
    assert not is_loaded_in_new_process(tmp_path, f"{start}\n{change}")


def test_a_later_numba_compiles_plainly(tmp_path):
    later = "import numba; numba.version_info = numba.version_info._replace(short=(9, 0))"
    unused = "import sys, xpc._runtime.jit; assert 'xpc._runtime.compiler' not in sys.modules"
    assert not is_loaded_in_new_process(tmp_path, f"{later}\n{unused}")
    assert list(tmp_path.glob("*/*.quarter.*.nbc"))


def test_this_numba_compiles_the_quick_way():
    # The fallback is silent, and would hide a fault in the quick compiler.
    if jit._PIPELINE:
        assert sys.modules["xpc._runtime.compiler"]._is_quick_compiler_working()
    else:
        pytest.skip("a later Numba than the quick compiler was tested with")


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
    start = "from numpy import *; from xpc.kernels.coresets.paths import *"
    start += "; paths = zeros((1, 1), uint16)"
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
    names = [
        module.name.removeprefix("xpc.kernels.")
        for module in pkgutil.walk_packages(xpc.kernels.__path__, "xpc.kernels.")
    ]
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
    code = "from xpc.kernels.__main__ import compile_modules; compile_modules(['rows.planes'])"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, timeout=300)
    assert [path.name for path in tmp_path.glob("*/*.done")] == ["rows.planes.done"]
