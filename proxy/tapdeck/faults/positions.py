"""Finds a position such as `text` or `tool_args` in a stream, as its events go by.

A position usually falls between two events. Where one event holds both the text and the finish
reason, the dialect's editor makes two events of it. Where that cannot be done, as with arguments
that come as an object, the position is a byte offset inside the event.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from tapdeck.faults.values import Position
from tapdeck.wire.apis import Carries, Dialect, Editor, Halves
from tapdeck.wire.codecs.events import in_two
from tapdeck.wire.codecs.framing import Event
from tapdeck.wire.lenient import Object, load_object, loads
from tapdeck.wire.tools import ToolProtocol

_CONTENT = Carries.TEXT | Carries.TOOL_CALL | Carries.TOOL_ARGS
_ARGUMENTS = re.compile(rb'"(?:args|arguments|input)"\s*:\s*')


class EventPoint(NamedTuple):
    """A position, as the event to send before it and the event to send after it."""

    where: str
    before: Event | None = None
    after: Event | None = None
    inside: int = 0
    """How many bytes of `after` precede the position, where the event could not be made two."""


class PositionFinder:
    """Looks for one position in one stream."""

    def __init__(self, at: Position, dialect: Dialect | None) -> None:
        self._at = at
        self._reader = dialect.reader() if dialect else None
        self._editor = (dialect and dialect.editor) or Editor()
        self._count = 0
        self._calling = False
        self.finished = False
        """The event that finishes the answer has gone by."""

    def feed(self, event: Event) -> EventPoint | None:
        """Take the next event, and return the position if it falls in or next to that event."""
        if event.data is None or event.partial:
            return None
        self._count += 1
        carries = self._reader.feed(event) if self._reader else Carries.TEXT
        if event.done:
            carries = Carries.FINISH
        if isinstance(self._at, int):
            self.finished = Carries.FINISH in carries
            return EventPoint(f"after event {self._at}", event) if self._count == self._at else None
        if self._at == "end":
            return self._at_end(event, carries)
        if self._at == "text" and Carries.TEXT in carries:
            return self._in_text(event, carries)
        return self._in_arguments(event, carries)

    def _at_end(self, event: Event, carries: Carries) -> EventPoint | None:
        if Carries.FINISH not in carries:
            return None
        where = "before the finishing event"
        found = _split(where, event, self._editor.split_finish) if carries & _CONTENT else None
        return found or EventPoint(where, after=event)

    def _in_text(self, event: Event, carries: Carries) -> EventPoint:
        where = "after the first text"
        if not carries & (Carries.FINISH | Carries.TOOL_CALL):
            return EventPoint(where, event)
        middle = EventPoint(where, after=event, inside=len(event.raw) // 2)
        return _split(where, event, self._editor.split_text) or middle

    def _in_arguments(self, event: Event, carries: Carries) -> EventPoint | None:
        where = "inside a tool call's arguments"
        self._calling |= Carries.TOOL_CALL in carries
        if Carries.TOOL_ARGS not in carries:
            if self._calling and Carries.FINISH in carries:
                return EventPoint("after a tool call that has no arguments", after=event)
            return None
        assert self._reader is not None  # only a reader tells of arguments
        arguments = next(
            c.arguments for c in self._reader.reply().message.tool_calls if c.arguments
        )
        if Carries.FINISH not in carries and not _is_json(arguments):
            return EventPoint(where, event)
        field = _ARGUMENTS.search(event.raw)
        inside = field.end() + len(arguments) // 2 if field else len(event.raw) // 2
        return _split(where, event, self._editor.split_arguments) or EventPoint(
            where, None, event, inside
        )


class ResultFinder:
    """Looks for one position in a tool's stream. Unless it is a number, it is at the result."""

    finished = False

    def __init__(self, at: Position, protocol: ToolProtocol) -> None:
        self._at, self._protocol = at, protocol
        self._count = 0

    def feed(self, event: Event) -> EventPoint | None:
        if event.data is None or event.partial or self.finished:
            return None
        self._count += 1
        is_result = self._protocol.is_result(event.data)
        if isinstance(self._at, int):
            # Nothing that happens after the result can reach the tool's caller.
            self.finished = is_result and self._protocol.streams_messages
            reached = self._count == self._at and not self.finished
            return EventPoint(f"after event {self._at}", event) if reached else None
        if not is_result:
            return None
        if self._at == "end":
            return EventPoint("before the result", after=event)
        return EventPoint("part-way through the result", after=event, inside=len(event.raw) // 2)


def _split(where: str, event: Event, split: Callable[[Object], Halves | None]) -> EventPoint | None:
    halves = split(load_object(event.data or b""))
    return EventPoint(where, *in_two(event, halves)) if halves else None


def _is_json(text: str) -> bool:
    try:
        loads(text)
    except ValueError:
        return False
    return True
