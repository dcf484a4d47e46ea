"""The twenty binary benchmarks of Lowd and Davis (2010) and Van Haaren and Davis (2012)."""

import os
from importlib.resources import files
from pathlib import Path

import numpy as np
import pooch

from xpc._files import PathLike
from xpc._options import choice
from xpc.errors import InputError, XPCError
from xpc.io.files import read_table

__all__ = ["TWENTY", "load_twenty"]

_SOURCE = (
    "https://raw.githubusercontent.com/UCLA-StarAI/Density-Estimation-Datasets/master/datasets"
)
_CHECKSUMS = dict(map(str.split, (files("xpc") / "twenty.sha256").read_text().splitlines()))

TWENTY = tuple(dict.fromkeys(file.partition(".")[0] for file in _CHECKSUMS))


def load_twenty(
    name: str, data_home: PathLike | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The train, validation and test rows of a benchmark, as uint8 arrays.

    Files named `NAME.train.data` and so on, gzipped or not, are read from `data_home` or its
    folder `NAME`. One that is not there is downloaded into it, and its checksum checked. The
    default folder is `$XPC_DATA_HOME`, or else xpc's folder in the user's cache.
    """
    choice("name", name, TWENTY)
    home = Path(data_home or os.environ.get("XPC_DATA_HOME") or pooch.os_cache("xpc")).expanduser()
    train, valid, test = (_read(_fetch(name, part, home)) for part in ("train", "valid", "test"))
    return train, valid, test


def _fetch(name: str, part: str, home: Path) -> Path:
    file = f"{name}.{part}.data"
    for folder in (home, home / name):
        for path in (folder / file, folder / f"{file}.gz"):
            if path.is_file():
                return path
    url = f"{_SOURCE}/{name}/{file}"
    try:
        return Path(pooch.retrieve(url, _CHECKSUMS[file], file, home))
    except (OSError, ValueError) as error:
        raise XPCError(f"{file} is not in {home}, and downloading {url} failed: {error}") from error


def _read(path: Path) -> np.ndarray:
    cells = read_table(path, header=False).to_numpy()
    if cells.dtype.kind not in "iu" or cells.min() < 0 or cells.max() > 1:
        raise InputError(f"{path} holds other values than 0 and 1")
    return np.ascontiguousarray(cells, np.uint8)
