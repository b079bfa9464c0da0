"""Joins a background response and the calls that fetched it into one turn.

The turn has the id and the request of the call that asked, and the answer, the usage and the end of
the fetch that brought the answer. A fetch that failed and brought nothing stays a call of its own.
"""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import asdict, replace

from tapdeck.records import Call, Turn
from tapdeck.text import plural
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads.background import after_fetch, is_final

_USAGE = (
    *("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens"),
    *("cost_usd", "recorded_cost_usd", "unpriced_parts", "refetch"),
)
_ENDING = ("status", "outcome", "finish_reason", "error")


class JoinedTurn(Turn, frozen=True):
    parts: tuple[Turn, ...] = ()
    """The calls as they were recorded: the one that asked, and then its fetches."""


def join_fetches(turns: Iterable[Turn]) -> list[Turn]:
    """Return the turns, with each fetch inside the turn whose answer it fetched."""
    every = list(turns)
    askers = {turn.call.id for turn in every if not isinstance(turn, JoinedTurn)}
    fetches: dict[int | None, list[Turn]] = {}
    for turn in every:
        brought = not turn.call.outcome.failed or is_final(turn.reply) or turn.reply.streamed
        if turn.call.fetch and turn.call.caused_by in askers and brought:
            fetches.setdefault(turn.call.caused_by, []).append(turn)
    inside = {turn.call.id for own in fetches.values() for turn in own}
    return [
        _joined(turn, fetches[turn.call.id]) if turn.call.id in fetches else turn
        for turn in every
        if turn.call.id not in inside
    ]


def fetches_of(turn: Turn) -> tuple[Turn, ...]:
    return turn.parts[1:] if isinstance(turn, JoinedTurn) else ()


def background_note(turn: Turn) -> str | None:
    """Return how the answer was fetched, as in `3 polls (calls 2 to 4)`, or None if it was not."""
    fetches = [part.call for part in fetches_of(turn)]
    if not fetches:
        return "in the background, not fetched" if turn.reply.pending else None
    kinds = [_kind(call) for call in fetches]
    counts = ", ".join(plural(kinds.count(kind), kind) for kind in dict.fromkeys(kinds))
    first, last = fetches[0].id, fetches[-1].id
    calls = f"call {first}" if first == last else f"calls {first} to {last}"
    return f"fetched by id: {counts} ({calls})"


def _kind(call: Call) -> str:
    if call.fetch and call.fetch.cancels:
        return "cancellation"
    return "resumed stream" if call.stream else "poll"


def _joined(asker: Turn, fetches: list[Turn]) -> JoinedTurn:
    parts = (asker, *sorted(fetches, key=lambda turn: turn.call.id))
    reply, last = asker.reply, asker.call
    for fetch in parts[1:]:
        if fetch.call.outcome is Outcome.IN_FLIGHT and not is_final(reply):
            last = fetch.call
        elif (later := after_fetch(reply, fetch.reply)) is not reply:
            reply, last = later, fetch.call
    counted = next((part.call for part in reversed(parts) if not part.call.refetch), asker.call)
    began, last_began = (datetime.fromisoformat(call.started_at) for call in (asker.call, last))
    waited_ms = (last_began - began).total_seconds() * 1000
    injections = tuple(one for part in parts for one in part.call.injections)
    call = replace(
        asker.call,
        **{name: getattr(counted, name) for name in _USAGE},
        **{name: getattr(last, name) for name in _ENDING},
        duration_ms=None if last.duration_ms is None else round(waited_ms + last.duration_ms, 3),
        injections=injections,
        faults=tuple(one.rule for one in injections),
    )
    return JoinedTurn(**asdict(replace(asker, call=call, reply=reply)), parts=parts)
