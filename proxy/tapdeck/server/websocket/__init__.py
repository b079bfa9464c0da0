"""Relays WebSockets. If the API has turns, each is a call. Any other socket is one call in all."""

import logging

from aiohttp import web

from tapdeck.crashes import log_crash
from tapdeck.pipeline import Exchange
from tapdeck.server.relay import Relay
from tapdeck.server.websocket.frames import FrameSocket
from tapdeck.server.websocket.link import Link
from tapdeck.server.websocket.turns import TurnSocket
from tapdeck.wire.apis import detect

log = logging.getLogger(__name__)


async def relay_socket(
    request: web.Request, handshake: Exchange, relay: Relay, link: Link
) -> web.StreamResponse:
    """Serve a WebSocket from its handshake until it closes."""
    dialect = detect("WS", handshake.request.path, b"")
    try:
        if dialect and dialect.turns:
            return await TurnSocket(request, handshake, relay, link, dialect.turns).serve()
        return await FrameSocket(request, handshake, relay, link).serve()
    except (web.HTTPException, ConnectionError):
        raise
    except Exception as error:
        log_crash(log, "a WebSocket failed", error)  # between calls, where the relay cannot see it
        raise
    finally:
        link.close()
