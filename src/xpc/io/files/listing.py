"""From the paths, globs and folders that a user names to a list of files."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from xpc.errors import InputError, warn
from xpc.io.values import listing

_TABLE_NAME = re.compile(r"\.(csv|tsv|data|parquet|parq|pq|npy|part)(\.gz)?$", re.I)
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


class Entry(NamedTuple):
    """A file, with the columns that the names of its folders give, as in year=2024/."""

    path: str
    keys: dict[str, Any]


def list_files(patterns: Sequence[str]) -> list[Entry]:
    """The files, in the order given, and within a glob or folder in natural order."""
    entries = []
    for pattern in patterns:
        is_glob = not os.path.exists(pattern) and re.search(r"[*?\[]", pattern)
        paths = sorted(glob.glob(pattern, recursive=True), key=_natural) if is_glob else [pattern]
        if not paths:
            raise InputError(f"no file matches {pattern}")
        for path in paths:
            found = _in_folder(path) if os.path.isdir(path) else [path]
            entries += [
                Entry(file, _keys(file) if is_glob or file != path else {}) for file in found
            ]
    # A glob with ** gives a folder and its files too.
    return _with_typed_keys(list({os.path.realpath(e.path): e for e in entries}.values()))


def _natural(path: str) -> list[Any]:
    """Puts part.2 before part.10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", path))]


def _in_folder(folder: str) -> list[str]:
    files = [
        str(path)
        for path in Path(folder).rglob("*")
        # Writers keep their drafts and marks under such names.
        if path.is_file() and not any(part[0] in "._" for part in path.relative_to(folder).parts)
    ]
    tables = sorted(filter(_TABLE_NAME.search, files), key=_natural)
    if not tables:
        raise InputError(f"{folder}: the folder has no .csv, .tsv, .data, .parquet or .npy file")
    if others := sorted(set(files) - set(tables)):
        warn(f"{folder}: left out {listing(others, 3)}; to read such files, name them by a glob")
    return tables


def _keys(path: str) -> dict[str, Any]:
    pairs = (part.split("=", 1) for part in Path(path).parent.parts if "=" in part[1:])
    return {unquote(name): None if value == _NO_KEY else unquote(value) for name, value in pairs}


def _with_typed_keys(entries: list[Entry]) -> list[Entry]:
    for name in {name for entry in entries for name in entry.keys}:
        keyed = [entry.keys for entry in entries if entry.keys.get(name) is not None]
        if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", keys[name]) for keys in keyed):
            for keys in keyed:
                keys[name] = int(keys[name])
    return entries
