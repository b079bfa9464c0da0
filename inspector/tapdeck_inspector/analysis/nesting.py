"""Finds agents that were used as tools: a conversation that ran inside another's tool call."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import Struct

from tapdeck.wire.model import Prompt
from tapdeck.wire.threads import HANDOFF
from tapdeck_inspector.analysis.run import ThreadedTurn, ToolUse

_QUOTE = 20  # characters from which one text inside another is no coincidence
_RUNNING = 256  # tool calls considered at once
_DEEPEST = 32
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

    def evidence(self, turns: Sequence[ThreadedTurn], asked: str) -> int:
        """Count the signs, from 0 to 2, that the conversation ran inside this tool call."""
        first, last, result = turns[0].turn, turns[-1], self.use.result
        if result and last.ended_at > self.until + _SLACK:
            return 0
        # Another run of the same agent is not nested, though it may quote the tool's arguments.
        if first.prompt.instructions == self.opening.instructions and (
            result is None or first.prompt.history.key == self.opening.history.key
        ):
            return 0
        began = any(_quotes(asked, argument) for argument in self.arguments)
        return began + (result is not None and _quotes(result.text, last.reply.message.text))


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
        running = [tool for tool in running if tool.until >= start][-_RUNNING:]
        asked = "\n".join(message.text for message in turns[0].new[-4:] if message.role == "user")
        likely = [(signs, tool) for tool in running if (signs := tool.evidence(turns, asked))]
        if likely:
            _, tool = max(likely, key=lambda pair: (pair[0], not pair[1].claimed))
            use, above = tool.use, found.get(tool.conversation)
            depth = above.depth + 1 if above else 1
            if depth <= _DEEPEST:
                found[id] = Caller(
                    tool.conversation, use.call, tool.position, use.request.name, depth
                )
                tool.claimed = True
    return found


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
