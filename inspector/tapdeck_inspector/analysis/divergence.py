"""Finds the first call at which two runs differ."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.records import Call, Mark, Turn
from tapdeck.wire.history import meaning
from tapdeck.wire.model import Message, Prompt
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.sameness import lasting_parameters
from tapdeck_inspector.analysis.conversations import Conversation, conversations
from tapdeck_inspector.analysis.diff import Change, message_changes, setup_changes, show
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.analysis.timeline import StepKind, timeline
from tapdeck_inspector.analysis.totals import Totals, total

Reason = Literal["request", "outcome", "answer", "ended"]


class Side(Struct, frozen=True):
    """One of the two runs."""

    totals: Totals
    output: str | None
    """The answer of the last top-level conversation."""
    call: int | None
    """Its first call that differs; None if the runs are the same, or it has no call there."""
    step: int | None
    """That call's number in the tape's timeline."""


class TapeDiff(Struct, frozen=True):
    a: Side
    b: Side
    same_calls: int
    """How many calls agree before the first difference."""
    reason: Reason | None
    """None if the runs are the same. `ended` means that one has a call that the other lacks."""
    changes: list[Change]


class _Divergence(Struct, frozen=True):
    a: ThreadedTurn | None
    b: ThreadedTurn | None
    reason: Reason
    changes: list[Change]


def diff_tapes(
    a: Sequence[Turn], b: Sequence[Turn], marks: tuple[Sequence[Mark], Sequence[Mark]] = ((), ())
) -> TapeDiff:
    """Compare two runs, ignoring ids, timing and the order of concurrent conversations.

    Marks are not compared. They are needed because they take up step numbers in a timeline.
    """
    ours, theirs = conversations(a), conversations(b)
    # A call's place in its own tape orders the divergences, as the two tapes' clocks are unrelated.
    ranks = [{turn.call.id: rank for rank, turn in enumerate(side)} for side in (a, b)]
    agreed: list[int] = []
    divergences: list[tuple[int, _Divergence]] = []
    for one, other in _paired(ours, theirs):
        for x, y in zip_longest(one, other):
            rank = ranks[0][x.call.id] if x else ranks[1][y.call.id]
            if divergence := _compare(x, y):
                divergences.append((rank, divergence))
                break
            agreed.append(rank)
    if not divergences:
        return TapeDiff(_side(a, ours), _side(b, theirs), len(agreed), None, [])
    rank, first = min(divergences, key=lambda entry: (entry[0], entry[1].reason == "ended"))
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
    """Pair conversations: first those with equal last requests, then equal first ones, then the
    rest.
    """
    ours, theirs = list(a), list(b)
    for index in (-1, 0):
        waiting: dict[tuple[str, bytes], list[Conversation]] = {}
        for each in reversed(theirs):
            waiting.setdefault(_pairing_key(each, index), []).append(each)
        unmatched = []
        for each in ours:
            if alike := waiting.get(_pairing_key(each, index)):
                yield each.turns, alike.pop().turns
            else:
                unmatched.append(each)
        left = {each.id for alike in waiting.values() for each in alike}
        ours, theirs = unmatched, [each for each in theirs if each.id in left]
    for one, other in zip_longest(ours, theirs):
        yield one.turns if one else (), other.turns if other else ()


def _pairing_key(conversation: Conversation, index: int) -> tuple[str, bytes]:
    prompt = conversation.turns[index].prompt
    opening = conversation.turns[0].prompt.history.key
    return prompt.instructions, opening + prompt.history.key


def _compare(a: ThreadedTurn | None, b: ThreadedTurn | None) -> _Divergence | None:
    if a is None or b is None:
        before, after = (show(each.reply.message) if each else None for each in (a, b))
        return _Divergence(
            a, b, "ended", [Change("answer", "added" if b else "dropped", "", before, after)]
        )
    one, other = a.prompt, b.prompt
    changes = _setup_changes(one, other)
    if one.history.key != other.history.key:
        shared = one.history.shared(other.history)
        old, new = ([_without_ids(m) for m in p.history.after(shared)] for p in (one, other))
        changes += message_changes(old, new, shared)
    if changes:
        return _Divergence(a, b, "request", changes)
    if (a.call.outcome, a.call.status) != (b.call.outcome, b.call.status):
        ends = _ending(a.call), _ending(b.call)
        return _Divergence(a, b, "outcome", [Change("answer", "changed", "outcome", *ends)])
    said, told = a.reply, b.reply
    if (meaning(said.message), said.refusal) != (meaning(told.message), told.refusal):
        texts = show(said.message) or said.refusal, show(told.message) or told.refusal
        return _Divergence(a, b, "answer", [Change("answer", "changed", "", *texts)])
    return None


def _setup_changes(a: Prompt, b: Prompt) -> list[Change]:
    """Return the differences outside the messages that replay would also refuse to match."""
    b = replace(
        b,
        parameters=lasting_parameters(b),
        # The order of a schema's keys matters to a prompt cache, but not to what is asked.
        tools=a.tools if a.tools == b.tools else b.tools,
        output_schema=a.output_schema if a.output_schema == b.output_schema else b.output_schema,
    )
    return list(setup_changes(replace(a, parameters=lasting_parameters(a)), b))


def _without_ids(message: Message) -> Message:
    """Return a message without the ids and the reasoning, which differ from run to run."""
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
        step = next(s.number for s in steps if s.kind is StepKind.MODEL and s.call == at.call.id)
    return Side(
        total(turn.call for turn in turns),
        outermost[-1].output if outermost else None,
        at.call.id if at else None,
        step,
    )
