"""Runs a user's own SQL, which can read everything and change nothing."""

import sqlite3
from functools import lru_cache
from typing import Any

from tapdeck.errors import TapdeckError
from tapdeck.store.store import Store

_READS = {
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_RECURSIVE,
    sqlite3.SQLITE_SELECT,
}
_READ_ONLY_PRAGMAS = {
    "data_version",
    "index_info",
    "index_list",
    "table_info",
    "table_list",
    "table_xinfo",
}


def query(store: Store, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Run a query, and return its column names and rows. The connection stays read-only."""
    from sqlite_utils import Database

    database = Database(store.connection, execute_plugins=False)
    _define_body_functions(store)
    store.connection.execute("pragma query_only = on")
    store.connection.set_authorizer(_authorize)
    # Python sees Ctrl-C only while it runs, so it must run now and then.
    store.connection.set_progress_handler(lambda: None, 100_000)
    try:
        cursor = database.execute(sql)
        return _distinct([column[0] for column in cursor.description or ()]), cursor.fetchall()
    except sqlite3.Error as error:
        if str(error) == "interrupted":
            raise KeyboardInterrupt from None
        if "user-defined" in str(error):
            raise TapdeckError("a body was asked for of a call that does not exist") from error
        if any(word in str(error) for word in ("authoriz", "readonly", "it is a view")):
            raise TapdeckError("`sql` only reads. To delete calls, use `tapdeck prune`.") from error
        raise TapdeckError(
            f"SQL error: {str(error).rstrip('.')}. "
            "The views are calls, messages, tool_calls, tool_runs and chunks."
        ) from error


def _distinct(names: list[str]) -> list[str]:
    """Number repeated column names, as in `id`, `id:2`, so that a JSON object keeps them all."""
    return [
        f"{name}:{names[:i].count(name) + 1}" if name in names[:i] else name
        for i, name in enumerate(names)
    ]


def _authorize(action: int, name: str | None, *_: str | None) -> int:
    # SQLite "updates" its catalogue to open a virtual table; query_only stops any real write.
    allowed = (
        action in _READS
        or (action == sqlite3.SQLITE_UPDATE and name == "sqlite_master")
        or (action == sqlite3.SQLITE_PRAGMA and name in _READ_ONLY_PRAGMAS)
        or action == sqlite3.SQLITE_TRANSACTION
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _define_body_functions(store: Store) -> None:
    """Define the SQL functions that return bodies, which plain SQL sees only compressed."""

    def text(data: bytes) -> str:
        return data.decode(errors="replace")

    @lru_cache(maxsize=4)
    def chunks(call: int) -> list[bytes]:
        response = store.response(call)
        return [data for _, data in response.chunks()] if response else []

    define = store.connection.create_function
    define("request_body", 1, lambda call: text(store.recording(call).request.body))
    define("response_body", 1, lambda call: text(b"".join(chunks(call))))
    define("chunk_data", 2, lambda call, number: text(chunks(call)[number - 1]))
    store.connection.execute(
        "create temp view chunks as select *, chunk_data(call_id, number) as data from main.chunks"
    )
