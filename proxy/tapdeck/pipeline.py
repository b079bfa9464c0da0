"""The one path that every call takes: an exchange goes into a source, and an answer comes out.

The upstream, a tape and the mock model are sources. Faults and guards are sources that wrap
another. Nothing here knows whether the client speaks HTTP or WebSocket.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from tapdeck.errors import TooLarge
from tapdeck.records import Injection, SourceName
from tapdeck.wire.apis import Dialect, read_prompt, write_error
from tapdeck.wire.calls import Callee
from tapdeck.wire.codecs.encoding import Decoder, Undecodable
from tapdeck.wire.http import Ending, Headers, Request, header
from tapdeck.wire.model import CallKind, Prompt, Reply
from tapdeck.wire.tools import ToolRequest


class WholeBody:
    """A body that is one chunk, and is ready now. A stage that wraps it hides that it is ready."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __aiter__(self) -> "WholeBody":
        return self

    async def __anext__(self) -> bytes:
        data, self.data = self.data, b""
        if not data:
            raise StopAsyncIteration
        return data


@dataclass(slots=True)
class Answer:
    """A response on its way to the client. The body is as `Content-Encoding` says."""

    status: int
    headers: Headers
    body: AsyncIterator[bytes]
    reason: str = ""

    @classmethod
    def of(cls, status: int, headers: Headers, body: bytes) -> "Answer":
        """Return an answer whose whole body is known already."""
        return cls(status, (*headers, ("Content-Length", str(len(body)))), WholeBody(body))


class Cut(Exception):
    """Raised by a source, or by an answer's body, to break the client's connection."""

    def __init__(self, how: Literal[Ending.RESET, Ending.CLOSED], cause: str) -> None:
        super().__init__(cause)
        self.how = how


@dataclass(slots=True)
class Tap:
    """A response as it passes. The event loop appends to it; the store's writer reads it."""

    status: int
    reason: str
    headers: Headers
    headers_at: float
    chunks: list[tuple[float, bytes]] = field(default_factory=list)
    """Each chunk after the `time.perf_counter()` at which it passed."""


@dataclass(eq=False)
class Exchange:
    """One call under way, and the notes from which it will be recorded."""

    tape: str
    request: Request
    """What the client asked, credentials included."""
    payload: bytes
    """The body to send on: the client's own bytes, unless a fault replaced them."""
    started_at: float = field(default_factory=time.time)
    clock: float = field(default_factory=time.perf_counter)
    source: SourceName = "upstream"
    intercepted: bool = False
    """It came by HTTPS_PROXY, so its Host header is the upstream's own."""
    channel: "Source | None" = None
    """The way to the upstream, where that is a socket or a process of this client's own."""
    forwarded: Request | None = None
    """What the source is asked in place of `request`, if a fault changed it."""
    before_scripted: "Callable[[], Awaitable[Answer | None]] | None" = None
    """Tells a replay that a rule or a person will answer. It returns that answer if the tape has it."""
    sent: Tap | None = None
    original: Tap | None = None
    injections: list[Injection] = field(default_factory=list)
    verdict: Ending = Ending.COMPLETE
    """The ending to record if the answer is delivered whole. A cleanup finds the real one here."""
    delivered: bool = False
    """All of the answer has gone out, so a client that hangs up now has missed nothing."""
    error: str | None = None
    recorded_cost_usd: float | None = None
    """What the answer cost when it was recorded, if it comes from a tape."""
    replays_mock: bool = False
    """If a tape answers, it is with what the mock model once said."""
    ended_at: float = 0
    ending: Ending | None = None
    """Set last: once it is, nothing else changes."""
    cleanups: list[Callable[[], object]] = field(default_factory=list)
    """Run when the call ends, however it ends, and before `ending` is set."""

    @cached_property
    def callee(self) -> Callee:
        return Callee.of(self.request)

    @property
    def dialect(self) -> Dialect | None:
        return self.callee.dialect

    @property
    def tool(self) -> ToolRequest | None:
        return self.callee.tool

    @cached_property
    def prompt(self) -> Prompt:
        """The request, parsed on first use. The plain relay never asks for it."""
        return read_prompt(self.dialect, self.request.target, self.request.body)

    @property
    def kind(self) -> CallKind:
        return self.callee.kind

    def reply(self, *, original: bool = False) -> Reply:
        """Read what the client has been told so far.

        With `original`, read what the source said before any fault changed it.
        """
        tap = (self.original if original else None) or self.sent
        if tap is None:
            return Reply()
        try:
            decoder = Decoder(header(tap.headers, "content-encoding"))
            body = decoder.feed(b"".join([chunk for _, chunk in tap.chunks]))
        except (Undecodable, TooLarge):
            return Reply(malformed=True)
        return self.callee.read_reply(tap.status, body)

    @property
    def elapsed_ms(self) -> float:
        return (time.perf_counter() - self.clock) * 1000

    def tap(self, answer: Answer) -> Tap:
        return Tap(answer.status, answer.reason, answer.headers, time.perf_counter())

    def refuse(self, verdict: Ending, status: int, message: str) -> Answer:
        """Return tapdeck's own error, in the shape that the caller's SDK expects."""
        self.verdict, self.error = verdict, message
        if tool := self.tool:
            return Answer.of(*tool.protocol.write_error(tool, status, f"tapdeck: {message}"))
        headers, body = write_error(
            self.dialect, status, f"tapdeck: {message}", code=f"tapdeck_{verdict}"
        )
        if status < 500:
            headers = (*headers, ("x-should-retry", "false"))
        return Answer.of(status, headers, body)

    def end(self, ending: Ending, error: str | None = None) -> None:
        self.verdict = ending
        for cleanup in reversed(self.cleanups):
            cleanup()
        self.cleanups.clear()
        self.error = error or self.error
        self.ended_at = time.perf_counter()
        self.ending = ending


Source = Callable[[Exchange], Awaitable[Answer]]
"""Returns once the status and headers are known. It is cancelled if the client leaves."""

Stage = Callable[[Exchange, Source], Awaitable[Answer]]
"""A step in front of a source, such as the guards. It may answer by itself or ask the source."""


def compose(stages: Sequence[Stage], source: Source) -> Source:
    """Return a source that takes each call through the stages, first to last, and then `source`."""
    for stage in reversed(stages):
        source = _in_front(stage, source)
    return source


def _in_front(stage: Stage, source: Source) -> Source:
    return lambda exchange: stage(exchange, source)
