"""With no fault set, each side gets exactly what the other sent, at once."""

import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import brotlicffi
import pytest

from tapdeck import Proxy
from tapdeck.sources import upstream as upstream_module
from tapdeck.store import Store
from tapdeck.wire.codecs.encoding import Encoder, zstd
from tests.support.cli import eventually
from tests.support.client import CHAT, begin, chat, finish, leave_after, send
from tests.support.upstream import JSON, SSE, chat_body, chat_event, chat_stream


def only_call(proxy):
    (turn,) = eventually(lambda: [t for t in proxy.calls if t.call.outcome != "in_flight"])
    return turn.call


@pytest.mark.parametrize("content_type", ["text/event-stream", "application/x-ndjson", "x/unknown"])
def test_headers_and_each_chunk_go_on_before_the_next_is_sent(proxy, upstream, content_type):
    seen = threading.Semaphore(0)

    def script(peer):
        peer.head(headers={"Content-Type": content_type})
        for chunk in (b"one\n", b"two\n", b""):
            seen.acquire()
            peer.chunk(chunk)

    upstream.script = script
    connection = begin(proxy.url)
    response = connection.getresponse()
    for expected in (b"one\n", b"two\n", b""):
        seen.release()
        assert response.read1() == expected
    connection.close()


@pytest.mark.parametrize("how", ["reset", "close"])
@pytest.mark.parametrize("sent", range(5))
def test_a_stream_cut_after_any_chunk_breaks_the_client_the_same_way(proxy, upstream, how, sent):
    chunks = chat_stream("Hel", "lo")[:sent]
    upstream.script = lambda peer: (peer.head(), peer.chunk(*chunks), peer.cut(how))
    got = send(proxy.url)
    assert (got.body, got.ending) == (b"".join(chunks), {"close": "closed"}.get(how, how))
    call = only_call(proxy)
    assert (call.outcome, call.status) == ("dropped", 200)
    assert "upstream" in call.error


def test_a_cut_before_the_headers_is_a_cut_and_is_not_retried(proxy, upstream):
    upstream.script = lambda peer: peer.cut()
    got = send(proxy.url, "/v1/models", b"", method="GET")
    assert (got.status, got.ending, len(upstream.requests)) == (None, "closed", 1)
    assert only_call(proxy).outcome == "dropped"


def test_a_sized_body_that_falls_short_stays_short(proxy, upstream):
    def script(peer):
        peer.head(headers={**JSON, "Content-Length": 100}, chunked=False)
        peer.sock.sendall(b'{"id":')
        peer.cut()

    upstream.script = script
    got = send(proxy.url)
    assert (got.body, got.ending, only_call(proxy).outcome) == (b'{"id":', "closed", "dropped")


@pytest.mark.parametrize("sent", [None, 0, 1, 2])
def test_a_client_that_leaves_closes_the_upstream_in_every_phase(proxy, upstream, sent):
    silent, closed = threading.Event(), threading.Event()
    chunks = chat_stream("a", "b")[: sent or 0]

    def script(peer):
        if sent is not None:
            peer.head()
            peer.chunk(*chunks)
        silent.set()
        peer.wait_for_close()
        closed.set()

    upstream.script = script
    connection = begin(proxy.url)
    assert silent.wait(10)
    if sent is not None:
        leave_after(connection, chunks)
    connection.close()
    assert closed.wait(10)
    assert only_call(proxy).outcome == "client_dropped"
    assert proxy.calls[0].reply.message.text == "ab"[: sent or 0]


def test_a_client_that_leaves_once_it_has_the_answer_got_the_answer(proxy, upstream):
    chunks = chat_stream("Hi")
    upstream.script = lambda peer: (peer.head(), peer.chunk(*chunks), peer.wait_for_close())
    leave_after(begin(proxy.url), chunks)
    assert only_call(proxy).outcome == "ok"


def test_a_client_that_leaves_while_it_sends_is_recorded(proxy, upstream):
    connection = begin(
        proxy.url, body=b"{", headers={"Content-Length": "99", "Expect": "100-continue"}
    )
    assert b"100" in connection.sock.recv(100)
    connection.close()
    assert (only_call(proxy).outcome, upstream.requests) == ("client_dropped", [])


def test_a_client_that_does_not_read_holds_the_upstream_back(proxy, upstream):
    sent, blocked = [0], threading.Event()

    def script(peer):
        peer.head()
        peer.sock.settimeout(0.3)
        try:
            for sent[0] in range(200):
                peer.chunk(b" " * 2**20)
        finally:
            blocked.set()

    upstream.script = script
    connection = begin(proxy.url, "/big")
    assert blocked.wait(20)
    connection.close()
    assert sent[0] < 60


