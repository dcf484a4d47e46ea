"""The twenty binary benchmarks of Lowd and Davis (2010) and Van Haaren and Davis (2012)."""

import hashlib
import os
from importlib.resources import files
from pathlib import Path

import numpy as np
import pooch

from xpc._runtime.checks import choice
from xpc._runtime.files import PathLike, in_file, read_unzipped
from xpc.errors import InputError, XPCError
from xpc.io.files import read_table

__all__ = ["TWENTY", "load_twenty"]

_SOURCE = (
    "https://raw.githubusercontent.com/UCLA-StarAI/Density-Estimation-Datasets/v1.0.1/datasets"
)
_CHECKSUMS = dict(map(str.split, (files("xpc") / "twenty.sha256").read_text().splitlines()))
_RETRIES = 2

TWENTY = tuple(dict.fromkeys(file.partition(".")[0] for file in _CHECKSUMS))


def load_twenty(
    name: str, data_home: PathLike | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The train, validation and test rows of a benchmark, as uint8 arrays.

    Files named `NAME.train.data` and so on, gzipped or not, are read from `data_home` or its
    folder `NAME`. Each is checked against its checksum, and downloaded if it is not there. The
    default folder is `$XPC_DATA_HOME`, or else xpc's folder in the user's cache.
    """
    choice("name", name, TWENTY)
    home = Path(data_home or os.environ.get("XPC_DATA_HOME") or pooch.os_cache("xpc")).expanduser()
    train, valid, test = (_read(_fetch(name, part, home)) for part in ("train", "valid", "test"))
    return train, valid, test


def _fetch(name: str, part: str, home: Path) -> Path:
    file = f"{name}.{part}.data"
    paths = [folder / f"{file}{end}" for folder in (home, home / name) for end in ("", ".gz")]
    if path := next(filter(Path.is_file, paths), None):
        with in_file(path):
            if hashlib.sha256(read_unzipped(path)).hexdigest() == _CHECKSUMS[file]:
                return path
        if path != home / file:
            raise InputError(f"{path} is not the published file; remove it to download that one")
    url = f"{_SOURCE}/{name}/"
    store = pooch.create(home, url, registry=_CHECKSUMS, retry_if_failed=_RETRIES)
    try:
        return Path(store.fetch(file))
    except (OSError, ValueError) as error:
        raise XPCError(f"{home} lacks a sound {file}, and fetching it failed: {error}") from error


def _read(path: Path) -> np.ndarray:
    return np.ascontiguousarray(read_table(path, header=False).to_numpy(), np.uint8)
