"""Finds the step at which two runs part ways."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Literal

from msgspec import Struct

from tapdeck.records import Call, Mark, Turn
from tapdeck.wire.history import meaning
from tapdeck.wire.model import Message
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.conversations import Conversation, conversations
from tapdeck_inspector.analysis.diff import Change, message_changes, setup_changes, show
from tapdeck_inspector.analysis.timeline import Kind, timeline
from tapdeck_inspector.analysis.totals import Totals, total
from tapdeck_inspector.analysis.turns import ThreadedTurn

_PER_RUN = {"prompt_cache_key", "metadata", "user", "safety_identifier"}
"""Parameters that clients fill with a fresh id on each run."""

Reason = Literal["request", "outcome", "answer", "ended"]


class Side(Struct, frozen=True):
    totals: Totals
    output: str | None
    """That of the last conversation that nothing else started."""
    call: int | None
    """Where it parts from the other; None if it never does, or has no call there."""
    step: int | None
    """That call's number in the tape's timeline."""


class TapeDiff(Struct, frozen=True):
    a: Side
    b: Side
    same_calls: int
    """How many calls agree before the runs part."""
    reason: Reason | None
    """None if the runs are the same. `ended` means that one has a call that the other lacks."""
    changes: list[Change]


class _Parting(Struct, frozen=True):
    a: ThreadedTurn | None
    b: ThreadedTurn | None
    reason: Reason
    changes: list[Change]


def diff_tapes(
    a: Sequence[Turn], b: Sequence[Turn], marks: tuple[Sequence[Mark], Sequence[Mark]] = ((), ())
) -> TapeDiff:
    """Compares by meaning: ids, timing and the order of concurrent conversations do not count.

    The marks of the two tapes are not compared, but they take up numbers in a timeline.
    """
    ours, theirs = conversations(a), conversations(b)
    # A call's place in its own tape orders the partings, as the two tapes' clocks are unrelated.
    ranks = [{turn.call.id: rank for rank, turn in enumerate(side)} for side in (a, b)]
    agreed: list[int] = []
    partings: list[tuple[int, _Parting]] = []
    for one, other in _paired(ours, theirs):
        for x, y in zip_longest(one, other):
            rank = ranks[0][x.call.id] if x else ranks[1][y.call.id]
            if parting := _compare(x, y):
                partings.append((rank, parting))
                break
            agreed.append(rank)
    if not partings:
        return TapeDiff(_side(a, ours), _side(b, theirs), len(agreed), None, [])
    rank, first = min(partings, key=lambda entry: (entry[0], entry[1].reason == "ended"))
    return TapeDiff(
        _side(a, ours, first.a, marks[0]),
        _side(b, theirs, first.b, marks[1]),
        sum(each < rank for each in agreed),
        first.reason,
        first.changes,
    )


def _paired(
    a: Sequence[Conversation], b: Sequence[Conversation]
) -> Iterator[tuple[Sequence[ThreadedTurn], Sequence[ThreadedTurn]]]:
    """Conversations side by side: those that go alike, those that begin alike, then the rest."""
    ours, theirs = list(a), list(b)
    for index in (-1, 0):
        waiting: dict[tuple[str, bytes], list[Conversation]] = {}
        for each in reversed(theirs):
            waiting.setdefault(_asked(each, index), []).append(each)
        unmatched = []
        for each in ours:
            if alike := waiting.get(_asked(each, index)):
                yield each.turns, alike.pop().turns
            else:
                unmatched.append(each)
        left = {each.id for alike in waiting.values() for each in alike}
        ours, theirs = unmatched, [each for each in theirs if each.id in left]
    for one, other in zip_longest(ours, theirs):
        yield one.turns if one else (), other.turns if other else ()


def _asked(conversation: Conversation, index: int) -> tuple[str, bytes]:
    prompt = conversation.turns[index].turn.prompt
    opening = conversation.turns[0].turn.prompt.history.key
    return prompt.instructions, opening + prompt.history.key


def _compare(a: ThreadedTurn | None, b: ThreadedTurn | None) -> _Parting | None:
    if a is None or b is None:
        before, after = (show(each.turn.reply.message) if each else None for each in (a, b))
        return _Parting(
            a, b, "ended", [Change("answer", "added" if b else "dropped", "", before, after)]
        )
    one, other = a.turn.prompt, b.turn.prompt
    changes = [
        c for c in setup_changes(one, other) if c.part != "parameter" or c.name not in _PER_RUN
    ]
    if one.history.key != other.history.key:
        shared = one.history.shared(other.history)
        old, new = ([_bare(m) for m in p.history.after(shared)] for p in (one, other))
        changes += message_changes(old, new, shared)
    if changes:
        return _Parting(a, b, "request", changes)
    if (a.call.outcome, a.call.status) != (b.call.outcome, b.call.status):
        ends = _ending(a.call), _ending(b.call)
        return _Parting(a, b, "outcome", [Change("answer", "changed", "outcome", *ends)])
    said, told = a.turn.reply, b.turn.reply
    if (meaning(said.message), said.refusal) != (meaning(told.message), told.refusal):
        texts = show(said.message) or said.refusal, show(told.message) or told.refusal
        return _Parting(a, b, "answer", [Change("answer", "changed", "", *texts)])
    return None


def _bare(message: Message) -> Message:
    """A message without the ids and the reasoning that differ from run to run."""
    return Message(message.role, show(message))


def _ending(call: Call) -> str:
    what = f"HTTP {call.status}" if call.outcome is Outcome.HTTP_ERROR else str(call.outcome)
    injected = f" (injected: {', '.join(call.faults)})" if call.faults else ""
    return what + injected + (f": {call.error}" if call.error else "")


def _side(
    turns: Sequence[Turn],
    found: Sequence[Conversation],
    at: ThreadedTurn | None = None,
    marks: Sequence[Mark] = (),
) -> Side:
    outermost = [each for each in found if each.caller is None]
    step = None
    if at:
        steps = timeline(turns, marks).steps
        step = next(s.number for s in steps if s.kind is Kind.MODEL and s.call == at.call.id)
    return Side(
        total(turn.call for turn in turns),
        outermost[-1].output if outermost else None,
        at.call.id if at else None,
        step,
    )
