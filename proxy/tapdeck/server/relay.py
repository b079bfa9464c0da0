"""Takes each call from a client through the pipeline, and sends the answer back.

Every call takes the same four steps, whether it is an HTTP request or a turn on a WebSocket:

1. `new_exchange` makes the `Exchange` on which everything about the call is noted.
2. `ask` reads the request's body up to --max-body, hands the exchange to the writer, and asks the
   pipeline for an answer. The writer's thread stores the exchange while it is still being filled.
3. The `Delivery` that `ask` returns records each chunk of the answer and writes it to the client.
4. `run`, which surrounds steps 2 and 3, ends the exchange according to what happened.

`answer` puts these together for HTTP. For example, if the upstream resets its connection after two
chunks, the client gets both, the body raises `Cut`, `run` ends the exchange as `RESET`, and
`answer` resets the client's connection too.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus

from aiohttp import web
from msgspec.structs import replace
from multidict import CIMultiDict

from tapdeck.aiohttp_private import VerbatimResponse
from tapdeck.crashes import log_crash
from tapdeck.errors import TooLarge
from tapdeck.pipeline import Cut, Exchange, Source, WholeBody
from tapdeck.server import sockets
from tapdeck.server.delivery import Delivery, limit_message
from tapdeck.server.intercept.front_config import HANDOVER
from tapdeck.server.routing import SESSION_PREFIX, take_tape
from tapdeck.server.settings import Settings
from tapdeck.sources import MOCK, MOCK_MODEL, REPLAY
from tapdeck.sources.headers import decoded
from tapdeck.store.tapes import check_name
from tapdeck.store.writer import Writer
from tapdeck.wire.codecs.encoding import Decoder, Undecodable
from tapdeck.wire.http import TOOL_HEADER, Ending, Request, header, without
from tapdeck.wire.redaction import Redactor, ToolSecrets
from tapdeck.wire.tools import Purpose

log = logging.getLogger(__name__)

HeaderEditor = Callable[[web.Request, CIMultiDict[str]], None]
HEADER_EDITOR = web.RequestKey[HeaderEditor]("header_editor")
"""What changes the headers of a request's answer, after they are recorded and before they are sent."""

