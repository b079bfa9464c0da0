"""Each private name of aiohttp's that tapdeck uses still exists, and still has its effect."""

import asyncio
from unittest.mock import Mock

import aiohttp
import pytest
from aiohttp import web

from tapdeck.aiohttp_private import (
    VerbatimResponse,
    disable_retries,
    unbuffered_connector,
    unread_bytes,
)


@pytest.fixture
async def held_back(upstream):
    """A response whose reader has fallen behind, on a connection of tapdeck's own kind."""
    upstream.script = lambda peer: (peer.head(), peer.chunk(b"x" * 100), peer.wait_for_close())
    async with (
        aiohttp.ClientSession(connector=unbuffered_connector(1), read_bufsize=8) as session,
        session.get(upstream.url) as response,
    ):
        assert await response.content.readexactly(1) == b"x"
        yield response


async def test_prepare_headers_adds_no_default_headers(aiohttp_client):
    async def handler(request):
        response = VerbatimResponse(headers={"Content-Length": "1"})
        await (await response.prepare(request)).write(b"x")
        return response

    app = web.Application()
    app.router.add_get("/", handler)
    response = await (await aiohttp_client(app)).get("/")
    assert dict(response.headers) == {"Content-Length": "1"}


@pytest.mark.parametrize("with_body", [False, True])
async def test_send_headers_immediately_decides_when_the_headers_go_out(aiohttp_client, with_body):
    async def handler(request):
        response = VerbatimResponse(headers={"Content-Length": "1"})
        if with_body:
            response.send_headers_with_body()
        writer = await response.prepare(request)
        await writer.write(b"0" if writer.output_size == 0 else b"1")
        return response

    app = web.Application()
    app.router.add_get("/", handler)
    response = await (await aiohttp_client(app)).get("/")
    assert await response.read() == (b"0" if with_body else b"1")


@pytest.mark.parametrize(("disabled", "requests"), [(False, 3), (True, 2)])
async def test_retry_connection_decides_whether_a_get_is_sent_again(upstream, disabled, requests):
    upstream.script = lambda peer: peer.cut() if upstream.requests[1:] else peer.reply(b"")
    async with aiohttp.ClientSession() as session:
        if disabled:
            disable_retries(session)
        await (await session.get(upstream.url)).read()
        with pytest.raises(aiohttp.ClientConnectionError):
            await session.get(upstream.url)
    assert len(upstream.requests) == requests


async def test_read_nowait_returns_the_bytes_that_came_before_an_error():
    content = aiohttp.StreamReader(Mock(), 1000, loop=asyncio.get_running_loop())
    content.feed_data(b"one ")
    content.feed_data(b"two")
    content.set_exception(aiohttp.ClientPayloadError())
    assert unread_bytes(content) == b"one two"


async def test_factory_chooses_the_protocol_of_a_connection(held_back):
    assert type(held_back.connection.protocol).__module__ == "tapdeck.aiohttp_private"


async def test_pause_transport_reading_stops_the_socket_until_the_reader_catches_up(held_back):
    assert not held_back.connection.transport.is_reading()
    assert await held_back.content.readexactly(99) == b"x" * 99
    assert held_back.connection.transport.is_reading()


async def test_reading_paused_keeps_the_socket_stopped_if_resuming_fills_the_buffer(
    held_back, monkeypatch
):
    # To resume, aiohttp parses what it holds, and then looks at the flag to see if that paused it.
    protocol = held_back.connection.protocol
    monkeypatch.setattr(protocol, "data_received", lambda data: protocol.pause_reading())
    protocol.resume_reading()
    assert not held_back.connection.transport.is_reading()
