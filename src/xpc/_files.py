"""Atomic writing: a file is either whole or left as it was."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xpc.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` only if the block ends without error."""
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
