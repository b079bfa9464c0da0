"""Sends a recorded response again: its headers, its chunks, its pace and its ending."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from time import monotonic

from tapdeck.pipeline import Answer, Cut, Exchange
from tapdeck.records import Recording
from tapdeck.wire.codecs.encoding import Encoder, codings
from tapdeck.wire.http import Ending, Headers, Request, Response, header, without
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck.wire.tools import Purpose

Turn = Callable[[int], Awaitable[None]]
"""Returns once it is time for what was recorded this many microseconds into a call."""
_PATIENCE = 10
"""Seconds for which a tool that hung is waited out, beyond the time after which its client left."""


async def play(
    recording: Recording, exchange: Exchange, speed: float, turn: Turn | None = None
) -> Answer:
    """`speed` 1 is the recorded pace, and 0 is no waiting at all."""
    pace = _Pace(speed, turn)
    response, cut = recording.response, _cut(recording, exchange)

    async def reach_the_end() -> None:
        await pace.reach(recording.duration_us or 0)
        if exchange.tool and recording.ending in (Ending.CLIENT_LEFT, Ending.INTERRUPTED):
            # The model is told how a tool failed, so a client that timed out must do so again.
            if exchange.tool.purpose is Purpose.LISTEN:
                await asyncio.Future()
            elif cut:
                await asyncio.sleep((recording.duration_us or 0) / 1e6 + _PATIENCE)

    if response is None:
        await reach_the_end()
        raise cut or Cut(Ending.CLOSED, "the recording has no response")
    if recording.ending is Ending.UNREACHABLE:
        exchange.verdict, exchange.error = Ending.UNREACHABLE, recording.error
    await pace.reach(response.headers_us)
    headers, chunks = _encoded(response, exchange.request, whole=cut is None)

    async def body() -> AsyncIterator[bytes]:
        for at_us, chunk in chunks:
            await pace.reach(at_us)
            if chunk:
                yield chunk
        await reach_the_end()
        if cut:
            raise cut

    return Answer(response.status, headers, body(), response.reason)


class _Pace:
    """Waits until times measured from one start, so that small delays do not add up."""

    def __init__(self, speed: float, turn: Turn | None) -> None:
        self._speed, self._start, self._turn = speed, monotonic(), turn

    async def reach(self, at_us: int) -> None:
        if self._turn:
            await self._turn(at_us)
        if self._speed:
            await asyncio.sleep(self._start + at_us / 1e6 / self._speed - monotonic())


def _cut(recording: Recording, exchange: Exchange) -> Cut | None:
    """How to break the connection, if the recording stops short of the answer's end."""
    ending, response = recording.ending, recording.response
    if ending in (Ending.COMPLETE, Ending.UNREACHABLE):
        return None
    if ending is Ending.CLIENT_LEFT and response is not None:
        reply = exchange.callee.read_response(response)
        if exchange.callee.outcome(ending, response.status, reply) is not Outcome.CLIENT_DROPPED:
            return None
    how = Ending.RESET if ending is Ending.RESET else Ending.CLOSED
    return Cut(how, recording.error or "the recording ends here, where its client left")  # type: ignore[arg-type]


def _encoded(
    response: Response, request: Request, *, whole: bool
) -> tuple[Headers, list[tuple[int, bytes]]]:
    """Return the headers and chunks to send.

    The store keeps a body decompressed and redacted, so it is compressed again and sized anew.
    """
    headers = tuple(pair for pair in response.headers if pair[1] != PLACEHOLDER)
    chunks = list(response.chunks())
    encoding = None if response.opaque else header(headers, "content-encoding")
    accepted = (header(request.headers, "accept-encoding") or "").lower()
    if not all(coding in accepted for coding in codings(encoding)):
        headers = without(headers, "content-encoding")
    elif codings(encoding):
        encoder, last = Encoder(encoding), len(chunks) - 1 if whole else -1
        chunks = [(at, encoder.feed(data, last=n == last)) for n, (at, data) in enumerate(chunks)]
    if request.method != "HEAD" and (declared := header(headers, "content-length")):
        size = sum(len(data) for _, data in chunks)
        if not whole:  # a cut shows only while more is due
            size = max(size + 1, int(declared) if declared.isdecimal() else 0)
        headers = tuple((n, str(size) if n.lower() == "content-length" else v) for n, v in headers)
    return headers, chunks
