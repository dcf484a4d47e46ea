"""The bytes of local files and of pipes, gzipped or not. A written file is whole, or as it was."""

import csv
import gzip
import io
import os
import re
import secrets
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from xpc.errors import InputError, PlacedError

PathLike = str | os.PathLike[str]
MAX_BYTES = 2**31
_GZIP = b"\x1f\x8b"


def require_local(path: PathLike) -> None:
    """Refuse an address such as s3://bucket/key, of which `Path` keeps one slash."""
    if re.match(r"[A-Za-z][\w+]+:/", os.fspath(path)) and not os.path.exists(Path(path).parent):
        raise InputError(
            f"{path} is a remote address, and xpc opens only local files; copy the file, mount "
            "the storage, or in Python pass a table that pandas or Dask has read from there"
        )


@contextmanager
def in_file(path: PathLike) -> Iterator[None]:
    """Name the file in errors, and explain a failure to read it."""
    name = "standard input" if path == "-" else path
    try:
        yield
    except PlacedError:
        raise
    except InputError as error:
        raise PlacedError(f"{name}: {error}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise PlacedError(f"{name}: the gzip file is cut short or damaged") from error
    except csv.Error as error:
        raise PlacedError(f"{name}: a quote is never closed, or a {error}") from error
    except OSError as error:
        raise PlacedError(f"{name}: cannot read it: {error.strerror or error}") from error


def is_gzipped(path: PathLike) -> bool:
    with open(path, "rb") as stream:
        return stream.read(len(_GZIP)) == _GZIP


def open_unzipped(source: PathLike | bytes) -> Any:
    """A stream of a regular file, or of what `read_unzipped` gave."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return gzip.open(source) if is_gzipped(source) else open(source, "rb")


def read_unzipped(path: PathLike) -> bytes:
    """All of a file, a pipe or standard input ("-"), up to the limit."""
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
        check_size(os.path.getsize(path) if os.path.isfile(path) else 0)
        content = _read_all(stream)
    return _read_all(gzip.open(io.BytesIO(content))) if content.startswith(_GZIP) else content


def check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes in memory")


def _read_all(stream: Any) -> bytes:
    content = io.BytesIO()
    while block := stream.read(2**24):
        content.write(block)
        check_size(content.tell())
    return content.getvalue()


def format_suffix(path: PathLike) -> str:
    """The suffix before any .gz, in lower case."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_output(path: PathLike) -> Iterator[Any]:
    """As `atomic_write`, but gzipped for a name that ends in .gz, and "-" is standard output."""
    if path == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.flush()
        return
    with atomic_write(path) as stream:
        is_zipped = os.fspath(path).lower().endswith(".gz")
        # Without a name or a time inside, equal content gives equal files.
        with gzip.GzipFile("", "wb", 6, stream, 0) if is_zipped else nullcontext(stream) as output:
            yield output


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` only if the block ends without error."""
    require_local(path)
    target = Path(os.path.realpath(path))
    draft = target.parent / f".xpc-{secrets.token_hex(8)}.tmp"
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # Renaming onto a pipe or a device would remove it.
            with open(path, "wb") as stream:
                yield stream
            return
        try:
            with open(draft, "xb") as stream:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
