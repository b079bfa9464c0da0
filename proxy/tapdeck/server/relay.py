"""Takes a client's request through the pipeline, and hands the answer back a chunk at a time."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from aiohttp import web

from tapdeck.errors import TooLarge
from tapdeck.pipeline import Answer, Cut, Exchange, Source
from tapdeck.server import sockets
from tapdeck.server.intercept.orders import HANDOVER
from tapdeck.server.routing import take_tape
from tapdeck.server.settings import Settings
from tapdeck.sources import MOCK
from tapdeck.sources.headers import decoded
from tapdeck.store.tapes import check_name
from tapdeck.store.writer import Writer
from tapdeck.wire.codecs.encoding import Decoder, Undecodable
from tapdeck.wire.http import Ending, Request, header, without

log = logging.getLogger(__name__)

_ADDED_BY_AIOHTTP = ("Content-Type", "Date", "Server")
_GIVE_WAY_SECONDS = 0.05
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class _Verbatim(web.StreamResponse):
    """A response with the headers that it was given, and no others."""

    async def _prepare_headers(self) -> None:
        absent = [name for name in _ADDED_BY_AIOHTTP if name not in self.headers]
        await super()._prepare_headers()
        for name in absent:
            self.headers.popall(name, None)


class Relay:
    def __init__(self, settings: Settings, source: Source, writer: Writer) -> None:
        self.settings, self.source, self.writer = settings, source, writer
        self._open: dict[Exchange, asyncio.Task[object] | None] = {}
        self._stopping = False
        self.seen = 0
        """How many calls have arrived."""

    def exchange(self, request: web.Request, origin: str | None = None) -> Exchange:
        """A call's beginning, before its body. Only the intercept front end names an origin."""
        target, headers = request.raw_path, decoded(request.raw_headers)
        tape, target = (None, target) if origin else take_tape(target)
        if named := request.headers.get("x-tapdeck-tape"):
            tape = check_name(named)
        url = origin + target if origin else self.settings.router.url(target)
        headers = without(headers, HANDOVER) if origin else headers
        head = Request(request.method, target, url, headers, b"")
        exchange = Exchange(tape or self.settings.label.name, head, b"", intercepted=bool(origin))
        # A fault may answer in the source's place, and the call is still one of a mock or a replay.
        if self.settings.replay is not None:
            exchange.source = "replay"
        elif url.startswith(MOCK):
            exchange.source = "mock"
        return exchange

    async def answer(
        self,
        request: web.Request,
        exchange: Exchange,
        *,
        source: Source | None = None,
        upgrade: Callable[[Answer], Awaitable[web.StreamResponse]] | None = None,
    ) -> web.StreamResponse:
        """Record an exchange and answer it over HTTP. A 101 goes to `upgrade`."""
        response: web.StreamResponse = _Verbatim()

        async def converse() -> None:
            nonlocal response
            refusal = None
            try:
                await self._read(request, exchange)
            except TooLarge as error:
                response.force_close()
                refusal = exchange.refuse(Ending.REFUSED, 413, self._over_limit(error))
            finally:
                behind = self.writer.behind  # of others: a large call must not wait for itself
                self.writer.record(exchange)
            if behind:
                await self._give_way()
            answer = refusal or await (source or self.source)(exchange)
            if upgrade and answer.status == 101:
                response = await upgrade(answer)
            else:
                await self._deliver(request, response, exchange, answer)

        transport = request.transport
        ending = await self.run(exchange, converse)
        if ending is not Ending.COMPLETE and transport is not None:
            await sockets.cut(transport, ending)
        return response

    async def run(self, exchange: Exchange, converse: Callable[[], Awaitable[None]]) -> Ending:
        """See an exchange through, end it as things turned out, and say how to end its connection."""
        self.seen += 1
        self._open[exchange] = asyncio.current_task()
        try:
            await converse()
        except Cut as cut:
            exchange.end(cut.how, str(cut))
            return cut.how
        except TooLarge as error:
            exchange.end(Ending.REFUSED, self._over_limit(error))
            return Ending.CLOSED
        except (asyncio.CancelledError, ConnectionError) as error:
            if exchange.delivered or _has_every_byte(exchange):
                exchange.end(exchange.verdict)
            elif self._stopping:
                exchange.end(Ending.INTERRUPTED, "the proxy was stopped")
            else:
                exchange.end(Ending.CLIENT_LEFT)
            if isinstance(error, asyncio.CancelledError):
                raise
            return Ending.CLOSED
        except Exception as error:
            # The boundary around one call. The message is left out, as it may quote a header.
            log.error(
                "a call failed inside tapdeck with %s", type(error).__name__, exc_info=_debugging()
            )
            exchange.end(Ending.CLOSED, f"tapdeck failed with {type(error).__name__}")
            return Ending.CLOSED
        else:
            exchange.end(exchange.verdict)
            return Ending.COMPLETE
        finally:
            del self._open[exchange]

    async def settle(self, seconds: float = 0.25) -> None:
        """Give the calls under way a moment to end: a client can have its answer just before."""
        deadline = time.monotonic() + seconds
        while self._open and time.monotonic() < deadline:
            await asyncio.sleep(0.002)

    async def stop(self) -> None:
        self._stopping = True
        tasks = [task for task in self._open.values() if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _give_way(self) -> None:
        """On a saturated machine the writer would otherwise fall behind without end."""
        deadline = time.monotonic() + _GIVE_WAY_SECONDS
        while self.writer.behind and time.monotonic() < deadline:
            await asyncio.sleep(_GIVE_WAY_SECONDS / 5)

    async def _read(self, request: web.Request, exchange: Exchange) -> None:
        limit = self.settings.body_limit
        if (size := request.content_length or 0) > limit:
            raise TooLarge(f"the request's body has {size:,} bytes")
        chunks, size = [], 0
        while chunk := await request.content.readany():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise TooLarge(f"the request's body has over {limit:,} bytes")
        body = exchange.payload = b"".join(chunks)
        if encoding := request.headers.get("Content-Encoding"):
            try:
                body = await asyncio.to_thread(Decoder(encoding, limit).feed, body)
            except Undecodable:
                log.debug("a request's body is not in its Content-Encoding; it goes on as it is")
        head = exchange.request
        exchange.request = Request(head.method, head.target, head.url, head.headers, body)

    async def _deliver(
        self, request: web.Request, response: web.StreamResponse, exchange: Exchange, answer: Answer
    ) -> None:
        response.set_status(answer.status, answer.reason or _PHRASES.get(answer.status, "Unknown"))
        response.headers.extend(answer.headers)
        room = self.settings.body_limit
        if (size := response.content_length or 0) > room and exchange.verdict is Ending.COMPLETE:
            message = self._over_limit(TooLarge(f"the response's body has {size:,} bytes"))
            response.headers.clear()
            refusal = exchange.refuse(Ending.REFUSED, 413, message)
            return await self._deliver(request, response, exchange, refusal)
        exchange.sent = exchange.tap(answer)
        note, now = exchange.sent.chunks.append, time.perf_counter
        write = (await response.prepare(request)).write  # type: ignore[union-attr]
        async for chunk in answer.body:
            if (room := room - len(chunk)) < 0 and exchange.verdict is Ending.COMPLETE:
                raise TooLarge("the response's body is too large")
            note((now(), chunk))
            await write(chunk)
        return await response.write_eof()

    def _over_limit(self, error: TooLarge) -> str:
        megabytes = self.settings.body_limit / 2**20
        return f"{error}, and the limit is {megabytes:g} MB. Raise it with --max-body."


def _has_every_byte(exchange: Exchange) -> bool:
    """A client that has every byte of a sized body may hang up before the source's end is seen."""
    sent = exchange.sent
    if sent is None:
        return False
    return header(sent.headers, "content-length") == str(sum(len(data) for _, data in sent.chunks))


def _debugging() -> bool:
    return log.isEnabledFor(logging.DEBUG)
