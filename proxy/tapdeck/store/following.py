"""Follows a store that other processes write to, and reports each call as it starts and ends."""

import time

from msgspec.structs import replace

from tapdeck.records import Call
from tapdeck.store.database import transaction
from tapdeck.store.filter import Filter
from tapdeck.store.store import Store
from tapdeck.wire.outcome import Outcome


class Follower:
    def __init__(self, store: Store, filter: Filter, backlog: int = 0) -> None:
        """Start from now. The first `news` also returns the latest `backlog` earlier calls."""
        self._store, self._filter, self._started_at = store, filter, time.time()
        with transaction(store.connection, "deferred"):
            self._last = next((call.id for call in store.calls(limit=1)), 0)
            query = "select id from call_rows where recorder is not null"
            self._open: set[int] = {id for (id,) in store.connection.execute(query)}
            self._due = {call.id for call in store.calls(filter, backlog)} if backlog else set()

    def news(self, *, in_flight: bool = True) -> list[Call]:
        """Return the calls that ended since the last look, and with `in_flight` those that began."""
        store = self._store
        if store.reopen_if_replaced():
            earlier = store.calls(Filter(until=self._started_at), limit=1)
            self._last, self._open, self._due = earlier[0].id if earlier else 0, set(), set()
        if self._open:
            store.recover()
        with transaction(store.connection, "deferred"):
            fresh = store.calls(Filter(after=self._last))
            watched = [*store.calls(Filter(ids=tuple(self._open))), *fresh]
            self._last = fresh[-1].id if fresh else self._last
            self._open = {call.id for call in watched if call.outcome is Outcome.IN_FLIGHT}
            due = (
                self._due | {call.id for call in fresh} | {call.id for call in watched} - self._open
            )
            self._due = set()
            return store.calls(
                replace(self._filter, ids=tuple(due if in_flight else due - self._open))
            )
