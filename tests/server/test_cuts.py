"""Every byte that came before a cut reaches the client, however slowly the client reads."""

import asyncio
import socket
import sys

import aiohttp
import pytest

from tapdeck.pipeline import Cut, Exchange
from tapdeck.server import sockets
from tapdeck.sources.upstream import as_answer
from tapdeck.wire.http import Ending, Request


async def test_bytes_still_unread_when_the_upstream_cuts_come_before_the_cut(upstream):
    def script(peer):
        peer.head()
        peer.sock.recv(1)  # until the test has the headers
        peer.chunk(b"last words")
        peer.cut()

    upstream.script = script
    exchange = Exchange("t", Request("GET", "/", upstream.url, (), b""), b"")
    async with aiohttp.ClientSession() as session, session.get(upstream.url) as response:
        closed = response.connection.protocol.closed
        response.connection.transport.write(b"!")
        await closed
        body = as_answer(response, exchange).body
        assert await anext(body) == b"last words"
        with pytest.raises(Cut, match="closed the connection in mid-response"):
            await anext(body)


@pytest.mark.parametrize("held_by", ["the kernel", "the transport"])
async def test_a_reset_waits_until_the_client_has_every_byte(monkeypatch, held_by):
    if held_by == "the kernel" and sys.platform != "linux":
        pytest.skip("only Linux says what is unsent")
    monkeypatch.setattr(sockets, "_DRAIN_POLL_SECONDS", 0)
    loop, sent = asyncio.get_running_loop(), b"x" * 50_000
    unacknowledged = sockets._unacknowledged
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(listener.getsockname())
        client.setblocking(False)
        accepted, _ = listener.accept()
        if held_by == "the transport":
            monkeypatch.setattr(sockets, "_unacknowledged", lambda descriptor: 0)
        room = 200_000 if held_by == "the kernel" else 4096
        accepted.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, room)
        transport, _ = await loop.connect_accepted_socket(asyncio.Protocol, accepted)
        transport.write(sent)
        assert bool(transport.get_write_buffer_size()) == (held_by == "the transport")

        cutting = asyncio.create_task(sockets.cut(transport, Ending.RESET))
        for _ in range(20):
            await asyncio.sleep(0)
        assert not cutting.done()

        monkeypatch.setattr(sockets, "_unacknowledged", unacknowledged)
        received = bytearray()
        with pytest.raises(ConnectionResetError):
            while chunk := await loop.sock_recv(client, len(sent)):
                received += chunk
        await cutting
    assert received == sent
