"""Decides which step of the clean run each request of a cell stands for.

A cell runs offline, so every answer must come from the tape. But after a fault, a good agent often
sends requests that were never recorded. `follow` sorts each request into one of four kinds:

    RECORDED  Replay matches it.                         It gets its recorded answer.
    RESTATED  It has a step's messages, in another form. It gets that step's answer.
    REPAIR    It tells the model about the failure.      It gets the failed step's answer, or the
                                                         first one's if it starts the task afresh.
    MOVED_ON  It is anything else.                       It gets the nearest unused answer.

Suppose that the clean run has two steps, and the fault breaks the arguments in the first answer:

    request                                        kind      step  answer
    user: Where is A-1?                            RECORDED  1     get_order({"id": "A-
    ... the broken call, tool: Error: bad JSON     REPAIR    1     get_order({"id": "A-1"})
    ... the good call, tool: shipped               RESTATED  2     It has shipped.

The third request still has the two messages of the repair in its history. With those taken out, it
has the messages of step 2. Had the second request ended in `tool: []`, it would not have mentioned
the failure: it would be MOVED_ON, and step 1 would stay unanswered. grading.py turns the list of
`ObservedCall`s into a verdict. This is about calls to the model: tool_calls.py follows the tools.
"""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from enum import Enum, auto

from msgspec import Struct

from tapdeck.pipeline import Exchange
from tapdeck.sources.tape.index import IndexedCall
from tapdeck.sources.tape.matching import Matcher
from tapdeck.sources.tape.misses import nearest
from tapdeck.wire.history import History
from tapdeck.wire.model import Message, Prompt, Reply
from tapdeck_inspector.analysis.additions import continuation
from tapdeck_inspector.diagnosis.results import ResultKind, assess
from tapdeck_inspector.drill.steps import CleanStep

_COMPLAINT = re.compile(
    r"error|exception|invalid|not (?:a )?valid|malformed|unknown (?:tool|function)|no such tool|"
    r"pars(?:e|ing)|unterminated|expect(?:ed|ing)|incomplete|truncated|cut off|try again|json",
    re.IGNORECASE,
)
_NO_FAILURE = re.compile(
    r"""["']?\b(?:is_?|has_?)?(?:error|exception|failure|failed|problem)s?["']?\s*[:=]\s*"""
    r"(?:null|none|false|0|\[\]|\{\})(?=\s*(?:[,})]|$))"
    r"|\b(?:no|0|without(?: any?)?) (?:error|exception|failure|failed|problem)s?\b(?! ?\w)",
    re.IGNORECASE | re.MULTILINE,
)
_GO_ON = re.compile(r"\bcontinue\b|left off|\bresume\b", re.IGNORECASE)
_COMPARED = 400
"""Characters from each end of a text. Comparing takes time that is quadratic in the length."""
_SIMILAR = 0.8


class RequestKind(Enum):
    RECORDED = auto()
    """The request is on the tape."""
    RESTATED = auto()
    """It has a step's messages, but differs in streaming, the model or the like."""
    REPAIR = auto()
    """It tells the model about the damaged answer, or asks for it again in other words."""
    MOVED_ON = auto()
    """It is something else, and gets the nearest answer that is left, if any is."""


class CellRequest:
    """A request in a cell, as replay sees it: without what is ignored or masked."""

    def __init__(self, exchange: Exchange, matcher: Matcher) -> None:
        self.request, self.at, self._matcher = exchange.request, exchange.started_at, matcher
        self.prompt = matcher.index.reader.read(exchange.request).prompt()

    def restates(self, step: CleanStep, history: History) -> bool:
        return self._matcher.has_messages_of(step.entry, history, self.at)

    def nearest(self, steps: Sequence[CleanStep]) -> CleanStep | None:
        by_entry: dict[IndexedCall | None, CleanStep] = {step.entry: step for step in steps}
        entries = [step.entry for step in steps]
        return by_entry.get(nearest(self._matcher.index, self.request, entries))


