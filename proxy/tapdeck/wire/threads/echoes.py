"""Finds the call whose answer a history sends back, even if the history was trimmed or edited.

The copy of an answer in a later request is called its echo. The history is read from its end as far
as the latest echo. Each call that asked what comes before the echo, or gave that answer, is a
candidate, and the candidates are ranked by `_Fit`.
"""

from collections.abc import Iterator
from enum import IntEnum

from tapdeck.wire.history import History
from tapdeck.wire.model import Message, Prompt
from tapdeck.wire.threads.memory import (
    DISTINCTIVE_LENGTH,
    CallIndex,
    KnownCall,
    digest,
    hash_answer,
)


class _Fit(IntEnum):
    """How well a call fits as a parent, best first. One that is open has no child yet."""

    ECHOED_OPEN = 0  # its request and its answer both came back unchanged
    UNANSWERED = 1  # its request came back, and its answer has not ended yet
    ANSWER_LEFT_OUT = 2  # its request came back without its answer
    ECHOED = 3
    TRIMMED_OPEN = 4  # its answer came back after a different past
    ALTERED_OPEN = 5  # its request came back with a different answer
    TRIMMED = 6
    ALTERED = 7


_Candidate = tuple[_Fit, KnownCall, bool]
"""The flag is true if the call's tool calls had other ids than those in the echo."""


def by_history(known: CallIndex, new: KnownCall, prompt: Prompt) -> KnownCall | None:
    """Return the known call that most likely gave the latest answer in a new call's history."""
    best: tuple[tuple[int, ...], KnownCall] | None = None
    for fit, call, other_ids in _candidates(known, new, prompt):
        late = call.ended_at is not None and call.ended_at > new.started_at
        other_agent = call.instructions != new.instructions
        rank = (other_ids, fit, call.retried, not call.ok, other_agent, late)
        if not any(rank):
            return call
        if best is None or rank < best[0]:
            best = rank, call
    return best[1] if best else None


def _candidates(known: CallIndex, new: KnownCall, prompt: Prompt) -> Iterator[_Candidate]:
    """Yield the calls that may have given the history's latest answer."""
    echo: list[Message] = []  # one answer may come back as several messages
    answers_passed = 0
    for prefix in prompt.history.prefixes():
        message, before = prefix.last, prefix.parent
        assert message is not None and before is not None
        if message.role != "assistant":
            for call in known.find(before.key):
                if call.open and call.instructions == new.instructions:
                    yield _Fit.ANSWER_LEFT_OUT, call, False
            continue
        echo.append(message)
        whole = before.last is None or before.last.role != "assistant"
        if before.key in known or (whole and answers_passed < 2):
            found = False
            for candidate in _answerers(known, new, before, echo[::-1]):
                found = True
                yield candidate
            if found:
                return
        if whole:
            echo, answers_passed = [], answers_passed + 1


def _answerers(
    known: CallIndex, new: KnownCall, before: History, echo: list[Message]
) -> Iterator[_Candidate]:
    """Yield the calls whose request was the history `before`, then those that gave the answer."""
    answer_hashes = hash_answer(echo)
    ids = {call.id for message in echo for call in message.tool_calls if call.id}
    conversations = set()
    for call in known.find(before.key):
        conversations.add(call.place.conversation)
        yield _fit(call, answer_hashes), call, _other_ids(call, ids)
    # An agent may drop a request's last message afterwards, if it was a reminder or the first words
    # of the answer. So calls are also indexed by their history without that message.
    goes_on = len(before) + len(echo) < new.length
    for call in known.find(("prefix_key", before.key)):
        if call.open and call.answered != new.answered and not _other_ids(call, ids):
            if _fit(call, answer_hashes) is _Fit.ECHOED_OPEN:
                yield _Fit.TRIMMED_OPEN, call, False
            elif call.prefilled and goes_on:
                yield _Fit.ALTERED_OPEN, call, False
    for call in known.find(("said", answer_hashes[-1:])):
        continues = call.open and call.place.conversation in conversations
        if continues or _trimmed(call, new, ids, before.last, echo):
            yield _Fit.TRIMMED_OPEN if call.open else _Fit.TRIMMED, call, False


def _other_ids(call: KnownCall, ids: set[str]) -> bool:
    return bool(ids and call.call_ids) and ids.isdisjoint(call.call_ids)


def _fit(call: KnownCall, echo: tuple[int, ...]) -> _Fit:
    """Return how well a call fits, given that its request is the history before the echo."""
    if call.ended_at is None and call.open:
        return _Fit.UNANSWERED
    if call.answer_hashes and echo[: len(call.answer_hashes)] == call.answer_hashes:
        return _Fit.ECHOED_OPEN if call.open else _Fit.ECHOED
    return _Fit.ALTERED_OPEN if call.open else _Fit.ALTERED


def _trimmed(
    call: KnownCall, new: KnownCall, ids: set[str], question: Message | None, echo: list[Message]
) -> bool:
    """Return whether the echo is this call's answer, although the history before it differs."""
    if ids and call.call_ids:
        return not ids.isdisjoint(call.call_ids)
    if call.answered == new.answered:
        return False  # its own request had the echo too: it is an example that every call is sent
    same_agent = call.instructions == new.instructions
    long = sum(len(message.text) for message in echo) >= DISTINCTIVE_LENGTH
    if call.last == digest(question):
        return same_agent or long
    acts = any(message.tool_calls for message in echo)
    return call.open and (long or acts or (same_agent and question is None))