_WRITER_POLL_SECONDS = 0.005
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Relay:
    def __init__(self, settings: Settings, source: Source, writer: Writer) -> None:
        self.settings, self.source, self.writer = settings, source, writer
        self.body_limit = settings.options.max_body
        self._in_flight: dict[Exchange, asyncio.Task[object] | None] = {}
        self._stopped_because: str | None = None
        self._queue = asyncio.Lock()
        self.seen = 0
        """How many calls have arrived."""
        self.seen_for_tools = 0
        """How many of those were for a declared tool."""
        self._last_ended = time.monotonic()
        self.secrets = ToolSecrets()

    def exchange(
        self,
        request: web.Request,
        origin: str | None = None,
        route: str = "",
        own_tape: bool = False,
    ) -> Exchange:
        """Return the exchange for an HTTP request whose body has not been read yet.

        `origin` is where an intercepted request was going. Other requests are routed by their path,
        unless they came to the port of the tool with this `route`. With `own_tape`, any tape that
        the request names is ignored.
        """
        target, headers = request.raw_path, decoded(request.raw_headers)
        target = f"/{route}{target}" if route else target
        tape, target = (None, target) if origin else take_tape(target)
        named = request.headers.get("x-tapdeck-tape")
        if own_tape:
            tape = None
        elif named and not (tape or "").startswith(SESSION_PREFIX):  # no header leaves a session
            tape = check_name(named)
        url = origin + target if origin else self.settings.router.url(target)
        headers = without(headers, HANDOVER) if origin else headers
        head = Request(request.method, target, url, headers, b"")
        return self.new_exchange(tape or self.settings.label.name, head, intercepted=bool(origin))

    def new_exchange(self, tape: str, head: Request, *, intercepted: bool) -> Exchange:
        """Return an exchange for a request without its body, labelled with the expected source."""
        router = self.settings.router
        if router.tools.upstreams or router.tools.hosts:
            if not head.tool_name and (name := router.tool_for(head, intercepted=intercepted)):
                head = replace(head, headers=(*head.headers, (TOOL_HEADER, name)))
            if head.tool_name:
                self.secrets.add(Redactor.of(head).secrets)
        if self.secrets.headers:
            head = replace(head, headers=(*head.headers, *self.secrets.headers))
        exchange = Exchange(tape, head, b"", intercepted=intercepted)
        # Set here, and not left to the source, because a fault may answer without asking it.
        if self.settings.replay is not None:
            exchange.source = REPLAY.name
            exchange.replays_mock = self.settings.replay.index.all_mock
        elif head.url.startswith(MOCK):
            exchange.source = MOCK_MODEL.name
        return exchange

    async def answer(
        self,
        request: web.Request,
        exchange: Exchange,
        *,
        source: Source | None = None,
        upgrade: Callable[[Delivery], Awaitable[web.StreamResponse]] | None = None,
    ) -> web.StreamResponse:
        """Serve one call over HTTP. If the answer is a 101, `upgrade` delivers it."""
        response = VerbatimResponse()
        upgraded: web.StreamResponse | None = None

        async def serve() -> None:
            nonlocal upgraded
            delivery = await self.ask(exchange, request.content.iter_any(), source)
            answer = delivery.answer
            if upgrade and answer.status == 101:
                upgraded = await upgrade(delivery)
                return
            if not request.content.at_eof():  # the request was too large to read
                response.force_close()
            reason = answer.reason or _PHRASES.get(answer.status, "Unknown")
            response.set_status(answer.status, reason)
            response.headers.extend(answer.headers)
            if edit_headers := request.get(HEADER_EDITOR):
                edit_headers(request, response.headers)
            if isinstance(answer.body, WholeBody) and len(answer.body.data) <= self.body_limit:
                response.send_headers_with_body()
            write = (await response.prepare(request)).write  # type: ignore[union-attr]
            await delivery.send(answer.body, write)
            await response.write_eof()

        transport = request.transport
        ending = await self.run(exchange, serve)
        if ending is not Ending.COMPLETE and transport is not None:
            await sockets.cut(transport, ending)
        return response if upgraded is None else upgraded

    async def ask(
        self, exchange: Exchange, body: AsyncIterator[bytes], source: Source | None = None
    ) -> Delivery:
        """Read a request's body, start recording the call, and return its answer, ready to send.

        A body over the limit is answered with a 413. `source` takes the place of the pipeline.
        """
        refusal = None
        try:
            await _read_body(exchange, body, self.body_limit)
        except TooLarge as error:
            refusal = exchange.refuse(Ending.REFUSED, 413, limit_message(error, self.body_limit))
        except BaseException:
            self.writer.record(exchange)  # the client left, or the proxy is stopping
            raise
        await self.record(exchange)
        answer = refusal or await (source or self.source)(exchange)
        return Delivery(exchange, answer, self.body_limit)

    async def run(self, exchange: Exchange, serve: Callable[[], Awaitable[None]]) -> Ending:
        """Run `serve`, and end the exchange according to how that went.

        Return `COMPLETE` if the client's connection can stay open, or else the way to cut it.
        """
        self.seen += 1
        self.seen_for_tools += bool(exchange.request.tool_name)
        self._in_flight[exchange] = asyncio.current_task()
        try:
            await serve()
        except Cut as cut:
            exchange.end(cut.how, str(cut))
            return cut.how
        except TooLarge as error:
            exchange.end(Ending.REFUSED, limit_message(error, self.body_limit))
            return Ending.CLOSED
        except (asyncio.CancelledError, ConnectionError) as error:
            # A client that has the whole answer may hang up before the source's end is seen.
            if _is_answered(exchange):
                exchange.end(exchange.verdict)
            elif self._stopped_because:
                exchange.end(Ending.INTERRUPTED, self._stopped_because)
            else:
                exchange.end(Ending.CLIENT_LEFT)
            if isinstance(error, asyncio.CancelledError):
                raise
            return Ending.CLOSED
        except Exception as error:  # noqa: BLE001 - a bug ends this call, and no other
            log_crash(log, "a call failed", error)
            exchange.end(Ending.CLOSED, f"tapdeck failed with {type(error).__name__}")
            return Ending.CLOSED
        else:
            exchange.end(exchange.verdict)
            return Ending.COMPLETE
        finally:
            del self._in_flight[exchange]
            self._last_ended = time.monotonic()

    async def record(self, exchange: Exchange) -> None:
        """Hand an exchange to the writer, and wait if the writer is behind with earlier ones."""
        # Asked first, so that a large call does not wait for itself.
        must_wait = self.writer.behind or self._queue.locked()
        self.writer.record(exchange)
        if must_wait:
            await self.wait_for_writer()

    async def wait_for_writer(self) -> None:
        """Wait, in order of arrival, until the writer has caught up or its store has failed."""
        async with self._queue:
            while self.writer.behind:
                await asyncio.sleep(_WRITER_POLL_SECONDS)

    def turned_away(self) -> None:
        """Count a connection that could not be accepted as a lost call on the default tape."""
        self.seen += 1
        self.writer.count_lost(self.settings.label.name)

    async def settle(self, seconds: float = 0.25) -> None:
        """Wait up to `seconds` for calls to end. A client can have its answer just before that."""
        deadline = time.monotonic() + seconds
        while not all(map(_only_listens, self._in_flight)) and time.monotonic() < deadline:
            await asyncio.sleep(0.002)

    @property
    def unfinished(self) -> int:
        """How many calls in flight have not had their whole answer."""
        return sum(not (_is_answered(one) or _only_listens(one)) for one in self._in_flight)

    @property
    def idle_seconds(self) -> float:
        """For how long no call has been in flight."""
        return 0 if self.unfinished else time.monotonic() - self._last_ended

    async def stop(self, cause: str = "the proxy was stopped") -> None:
        """Cancel the calls in flight, which are recorded as interrupted."""
        self._stopped_because = cause
        tasks = [task for task in self._in_flight.values() if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _read_body(exchange: Exchange, chunks: AsyncIterator[bytes], limit: int) -> None:
    """Put the body on the exchange: as it was sent in `payload`, and decompressed in `request`."""
    head = exchange.request
    if (size := int(header(head.headers, "content-length") or 0)) > limit:
        raise TooLarge(f"the request's body has {size:,} bytes")
    parts, size = [], 0
    async for chunk in chunks:
        parts.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise TooLarge(f"the request's body has over {limit:,} bytes")
    body = exchange.payload = b"".join(parts)
    if encoding := header(head.headers, "content-encoding"):
        try:
            body = await asyncio.to_thread(Decoder(encoding, limit).feed, body)
        except Undecodable:
            log.debug("a request's body is not in its Content-Encoding; it goes on as it is")
    exchange.request = Request(head.method, head.target, head.url, head.headers, body)


def _only_listens(exchange: Exchange) -> bool:
    """Return whether this is a stream that stays open for as long as an MCP session does."""
    return bool(exchange.sent and exchange.tool and exchange.tool.purpose is Purpose.LISTEN)


def _is_answered(exchange: Exchange) -> bool:
    return exchange.delivered or _sent_content_length(exchange)


def _sent_content_length(exchange: Exchange) -> bool:
    """Return whether the client was sent as many bytes as the answer's Content-Length promised."""
    sent = exchange.sent
    if sent is None:
        return False
    return header(sent.headers, "content-length") == str(sum(len(data) for _, data in sent.chunks))
