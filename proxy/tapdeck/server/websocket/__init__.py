"""Relays WebSockets. If the API has turns, each is a call. Any other socket is one call in all."""

from contextlib import closing

from aiohttp import web

from tapdeck.pipeline import Exchange
from tapdeck.server.access import log_handler_crashes
from tapdeck.server.relay import Relay
from tapdeck.server.websocket.frames import FrameSocket
from tapdeck.server.websocket.link import UpstreamLink
from tapdeck.server.websocket.turns import TurnSocket
from tapdeck.wire.apis import detect


async def relay_socket(
    request: web.Request, handshake: Exchange, relay: Relay, link: UpstreamLink
) -> web.StreamResponse:
    """Serve a WebSocket from its handshake until it closes."""
    dialect = detect("WS", handshake.request.path, b"")
    with closing(link), log_handler_crashes("a WebSocket failed"):
        if dialect and dialect.turns:
            return await TurnSocket(request, handshake, relay, link, dialect.turns).serve()
        return await FrameSocket(request, handshake, relay, link).serve()
