import hashlib
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parents[1]

# Numba's cache watches only a kernel's own file, and would miss an edit to a helper elsewhere.
_sources = sorted([*ROOT.glob("src/xpc/kernels/*.py"), ROOT / "src/xpc/_jit.py"])
_digest = hashlib.sha256(b"".join(path.read_bytes() for path in _sources)).hexdigest()[:16]
os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".numba_cache" / _digest))

settings.register_profile(
    "quick",
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def published_data():
    folder = Path(os.environ.get("XPC_DATA_HOME", ROOT), "data")
    if not folder.is_dir():
        pytest.skip("needs the published data in $XPC_DATA_HOME/data")
    return folder


@pytest.fixture
def command(capsys):
    """Runs `xpc` in this process, and gives its status, output and messages."""
    from xpc.cli import run

    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        return (status, *capsys.readouterr())

    return call
