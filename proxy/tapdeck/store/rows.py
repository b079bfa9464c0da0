"""Buffers a transaction's changes, so that one statement does the work for many calls.

A statement costs far more than a row does. So nothing here runs until `flush`, which does these
things in order:

1. It looks up, in one query for each table, the rows that are stored once under a digest, and adds
   those that are missing. Until then their callers hold a `RowId` with no value.
2. It runs the steps that were waiting for those ids.
3. It deletes, inserts and updates, up to 64 rows to a statement.

For example, a batch of 100 new calls brings 200 messages. They take four queries, not 200.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

_SIZES = (64, 16, 4, 1)
"""Rows to a statement. There are few sizes, so that each statement is compiled once."""

Columns = dict[str, Any]
_Row = Sequence[Any]


class RowId:
    """The id of a row, which is known once the rows have been flushed."""

    __slots__ = ("added", "value")

    def __init__(self) -> None:
        self.value = 0
        self.added = False
        """The store did not have the row before."""


class Rows:
    """The rows of one write transaction. It holds the write lock, so ids can be chosen here."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.watched: dict[int, Columns] = {}
        """The current columns of each open call, by id, so that its summary needs no query."""
        self.reset()

    def reset(self) -> None:
        """Forget the last transaction."""
        self._last_ids: dict[str, int] = {}
        self._empty()

    def _empty(self) -> None:
        self._lookups: dict[str, dict[bytes, tuple[RowId, Callable[[int], None]]]]
        self._lookups = defaultdict(dict)
        self._steps: list[Callable[[], None]] = []
        self._rows_with_ids: list[tuple[str, _Row]] = []
        self._held: dict[str, list[_Row]] = defaultdict(list)
        self._new_calls: dict[int, Columns] = {}
        self._changed_calls: dict[int, Columns] = {}
        self._responses_to_delete: list[_Row] = []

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

    def find_or_add(self, table: str, digest: bytes, add: Callable[[int], None]) -> RowId:
        """Return the id of the row with this digest. If there is none, `add` is given a new id."""
        return self._lookups[table].setdefault(digest, (RowId(), add))[0]

    def once_ids_are_known(self, step: Callable[[], None]) -> None:
        self._steps.append(step)

    def add(self, into: str, *row: Any) -> None:
        """Buffer a row. `into` is a table, such as `nodes` or `message_index (rowid, words)`."""
        self._held[into].append(row)

    def add_with_ids(self, into: str, *row: Any) -> None:
        """Buffer a row in which some of the values are a `RowId`."""
        self._rows_with_ids.append((into, row))

    def add_call(self, **columns: Any) -> Columns:
        self._new_calls[columns["id"]] = columns
        return columns

    def update_call(self, id: int, **columns: Any) -> None:
        """Change a call's row. One that is still buffered is changed there, and so written once."""
        row = self._new_calls.get(id) or self._changed_calls.setdefault(id, {"id": id})
        row.update(columns)
        if (watched := self.watched.get(id, row)) is not row:
            watched.update(columns)

    def delete_responses(self, call: int) -> None:
        """Delete the responses that a call had before this flush."""
        self._responses_to_delete.append((call,))

    def query(self, sql: str, values: Any = ()) -> sqlite3.Cursor:
        """Run a statement that must see the changes so far."""
        self.flush()
        return self.connection.execute(sql, values)

    def flush_if_full(self) -> None:
        """Call this between calls, so that a long import is not all held in memory."""
        if len(self._new_calls) + len(self._changed_calls) >= _SIZES[0]:
            self.flush()

    def flush(self) -> None:
        for table in self._lookups:
            self._find_ids(table)
        for step in self._steps:
            step()
        for into, row in self._rows_with_ids:
            self._held[into].append([one.value if type(one) is RowId else one for one in row])
        self._run("delete from responses where call_id in (values {})", self._responses_to_delete)
        for names, rows in _by_shape(self._new_calls):
            self._run(_insert(f"call_rows ({', '.join(names)})"), rows)
        for names, rows in _by_shape(self._changed_calls):
            self._run(_update(names), rows)
        for into, rows in self._held.items():
            self._run(_insert(into), rows)
        self._empty()

    def _find_ids(self, table: str) -> None:
        wanted = self._lookups[table]
        query = f"select digest, id from (values {{}}) cross join {table} on digest = column1"
        found = dict(self._run(query, list(zip(wanted))))
        for digest, (id, add) in wanted.items():
            id.added = digest not in found
            id.value = found.get(digest) or self.new_id(table)
            if id.added:
                add(id.value)

    def _run(self, template: str, rows: list[Any]) -> list[Any]:
        """Run a statement with the rows in place of its `{}`, and return what it selects."""
        done, selected = 0, []
        for size in _SIZES:
            while len(rows) - done >= size:
                values = list(chain.from_iterable(rows[done : done + size]))
                statement = _statement(template, len(values) // size, size)
                selected += self.connection.execute(statement, values).fetchall()
                done += size
        return selected


def _by_shape(calls: dict[int, Columns]) -> Iterator[tuple[tuple[str, ...], list[_Row]]]:
    """Yield the names of some columns, and the values of the calls that have just those."""
    shapes: dict[tuple[str, ...], list[_Row]] = defaultdict(list)
    for columns in calls.values():
        shapes[tuple(columns)].append(tuple(columns.values()))
    yield from shapes.items()


def _insert(into: str) -> str:
    # To be able to undo a plain insert halfway, SQLite copies every page that it changes. `or fail`
    # spares it that, and an error rolls the whole transaction back anyway. It would also override
    # the conflict rule that `tool_results` declares, by which a tool call's first result is kept.
    verb = "insert" if into == "tool_results" else "insert or fail"
    return f"{verb} into {into} values {{}}"


@cache
def _update(names: tuple[str, ...]) -> str:
    """Return a statement that changes calls. The first of the names is `id`."""
    changes = ", ".join(f"{name} = column{number}" for number, name in enumerate(names[1:], 2))
    return f"update or fail call_rows set {changes} from (values {{}}) where id = column1"


@cache
def _statement(template: str, width: int, count: int) -> str:
    return template.format(", ".join([f"({', '.join('?' * width)})"] * count))
