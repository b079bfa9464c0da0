"""Keeps the conversations of the tapes being recorded, and picks up those of an earlier proxy."""

from cachetools import LRUCache

from tapdeck.store.database import seconds
from tapdeck.store.filter import Filter
from tapdeck.store.queries import Queries
from tapdeck.store.rows import Rows
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads import Place, Threads

_REMEMBERED_TAPES = 256
_RESTORED_CALLS = 200
"""How far back a conversation is looked for on a tape that an earlier proxy began."""


class ThreadsByTape(LRUCache[str, Threads]):
    """Looking up a tape that is not in memory reads its latest calls from the store."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(_REMEMBERED_TAPES)
        self._rows = rows

    def __missing__(self, tape: str) -> Threads:
        threads = Threads()
        self._rows.flush()
        for turn in Queries(self._rows.connection).turns(Filter(tape=tape), _RESTORED_CALLS):
            call, started_at = turn.call, seconds(turn.call.started_at)
            ended_at = started_at + (call.duration_ms or 0) / 1000
            if call.fetch and call.caused_by:
                threads.fetched(call.caused_by, turn.reply, call.outcome, ended_at)
            if call.conversation is None:
                continue
            place = Place(call.conversation, call.parent, call.retry_of)
            threads.restore(call.id, turn.prompt, place, started_at)
            if call.outcome is not Outcome.IN_FLIGHT:
                threads.answer(call.id, turn.reply, call.outcome, ended_at)
        self[tape] = threads
        return threads
