"""The bytes of a file or of standard input, within the limits of size."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from xpc._files import PathLike
from xpc.errors import InputError

MAX_BYTES = 2**31
MAX_COLUMNS = 100_000
NAME_ENCODING = (
    "name its encoding, as in --encoding cp1252 (encoding='cp1252') or --encoding utf-16"
)

_GZIP = b"\x1f\x8b"
_EXCEL_OR_ZIP = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_bytes(path: PathLike) -> bytes:
    """Return the content, unzipped."""
    with reading_errors():
        if path == "-":
            content = _read_all(sys.stdin.buffer)
        elif os.path.isdir(path):
            raise InputError("this is a folder, not a file")
        else:
            _check_size(os.path.getsize(path))
            with open(path, "rb") as stream:
                content = _read_all(stream)
        if content.startswith(_GZIP):
            content = _read_all(gzip.GzipFile(fileobj=io.BytesIO(content)))
    if content.startswith(_EXCEL_OR_ZIP):
        raise InputError("this is an Excel workbook or a zip archive; save the table as CSV")
    return content


def open_unzipped(path: PathLike) -> Any:
    """Open a regular file, through gzip if it is gzipped."""
    with open(path, "rb") as stream:
        is_zipped = stream.read(len(_GZIP)) == _GZIP
    return gzip.open(path) if is_zipped else open(path, "rb")


@contextmanager
def reading_errors() -> Iterator[None]:
    """Explain a failure to read."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError("the gzip file is cut short or damaged") from error
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or error}") from error


def to_utf8(content: bytes, encoding: str) -> bytes:
    """Return the text as UTF-8, without a byte-order mark and with Unix line ends."""
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise InputError(f"--encoding (encoding=) {encoding!r} is not a known encoding") from error
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"line {line} is not {encoding} text; {NAME_ENCODING}") from error
    if "\0" in text:
        raise InputError(f"this is not {encoding} text; if it is a text file, {NAME_ENCODING}")
    return text.replace("\r\n", "\n").replace("\r", "\n").encode()


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(f"{n_columns:,} columns are over the limit of {MAX_COLUMNS:,}")


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise InputError(f"the table is over the limit of {MAX_BYTES:,} bytes")


def _read_all(stream: io.BufferedIOBase | BinaryIO) -> bytes:
    content = io.BytesIO()
    while block := stream.read(2**24):
        content.write(block)
        _check_size(content.tell())
    return content.getvalue()
