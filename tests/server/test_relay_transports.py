"""A call is admitted, delivered and recorded alike over HTTP and over a WebSocket."""

import asyncio
import json
import logging
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from tapdeck.options import Options
from tapdeck.pipeline import Answer
from tapdeck.server.app import Server
from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings
from tapdeck.server.websocket import link
from tapdeck.store.tapes import Label
from tapdeck.store.writer import Writer

LIMIT = 1000
CREATE = {"type": "response.create", "model": "m", "input": "Hi", "stream": True}
DELTA = b'{"type":"response.output_text.delta","delta":"%b"}\n' % (b"x" * 400)
DONE = b'{"type":"response.completed","response":{"status":"completed"}}\n'
SECRET = "planted-" + "secret"


@pytest.fixture
def connect(db):
    """Starts a proxy with a small limit, and gives a client of it."""

    @asynccontextmanager
    async def connect(upstream="mock", **parts):
        options = Options(max_body=f"{LIMIT}B")
        settings = Settings(db=db, label=Label("t"), router=Router([upstream]), options=options)
        async with Server(settings, **parts) as server, aiohttp.ClientSession(server.url) as client:
            yield client
            await server.relay.settle(5)

    return connect


async def over_http(client, request=CREATE):
    """Return the status, the body, and whether the connection was cut."""
    status, body = 200, b""
    try:
        async with client.post("/v1/responses", json=request) as response:
            status = response.status
            async for chunk in response.content.iter_any():
                body += chunk
    except aiohttp.ClientError:
        return status, body, True
    return status, body, False


async def over_a_socket(client, request=CREATE):
    body = b""
    async with client.ws_connect("/v1/responses") as socket:
        await socket.send_json(request)
        async for message in socket:
            body += message.data.encode() + b"\n"
            if (event := message.json())["type"] in ("error", "response.completed"):
                return event.get("status", 200), body, False
    return 200, body, True


@pytest.fixture(params=[over_http, over_a_socket])
def ask(request):
    return request.param


def streaming(*chunks):
    async def body():
        for chunk in chunks:
            yield chunk

    async def source(exchange):
        return Answer(200, (("Content-Type", "application/x-ndjson"),), body())

    return source


def recorded(cli, *fields):
    calls = sorted(cli.json("calls"), key=lambda call: call["id"])
    return [tuple(call[field] for field in fields) for call in calls]


async def test_an_answer_within_the_limit_is_delivered_and_recorded(connect, ask, cli):
    async with connect(source=streaming(DELTA, DELTA, DONE)) as client:
        assert await ask(client) == (200, DELTA * 2 + DONE, False)
    assert recorded(cli, "outcome", "source", "chunks") == [("ok", "mock", 3)]


async def test_a_stream_is_cut_at_the_limit(connect, ask, cli):
    async with connect(source=streaming(DELTA, DELTA, DELTA, DONE)) as client:
        _, body, cut = await ask(client)
    assert cut and (DELTA * 2).startswith(body)  # aiohttp's client may drop what came before a cut
    ((outcome, chunks, error),) = recorded(cli, "outcome", "chunks", "error")
    assert (outcome, chunks, "--max-body" in error) == ("refused", 2, True)


async def test_an_answer_known_to_be_over_the_limit_is_a_413(connect, ask, cli):
    async def source(exchange):
        return Answer.of(200, (), DELTA * 3)

    async with connect(source=source) as client:
        status, body, cut = await ask(client)
    assert (status, cut, "--max-body" in json.loads(body)["error"]["message"]) == (413, False, True)
    assert recorded(cli, "outcome", "status") == [("refused", 413)]


@pytest.mark.parametrize(("excess", "status", "outcome"), [(0, 200, "ok"), (1, 413, "refused")])
async def test_a_request_may_fill_the_limit_but_not_pass_it(
    connect, ask, cli, excess, status, outcome
):
    padding = "x" * (LIMIT - len(json.dumps(CREATE)) + excess)
    async with connect(source=streaming(DONE)) as client:
        assert (await ask(client, {**CREATE, "input": "Hi" + padding}))[0] == status
    assert recorded(cli, "outcome", "status") == [(outcome, status)]


