"""Ties each run of a tool to the model's tool call that caused it.

How it works. A model's tool call is open from the start of its answer until a later request
continues that answer. A tool that runs in that time is tied to the open call that fits it best:

1. the one whose id the client passed on, as Claude Code does;
2. one with the tool's name, perhaps after a prefix as in `mcp__shop__refund`, and best with the
   same arguments;
3. otherwise, as for an HTTP tool, the one of whose argument values and words it repeats most.

For example, the model asks for `weather(city="Oslo")` and `weather(city="Rome")`, and the agent
sends `GET /forecast?q=Rome`. That repeats a value of the second call alone, so it is tied to that.

Where calls fit alike, one that has no run yet comes first. If that does not decide between calls
that differ, the run stays untied: a guess would show one tool's time as another's.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

from tapdeck.wire.model import ToolCall

_REMEMBERED = 256
_COMPARED_CHARACTERS = 65_536
_WORD = re.compile(r"[A-Z]?[a-z]{3,}")
_NOT_IN_A_NAME = re.compile(r"[\W_]+")


class Cause(NamedTuple):
    run: int
    call: int
    """The model call whose answer asked for the tool."""
    position: int
    """Which of that answer's tool calls it was, from 0."""


@dataclass(eq=False)
class _Answer:
    started_at: float
    tool_calls: Sequence[ToolCall] | None = None
    """None until the answer has ended."""
    closed_at: float = float("inf")
    has_run: set[int] = field(default_factory=set)


class _Run(NamedTuple):
    id: int
    started_at: float
    call: ToolCall


class Causes:
    """Follows one tape. Each method returns the ties that it has made possible."""

    def __init__(self) -> None:
        self._answers: dict[int, _Answer] = {}
        self._untied: deque[_Run] = deque(maxlen=_REMEMBERED)

    def asked(self, call: int, started_at: float, continues: Sequence[int | None]) -> None:
        """Take in a request to a model, which closes the calls that it continues or retries."""
        for earlier in continues:
            if earlier in self._answers:
                answer = self._answers[earlier]
                answer.closed_at = min(answer.closed_at, started_at)
        self._answers[call] = _Answer(started_at)
        if len(self._answers) > _REMEMBERED:
            del self._answers[next(iter(self._answers))]

    def answered(self, call: int, tool_calls: Sequence[ToolCall]) -> list[Cause]:
        """Take in the end of an answer. A client may have begun its tools before that."""
        if not tool_calls:
            self._answers.pop(call, None)
        elif call in self._answers:
            self._answers[call].tool_calls = tool_calls
            began = self._answers[call].started_at
            return self._tie([run for run in self._untied if run.started_at >= began])
        return []

    def ran(self, id: int, started_at: float, call: ToolCall) -> list[Cause]:
        self._untied.append(run := _Run(id, started_at, call))
        if not (causes := self._tie([run])):
            return []
        # With one call taken, a run that fitted two may now fit one.
        began = self._answers[causes[0].call].started_at
        return causes + self._tie([run for run in self._untied if run.started_at >= began])

    def _tie(self, runs: list[_Run]) -> list[Cause]:
        causes = []
        for run in runs:
            if cause := self._best(run):
                self._answers[cause.call].has_run.add(cause.position)
                self._untied.remove(run)
                causes.append(cause)
        return causes

    def _best(self, run: _Run) -> Cause | None:
        open_answers = {
            id: answer
            for id, answer in self._answers.items()
            if answer.started_at <= run.started_at <= answer.closed_at
        }
        fits = [
            (_fit(run.call, asked), position not in answer.has_run, id, position, asked)
            for id, answer in open_answers.items()
            for position, asked in enumerate(answer.tool_calls or ())
        ]
        best = max((fit[:2] for fit in fits), default=None)
        rivals = [fit[2:] for fit in fits if fit[:2] == best]
        if best is None or len({(asked.name, asked.arguments) for *_, asked in rivals}) > 1:
            return None
        unfinished = any(answer.tool_calls is None for answer in open_answers.values())
        if not any(best[0]) and (unfinished or len(open_answers) > 1):
            return None
        # Of equal calls in several answers, an old one may belong to a task that was given up.
        id, position, _ = min(rivals, key=lambda rival: (-rival[0], rival[1]))
        return Cause(run.id, id, position)


def same_tool(asked: str, ran: str) -> bool:
    """Return whether a model's name for a tool is the tool's own, perhaps after a prefix."""
    asked, ran = (_NOT_IN_A_NAME.sub("_", name).lower() for name in (asked, ran))
    return asked == ran or asked.endswith(f"_{ran}")


def _fit(ran: ToolCall, asked: ToolCall) -> tuple[int, ...]:
    """Return the evidence that `asked` caused `ran`, the strongest first."""
    named, arguments = same_tool(asked.name, ran.name), asked.parsed
    own = list(_values(ran.parsed))
    text = unquote_plus(" ".join(own)[:_COMPARED_CHARACTERS]).lower()
    repeated = sum(value in own or _has_word(text, value) for value in set(_values(arguments)))
    words = sum(word.lower() in text for word in _WORD.findall(asked.name) if word != "get")
    same_id = bool(ran.id) and ran.id == asked.id
    return same_id, named, named and ran.parsed == arguments, repeated, 0 if named else words


def _has_word(text: str, value: str) -> bool:
    value = value.lower()
    return value in text and bool(re.search(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", text))


def _values(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict | list):
            waiting += value.values() if isinstance(value, dict) else value
        elif type(value) in (str, int, float) and value != "":
            yield str(value)
