"""The calls that wait at a breakpoint.

The `hold` fault puts a `Waiting` on the list and sleeps. The control API shows it as a `HeldCall`,
and `releasing.release` checks what a person or a script sends back, notes the change on the
`Waiting` and wakes the fault. The fault then makes the change, in the call's own task.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from tapdeck.pipeline import Exchange
from tapdeck.text import excerpt
from tapdeck.wire.lenient import Object, as_object, load_object
from tapdeck.wire.model import Message
from tapdeck.wire.redaction import Patterns, Redactor
from tapdeck.wire.redaction.masking import Masked

log = logging.getLogger(__name__)


class HeldCall(Struct, frozen=True):
    """A waiting call as it is listed. Numbered placeholders stand for any credentials."""

    id: int
    at: Literal["request", "response"]
    rule: str
    tape: str
    method: str
    path: str
    dialect: str | None
    model: str | None
    waited_ms: float
    request: Object | None
    """The body. None if it is not a JSON object."""
    answer: Object | None
    """At `response`, what the model said, in the keys of the `answer` fault."""


class NewAnswer(NamedTuple):
    message: Message
    rule: str
    """The `answer` rule that says the same."""


@dataclass(eq=False)
class Waiting:
    id: int
    exchange: Exchange
    rule: str
    said: Message | None
    """The source's answer, if that is what waits."""
    redactor: Redactor
    since: float = field(default_factory=time.perf_counter)
    released: asyncio.Event = field(default_factory=asyncio.Event)
    new_request: Object | None = None
    new_answer: NewAnswer | None = None

    @cached_property
    def masked(self) -> Masked:
        """The request's body and the answer, as one object, so that they share placeholders."""
        body = load_object((self.exchange.forwarded or self.exchange.request).body)
        answer = self.said and _answer_keys(self.said)
        return Masked({"request": body or None, "answer": answer}, self.redactor)

    def listed(self) -> HeldCall:
        exchange, clean, shown = self.exchange, self.redactor.url, as_object(self.masked.shown)
        return HeldCall(
            self.id,
            "request" if self.said is None else "response",
            clean(self.rule),
            exchange.tape,
            exchange.request.method,
            clean(exchange.request.path),
            exchange.callee.name,
            exchange.prompt.model and clean(exchange.prompt.model),
            round((time.perf_counter() - self.since) * 1000, 3),
            shown.get("request"),
            shown.get("answer"),
        )


class Holds:
    """The waiting calls of one proxy, oldest first. Use it from the event loop only."""

    def __init__(self, redact: Patterns = ()) -> None:
        self.url: str | None = None
        """The proxy's address, for telling the user how to reach a call."""
        self._redact, self._ids = redact, count(1)
        self._waiting: dict[int, Waiting] = {}

    @contextmanager
    def holding(self, exchange: Exchange, rule: str, said: Message | None) -> Iterator[Waiting]:
        """Keep a call on the list until it is released, or its client leaves."""
        redactor = Redactor.of(exchange.request, self._redact)
        waiting = Waiting(next(self._ids), exchange, rule, said, redactor)
        self._waiting[waiting.id] = waiting
        log.warning(
            "holding the %s %s %s. To see it, and let it go: tapdeck held %d%s",
            "request" if said is None else "answer to",
            exchange.request.method,
            excerpt(redactor.url(exchange.request.path), 100),
            waiting.id,
            f" --url {self.url}" if self.url else "",
        )
        try:
            yield waiting
        finally:
            del self._waiting[waiting.id]

    def get(self, held_id: int) -> Waiting | None:
        waiting = self._waiting.get(held_id)
        return None if waiting is None or waiting.released.is_set() else waiting

    def list(self) -> list[HeldCall]:
        return [one.listed() for one in self._waiting.values() if not one.released.is_set()]


def _answer_keys(message: Message) -> Object:
    calls: list[dict[str, Any]] = [
        {"tool": call.name, "arguments": call.parsed} for call in message.tool_calls
    ]
    if len(calls) > 1:
        return {"text": message.text, "tool_calls": calls}
    return {"text": message.text} | (calls[0] if calls else {})
