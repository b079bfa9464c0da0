"""Finds agents that were used as tools: a conversation that ran inside another's tool call."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import Struct

from tapdeck.wire.lenient import as_object, as_text
from tapdeck.wire.model import Message, Prompt
from tapdeck.wire.threads import HANDOFF
from tapdeck_inspector.analysis.client_wording import own_words
from tapdeck_inspector.analysis.run import ThreadedTurn, ToolUse

_QUOTE = 20  # characters from which one text inside another is no coincidence
_RUNNING = 256  # tool calls considered at once
_DEEPEST = 32
_NAMING_ARGUMENTS = ("description", "task_name", "subagent_type", "agent_type")
_LONGEST_NAME = 60
_LAUNCH = 10  # seconds in which an agent begins, if its tool returns without waiting for it
_UNANSWERED_FOR = 600  # seconds for which a tool that never returned is taken to be running
_SLACK = 0.25  # seconds by which a client may be ahead of the proxy in seeing an answer end


class Caller(Struct, frozen=True):
    """The tool call that started a conversation."""

    conversation: int
    call: int
    position: int
    """Which of that call's tool calls it is, from 0."""
    tool: str
    depth: int
    """1 directly under a conversation that nothing called."""
    description: str | None = None
    """What the tool call says that the agent is for, if it says so in a few words."""


@dataclass
class _RunningTool:
    """A tool call that may have started an agent."""

    use: ToolUse
    position: int
    turn: ThreadedTurn
    conversation: int
    opening: Prompt
    """The first request of the conversation that made it."""
    claimed: bool = False

    @cached_property
    def until(self) -> float:
        return self.use.result_at or self.use.asked_at + _UNANSWERED_FOR

    @cached_property
    def arguments(self) -> list[str]:
        return [self.use.request.arguments, *_strings(self.use.request.parsed)]

    @cached_property
    def description(self) -> str | None:
        given = (as_text(as_object(self.use.request.parsed).get(key)) for key in _NAMING_ARGUMENTS)
        return next(
            (text for text in map(str.strip, given) if 0 < len(text) <= _LONGEST_NAME), None
        )

    @cached_property
    def task_of_caller(self) -> str:
        return _task(self.opening.history.after(max(0, len(self.opening.history) - 4)))

    @property
    def starts_until(self) -> float:
        return self.until + (_LAUNCH if self.description else 0)

    def evidence(self, turns: Sequence[ThreadedTurn], asked: str) -> int:
        """Count the signs, from 0 to 2, that the conversation ran inside this tool call."""
        first, last, result = turns[0].turn, turns[-1], self.use.result
        if outlasts(turns, self.use):
            # An agent that works in the background outlasts its tool. Only its exact task ties it.
            own_task = asked != self.task_of_caller and len(asked) >= _QUOTE
            return int(
                bool(self.description) and own_task and asked in map(str.strip, self.arguments)
            )
        # Another run of the same agent is not nested, though it may quote the tool's arguments.
        prompt, opening = first.prompt, self.opening
        same_start = prompt.history.key == opening.history.key and prompt.tools == opening.tools
        if prompt.instructions == opening.instructions and (result is None or same_start):
            return 0
        began = any(_quotes(asked, argument) for argument in self.arguments)
        return began + (result is not None and _quotes(result.text, last.reply.message.text))


def outlasts(turns: Sequence[ThreadedTurn], use: ToolUse) -> bool:
    """Return whether a conversation was still going when a tool's result was sent to the model."""
    at = use.result_at
    return at is not None and (turns[-1].ended_at > at + _SLACK or turns[0].started_at > at)


def callers(threads: Mapping[int, Sequence[ThreadedTurn]]) -> dict[int, Caller]:
    """Return the tool call that started each nested conversation. `threads` is in order of start.

    The conversation must lie within the tool's time, and either begin with one of the tool's
    arguments or end with its result.
    """
    waiting = [
        _RunningTool(use, position, turn, id, turns[0].prompt)
        for id, turns in threads.items()
        for turn in turns
        for position, use in enumerate(turn.tools)
        if not HANDOFF.match(use.request.name)
    ]
    waiting = sorted(waiting, key=lambda tool: tool.turn.started_at)[::-1]
    running: list[_RunningTool] = []
    found: dict[int, Caller] = {}
    for id, turns in threads.items():
        start = turns[0].started_at
        while waiting and waiting[-1].turn.started_at < start:
            running.append(waiting.pop())
        running = [tool for tool in running if tool.starts_until >= start][-_RUNNING:]
        asked = _task(turns[0].new[-4:])
        likely = [(signs, tool) for tool in running if (signs := tool.evidence(turns, asked))]
        if likely:
            _, tool = max(likely, key=lambda pair: (pair[0], not pair[1].claimed))
            use, above = tool.use, found.get(tool.conversation)
            depth = above.depth + 1 if above else 1
            if depth <= _DEEPEST:
                found[id] = Caller(
                    tool.conversation,
                    use.call,
                    tool.position,
                    use.request.name,
                    depth,
                    tool.description,
                )
                tool.claimed = True
    return found


def _task(messages: Sequence[Message]) -> str:
    return "\n".join(own_words(one.text) for one in messages if one.role == "user").strip()


def _quotes(text: str, part: str) -> bool:
    part = part.strip()
    return part in text if len(part) >= _QUOTE else bool(part) and part == text.strip()


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
