"""Keeps a store's write-ahead log from being applied to another store that takes its name.

How it works. SQLite keeps recent commits in NAME-wal and an index of them in NAME-shm. It finds
both by name alone, so after `mv other.db NAME` it would lay the old store's pages over the new one.
To prevent that, whoever opens a store notes in NAME-inodes which three files belong together:

    the note says     on disk now
    store  11         store  57     another file has taken the name,
    -wal   12         -wal   12     and this is still the old store's log, so it is removed
    -shm   13         -shm   13     as is this

A log that is not the one in the note is left alone. It came with the store, as when a whole folder
is copied. Removing a log does no harm to those who have it open, since they use it by descriptor.
Nor can they harm the new store's log: SQLite deletes no file when it closes a store that has moved.

A file is known by its inode number and, on Linux, by when it was made. There, a new file gets the
number of one just deleted, so `rm NAME; cp other.db NAME` would otherwise look like no change.
"""

import ctypes
import logging
import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tapdeck.store.pacing import pause

log = logging.getLogger(__name__)

_LOCK_WAIT_SECONDS = 2
# From <linux/stat.h> and <fcntl.h>.
_AT_FDCWD, _STATX_BTIME, _STATX_SIZE, _STATX_BTIME_OFFSET = -100, 0x800, 256, 80


def inode(path: Path) -> int | None:
    """Return the number that identifies the file at a path, or None if there is no file."""
    try:
        return path.stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


def _identity(path: Path) -> str:
    """Return a word that tells the file at a path from those that had its place before it."""
    return f"{inode(path)}@{_birth_time(path)}"


def _birth_time(path: Path) -> int:
    """Return when Linux made a file, in nanoseconds, or 0 if unknown. `os.stat` does not say."""
    statx = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
    status = ctypes.create_string_buffer(_STATX_SIZE)
    if statx:
        statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, status)
    seconds, nanoseconds = struct.unpack_from("qI", status, _STATX_BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds)


class Location:
    """The place of a store on disk, and of the files that go with it."""

    def __init__(self, path: Path) -> None:
        self.file = Path(os.path.realpath(path))  # SQLite follows links too
        self.log, self.index, self._note = (
            Path(f"{self.file}-{suffix}") for suffix in ("wal", "shm", "inodes")
        )

    @property
    def writable(self) -> bool:
        """Whether the store can be changed. That takes the folder too, where the log is made."""
        return os.access(self.file, os.W_OK) and os.access(self.file.parent, os.W_OK)

    def stale_logs(self) -> list[Path]:
        """Return those of the log and its index that were left by a store that is no longer here."""
        logs = [self.log, self.index]
        if inode(self.file) is None:
            return logs
        noted = self._read_note()
        if len(noted) != 3 or noted[0] == _identity(self.file):
            return []
        return [path for path, old in zip(logs, noted[1:], strict=True) if _identity(path) == old]

    def set_stale_log_aside(self) -> None:
        """Keep a stale log under another name, as it may be the only copy of its calls.

        The store that is here now may even be a copy of the one that the log belongs to.
        """
        if self.file.exists() and self.log in self.stale_logs() and self.log.stat().st_size:
            kept = self.log.replace(f"{self.log}-old")
            log.warning(
                "%s was replaced by another file. The old one's latest calls are not read, "
                "and their log is now %s. Delete that if you do not need them.",
                self.file,
                kept.name,
            )

    def tidy(self) -> None:
        """Delete stale logs, and the note once there is no log for it to describe."""
        for path in self.stale_logs():
            path.unlink(missing_ok=True)
        if not (self.log.exists() or self.index.exists()):
            self._note.unlink(missing_ok=True)

    def claim_logs(self, store: int) -> None:
        """Note that the logs which are here now belong to the store with this inode."""
        files = [_identity(path) for path in (self.file, self.log, self.index)]
        if inode(self.file) != store:  # it was replaced while it was being opened
            files[0] = str(store)
        if files != self._read_note():
            with suppress(OSError):  # a store on a full disk must still open, to be pruned
                self._note.unlink(missing_ok=True)
                self._note.touch(mode=0o600)
                self._note.write_text(" ".join(files))

    def _read_note(self) -> list[str]:
        try:
            return self._note.read_text(errors="replace").split()
        except (FileNotFoundError, PermissionError):
            return []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Take turns with other processes, so that none deletes a log that another has just made.

        The lock is on the folder, which outlasts the files. Where the system offers no such lock,
        or it is not released in time, the block runs without it.
        """
        with ExitStack() as stack:
            if sys.platform != "win32":
                import fcntl

                deadline = time.monotonic() + _LOCK_WAIT_SECONDS
                with suppress(OSError):
                    folder = os.open(self.file.parent, os.O_RDONLY)
                    stack.callback(os.close, folder)
                    while time.monotonic() < deadline:
                        with suppress(BlockingIOError):
                            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                            stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)
                            break
                        pause(0.002)
            yield
