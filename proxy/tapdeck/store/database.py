"""Opens the store's file, and refuses one that is not ours to write to."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from tapdeck.errors import TapdeckError
from tapdeck.store.schema import APPLICATION_ID, VERSION, migrate

_LOCK_WAIT_SECONDS = 10.0
_OLDEST_SQLITE = (3, 33)
"""The first version that has `update ... from`, with which a tape's totals are kept."""
_CHECKED_UP_TO = 16 * 1024 * 1024
"""A store up to this size is read through before it is written to. A larger one takes too long."""
_checked: set[Path] = set()
"""Once for each process is enough: a drill opens the store again for every cell."""


def default_path() -> Path:
    """`TAPDECK_DB`, or else a file in the user's data folder."""
    import platformdirs

    named = os.environ.get("TAPDECK_DB")
    return (
        Path(named).expanduser() if named else platformdirs.user_data_path("tapdeck") / "tapdeck.db"
    )


def timestamp(seconds: float) -> str:
    """The form in which times are stored. It sorts as text, and SQLite's functions read it."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def connect(path: Path | None, *, write: bool = False) -> sqlite3.Connection:
    """Open the store, or an empty one in memory. Only `write` creates a file that is missing."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise TapdeckError(
            "tapdeck needs SQLite {}.{} or newer, and this Python has SQLite {}.{}.{}. ".format(
                *_OLDEST_SQLITE, *sqlite3.sqlite_version_info
            )
            + "Use a newer build of Python, such as one from `uv python install`."
        )
    if path is None or not (write or path.exists()):
        return _prepare(_connect(":memory:"), ":memory:")
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
        connection = _connect(path)
        try:
            check = write and path not in _checked and path.stat().st_size < _CHECKED_UP_TO
            _prepare(connection, path, check=check)
            _checked.update([path] if check else ())
            return connection
        except BaseException:
            connection.close()
            raise
    except (OSError, sqlite3.Error) as error:
        raise unusable(path, error) from error


def unusable(path: Path | str, error: Exception | str) -> TapdeckError:
    return TapdeckError(f"cannot use {path} as a store: {error}. Name another file with --db.")


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(
        path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
    )


def _prepare(
    connection: sqlite3.Connection, path: Path | str, *, check: bool = False
) -> sqlite3.Connection:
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
    if check and (verdict := connection.execute("pragma quick_check(1)").fetchone()[0]) != "ok":
        raise unusable(path, f"it is damaged ({verdict.splitlines()[-1]})")
    if version == 0:
        if isinstance(path, Path):
            path.chmod(0o600)
        # A message can waste up to half a page, and with the usual size many do.
        connection.execute("pragma page_size = 1024")
        connection.execute("pragma auto_vacuum = incremental")
        _enable_wal(connection)
    if version < VERSION:
        with transaction(connection):
            migrate(connection)
    connection.execute("pragma synchronous = normal")
    connection.execute("pragma wal_autocheckpoint = 4096")
    connection.execute("pragma journal_size_limit = 16777216")
    return connection


def _enable_wal(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for this lock by itself, and proxies that start together contend for it.
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("pragma journal_mode = wal")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


@contextmanager
def transaction(connection: sqlite3.Connection, mode: str = "immediate") -> Iterator[None]:
    """All or nothing. `immediate` takes the write lock at once; `deferred` is a snapshot to read."""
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
