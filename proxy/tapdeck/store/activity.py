"""Cheap questions for a live view: has anything changed, and what is going on now?"""

from typing import NamedTuple

from tapdeck.store.store import Store
from tapdeck.wire.codecs.packing import as_json

_STORE_STATE = """
select (select max(id) from call_rows), (select max(id) from marks), (select prunes from upkeep),
    (select max(touched_at) from tapes), (
        select group_concat(id || ' ' || chunks || ' ' || length(injections))
        from call_rows where recorder is not null)
"""
_TAPE_STATE = """
select (select prunes from upkeep), (select max(id) from marks where tape_id = t.id), (
    select group_concat(id) from call_rows indexed by calls_in_flight
    where recorder is not null and tape_id = t.id)
from tapes t where name = ?
"""
_ANSWERS = """
select call_id, tool_name, substr(text, 1, 400)
from mentions cross join message_rows m on m.id = message_id
where call_id in (select value from json_each(?)) and side = 'response' and role != 'reasoning'
order by call_id, position
"""


class StoreState(NamedTuple):
    """Two of these are equal for as long as nothing in the store has changed."""

    settled: tuple[object, ...]
    in_flight: str | None
    """How far each open call has got; None if there is none."""


class TapeState(NamedTuple):
    """What can change on a tape apart from its totals. A stream's progress is left out."""

    prunes: int
    last_mark: int | None
    in_flight: str | None


def store_state(store: Store) -> StoreState:
    *settled, in_flight = store.connection.execute(_STORE_STATE).fetchone()
    return StoreState(tuple(settled), in_flight)


def tape_state(store: Store, tape: str) -> TapeState:
    return TapeState(*store.connection.execute(_TAPE_STATE, (tape,)).fetchone())


def tapes_in_flight(store: Store) -> set[str]:
    """Return the names of the tapes that have a call in flight."""
    rows = store.connection.execute(
        "select name from call_rows c cross join tapes t on t.id = c.tape_id "
        "where recorder is not null"
    )
    return {name for (name,) in rows}


def owned_tapes(store: Store) -> dict[str, tuple[int, str]]:
    """For each tape that owns others, return how many it has and when one last changed."""
    query = "select owner, count(*), max(touched_at) from tapes where owner is not null group by 1"
    return {owner: (count, at) for owner, count, at in store.connection.execute(query)}


def next_call(store: Store, tape: str, after: int) -> int | None:
    query = "select min(id) from calls where tape = ? and id > ?"
    found: int | None = store.connection.execute(query, (tape, after)).fetchone()[0]
    return found


def answer_starts(store: Store, calls: list[int]) -> list[tuple[int, str | None, str]]:
    """Return the start of each part of these calls' answers: the call, any tool's name, the text."""
    return store.connection.execute(_ANSWERS, (as_json(calls),)).fetchall()
