"""Opens a store's file: creates it, upgrades it, reads it where it is read-only, or refuses it."""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from tapdeck import descriptors
from tapdeck.errors import TapdeckError
from tapdeck.store.location import Location, inode
from tapdeck.store.pacing import pause
from tapdeck.store.schema import APPLICATION_ID, VERSION, is_current, migrate

READ_ONLY = "it is read-only, or its folder is"

_LOCK_WAIT_SECONDS = 10.0
_OLDEST_SQLITE = (3, 33)
"""The first version that has `update ... from`, with which a tape's totals are kept."""
_CHECKED_UP_TO = 16 * 1024 * 1024
"""A store up to this size is read through before it is written to. A larger one takes too long."""
_checked: set[tuple[Path, int]] = set()
"""The files that this process has checked, with their inodes. A drill opens one for every cell."""


def default_path() -> Path:
    """Return the path in `TAPDECK_DB`, or else a file in the user's data folder."""
    import platformdirs

    named = os.environ.get("TAPDECK_DB")
    return (
        Path(named).expanduser() if named else platformdirs.user_data_path("tapdeck") / "tapdeck.db"
    )


def timestamp(seconds: float) -> str:
    """Return a time as it is stored: as text that sorts, and that SQLite's functions read."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


class Connection(sqlite3.Connection):
    """A connection that knows which file it opened, since the path may come to name another."""

    path: Path | None = None
    location: Location | None = None
    inode: int | None = None
    log_inode: int | None = None
    read_only = False

    @property
    def moved(self) -> bool:
        """Whether the file that was opened, or its log, is no longer the one at the path.

        What is committed to a log that has lost its name is seen by nobody else.
        """
        if self.location and self.log_inode and inode(self.location.log) != self.log_inode:
            return True
        return self.path is not None and inode(self.path) != self.inode

    def close(self) -> None:
        location, self.location = self.location, None
        if location is None or self.read_only:
            super().close()
            return
        with suppress(OSError, sqlite3.Error):
            if self.moved:
                # The file may live on under another name, and its log did not go with it.
                self.rollback()
                self.set_authorizer(None)
                self.execute("pragma wal_checkpoint(passive)").fetchall()
        super().close()
        with suppress(OSError), location.locked():
            location.tidy()


def connect(path: Path | None, *, write: bool = False) -> Connection:
    """Open the store, or an empty one in memory. Only `write` creates a file that is missing."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise TapdeckError(
            "tapdeck needs SQLite {}.{} or newer, and this Python has SQLite {}.{}.{}. ".format(
                *_OLDEST_SQLITE, *sqlite3.sqlite_version_info
            )
            + "Use a newer build of Python, such as one from `uv python install`."
        )
    if path is None:
        _empty_store().backup(connection := _connect(":memory:"))
        return connection
    try:
        location, exists = Location(path), path.exists()
        if not exists and not write:
            connection = connect(None)
        elif not exists or location.writable:
            connection = _open_writable(path, location, write=write)
        elif write:
            raise TapdeckError(
                f"cannot record in {path}: {READ_ONLY}. Name another file with --db. "
                "To replay one of its tapes, export that to a tape file first."
            )
        else:
            connection = open_read_only(path, location)
    except (OSError, sqlite3.Error) as error:
        raise unusable(path, error) from error
    connection.path = path.absolute()
    return connection


@cache
def _empty_store() -> Connection:
    """Return a store to copy, since running the migrations takes ten times as long."""
    return _upgrade(_set_layout(_connect(":memory:")))


def unusable(path: Path | str, error: Exception | str) -> TapdeckError:
    if descriptors.exhausted():
        return TapdeckError(f"cannot open {path}: {descriptors.ADVICE}.")
    if isinstance(error, Exception) and is_busy(error):
        return TapdeckError(
            f"{path} is locked. Another tapdeck may be upgrading it, or another program has a "
            "transaction open. Try again when that has finished."
        )
    return TapdeckError(f"cannot use {path} as a store: {error}. Name another file with --db.")


