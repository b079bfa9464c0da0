"""WebSockets: any is relayed and recorded, and a turn of the Responses API is a call."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import WSMsgType, web

from tapdeck import Proxy
from tapdeck.store import Store
from tests.support.recordings import on_disk

CREATE = {"type": "response.create", "model": "m", "input": "Hi", "stream": True}
DELTA = '{"type": "response.output_text.delta",  "delta":"Hel"}'
DONE = '{"type":"response.completed","response":{"status":"completed"}}'


@pytest.fixture
async def serving(aiohttp_server):
    """Starts an upstream that runs a function on each socket, and gives its URL."""

    async def serving(converse):
        async def handler(request):
            socket = web.WebSocketResponse(protocols=["chat"])
            socket.headers["X-Request-Id"] = "7"
            await socket.prepare(request)
            await converse(socket, request)
            return socket

        app = web.Application()
        app.router.add_get("/{path:.*}", handler)
        return str((await aiohttp_server(app)).make_url("/"))

    return serving


@pytest.fixture
async def session():
    async with aiohttp.ClientSession() as session:
        yield session


async def answer_turns(socket, request):
    async for _ in socket:
        for event in (DELTA, DELTA, DONE):
            await socket.send_str(event)


async def turn(socket):
    await socket.send_json(CREATE)
    frames = []
    async for message in socket:
        frames.append(message.data)
        if "completed" in message.data or '"error"' in message.data:
            break
    return frames


async def test_any_socket_is_relayed_and_its_frames_recorded_without_the_key(
    serving, session, db, tmp_path
):
    async def echo(socket, request):
        await socket.send_str(request.raw_path + request.headers["Authorization"])
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4000, message=b"bye")

    key = {"Authorization": "Bearer planted0123456789"}
    async with Proxy(await serving(echo), db=db) as proxy:
        protocols = ["chat", "openai-insecure-api-key.planted-too"]
        socket = await session.ws_connect(f"{proxy.url}/live?a=b", headers=key, protocols=protocols)
        assert (socket.protocol, await socket.receive_str()) == (
            "chat",
            "/live?a=b" + key["Authorization"],
        )
        await socket.send_bytes(b"\x00\xff")
        assert await socket.receive_bytes() == b"\x00\xff"
        assert (await socket.receive())[:3] == (WSMsgType.CLOSE, 4000, "bye")
    assert [(turn.call.status, turn.call.outcome) for turn in proxy.calls] == [(101, "ok")]
    with Store.open(db) as store:
        response = store.response(1)
    assert [json.loads(line) for _, line in response.chunks()] == [
        {"from": "server", "text": "/live?a=bBearer [REDACTED:tapdeck]"},
        {"from": "client", "base64": "AP8="},
        {"from": "server", "base64": "AP8="},
        {"from": "server", "text": "bye", "close": 4000},
    ]
    assert ("X-Request-Id", "7") in response.headers
    assert b"planted" not in on_disk(tmp_path)


@pytest.mark.parametrize("path", ["/v1/responses", "/live"])
async def test_a_refused_upgrade_reaches_the_client_and_replays(proxy, upstream, session, db, path):
    upstream.script = lambda peer: peer.reply(b'{"error":{"message":"use HTTP"}}', 426)
    with pytest.raises(aiohttp.WSServerHandshakeError, match="426"):
        await session.ws_connect(proxy.url + path)
    assert [turn.call.error for turn in proxy.calls] == ["use HTTP"]
    async with Proxy(upstream.url, db=db, replay="test") as replay:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="426"):
            await session.ws_connect(replay.url + path)
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("path", ["/v1/responses", "/live"])
async def test_a_cut_upstream_cuts_the_client(serving, session, path):
    async def cut(socket, request):
        await socket.receive()
        await socket.send_str(DELTA)
        request.transport.close()

    async with Proxy(await serving(cut)) as proxy, session.ws_connect(proxy.url + path) as socket:
        assert (await turn(socket), socket.close_code) == ([DELTA], 1006)
    assert [turn.call.outcome for turn in proxy.calls] == ["dropped"]


@pytest.mark.parametrize("path", ["/v1/responses", "/live"])
async def test_a_client_that_vanishes_closes_the_upstream(serving, session, path):
    closed = asyncio.Event()

    async def hang(socket, request):
        try:
            async for _ in socket:
                await socket.send_str(DELTA)
        finally:
            closed.set()

    async with Proxy(await serving(hang)) as proxy:
        socket = await session.ws_connect(proxy.url + path)
        await socket.send_json(CREATE)
        await socket.receive()
        await session.close()
        await asyncio.wait_for(closed.wait(), 10)
    assert [turn.call.outcome for turn in proxy.calls] == ["client_dropped"]


async def test_each_turn_is_a_call_and_other_frames_pass_too(serving, session):
    async def converse(socket, request):
        await socket.send_str('{"type":"rate_limits"}')
        await answer_turns(socket, request)

    async with (
        Proxy(await serving(converse)) as proxy,
        session.ws_connect(f"{proxy.base_url}/responses") as socket,
    ):
        assert await socket.receive_str() == '{"type":"rate_limits"}'
        assert [await turn(socket), await turn(socket)] == [[DELTA, DELTA, DONE]] * 2
    assert [(t.call.method, t.call.outcome, t.reply.message.text) for t in proxy.calls] == [
        ("GET", "ok", ""),
        ("WS", "ok", "HelHel"),
        ("WS", "ok", "HelHel"),
    ]


@pytest.mark.parametrize("rule", ["stream_error:times=1", "error:status=429,times=1"])
async def test_the_turn_after_a_fault_gets_its_own_answer(serving, session, rule):
    async with (
        Proxy(await serving(answer_turns), faults=rule) as proxy,
        session.ws_connect(f"{proxy.base_url}/responses") as socket,
    ):
        assert json.loads((await turn(socket))[-1])["type"] == "error"
        assert await turn(socket) == [DELTA, DELTA, DONE]


async def test_frames_stay_whole_when_a_fault_splits_the_chunks(serving, session):
    async with (
        Proxy(await serving(answer_turns), faults="split:bytes=7") as proxy,
        session.ws_connect(f"{proxy.base_url}/responses") as socket,
    ):
        assert await turn(socket) == [DELTA, DELTA, DONE]


async def ask(socket, *lanes):
    for lane in lanes:
        await socket.send_json(CREATE | {"input": f"Hi {lane}", "stream_id": lane})


async def endings(socket, count):
    """Reads until so many turns have ended, and gives each one's lane, text and last event."""
    texts, ended = {}, []
    while len(ended) < count:
        event = await socket.receive_json(timeout=10)
        lane = event.get("stream_id")
        texts[lane] = texts.get(lane, "") + event.get("delta", "")
        if event["type"] in ("response.completed", "error"):
            ended.append((lane, texts.pop(lane), event["type"]))
    return ended


