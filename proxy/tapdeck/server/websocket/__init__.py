"""WebSockets. On the Responses API each turn is a call; any other socket is one call of frames."""

from aiohttp import web

from tapdeck.pipeline import Exchange
from tapdeck.server.relay import Relay
from tapdeck.server.websocket.frames import FrameSocket
from tapdeck.server.websocket.link import Link
from tapdeck.server.websocket.turns import TurnSocket
from tapdeck.wire.apis import detect


async def relay_socket(
    request: web.Request, handshake: Exchange, relay: Relay, link: Link
) -> web.StreamResponse:
    kind = TurnSocket if detect("WS", handshake.request.path, b"") else FrameSocket
    try:
        return await kind(request, handshake, relay, link).serve()
    finally:
        link.drop()
