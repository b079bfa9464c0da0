"""Follows an agent through a cell: which step of the clean run each request stands for.

After a fault, an agent may send requests that the tape has never seen. Asking again in another
way, or telling the model what went wrong, gets the spoiled step's answer. Anything else means that
the agent went on without it.
"""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from enum import Enum, auto
from functools import cached_property

from msgspec import Struct

from tapdeck.sources.tape.index import fingerprint
from tapdeck.wire.apis import Dialect
from tapdeck.wire.history import History
from tapdeck.wire.http import Request
from tapdeck.wire.model import Message, Prompt, Reply
from tapdeck.wire.sameness import NormalizedRequest
from tapdeck_inspector.diagnosis.results import Yield, assess
from tapdeck_inspector.drill.steps import Step, masked_prompt, news

_COMPLAINT = re.compile(
    r"error|exception|invalid|not (?:a )?valid|malformed|unknown (?:tool|function)|no such tool|"
    r"pars(?:e|ing)|unterminated|expect(?:ed|ing)|incomplete|truncated|cut off|try again|json",
    re.IGNORECASE,
)
_GO_ON = re.compile(r"\bcontinue\b|left off|\bresume\b", re.IGNORECASE)
_COMPARED = 400
"""Characters from each end of a text. Comparing takes time that is quadratic in the length."""
_ALIKE = 0.8


class Move(Enum):
    RECORDED = auto()
    """The request is on the tape."""
    RESTATED = auto()
    """It has a step's messages, but differs in streaming, the model or the like."""
    REPAIR = auto()
    """It tells the model about the spoiled answer, or asks for it again in other words."""
    ONWARD = auto()
    """It is something else, and gets the nearest answer that is left, if any is."""


class Asked:
    """A request. It is parsed only if it is struck by the fault or is not on the tape."""

    def __init__(
        self, dialect: Dialect | None, request: Request, meaning: NormalizedRequest
    ) -> None:
        self.dialect, self.request, self.meaning = dialect, request, meaning

    @cached_property
    def prompt(self) -> Prompt:
        return masked_prompt(self.dialect, self.request, self.meaning)


class Visit(Struct, frozen=True, eq=False):
    """A request in a cell, where it belongs and, once that is known, how it went."""

    asked: Asked
    move: Move
    step: Step | None
    stands_for: History | None = None
    """The request's messages without the detour that a repair took."""
    heard: str = ""
    """The start of the step's text, if the agent has it and asks only for the rest."""
    response_id: str | None = None
    """The id of the answer, where that is not the recording's."""
    delivered: bool = False
    """The answer that was due has reached the agent, or is on its way."""
    struck: str | None = None
    """The kind of fault that fired on it."""
    got: Reply = Reply()
    """What the agent got, if the fault fired."""


def open_wound(visits: Sequence[Visit]) -> Visit | None:
    """The latest call that a fault spoiled, and whose step has had no answer since."""
    answered: set[Step | None] = {None}
    for visit in reversed(visits):
        if visit.delivered:
            answered.add(visit.step)
        elif visit.struck and visit.step not in answered:
            return visit
    return None


def keeps_to_the_tape(visits: Sequence[Visit]) -> bool:
    """Whether every request was a recorded one, and came in its recorded turn."""
    numbers = [visit.step.number for visit in visits if visit.step]
    return numbers == sorted(numbers) and all(visit.move is Move.RECORDED for visit in visits)


def follow(
    asked: Asked, twins: Sequence[Step] | None, steps: Sequence[Step], past: Sequence[Visit]
) -> Visit:
    """`twins` are the steps that the request matches exactly; None if it is not on the tape."""
    answered = {visit.step for visit in past if visit.delivered}
    if twins is not None:
        left = [step for step in twins if step not in answered] or twins[-1:]
        return Visit(asked, Move.RECORDED, left[0] if left else None)
    prompt, history = asked.prompt, _without_detours(asked.prompt.history, past)
    left = [step for step in steps if step not in answered and _same_sort(step, asked)]
    wound = open_wound(past)
    others = [step for step in left if not wound or step is not wound.step]
    if wound and any(visit.move is Move.ONWARD for visit in past[past.index(wound) + 1 :]):
        wound, left = None, others  # it has gone on, so what it says now is no repair
    if wound and (added := added_to(wound, prompt)):
        if _is_repair(wound, added, others):
            return _repair(asked, wound, added, len(past))
        return Visit(asked, Move.ONWARD, _nearest(asked, others))
    place = history.key, _recorded_id(prompt.previous_response_id, past)
    same = [s for s in steps if history and (s.history_key, s.previous_response_id) == place]
    if step := _nearest(asked, [step for step in same if step not in answered] or same):
        return Visit(asked, Move.RESTATED, step, history)
    step = _nearest(asked, left)
    if wound and step is wound.step:
        return _repair(asked, wound, [], len(past))
    return Visit(asked, Move.ONWARD, step)


