"""Charges each call's input tokens, and their cost, to the pieces that the call carried.

A call is noted once, on the last link of each of its chains. One pass from the newest link to the
oldest then hands the notes down, so the time does not depend on how often a piece was carried.

A cache holds the start of a prompt, so the price changes along a chain. Each change is noted as a
difference on the link where it falls, and is handed down in the same way.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tapdeck_inspector.analysis.context.bills import Bill
from tapdeck_inspector.analysis.context.chain import Link
from tapdeck_inspector.analysis.context.windows import Window


@dataclass(slots=True)
class _Notes:
    """Sums over the calls that carried a link. `scale` and `rate` are for each token of its size."""

    calls: int = 0
    unmetered: int = 0
    priced: int = 0
    scale: float = 0
    rate: float = 0


def charge(links: Sequence[Link], windows: Iterable[Window], bills: Mapping[int, Bill]) -> None:
    """`links` has each link after its parent. `bills` has the priced calls, by id."""
    notes: defaultdict[Link | None, _Notes] = defaultdict(_Notes)
    for window in windows:
        reported, bill = window.call.input_tokens, bills.get(window.call.id)
        scale, start = (reported or 0) / window.size(), 0.0
        for chain in window.chains:
            own = notes[chain]
            own.calls += 1
            own.unmetered += not reported
            own.scale += scale
            if bill:
                own.priced += 1
                own.rate += bill.uncached.rate * scale
                for edge, step in _changes_of_rate(bill):
                    _charge_start(notes, chain, edge / scale - start, step * scale)
            start += chain.size()
    for link in reversed(links):
        own, parent, piece = notes[link], notes[link.parent], link.piece
        assert piece
        piece.calls += own.calls
        piece.unmetered_calls += own.unmetered
        piece.priced_calls += own.priced
        piece.carried += own.scale * (piece.size or 0)
        piece.cost += own.rate * (piece.size or 0)
        parent.calls += own.calls
        parent.unmetered += own.unmetered
        parent.priced += own.priced
        parent.scale += own.scale
        parent.rate += own.rate


def _changes_of_rate(bill: Bill) -> list[tuple[int, float]]:
    """Return where a band ends, and by how much the rate before that differs from the one after."""
    cached, written, uncached = bill.cached, bill.written, bill.uncached
    return [
        (cached.tokens, cached.rate - written.rate),
        (cached.tokens + written.tokens, written.rate - uncached.rate),
    ]


def _charge_start(
    notes: defaultdict[Link | None, _Notes], chain: Link, length: float, rate: float
) -> None:
    """Add `rate` to the price of the first `length` tokens of a chain."""
    if length >= chain.size():
        notes[chain].rate += rate
    elif length > 0:
        split = chain.first(lambda link: link.size() > length)
        assert split.parent
        assert split.piece
        notes[split.parent].rate += rate
        split.piece.cost += rate * (length - split.parent.size())
