"""Reads and writes the files that a user names, with errors that say which file and why."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tapdeck.errors import TapdeckError, TooLarge

FILE_LIMIT = 256 * 1024 * 1024


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe has no size to check first.
            data = b"" if path.stat().st_size > FILE_LIMIT else file.read(FILE_LIMIT + 1)
            if len(data) > FILE_LIMIT or path.stat().st_size > FILE_LIMIT:
                raise TooLarge(f"{path} is over the limit of {FILE_LIMIT // 2**20} MB for one file")
            return data
    except OSError as error:
        raise TapdeckError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte-order mark, and with any line ends made `\\n`."""
    try:
        return read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TapdeckError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the path's place, and its mode, only once it is written whole."""
    special = path.exists() and not path.is_file()  # such as /dev/stdout
    target = Path(os.path.realpath(path))  # a link may lead to another file system
    draft = path if special else target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        kept = stat.S_IMODE(path.stat().st_mode) if path.is_file() else None
        # The draft is never open to more people than the file that it replaces.
        mode = 0o666 if kept is None else kept
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        if kept is not None:
            draft.chmod(kept)  # the umask may have narrowed it
        if not special:
            draft.replace(target)
    except OSError as error:
        raise TapdeckError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not special and draft.exists():
            draft.unlink()
