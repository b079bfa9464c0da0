"""Buffers new rows, and inserts many with one statement.

Every statement releases the GIL and must then wait for the event loop to give it back, which costs
more than the insert does.
"""

import sqlite3
from collections import defaultdict
from functools import cache
from itertools import chain
from typing import Any

_SIZES = (64, 16, 4, 1)
"""Rows to a statement. There are few sizes, so that each statement is compiled once."""


class Rows:
    """The rows of one write transaction. It holds the write lock, so ids can be chosen here."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self._held: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._calls: dict[int, dict[str, Any]] = {}
        self._last_ids: dict[str, int] = {}

    def reset(self) -> None:
        """Forget the last transaction."""
        for state in (self._held, self._calls, self._last_ids):
            state.clear()

    def new_id(self, table: str) -> int:
        """Return the id for a table's next row. That of a pruned call is never used again."""
        if table not in self._last_ids:
            query = (
                f"select max((select coalesce(max(id), 0) from {table}), "
                "(select coalesce(max(seq), 0) from sqlite_sequence where name = ?))"
            )
            self._last_ids[table] = self.connection.execute(query, (table,)).fetchone()[0]
        self._last_ids[table] += 1
        return self._last_ids[table]

    def add(self, into: str, *row: Any) -> None:
        """Buffer a row. `into` is a table, such as `nodes` or `message_index (rowid, words)`."""
        held = self._held[into]
        held.append(row)
        if len(held) == _SIZES[0]:
            self._insert(into, self._held.pop(into))

    def add_call(self, **columns: Any) -> None:
        if len(self._calls) == _SIZES[0]:
            self._release_calls()
        self._calls[columns["id"]] = columns

    def update_call(self, id: int, **columns: Any) -> None:
        """Change a call's row. One that is still buffered is changed there, and so written once."""
        if id in self._calls:
            self._calls[id] |= columns
        else:
            changes = ", ".join(f"{name} = ?" for name in columns)
            statement = f"update call_rows set {changes} where id = ?"
            self.connection.execute(statement, (*columns.values(), id))

    def query(self, sql: str, values: Any = ()) -> sqlite3.Cursor:
        """Run a statement that must see the rows added so far."""
        self.flush()
        return self.connection.execute(sql, values)

    def flush(self) -> None:
        self._release_calls()
        while self._held:
            self._insert(*self._held.popitem())

    def _release_calls(self) -> None:
        shapes = defaultdict(list)
        for columns in self._calls.values():
            shapes[", ".join(columns)].append(tuple(columns.values()))
        self._calls.clear()
        for names, rows in shapes.items():
            self._insert(f"call_rows ({names})", rows)

    def _insert(self, into: str, rows: list[tuple[Any, ...]]) -> None:
        for size in _SIZES:
            while len(rows) >= size:
                values, rows = list(chain.from_iterable(rows[:size])), rows[size:]
                self.connection.execute(_statement(into, len(values) // size, size), values)


@cache
def _statement(into: str, width: int, count: int) -> str:
    # To be able to undo a plain insert halfway, SQLite copies every page that it changes. `or fail`
    # spares it that, and an error rolls the whole transaction back anyway. It would also override
    # the conflict rule that `tool_results` declares, by which a tool call's first result is kept.
    verb = "insert" if into == "tool_results" else "insert or fail"
    return f"{verb} into {into} values " + ", ".join([f"({', '.join('?' * width)})"] * count)
