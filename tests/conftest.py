import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parents[1]

os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".numba_cache"))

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
