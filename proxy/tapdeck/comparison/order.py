"""Finds the calls that two runs make in another order.

A replay serves requests in any order, so pairing alone would call "check, then refund" the same as
"refund, then check". But the order of concurrent work is chance. So a conversation is left out if
any of its calls overlapped another call, in either run. So are the tools that one answer asked for
together, since quick ones may not overlap even when they are started at once.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from tapdeck.records import Recording
from tapdeck.sources.tape.index import IndexedCall

Span = tuple[float, float] | None
"""When a call began and ended. None for housekeeping, which has no place in the order."""


class Places(NamedTuple):
    """A call's place in each run, from 0."""

    earlier: int
    later: int


def span_of(recording: Recording) -> Span:
    """A call ends with its last chunk, as a client may go on before the connection is done."""
    if (tool := recording.callee.tool) and not tool.call:
        return None
    timing = recording.response.timing if recording.response else ()
    microseconds = timing[-1][0] if timing else recording.duration_us or 0
    return recording.started_at, recording.started_at + microseconds / 1e6


def swapped(
    partners: Mapping[int, IndexedCall], earlier: Sequence[Span], later: Sequence[Span]
) -> list[tuple[Places, Places]]:
    """Return each two calls that follow one another in the later run, and were once the other way.

    `partners` gives the earlier run's call for a place in the later run.
    """
    first_calls: dict[IndexedCall, IndexedCall] = {}
    for entry in sorted(partners.values(), key=lambda one: one.number):
        first_calls[entry] = first_calls.get(entry.parent, entry.parent) if entry.parent else entry
    calls = [
        (Places(entry.number - 1, place), first_calls[entry])
        for place, entry in sorted(partners.items())
    ]
    then, now = _overlapping(earlier), _overlapping(later)
    concurrent = {first for call, first in calls if call.earlier in then or call.later in now}
    alone = (call for call, first in calls if first not in concurrent)
    return [(one, other) for one, other in pairwise(alone) if one.earlier > other.earlier]


def _overlapping(spans: Sequence[Span]) -> set[int]:
    """Return the places of the calls that were under way together with another."""
    found: set[int] = set()
    last_to_end, last_end = 0, -1.0
    for (start, end), place in sorted((span, place) for place, span in enumerate(spans) if span):
        if start < last_end:
            found |= {last_to_end, place}
        if end > last_end:
            last_to_end, last_end = place, end
    return found
