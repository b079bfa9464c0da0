"""Finds the calls that paid in full for input that an earlier call had sent, and says why."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tapdeck.sources import is_mock
from tapdeck.text import excerpt, plural
from tapdeck.wire.http import Request
from tapdeck.wire.tokens import CACHEABLE_TOKENS
from tapdeck_inspector.analysis.context.bills import Bill
from tapdeck_inspector.analysis.context.report import Waste
from tapdeck_inspector.analysis.context.windows import Window
from tapdeck_inspector.analysis.diff import Change, diff_calls
from tapdeck_inspector.analysis.totals import sum_costs

RequestOf = Callable[[int], Request]
"""Reads a call's whole request, given its id."""

_MOST_READ_WHOLE = 20
"""For how many misses the whole requests are compared, which takes as long as they are."""
_LIFETIME, _LONG_LIFETIME = 300, 3600
"""Seconds for which a cache is kept: as a rule, and where a write was billed for an hour."""

_CAUSES = {
    "model": ("the model changed", "Keep one model for a conversation, as each has its own cache."),
    "tool": (
        "the tools changed",
        "Send the same tools in the same order on every call, and defer those that come later.",
    ),
    "output_schema": ("the output schema changed", "Keep one output schema for a conversation."),
    "instructions": (
        "the instructions changed",
        "Move what changes, such as the time, from the instructions to the last message.",
    ),
    "parameter": ("a parameter changed", "Keep this parameter the same for a whole conversation."),
    "message": (
        "an earlier message changed",
        "Only append to the history. If you must trim it, do so seldom and in large steps.",
    ),
    "attachment": (
        "an earlier attachment changed",
        "Leave old images and files as they are, or clear them seldom and many at a time.",
    ),
    "cache_marks": ("the cache marks were taken away", "Keep the marks on every call."),
    "expired": (
        "it had expired since the call before",
        "Ask the provider to keep the cache longer, or shorten the wait.",
    ),
    "not_cached": (
        "nothing in the conversation was read from a cache or written to one",
        "Turn on prompt caching. Some APIs cache only what a request marks, as with cache_control.",
    ),
    "unknown": (
        "no change was found in the start of the request",
        "Put a cache mark on the last message, or set a cache key, if the API has either.",
    ),
}


class _Miss(NamedTuple):
    call: int
    tokens: int
    cost: float | None
    change: Change | None
    reported: bool


def cache_misses(
    windows: Sequence[Window], bills: Mapping[int, Bill], request_of: RequestOf | None
) -> Iterator[Waste]:
    """Yield an entry for each cause. `windows` are those of the counted calls, in order."""
    caching = {
        window.call.conversation
        for window in windows
        if window.call.cached_tokens or window.turn.reply.usage.cache_write_tokens
    }
    lasting = {w.call.conversation for w in windows if w.turn.reply.usage.cache_write_1h_tokens}
    found: defaultdict[tuple[str, str], list[_Miss]] = defaultdict(list)
    read_whole = 0
    for window in windows:
        call, before = window.call, window.last_metered
        if before is None or not call.input_tokens:
            continue
        missed = _sent_before(window, before) - (call.cached_tokens or 0)
        if missed < CACHEABLE_TOKENS:
            continue
        cost = _overpaid(bills[call.id], missed) if call.id in bills else None
        if cost is not None and cost <= 0 and bills[call.id].cost:
            continue  # this model has no lower price for cached input
        # Gemini leaves the count out where it is 0, and the mock model has no cache to miss.
        counted = call.cached_tokens is not None and not is_mock(call)
        reported = counted or call.conversation in caching
        lifetime = _LONG_LIFETIME if call.conversation in lasting else _LIFETIME
        change = diff_calls(before.as_sent, window.as_sent).cache_break
        unexplained = change is None and call.conversation in caching
        if unexplained and request_of and read_whole < _MOST_READ_WHOLE:
            read_whole += 1
            requests = request_of(before.call.id), request_of(call.id)
            change = diff_calls(before.turn.turn, window.turn.turn, requests).cache_break
        cause: tuple[str, str]
        if change:
            cause = change.part, change.name if change.part == "parameter" else ""
        elif not reported:
            continue  # nothing shows that there was a miss
        elif call.conversation not in caching:
            cause = "not_cached", ""
        elif window.turn.started_at - before.turn.started_at > lifetime:
            cause = "expired", ""
        else:
            cause = "unknown", ""
        found[cause].append(_Miss(call.id, missed, cost, change, reported))
    for (kind, _), misses in found.items():
        yield _entry(kind, misses)


def _sent_before(window: Window, before: Window) -> int:
    """Return how many of a call's tokens a cache could have held, had nothing been edited."""
    reported, new = window.call.input_tokens or 0, window.hosted.size()
    for link, piece in window.messages.backwards():
        if before.messages.includes(link):
            break
        if piece.call > before.call.id:
            new += piece.size or 0
    earlier = (before.call.input_tokens or 0) * (1 - before.hosted.size() / before.size())
    return round(min(earlier, reported * (1 - new / window.size())))


def _overpaid(bill: Bill, missed: int) -> float:
    """The missed tokens come right after the cached ones, so they were the first to be written."""
    written = min(missed, bill.written.tokens)
    paid = written * bill.written.rate + (missed - written) * bill.uncached.rate
    return paid - missed * bill.cached.rate


def _entry(cause: str, misses: Sequence[_Miss]) -> Waste:
    why, fix = _CAUSES.get(cause, _CAUSES["message"])
    missed = "missed" if all(miss.reported for miss in misses) else "would miss"
    detail = f" ({_describe(misses[0].change)})" if misses[0].change else ""
    return Waste(
        "cache_miss",
        f"{plural(len(misses), 'call')} {missed} the cache: {why}{detail}.",
        fix,
        sum(miss.tokens for miss in misses),
        sum_costs(miss.cost for miss in misses),
        [miss.call for miss in misses],
        cause=cause,
    )


def _describe(change: Change) -> str:
    if change.part == "message":
        return f"message {change.index} was {change.change}"
    if change.part == "attachment":
        return f"in message {change.index}"
    if change.part in ("tool", "parameter"):
        return f"{change.name} was {change.change}" if change.name else "their order"
    if change.after is None:
        return "now left out"
    return f'now "{excerpt(change.after, 40, change.offset)}"'
