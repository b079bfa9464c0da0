"""Keeps a store's write-ahead log from being applied to another store that takes its name.

How it works. SQLite keeps recent commits in NAME-wal and an index of them in NAME-shm. It finds
both by name alone, so after `mv other.db NAME` it would lay the old store's pages over the new one.
To prevent that, whoever opens a store notes in NAME-inodes which three files belong together:

    the note says     on disk now
    store  11         store  57     another file has taken the name,
    -wal   12         -wal   12     and this is still the old store's log, so it is deleted
    -shm   13         -shm   13     as is this

A log that is not the one in the note is left alone. It came with the store, as when a whole folder
is copied. Deleting a log does no harm to those who have it open, since they use it by descriptor.
Nor can they harm the new store's log: SQLite deletes no file when it closes a store that has moved.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tapdeck.store.pacing import pause

_LOCK_WAIT_SECONDS = 2


def inode(path: Path) -> int | None:
    """Return the number that identifies the file at a path, or None if there is no file."""
    try:
        return path.stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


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
        if (store := inode(self.file)) is None:
            return logs
        noted = self._read_note()
        if len(noted) != 3 or noted[0] == str(store):
            return []
        return [path for path, old in zip(logs, noted[1:], strict=True) if str(inode(path)) == old]

    def tidy(self) -> None:
        """Delete stale logs, and the note once there is no log for it to describe."""
        for path in self.stale_logs():
            path.unlink(missing_ok=True)
        if not (self.log.exists() or self.index.exists()):
            self._note.unlink(missing_ok=True)

    def claim_logs(self, store: int | None) -> None:
        """Note that the logs which are here now belong to the store with this inode."""
        inodes = [str(number) for number in (store, inode(self.log), inode(self.index))]
        if inodes != self._read_note():
            with suppress(OSError):  # a store on a full disk must still open, to be pruned
                self._note.unlink(missing_ok=True)
                self._note.touch(mode=0o600)
                self._note.write_text(" ".join(inodes))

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
