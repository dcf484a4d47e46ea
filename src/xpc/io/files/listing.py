"""From the paths, globs and folders that a user names to a list of files."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from xpc._runtime.files import require_local
from xpc.errors import InputError, warn
from xpc.io.values import listing

_TABLE = re.compile(r"\.(csv|tsv|data|jsonl|ndjson|xlsx|parquet|parq|pq|npy|part)(\.gz)?$", re.I)
_WHOLE, _NO_KEY = re.compile(r"0|-?[1-9][0-9]{0,17}").fullmatch, "__HIVE_DEFAULT_PARTITION__"


def list_files(patterns: Sequence[str]) -> dict[str, dict[str, pa.Scalar]]:
    """The files in order, each with the columns that folders such as year=2024/ give it."""
    files = {}
    for pattern in patterns:
        require_local(pattern)
        is_glob = not os.path.exists(pattern) and re.search(r"[*?\[]", pattern)
        named = os.path.dirname(re.split(r"[*?\[]", pattern)[0]) if is_glob else pattern
        if os.path.isdir(os.path.join(named, "_delta_log")):
            raise InputError(
                f"{named} is a Delta table, and only its log tells which files are current; "
                "export it to Parquet, or name the files"
            )
        if not (paths := glob.glob(pattern, recursive=True) if is_glob else [pattern]):
            raise InputError(f"no file matches {pattern}")
        found = chain(*(_tables(path) if os.path.isdir(path) else [path] for path in paths))
        for file in sorted(found, key=_natural):
            folders = Path(os.path.relpath(file, named or ".")).parent.parts
            if not any(folder.startswith("_") and "=" not in folder for folder in folders):
                pairs = [map(unquote, name.split("=", 1)) for name in folders if "=" in name[1:]]
                files[file] = {name: None if _NO_KEY in key else key for name, key in pairs}
    # Excel keeps a lock file beside an open workbook, and a shell's *.xlsx names it too.
    files = {f: keys for f, keys in files.items() if Path(f).name[:2] != "~$"} or files
    texts = {n for keys in files.values() for n, key in keys.items() if key and not _WHOLE(key)}
    return {
        file: {
            name: pa.scalar(key or None, pa.string()).cast("string" if name in texts else "int64")
            for name, key in keys.items()
        }
        for file, keys in files.items()
    }


def is_table_file(name: str) -> bool:
    return bool(_TABLE.search(name))


def _natural(path: str) -> list[int | str]:
    """Puts part.2 before part.10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", path))]


def _tables(folder: str) -> list[str]:
    files = list(_walk(Path(folder), set()))
    if not (tables := list(filter(is_table_file, files))):
        raise InputError(f"{folder}: the folder has no table, such as a .csv or .parquet file")
    if others := sorted(set(files) - set(tables)):
        warn(f"{folder}: left out {listing(others, 3)}; to read such files, name them by a glob")
    return tables


def _walk(folder: Path, visited: set[Path]) -> Iterator[str]:
    visited.add(folder.resolve())  # A link may lead back up.
    for path in sorted(folder.glob("[!._]*")):  # Writers keep drafts under the other names.
        if path.resolve() not in visited:
            yield from _walk(path, visited) if path.is_dir() else [str(path)]
