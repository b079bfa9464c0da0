"""Decides which recording answers each run of a tool in a cell.

A replay gives each recording once. In a cell, an agent that retries or starts afresh asks again, and
must get the same answer again, or the drill could not see what it does next. So each request gets
the first recording that fits it and has not been delivered, and otherwise the last that fits.

Suppose that the clean run polled twice, and the agent starts afresh after the first poll:

    request       recording
    model         1
    status()      2  pending
    model         1           This answer was delivered before, so all after it are free again.
    status()      2  pending
    status()      3  done
"""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from tapdeck.pipeline import Exchange
from tapdeck.sources.tape.index import IndexedCall
from tapdeck.sources.tape.matching import Ambiguous, Match, Matcher
from tapdeck.wire.http import Ending
from tapdeck.wire.model import Reply
from tapdeck.wire.tools import ToolRequest


class ObservedRun(Struct, frozen=True, eq=False):
    """A request to a tool or its server in a cell, and how it went."""

    tool: ToolRequest
    entry: IndexedCall | None
    """The recording that it stands for. Housekeeping has none, and a live tool may have none."""
    delivered: bool
    """The answer has reached the agent undamaged, or is on its way."""
    faulted: bool
    got: Reply = Reply()
    """What the agent got, if the fault fired."""
    failed_openly: bool = False
    """The fault gave the agent an error or no answer, and not a wrong answer that looks whole."""

    def repeats(self, other: "ObservedRun") -> bool:
        return (self.entry, self.tool.title) == (other.entry, other.tool.title)


def unrecovered_run(runs: list[ObservedRun]) -> ObservedRun | None:
    """Return the first run that a fault spoiled, and that no later attempt made up for."""
    for place, run in enumerate(runs):
        if not any(later.delivered and later.repeats(run) for later in runs[place:]):
            return run
    return None


class ToolCalls:
    """Follows the requests to tools in one cell, whose fault has the text `rule`."""

    def __init__(self, matcher: Matcher, rule: str) -> None:
        self._matcher, self._rule = matcher, rule
        self._matches: dict[Exchange, Match | None] = {}
        self._taken: dict[IndexedCall, Exchange] = {}

    def follow(self, exchange: Exchange) -> None:
        assert exchange.tool is not None
        match = self._matches[exchange] = self.find(exchange) if exchange.tool.call else None
        if match:
            self._taken[match.entry] = exchange

    def match_of(self, exchange: Exchange) -> Match | None:
        return self._matches.get(exchange)

    def rewind(self, number: int) -> None:
        """Free the recordings after this call of the tape, to which the agent has gone back."""
        self._taken = {entry: by for entry, by in self._taken.items() if entry.number < number}

    def find(self, exchange: Exchange) -> Match | None:
        matcher, request, at = self._matcher, exchange.request, exchange.started_at
        with suppress(Ambiguous):
            if match := matcher.find(request, at, self._free) or matcher.find(
                request, at, reversed
            ):
                return match
        # A second attempt may bind other values than the first, such as a fresh id.
        fitting = matcher.fitting(request, at)
        return matcher.force(fitting[0], request, at) if len(fitting) == 1 else None

    def runs(self) -> list[ObservedRun]:
        return list(map(self._observe, self._matches))

    def _free(self, entries: list[IndexedCall]) -> Iterator[IndexedCall]:
        for entry in entries:
            if entry not in self._taken or not self._observe(self._taken[entry]).delivered:
                yield entry

    def _observe(self, exchange: Exchange) -> ObservedRun:
        assert exchange.tool is not None
        entry = match.entry if (match := self._matches[exchange]) else None
        injections = [one for one in exchange.injections if one.rule == self._rule]
        if not injections:
            return ObservedRun(exchange.tool, entry, delivered=True, faulted=False)
        # A call that a fault is still holding up may yet be given up on.
        whole, got = exchange.ending is Ending.COMPLETE, exchange.reply()
        delivered = whole and not any(one.spoils for one in injections)
        failed_openly = not whole or got.failure is not None
        return ObservedRun(exchange.tool, entry, delivered, True, got, failed_openly)