def test_one_huge_line_and_characters_split_between_chunks_pass_and_are_read(proxy, upstream):
    huge, split = chat_event("x" * 2_000_000), chat_event("北🙂")
    chunks = [huge, *(bytes([byte]) for byte in split), chat_event(finish="stop")]
    upstream.script = lambda peer: peer.stream(chunks)
    assert send(proxy.url).body == b"".join(chunks)
    assert proxy.calls[0].reply.message.text == "x" * 2_000_000 + "北🙂"


@pytest.mark.parametrize(("status", "outcome"), [(200, "ok"), (404, "http_error")])
@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("br", brotlicffi.compress), ("zstd", zstd.compress)],
)
def test_a_compressed_body_travels_with_its_header(
    proxy, upstream, db, status, outcome, encoding, compress
):
    packed = compress(chat_body())
    upstream.script = lambda peer: peer.reply(packed, status, {"Content-Encoding": encoding})
    got = send(proxy.url, body=(asked := compress(chat())), headers={"Content-Encoding": encoding})
    assert (got.body, got.header("content-encoding")) == (packed, encoding)
    assert (upstream.requests[0].body, upstream.requests[0].header("content-encoding")) == (
        asked,
        encoding,
    )
    assert (only_call(proxy).outcome, only_call(proxy).model) == (outcome, "m")
    with Store.open(db) as store:
        assert (store.recording(1).request.body, store.response(1).body) == (chat(), chat_body())


def test_a_compressed_stream_is_passed_on_and_read(proxy, upstream):
    encoder = Encoder("gzip")
    chunks = [*map(encoder.feed, chat_stream("Hel", "lo")), encoder.feed(b"", last=True)]
    upstream.script = lambda peer: peer.stream(chunks, headers={**SSE, "Content-Encoding": "gzip"})
    assert send(proxy.url).body == b"".join(chunks)
    assert (only_call(proxy).outcome, proxy.calls[0].reply.message.text) == ("ok", "Hello")


@pytest.mark.parametrize("encoding", ["gzip", "made-up"])
def test_what_cannot_be_inspected_is_relayed_all_the_same(proxy, upstream, encoding):
    upstream.script = lambda peer: peer.reply(b"\xff junk", headers={"Content-Encoding": encoding})
    got = send(proxy.url, body=b"\xfe junk", headers={"Content-Encoding": encoding})
    assert (got.body, upstream.requests[0].body) == (b"\xff junk", b"\xfe junk")
    assert only_call(proxy).outcome == "malformed"


@pytest.mark.parametrize(
    "body",
    [
        b'{ "tools" :[{"b":1.0,"a":2}],\r\n"messages":[ {"role":"user"} ,{"role":"user"} ]}\n',
        chat("x" * 2_000_000),
        b'{"messages":' + b"[" * 100_000,
    ],
    ids=["odd spacing", "2 MB", "deep"],
)
def test_the_upstream_gets_the_clients_exact_bytes(proxy, upstream, db, body):
    assert send(proxy.url, body=body).status == 200
    assert upstream.requests[0].body == body
    with Store.open(db) as store:
        assert store.recording(only_call(proxy).id).request.body == body


@pytest.mark.parametrize(
    "target", ["/m/a%3Ab%2Fc?x=%2F%27%7E", "//other.example/a/../b", "/a%0Ab?q=a+b&q=", "/%zz"]
)
@pytest.mark.parametrize("method", ["GET", "DELETE", "PATCH", "OPTIONS"])
def test_any_method_and_target_go_on_as_written(proxy, upstream, method, target):
    assert send(proxy.url, target, b"", method=method).status == 200
    assert (upstream.requests[0].method, upstream.requests[0].target) == (method, target)


def test_a_head_request_keeps_its_length_and_has_no_body(proxy, upstream):
    upstream.script = lambda peer: peer.head(headers={"Content-Length": 12}, chunked=False)
    got = send(proxy.url, "/file", b"", method="HEAD")
    assert (got.header("content-length"), got.body, only_call(proxy).outcome) == ("12", b"", "ok")


def test_headers_pass_in_order_with_none_added(proxy, upstream):
    theirs = [("x-Odd-CASE", "a"), ("X-Twice", "1"), ("X-Twice", "2"), ("X-Long", "v" * 20_000)]
    hop = [("Connection", "x-hop"), ("X-Hop", "1"), ("Keep-Alive", "timeout=5")]
    upstream.script = lambda peer: peer.reply(b"ok", headers=theirs + hop)
    got = send(proxy.url, headers=[*theirs, *hop, ("x-tapdeck-tape", "test")])
    assert got.headers == [*theirs, ("Content-Length", "2")]
    assert upstream.requests[0].headers == [
        ("Host", f"127.0.0.1:{upstream.port}"),
        *theirs,
        ("Content-Length", str(len(chat()))),
    ]