async def interleave(socket, request):
    """Answers only once two lanes have asked, a frame for each in turn, and then closes."""
    lanes = sorted([(await socket.receive_json())["stream_id"] for _ in range(2)])
    for event in (DELTA, DELTA, DONE):
        for lane in lanes:
            said = {"delta": lane} if event is DELTA else {}
            await socket.send_json(json.loads(event) | said | {"stream_id": lane})


async def test_lanes_run_at_once_and_are_recorded_and_replayed_apart(serving, session, db):
    expected = {("a", "aa", "response.completed"), ("b", "bb", "response.completed")}
    url = await serving(interleave)
    for options, order in (({"tape": "lanes"}, "ab"), ({"replay": "lanes"}, "ba")):
        async with (
            Proxy(url, db=db, **options) as proxy,
            session.ws_connect(f"{proxy.base_url}/responses") as socket,
        ):
            await ask(socket, *order)
            assert set(await endings(socket, 2)) == expected
        recorded = [(turn.call.outcome, turn.reply.message.text) for turn in proxy.calls]
        assert recorded == [("ok", lane * 2) for lane in order]
    async with (
        Proxy(url, db=db, replay="lanes", ignore=["stream_id"]) as proxy,
        session.ws_connect(f"{proxy.base_url}/responses") as socket,
    ):
        await socket.send_json(CREATE | {"input": "Hi a", "stream_id": "c"})
        await socket.send_json(CREATE | {"input": "Hi b"})
        assert {one[:2] for one in await endings(socket, 2)} == {("c", "aa"), (None, "bb")}


@pytest.mark.parametrize("rule", ["error:status=429,times=1", "stream_error:times=1"])
async def test_the_mock_and_a_fault_answer_in_the_lane_that_asked(session, rule):
    async with (
        Proxy("mock", faults=rule) as proxy,
        session.ws_connect(f"{proxy.base_url}/responses") as socket,
    ):
        await ask(socket, "a", "a", "b")
        ended = [(lane, kind) for lane, _, kind in await endings(socket, 3)]
    assert [kind for lane, kind in ended if lane == "a"] == ["error", "response.completed"]
    assert ("b", "response.completed") in ended


async def test_a_stalled_lane_holds_up_no_other(serving, session):
    async with (
        Proxy(await serving(interleave), faults="stall:contains=Hi a") as proxy,
        session.ws_connect(f"{proxy.base_url}/responses") as socket,
    ):
        await ask(socket, "a", "b")
        assert await endings(socket, 1) == [("b", "bb", "response.completed")]


async def test_a_cut_in_one_lane_is_not_blamed_on_the_client_in_another(session):
    faults = ["stall:contains=Hi a", "drop:contains=Hi b"]
    async with (
        Proxy("mock", faults=faults) as proxy,
        session.ws_connect(f"{proxy.base_url}/responses") as socket,
    ):
        await ask(socket, "a", "b")
        async for _ in socket:
            pass
    assert [turn.call.outcome for turn in proxy.calls] == ["dropped", "dropped"]


async def test_an_upstream_that_knows_no_lanes_still_has_its_turns_recorded(serving, session):
    async with (
        Proxy(await serving(answer_turns)) as proxy,
        session.ws_connect(f"{proxy.base_url}/responses") as socket,
    ):
        await ask(socket, "a", "a")
        assert await endings(socket, 2) == [(None, "HelHel", "response.completed")] * 2
    assert [turn.reply.message.text for turn in proxy.calls] == ["HelHel"] * 2


async def test_a_slow_lane_gets_its_whole_answer_before_the_upstreams_close(serving, session):
    async with (
        Proxy(await serving(interleave), faults="stall:delay=50ms,contains=Hi a") as proxy,
        session.ws_connect(f"{proxy.base_url}/responses") as socket,
    ):
        await ask(socket, "a", "b")
        assert {one[:2] for one in await endings(socket, 2)} == {("a", "aa"), ("b", "bb")}
        assert (await socket.receive())[:2] == (WSMsgType.CLOSE, 1000)