def is_busy(error: Exception) -> bool:
    """Return whether the error only means that another connection holds a lock."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _connect(name: Path | str, *, uri: bool = False) -> Connection:
    return sqlite3.connect(
        name,
        timeout=_LOCK_WAIT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        factory=Connection,
        uri=uri,
    )


def _open_writable(path: Path, location: Location, *, write: bool) -> Connection:
    file = location.file
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with location.locked(), ExitStack() as on_error:
        location.set_stale_log_aside()
        location.tidy()
        if not file.exists():
            file.touch(mode=0o600)
        status, connection = file.stat(), _connect(file)
        on_error.callback(connection.close)
        version = _read_version(connection, path)
        if write and status.st_size < _CHECKED_UP_TO and (file, status.st_ino) not in _checked:
            if (verdict := connection.execute("pragma quick_check(1)").fetchone()[0]) != "ok":
                raise unusable(path, f"it is damaged ({verdict.splitlines()[-1]})")
            _checked.add((file, status.st_ino))
        if version == 0:
            file.chmod(0o600)
            _set_layout(connection)
        if version == 0 or write:  # a copy made by `vacuum into` has lost the mode
            _enable_wal(connection)
        _upgrade(connection)
        connection.execute("pragma synchronous = normal")
        connection.execute("pragma wal_autocheckpoint = 4096")
        connection.execute("pragma journal_size_limit = 16777216")
        location.claim_logs(status.st_ino)
        on_error.pop_all()
    connection.location, connection.inode = location, status.st_ino
    connection.log_inode = inode(location.log)
    return connection


def open_read_only(path: Path, location: Location) -> Connection:
    """Open a store without writing to it or beside it. An old one is upgraded in a private copy."""
    opened = inode(location.file)
    logs = {log for log in (location.log, location.index) if log.exists()}
    logs -= set(location.stale_logs())
    with ExitStack() as stack:
        if copied := logs == {location.log}:
            # SQLite reads a log only through an index, which it cannot make here.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            shutil.copyfile(location.log, folder / "store-wal")
            connection = _connect(shutil.copyfile(location.file, folder / "store"))
        else:
            # Unless it is told that the file is immutable, SQLite tries to create a missing log.
            mode = "mode=ro" if location.log in logs else "immutable=1"
            connection = _connect(f"{location.file.as_uri()}?{mode}", uri=True)
        stack.callback(connection.close)
        _read_version(connection, path)
        if copied or not is_current(connection):
            private = _connect("")  # a temporary file, which SQLite deletes
            connection.backup(private)
            connection = _upgrade(private)
        else:
            stack.pop_all()
    connection.location, connection.inode, connection.read_only = location, opened, True
    return connection


def _read_version(connection: Connection, path: Path) -> int:
    """Return the store's version, which is 0 for an empty file. Raise if we cannot read it."""
    application, version, tables = connection.execute(
        "select *, (select count(*) from sqlite_master) "
        "from pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and (tables or application or version):
        raise unusable(path, "it is another program's database")
    if version > VERSION:
        raise TapdeckError(
            f"{path} was written by a newer tapdeck (store version {version}; this one reads up "
            f"to {VERSION}). Upgrade tapdeck, or name another file with --db."
        )
    return int(version)


def _set_layout(connection: Connection) -> Connection:
    """Choose what can only be chosen while a database is empty."""
    # A message can waste up to half a page, and with the usual 4 kB many do. Smaller pages than
    # these make a commit slow, as each is written by itself.
    connection.execute("pragma page_size = 2048")
    connection.execute("pragma auto_vacuum = incremental")
    return connection


def _upgrade(connection: Connection) -> Connection:
    if not is_current(connection):
        with transaction(connection):
            migrate(connection)
    return connection


def _enable_wal(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for this lock by itself, and proxies that start together contend for it.
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("pragma journal_mode = wal")
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            pause(0.01)
        else:
            return


@contextmanager
def transaction(connection: sqlite3.Connection, mode: str = "immediate") -> Iterator[None]:
    """Run the block in a transaction, or as part of the one that is already open.

    `immediate` takes the write lock at once. `deferred` gives a snapshot to read.
    """
    if connection.in_transaction:
        yield
        return
    connection.execute(f"begin {mode}")
    try:
        yield
        connection.execute("commit")
    finally:
        with suppress(sqlite3.ProgrammingError):  # a generator can outlive its connection
            connection.rollback()
