"""Gives a fault access to a body: a stream of events, a whole answer, or a request to alter."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, replace

from msgspec import structs

from tapdeck.errors import TooLarge
from tapdeck.pipeline import Answer, Cut, Exchange
from tapdeck.wire.codecs.encoding import Decoder, Encoder, Undecodable
from tapdeck.wire.codecs.framing import Event, Framer, Framing
from tapdeck.wire.http import Ending, Headers, header, without
from tapdeck.wire.lenient import Object, dumps

_WHOLE_LIMIT = 64 * 1024 * 1024
_STREAM_TYPES = ("event-stream", "eventstream", "ndjson", "jsonl")
_ERROR_KINDS = ("error", "tool_error", "lost_answer")


def unsized(headers: Headers) -> Headers:
    """Return the headers without Content-Length, so that the body is sent in chunks."""
    return without(headers, "content-length")


def forward(exchange: Exchange, body: Object) -> None:
    """Make the source receive this body in place of the one that the client sent."""
    exchange.payload = dumps(body).encode()
    headers = without(exchange.request.headers, "content-encoding", "content-length")
    exchange.forwarded = structs.replace(exchange.request, headers=headers, body=exchange.payload)


class EventStream:
    """A streamed answer as events. It decompresses them, and compresses what a fault sends on."""

    def __init__(self, answer: Answer) -> None:
        self.sent = 0
        """How many events have gone to the client. Comments and blank lines are not counted."""
        self._framer = Framer()
        self._answer = answer
        encoding = header(answer.headers, "content-encoding")
        self._decoder, self._encoder = Decoder(encoding), Encoder(encoding)
        self._ready: deque[Event] = deque()
        self._ended = False
        self._cut: Cut | None = None

    @property
    def framing(self) -> Framing | None:
        """How the events are framed. Before the first of them, that may not be known."""
        content_type = header(self._answer.headers, "content-type") or ""
        declared = Framing.AWS if "amazon.eventstream" in content_type else None
        return self._framer.framing or declared

    async def exhausted(self) -> bool:
        """Wait for an event or the end, and return True at the end. `rest` passes on a cut."""
        while not self._ready and not self._ended:
            try:
                self._ready += self._framer.feed(self._decoder.feed(await anext(self._answer.body)))
                continue
            except StopAsyncIteration:
                pass
            except Cut as cut:
                self._cut = cut
            except (Undecodable, TooLarge) as error:
                self._cut = Cut(Ending.CLOSED, str(error))
            self._ready += self._framer.close()
            self._ended = True
        return not self._ready

    async def take(self) -> Event | None:
        return None if await self.exhausted() else self._ready.popleft()

    def end(self) -> None:
        """End the stream cleanly here, and discard the rest of the source's answer."""
        self._ready.clear()
        self._ended, self._cut = True, None

    def put_back(self, *events: Event) -> None:
        self._ready.extendleft(reversed(events))

    def send(self, event: Event) -> bytes:
        self.sent += event.data is not None
        return event.raw

    async def until(self, wanted: Callable[[Event], object]) -> AsyncIterator[bytes]:
        """Yield the events before the first that is wanted. Those that came together stay together."""
        while not await self.exhausted():
            passing = []
            while self._ready and not wanted(self._ready[0]):
                passing.append(self.send(self._ready.popleft()))
            yield b"".join(passing)
            if self._ready:
                return

    async def until_last(self) -> AsyncIterator[bytes]:
        """Yield every event but the last. Each is held back until the next one has arrived."""
        while event := await self.take():
            if await self.exhausted():
                self.put_back(event)
                return
            yield self.send(event)

    async def rest(self) -> AsyncIterator[bytes]:
        """Yield all that has not been taken, then raise `Cut` if the source was cut."""
        async for chunk in self.until(lambda event: False):
            yield chunk
        if self._cut:
            raise self._cut

    def answer(self, chunks: AsyncIterator[bytes]) -> Answer:
        async def encoded() -> AsyncIterator[bytes]:
            async for chunk in chunks:
                if chunk:
                    yield self._encoder.feed(chunk)
            if trailer := self._encoder.feed(b"", last=True):
                yield trailer

        return replace(self._answer, headers=unsized(self._answer.headers), body=encoded())


@dataclass(frozen=True)
class WholeBody:
    """An answer that has been read to its end."""

    untouched: Answer
    raw: bytes
    """As it came, so perhaps compressed."""
    content: bytes

    def answer(self, chunks: AsyncIterator[bytes]) -> Answer:
        """Return an answer with the same headers, whose body `chunks` delivers in its own way."""
        return replace(self.untouched, body=chunks)

    def with_content(self, content: bytes) -> Answer:
        """Return a complete response with other content, the same compression and a true length."""
        headers = self.untouched.headers
        raw = Encoder(header(headers, "content-encoding")).feed(content, last=True)
        sized = Answer.of(self.untouched.status, unsized(headers), raw)
        return replace(sized, reason=self.untouched.reason)


def is_an_error(exchange: Exchange, answer: Answer) -> bool:
    """Return whether faults must leave this answer alone, so that the client still sees the error.

    For a tool, a replay's miss or an injected error can come with the status 200.
    """
    return (
        not 200 <= answer.status < 300
        or exchange.verdict is not Ending.COMPLETE
        or any(one.kind in _ERROR_KINDS for one in exchange.injections)
    )


async def open_body(exchange: Exchange, answer: Answer) -> EventStream | WholeBody | Answer:
    """Return an answer as events or as a whole body, or unchanged if a fault cannot act on it."""
    if is_an_error(exchange, answer):
        return answer
    content_type = (header(answer.headers, "content-type") or "").lower()
    if (
        any(kind in content_type for kind in _STREAM_TYPES)
        or exchange.request.method == "WS"
        or exchange.prompt.stream
    ):
        try:
            return EventStream(answer)
        except Undecodable:
            return answer
    return await read_whole(answer)


async def read_whole(answer: Answer) -> WholeBody | Answer:
    """Read an answer to its end. One that is cut, empty, huge or undecodable comes back as it is."""
    chunks, size = [], 0
    try:
        async for chunk in answer.body:
            chunks.append(chunk)
            if (size := size + len(chunk)) > _WHOLE_LIMIT:
                return resumed(answer, chunks)
    except Cut as cut:
        return resumed(answer, chunks, cut)
    raw = b"".join(chunks)
    try:
        content = Decoder(header(answer.headers, "content-encoding"), _WHOLE_LIMIT).feed(raw)
    except (Undecodable, TooLarge):
        content = b""
    return WholeBody(resumed(answer, chunks), raw, content) if content else resumed(answer, chunks)


def resumed(answer: Answer, taken: Iterable[bytes], cut: Cut | None = None) -> Answer:
    """Return the answer with the chunks that were already read from it put back in front."""

    async def body() -> AsyncIterator[bytes]:
        for chunk in taken:
            yield chunk
        if cut:
            raise cut
        async for chunk in answer.body:
            yield chunk

    return replace(answer, body=body())