class ObservedCall(Struct, frozen=True, eq=False):
    """A call in a cell: the step that it stands for and, once that is known, how it went."""

    asked: CellRequest
    kind: RequestKind
    step: CleanStep | None
    plain_history: History | None = None
    """The request's history without the messages that repairs added."""
    received_text: str = ""
    """The start of the step's text, if the agent has that and asks only for the rest."""
    response_id: str | None = None
    """The id of the answer, where that is not the recording's."""
    delivered: bool = False
    """The step's answer has reached the agent undamaged, or is on its way."""
    fault_kind: str | None = None
    """The kind of fault that fired on it."""
    got: Reply = Reply()
    """What the agent got, if the fault fired."""

    @property
    def asks_for_empty_rest(self) -> bool:
        """It asks for the rest of an answer of which the agent already has every word."""
        if self.step is None or not self.received_text:
            return False
        said = self.step.reply.message
        return self.received_text == said.text and not said.tool_calls

    @property
    def is_off_tape(self) -> bool:
        """The tape has no answer left for it."""
        return self.step is None and self.kind is RequestKind.MOVED_ON

    def continued_by(self, later: Prompt) -> list[Message]:
        """Return what a later request appends to this one; nothing if it does not continue it."""
        return continuation(self.asked.prompt, self.got, later)


def last_unrecovered_call(calls: Sequence[ObservedCall]) -> ObservedCall | None:
    """Return the newest faulted call that the agent has not retried successfully, or None.

    If call 2 is dropped and the agent moves on to call 3, this returns call 2.
    """
    answered: set[CleanStep | None] = {None}
    for call in reversed(calls):
        if call.delivered:
            answered.add(call.step)
        elif call.fault_kind and call.step not in answered:
            return call
    return None


def matches_tape_in_order(calls: Sequence[ObservedCall]) -> bool:
    """Return whether every request was a recorded one, and they came in the recorded order."""
    numbers = [call.step.number for call in calls if call.step]
    return numbers == sorted(numbers) and all(call.kind is RequestKind.RECORDED for call in calls)


def follow(
    asked: CellRequest,
    matches: Sequence[CleanStep] | None,
    steps: Sequence[CleanStep],
    past: Sequence[ObservedCall],
) -> ObservedCall:
    """Decide which step a request stands for, given the cell's `past` calls.

    `matches` are the steps that replay matches it to, or None if it is not on the tape.
    """
    answered = {call.step for call in past if call.delivered}
    if matches is not None:
        left = [step for step in matches if step not in answered] or matches[-1:]
        return ObservedCall(asked, RequestKind.RECORDED, left[0] if left else None)
    prompt, history = asked.prompt, _without_repairs(asked.prompt.history, past)
    left = [step for step in steps if step not in answered and _can_answer(step, asked)]
    failure = last_unrecovered_call(past)
    others = [step for step in left if not failure or step is not failure.step]
    if cut := _wanted_in_full(prompt, past, others):
        return _repair(asked, cut, [], len(past))
    since_failure = past[past.index(failure) + 1 :] if failure else ()
    if any(call.kind is RequestKind.MOVED_ON for call in since_failure):
        failure, left = None, others  # it has moved on, so this cannot be a repair
    if failure and (added := failure.continued_by(prompt)):
        if _is_repair(failure, added, others):
            return _repair(asked, failure, added, len(past))
        return ObservedCall(asked, RequestKind.MOVED_ON, asked.nearest(others))
    previous = _recorded_id(prompt.previous_response_id, past)
    same = [
        s
        for s in steps
        if history and s.previous_response_id == previous and asked.restates(s, history)
    ]
    if step := asked.nearest([step for step in same if step not in answered] or same):
        return ObservedCall(asked, RequestKind.RESTATED, step, history)
    if failure and (earlier := _started_afresh(asked, failure, past)):
        return _repair(asked, earlier, [], len(past))
    step = asked.nearest(left)
    if failure and step is failure.step:
        return _repair(asked, failure, [], len(past))
    return ObservedCall(asked, RequestKind.MOVED_ON, step)


def _started_afresh(
    asked: CellRequest, failure: ObservedCall, past: Sequence[ObservedCall]
) -> ObservedCall | None:
    """Return the earlier call that this request makes again in other words, such as "Try again".

    Such a request lacks the tools' results that the failed one had. A real model would ask for the
    tools again, so the failed call's answer would hide that they run twice.
    """
    history = asked.prompt.history
    results = [one.text for one in failure.asked.prompt.history if one.role == "tool"]
    if not results or any(one.role == "tool" for one in history):
        return None
    if any(result and result in one.text for result in results for one in history):
        return None
    firsts = {
        call.step: call
        for call in past
        if call.delivered
        and call.step
        and call.step.reply.message.tool_calls
        and not any(one.role == "tool" for one in call.asked.prompt.history)
    }
    step = asked.nearest(list(firsts))
    return firsts[step] if step else None


