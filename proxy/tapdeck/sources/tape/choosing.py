"""Chooses the recording for a call, given what faults have done to it and to the run so far."""

from functools import partial

from tapdeck.pipeline import Exchange
from tapdeck.sources.tape.departures import Departures, is_changed_alike
from tapdeck.sources.tape.index import IndexedCall
from tapdeck.sources.tape.matching import Match, Matcher
from tapdeck.sources.tape.usage import RecordingUsage
from tapdeck.wire.http import Request
from tapdeck.wire.threads import has_messages


class Chooser:
    def __init__(self, matcher: Matcher, usage: RecordingUsage, departures: Departures) -> None:
        self._matcher, self._index = matcher, matcher.index
        self._available, self._departures = usage.available, departures
        self._last_errors: dict[bytes, IndexedCall] = {}

    def choose(self, exchange: Exchange, *, may_leave: bool) -> tuple[Request, Match | None]:
        """Return the request that is to be answered, which a fault may have changed, and its match.

        With `may_leave`, a change that the tape does not have takes the conversation off it.
        """
        request, changed = exchange.request, exchange.forwarded
        if self._departures.of(exchange):
            return request, None
        match = self.as_sent(exchange)
        if not (match and changed and (cause := self._departures.cause(exchange))):
            return request, match
        if is_changed_alike(match.entry.recording(), exchange):
            return request, match
        # What was said to the real request is no answer to the changed one.
        found = self._matcher.find_by_content(changed, exchange.started_at, self._available)
        if may_leave and (found is None or found.drift):
            self._departures.leave(exchange, match.entry, cause)
            return changed, None
        return changed, found

    def as_sent(self, exchange: Exchange) -> Match | None:
        """Return the match for the request as the client sent it."""
        request, at, available = exchange.request, exchange.started_at, self._available
        if self._last_errors and (entry := self._last_errors.get(self._digest(request))):
            return self._matcher.again(entry, at)
        if self._index.mode != "order" or not self._departures.found:
            return self._matcher.find(request, at, available)
        if not has_messages(exchange.prompt):
            return self._matcher.find_by_content(request, at, available)
        in_step = partial(self._departures.in_step, exchange)
        return self._matcher.find(request, at, lambda entries: in_step(available(entries)))

    def served(self, exchange: Exchange, entry: IndexedCall) -> None:
        """Keep a trace's last error for each retry, which would else get the next call's answer."""
        if entry.is_last_error:
            self._last_errors[self._digest(exchange.request)] = entry

    def _digest(self, request: Request) -> bytes:
        return self._index.reader.read(request).digest