async def test_a_call_waits_for_a_writer_that_is_behind(connect, ask, monkeypatch):
    caught_up, seen_by_source = asyncio.Event(), []

    def behind(writer):
        asyncio.get_running_loop().call_soon(caught_up.set)  # only happens if the relay waits
        return not caught_up.is_set()

    async def source(exchange):
        seen_by_source.append(caught_up.is_set())
        return Answer.of(200, (), DONE)

    monkeypatch.setattr(Writer, "behind", property(behind))
    async with connect(source=source) as client:
        await ask(client)
    assert seen_by_source == [True]


async def test_a_writer_that_is_stuck_does_not_stop_traffic(connect, ask, monkeypatch):
    monkeypatch.setattr("tapdeck.store.writer._BEHIND_BYTES", -1)
    monkeypatch.setattr(Writer, "_stuck", True)
    async with connect(source=streaming(DONE)) as client:
        assert await ask(client) == (200, DONE, False)


@pytest.mark.parametrize("level", [logging.WARNING, logging.DEBUG])
async def test_a_bug_logs_its_frames_and_only_at_debug_level_its_message(
    connect, ask, cli, caplog, level
):
    async def buggy_source(exchange):
        raise KeyError(SECRET)

    caplog.set_level(level, "tapdeck")
    async with connect(source=buggy_source) as client:
        assert await ask(client) == (200, b"", True)
    assert "KeyError" in caplog.text and "in buggy_source" in caplog.text
    assert (SECRET in caplog.text) == (level == logging.DEBUG)
    assert recorded(cli, "error") == [("tapdeck failed with KeyError",)]


async def test_a_bug_outside_any_call_is_logged_too(connect, caplog, monkeypatch):
    async def buggy_page(request):
        raise KeyError(SECRET)

    async def buggy_forward(self, frame):
        raise KeyError(SECRET)

    caplog.set_level(logging.WARNING, "tapdeck")
    monkeypatch.setattr(link.UpstreamLink, "forward", buggy_forward)
    async with connect(pages=[web.get("/_tapdeck/page", buggy_page)]) as client:
        assert (await client.get("/_tapdeck/page")).status == 500
        assert await over_a_socket(client, {"type": "hello"}) == (200, b"", True)
    assert "in buggy_page" in caplog.text and "in buggy_forward" in caplog.text
    assert SECRET not in caplog.text


async def test_frames_outside_a_turn_have_the_source_of_the_turns(connect, cli):
    async with (
        connect(source=streaming(DONE)) as client,
        client.ws_connect("/v1/responses") as socket,
    ):
        await socket.send_json({"type": "hello"})
        await socket.send_json(CREATE)
        await socket.receive()
    assert recorded(cli, "method", "source") == [("GET", "mock"), ("WS", "mock")]


@pytest.mark.parametrize("path", ["/v1/responses", "/live"])
@pytest.mark.parametrize("sender", ["client", "upstream"])
@pytest.mark.parametrize("sizes", [[600, 600], [5000]], ids=["in all", "one frame"])
async def test_frames_outside_a_turn_are_cut_at_the_limit(
    connect, aiohttp_server, cli, monkeypatch, path, sender, sizes
):
    async def talk(socket, side):
        for size in sizes if side == sender else ():
            await socket.send_str("x" * size)
        return [message.data async for message in socket]

    async def handler(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await talk(socket, "upstream")
        return socket

    monkeypatch.setattr(link, "_OVERSIZE_MARGIN", 100)
    app = web.Application()
    app.router.add_get(path, handler)
    upstream = str((await aiohttp_server(app)).make_url("/"))
    async with connect(upstream) as client, client.ws_connect(path) as socket:
        assert len("".join(await talk(socket, "client"))) < LIMIT
    ((outcome, error),) = recorded(cli, "outcome", "error")
    assert outcome == "refused" and "--max-body" in error