def _recorded_id(response_id: str | None, past: Sequence[Visit]) -> str | None:
    renamed = {one.response_id: one.step.reply.response_id for one in past if one.step}
    return response_id and renamed.get(response_id, response_id)


def added_to(wound: Visit, prompt: Prompt) -> list[Message]:
    """What a request adds to the spoiled one. It is nothing if it does not continue that one."""
    before = wound.asked.prompt.history
    if prompt.previous_response_id and prompt.previous_response_id == wound.got.response_id:
        return list(prompt.history)
    for prefix in prompt.history.prefixes():
        if prefix.key == before.key:
            return prompt.history.after(len(prefix))
    return list(prompt.history) if prompt.server_conversation else []


def _without_detours(history: History, past: Sequence[Visit]) -> History:
    detours = {
        visit.asked.prompt.history.key: visit.stands_for
        for visit in past
        if visit.move is Move.REPAIR and visit.stands_for is not None
    }
    for prefix in history.prefixes() if detours else ():
        if prefix.key in detours:
            return detours[prefix.key].extend(history.after(len(prefix)))
    return history


def _is_repair(wound: Visit, added: list[Message], others: Sequence[Step]) -> bool:
    """Whether the messages are about the spoiled answer, and not what the clean run said next."""
    assert wound.step is not None
    told = [message for message in added if message.role != "assistant"]
    if not told or wound.struck == "repeat_tool_call":
        return True
    whole, part = wound.step.reply.message.text, wound.got.message.text
    due = [text.replace(whole, part) if whole else text for step in others for text in step.news]
    return any(
        (message.role != "tool" or _complains(message))
        and not any(_likeness(message.text, text) > _ALIKE for text in due)
        for message in told
    )


def _complains(result: Message) -> bool:
    return assess(result)[0] is Yield.ERROR or bool(_COMPLAINT.search(result.text, 0, _COMPARED))


def _repair(asked: Asked, wound: Visit, added: list[Message], serial: int) -> Visit:
    assert wound.step is not None
    reply, part = wound.step.reply, wound.got.message.text
    history = wound.asked.prompt.history if wound.stands_for is None else wound.stands_for
    told = " ".join(message.text for message in added if message.role != "assistant")
    prefilled = not told and asked.prompt.instructions == wound.asked.prompt.instructions
    wants_rest = (
        added and (prefilled or _GO_ON.search(told)) and reply.message.text.startswith(part)
    )
    heard = part if wants_rest else ""
    if heard:
        history = history.extend([Message("assistant", heard)])
    # Frameworks take an id that they have seen for the same answer, so this one needs its own.
    response_id = f"{reply.response_id or 'drill'}{serial}"
    return Visit(asked, Move.REPAIR, wound.step, history, heard, response_id)


def _same_sort(step: Step, asked: Asked) -> bool:
    """A conversation can be answered in any dialect. Anything else needs the same route."""
    if step.history_key and asked.prompt.history:
        return True
    return step.entry.title == f"{asked.request.method} {asked.request.path}"


def _nearest(asked: Asked, steps: Sequence[Step]) -> Step | None:
    if len(steps) < 2:
        return steps[0] if steps else None
    own = fingerprint(asked.meaning, asked.request.path)
    least = min(len(step.entry.fingerprint ^ own) for step in steps)
    said, instructions = "\n".join(news(asked.prompt)), asked.prompt.instructions
    return max(
        (step for step in steps if len(step.entry.fingerprint ^ own) == least),
        key=lambda s: _likeness(said, "\n".join(s.news)) + _likeness(instructions, s.instructions),
    )


def _likeness(one: str, other: str) -> float:
    """From 0 to 1, by words."""
    first, second = [
        (t if len(t) <= 2 * _COMPARED else f"{t[:_COMPARED]} {t[-_COMPARED:]}").split()
        for t in (one, other)
    ]
    return SequenceMatcher(None, first, second, autojunk=False).ratio()
