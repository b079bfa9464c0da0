"""Deletes calls, and then whatever content no remaining call shares."""

import sqlite3
from contextlib import suppress

from msgspec import Struct

from tapdeck.errors import TapdeckError
from tapdeck.store import tapes
from tapdeck.store.database import READ_ONLY, transaction
from tapdeck.store.filter import Filter
from tapdeck.store.inheritance import pass_on
from tapdeck.store.messages import index_entry
from tapdeck.store.store import Store

_COLUMNS = "id, tape_id, conversation, retry_of"
_SELECTED = "(select id from temp.selected)"
_SWEEP = """
with recursive used (id) as (
    select envelope from requests union select history from requests
    union select envelope from forwarded union select history from forwarded
    union select parent from nodes join used using (id)
) delete from nodes where id not in used
"""


class Pruned(Struct, frozen=True):
    calls: int
    tapes: int
    freed_bytes: int


def count(store: Store, filter: Filter) -> int:
    """Return how many calls `prune` would delete."""
    query, values = _selection(filter)
    return int(store.connection.execute(f"select count(*) from ({query})", values).fetchone()[0])


def prune(store: Store, filter: Filter) -> Pruned:
    """Delete the calls that the filter picks, except those in flight.

    A tape is deleted with its last call. Pruning a whole tape also prunes those filed under it.
    """
    if store.connection.read_only:
        raise TapdeckError(f"cannot prune {store.path}: {READ_ONLY}")
    db, before = store.connection, _size(store)
    db.execute("pragma secure_delete = on")
    query, values = _selection(filter)
    with transaction(db):
        db.execute(f"create temp table selected as {query}", values)
        calls = db.execute("select count(*) from temp.selected").fetchone()[0]
        touched = [tape for (tape,) in db.execute("select distinct tape_id from temp.selected")]
        for table in ("requests", "forwarded", "responses", "tool_results"):
            db.execute(f"delete from {table} where call_id in {_SELECTED}")
        db.execute(f"delete from call_rows where id in {_SELECTED}")
        db.execute(
            "update call_rows set caused_by = null, caused_by_position = null "
            f"where caused_by in {_SELECTED}"
        )
        pass_on(store)
        db.execute(f"delete from mentions where call_id in {_SELECTED}")
        db.execute(_SWEEP)
        db.execute("delete from pieces where id not in (select piece from nodes)")
        _sweep_messages(store)
        tapes.recount(db, touched)
        emptied = db.execute(
            "delete from tapes where calls = 0 "
            "and (id in (select tape_id from temp.selected) or name = ?)",
            (filter.tape,),
        ).rowcount
        db.execute("delete from marks where tape_id not in (select id from tapes)")
        db.execute("drop table temp.selected")
        # Running proxies see this, and forget the ids that they had cached.
        db.execute("update upkeep set prunes = prunes + 1")
    db.executescript("pragma incremental_vacuum")
    if _size(store) > before:  # moving rows split more pages than deleting a few calls freed
        with suppress(sqlite3.OperationalError):  # the calls are gone, even if the disk is full
            db.execute("vacuum")
    db.executescript("pragma wal_checkpoint(truncate)")
    return Pruned(calls, emptied, max(before - _size(store), 0))


def _selection(filter: Filter) -> tuple[str, dict[str, object]]:
    condition, values = filter.sql()
    query = f"select {_COLUMNS} from call_rows c where recorder is null and ({condition})"
    if filter.tape is not None and filter == Filter(tape=filter.tape):
        query += (
            f" union all select {_COLUMNS} from call_rows where recorder is null "
            "and tape_id in (select id from tapes where owner = :tape)"
        )
    return query, values


def _sweep_messages(store: Store) -> None:
    db = store.connection
    unused = "from message_rows where id not in (select message_id from mentions)"
    db.executemany(
        "insert into message_index (message_index, rowid, words) values ('delete', ?, ?)",
        (
            (id, index_entry(name, text))
            for id, name, text in db.execute(f"select id, tool_name, text {unused}")
        ),
    )
    if db.execute(f"delete {unused}").rowcount:
        # Until it is merged, the index keeps deleted words on the disk.
        db.execute("insert into message_index (message_index) values ('optimize')")


def _size(store: Store) -> int:
    query = "select page_count * page_size from pragma_page_count, pragma_page_size"
    return int(store.connection.execute(query).fetchone()[0])