def test_an_offer_to_upgrade_to_http2_is_an_ordinary_request(proxy, upstream):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMA"}
    assert send(proxy.url, headers=offer).body == chat_body()
    assert upstream.requests[0].body == chat()


@pytest.mark.parametrize("status", [429, 307])
def test_the_proxy_neither_retries_nor_follows(proxy, upstream, status):
    headers = {"retry-after": "60", "x-ratelimit-remaining-tokens": "0", "Location": "/else"}
    upstream.script = lambda peer: peer.reply(b"{}", status, headers)
    got = send(proxy.url)
    assert (got.status, got.headers[:3], len(upstream.requests)) == (status, [*headers.items()], 1)


def test_there_is_no_hidden_queue(proxy, upstream):
    together = threading.Barrier(130)
    upstream.script = lambda peer: (together.wait(20), peer.reply(chat_body()))
    connections = [begin(proxy.url) for _ in range(130)]
    with ThreadPoolExecutor(4) as pool:
        assert {got.status for got in pool.map(finish, connections)} == {200}


async def test_the_proxy_sets_no_timeout_of_its_own():
    upstreams = upstream_module.Upstreams()
    async with upstreams.new_session() as session:
        timeout = session.timeout
    await upstreams.close()
    assert {timeout.total, timeout.connect, timeout.sock_connect, timeout.sock_read} == {None}


def test_a_post_on_a_connection_that_dies_is_never_sent_twice(proxy, upstream):
    upstream.script = lambda peer: peer.cut() if len(upstream.requests) == 2 else peer.reply(b"ok")
    assert [send(proxy.url).ending for _ in range(3)] == ["complete", "closed", "complete"]
    assert len(upstream.requests) == 3


def test_an_idle_connection_is_retired_before_servers_drop_theirs(upstream, monkeypatch):
    assert upstream_module._IDLE_SECONDS < 2
    monkeypatch.setattr(upstream_module, "_IDLE_SECONDS", 0.05)
    with Proxy(upstream.url) as proxy:
        send(proxy.url)
        assert eventually(lambda: upstream.connections == 0)


def test_one_clients_cookie_is_not_sent_for_another(upstream):
    upstream.script = lambda peer: peer.reply(b"", headers={"Set-Cookie": "who=first"})
    with Proxy(f"http://localhost:{upstream.port}") as proxy:
        assert send(proxy.url).header("set-cookie") == "who=first"
        send(proxy.url)
    assert upstream.requests[1].header("cookie") is None


@pytest.mark.parametrize(
    ("target", "shape"),
    [
        (CHAT, lambda body: body["error"]["message"]),
        ("/v1/messages", lambda body: body["type"] == "error" and body["error"]["message"]),
        (
            "/v1/models/m:generateContent",
            lambda body: body["error"]["status"] and body["error"]["message"],
        ),
    ],
)
def test_an_unreachable_upstream_is_a_502_in_the_callers_shape(target, shape):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with Proxy(f"http://127.0.0.1:{unheard.getsockname()[1]}") as proxy:
            got = send(proxy.url, target)
    assert got.status == 502
    assert "connection refused" in shape(got.json())
    assert only_call(proxy).outcome == "unreachable"


def test_a_signed_request_is_told_why_it_needs_intercept_mode(proxy, upstream):
    got = send(proxy.url, headers={"Authorization": "AWS4-HMAC-SHA256 Credential=A, Signature=b"})
    assert (got.status, upstream.requests) == (400, [])
    assert "--intercept" in got.json()["error"]["message"]


def test_stopping_the_proxy_interrupts_calls_and_keeps_their_chunks(upstream):
    upstream.script = lambda peer: (
        peer.head(),
        peer.chunk(chat_event("Hel")),
        peer.wait_for_close(),
    )
    with Proxy(upstream.url) as proxy:
        connection = begin(proxy.url)
        (turn,) = eventually(lambda: [turn for turn in proxy.calls if turn.call.chunks])
        assert (turn.call.outcome, turn.reply.message.text) == ("in_flight", "Hel")
    assert finish(connection).ending == "closed"
    assert (only_call(proxy).outcome, proxy.calls[0].reply.message.text) == ("interrupted", "Hel")


@pytest.mark.parametrize(
    ("chunks", "outcome"),
    [
        (chat_stream("a")[:-1], "ok"),
        (chat_stream("a")[:1], "truncated"),
        ([], "truncated"),
        ([chat_event("a"), b'data: {"error":{"message":"boom"}}\n\n'], "stream_error"),
        ([b"data: {broken\n\n", *chat_stream("a")], "malformed"),
        ([b"<html>a portal</html>"], "malformed"),
    ],
)
def test_the_outcome_says_what_a_200_held(proxy, upstream, chunks, outcome):
    upstream.script = lambda peer: peer.stream(chunks)
    send(proxy.url)
    assert only_call(proxy).outcome == outcome
