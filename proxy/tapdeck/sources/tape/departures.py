"""Follows the conversations of a replay, to know which of them have left the tape.

How it works. Some faults change what is said: `answer`, `tool_result`, and a `hold` at which a person
edits. What the tape has after that call was said in another conversation, and no longer applies. So
the call's recording and all that continue it are withdrawn, and each call that continues the changed
one has left the tape too, even if it looks like a recording. `wire/threads` says which call continues
which. With `answer:call=2`:

    the tape                        the replay
    1  "Refund A-1"  get_order()    replayed
    2  ...paid       refund()       the fault answers; 2 and 4 are withdrawn
    3  "Hello"       "Hi!"          replayed, as it is another conversation
    4  ...refunded   "Done."        continues 2, so it goes live or misses
"""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from cachetools import LRUCache

from tapdeck.pipeline import Exchange
from tapdeck.records import Injection, Mark, Recording
from tapdeck.sources.tape.index import IndexedCall, RecordingIndex, changes_what_is_said
from tapdeck.sources.tape.notes import Departure
from tapdeck.sources.tape.usage import RecordingUsage
from tapdeck.wire.redaction import Redactor
from tapdeck.wire.threads import Threads, has_messages

AddMark = Callable[[str, Mark], None]
"""Puts a mark on the tape of this name."""
_REMEMBERED = 4096


@dataclass(eq=False)
class FollowedCall:
    departure: Departure | None = None
    """Where its conversation left the tape, if it has."""
    placed: bool = False
    """Its conversation has been looked for. A replay without faults need not spend that time."""
    continues: bool = False
    parent_entry: IndexedCall | None = None
    """The recording that answered the call which it continues."""
    entry: IndexedCall | None = None
    on_tape: list[Injection] = field(default_factory=list)
    """The faults that its recording has taken into account."""


class Departures:
    def __init__(
        self, index: RecordingIndex, usage: RecordingUsage, add_mark: AddMark | None
    ) -> None:
        self._index, self._usage, self._add_mark = index, usage, add_mark
        self._threads, self._ids = Threads(_REMEMBERED), count(1)
        self._calls = LRUCache[int | None, FollowedCall](_REMEMBERED)
        self._open: dict[Exchange, FollowedCall] = {}
        self.found: list[Departure] = []
        """Each place at which a conversation has left the tape."""
        self.marked: list[Departure] = []
        """Those, and the place at which --fork-at has sent the run upstream."""
        self.withdrawn: dict[IndexedCall, Departure] = {}

    def follow(self, exchange: Exchange) -> FollowedCall:
        """Return what is known of a call, and place it in its conversation if it is new."""
        call = self._known(exchange)
        if not call.placed and has_messages(prompt := exchange.prompt):
            id, call.placed = next(self._ids), True
            place = self._threads.place(id, prompt, exchange.started_at, exchange.request.headers)
            if parent := self._calls.get(place.parent):
                call.departure, call.parent_entry = parent.departure, parent.entry
            if attempt := self._calls.get(place.retry_of):
                call.departure = attempt.departure or call.departure
            call.continues, self._calls[id] = place.parent is not None, call
            exchange.cleanups.append(partial(self._ended, id, exchange))
        return call

    def of(self, exchange: Exchange) -> Departure | None:
        """Return where this call's conversation left the tape, if it has."""
        return call.departure if (call := self._open.get(exchange)) else None

    def served(self, exchange: Exchange, entry: IndexedCall) -> None:
        call = self._known(exchange)
        call.entry, call.on_tape = entry, list(exchange.injections)

    def cause(self, exchange: Exchange) -> str | None:
        """Name the fault that has changed what is said in this call, if one has."""
        on_tape = call.on_tape if (call := self._open.get(exchange)) else ()
        for one in exchange.injections:
            if changes_what_is_said(one) and one not in on_tape:
                redactor = Redactor.of(exchange.request, self._index.normalizer.redact)
                return f"the fault {redactor.url(one.rule)}"
        return None

    def leave(self, exchange: Exchange, entry: IndexedCall | None, cause: str) -> None:
        """Take a call's conversation off the tape, and withdraw the recordings that no longer apply.

        `entry` is the recording that would have answered it.
        """
        departure = self.follow(exchange).departure = self.mark(exchange, entry, cause)
        self.found.append(departure)
        gone = {entry} if entry else set()
        for later in self._index.entries if entry else ():
            if not gone.isdisjoint((later.parent, later.retry_of, later.fetches)):
                gone.add(later)
        self.withdrawn |= dict.fromkeys(gone, departure)
        self._usage.spent |= gone

    def mark(self, exchange: Exchange, entry: IndexedCall | None, cause: str) -> Departure:
        tape, number = (entry.tape.name, entry.call) if entry else (self._index.name, None)
        self.marked.append(departure := Departure(tape, number, cause))
        if self._add_mark:  # dated just before the call, so that a timeline shows it first
            self._add_mark(exchange.tape, departure.as_mark(exchange.started_at - 1e-5))
        return departure

    def not_needed(self) -> set[IndexedCall]:
        """Return the withdrawn recordings, and those of tools that their answers may have run."""
        first = min((entry.number for entry in self.withdrawn), default=None)
        later = (e for e in self._index.entries if first is not None and e.number > first)
        return {*self.withdrawn, *(entry for entry in later if entry.read.callee.tool)}

    def in_step(self, exchange: Exchange, entries: Iterable[IndexedCall]) -> Iterator[IndexedCall]:
        """Return the recordings that are at this call's point of its conversation.

        `--match order` needs this once a conversation has left, as the next recording may then be
        one that nobody will ask for, such as that of a sub-agent which was never started.
        """
        call = self.follow(exchange)
        if call.continues:
            return (one for one in entries if one.parent and one.parent is call.parent_entry)
        key = self._index.reader.read(exchange.request).prompt().history.key
        return (one for one in entries if one.read.prompt().history.key == key)

    def _known(self, exchange: Exchange) -> FollowedCall:
        if exchange not in self._open:
            self._open[exchange] = FollowedCall()
            exchange.cleanups.append(partial(self._open.pop, exchange))
        return self._open[exchange]

    def _ended(self, id: int, exchange: Exchange) -> None:
        reply, status = exchange.reply(), exchange.sent.status if exchange.sent else None
        outcome = exchange.callee.outcome(exchange.verdict, status, reply)
        self._threads.answer(id, reply, outcome, time.time())


def is_changed_alike(recording: Recording, exchange: Exchange) -> bool:
    """Return whether the faults that changed this call changed the recorded one in the same way."""
    recorded = {one.rule for one in recording.injections}
    changes = list(filter(changes_what_is_said, exchange.injections))
    sent = exchange.forwarded.body if exchange.forwarded else None
    if recording.forwarded != sent and any(one.kind == "hold" for one in changes):
        return False  # the rule does not say what a person wrote
    return all(one.rule in recorded for one in changes)