def _wanted_in_full(
    prompt: Prompt, past: Sequence[ObservedCall], others: Sequence[CleanStep]
) -> ObservedCall | None:
    """Return the faulted call, if the agent got an empty rest of its answer and now asks again.

    A stream that breaks after its last word leaves no rest. Claude Code does not accept that.
    """
    if not (past and past[-1].asks_for_empty_rest):
        return None
    cut = next(call for call in reversed(past) if call.fault_kind and call.step is past[-1].step)
    newest = cut.continued_by(prompt)[-1:]
    return cut if newest and _is_repair(cut, newest, others) else None


def _recorded_id(response_id: str | None, past: Sequence[ObservedCall]) -> str | None:
    renamed = {one.response_id: one.step.reply.response_id for one in past if one.step}
    return response_id and renamed.get(response_id, response_id)


def _without_repairs(history: History, past: Sequence[ObservedCall]) -> History:
    repairs = {
        call.asked.prompt.history.key: call.plain_history
        for call in past
        if call.kind is RequestKind.REPAIR and call.plain_history is not None
    }
    for prefix in history.prefixes() if repairs else ():
        if prefix.key in repairs:
            return repairs[prefix.key].extend(history.after(len(prefix)))
    return history


def _is_repair(failure: ObservedCall, added: list[Message], others: Sequence[CleanStep]) -> bool:
    """Return whether the messages are about the damaged answer, and not the clean run's next ones."""
    assert failure.step is not None
    told = [message for message in added if message.role != "assistant"]
    if not told or failure.fault_kind == "repeat_tool_call":
        return True
    whole, part = failure.step.reply.message.text, failure.got.message.text
    due = [
        text.replace(whole, part) if whole else text for step in others for text in step.new_texts
    ]
    return any(
        (message.role != "tool" or _complains(message))
        and not any(similarity(message.text, text) > _SIMILAR for text in due)
        for message in told
    )


def _complains(result: Message) -> bool:
    kind, _ = assess(result)
    text = without_denied_failures(result.text[:_COMPARED])
    return kind is ResultKind.ERROR or bool(_COMPLAINT.search(text))


def without_denied_failures(text: str) -> str:
    """Remove the words that name a failure only to deny it, as in `"error": null` or `no errors`."""
    return _NO_FAILURE.sub("", text)


def _repair(
    asked: CellRequest, failure: ObservedCall, added: list[Message], serial: int
) -> ObservedCall:
    assert failure.step is not None
    reply, part = failure.step.reply, failure.got.message.text
    history = (
        failure.asked.prompt.history if failure.plain_history is None else failure.plain_history
    )
    told = " ".join(message.text for message in added if message.role != "assistant")
    prefilled = not told and asked.prompt.instructions == failure.asked.prompt.instructions
    wants_rest = (
        added and (prefilled or _GO_ON.search(told)) and reply.message.text.startswith(part)
    )
    received_text = part if wants_rest else ""
    if received_text:
        history = history.extend([Message("assistant", received_text)])
    # Frameworks treat a repeated id as the same answer, so this one needs a new id.
    response_id = f"{reply.response_id or 'drill'}{serial}"
    return ObservedCall(
        asked, RequestKind.REPAIR, failure.step, history, received_text, response_id
    )


def _can_answer(step: CleanStep, asked: CellRequest) -> bool:
    """Return whether the step could answer the request: both have messages, or the same route."""
    if step.history_key and asked.prompt.history:
        return True
    return step.entry.title == f"{asked.request.method} {asked.request.path}"


def similarity(one: str, other: str) -> float:
    """Return how alike two texts are, word by word, from 0 to 1."""
    first, second = [
        (t if len(t) <= 2 * _COMPARED else f"{t[:_COMPARED]} {t[-_COMPARED:]}").split()
        for t in (one, other)
    ]
    return SequenceMatcher(None, first, second, autojunk=False).ratio()
