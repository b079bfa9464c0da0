"""No credential reaches the disk, and taking them out damages nothing else."""

import gzip
import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapdeck import Proxy
from tapdeck.store import Store
from tapdeck.wire.http import Response
from tapdeck.wire.redaction import Redactor
from tests.support.cli import eventually
from tests.support.client import CHAT, begin, chat, send
from tests.support.recordings import on_disk, recorded
from tests.support.upstream import chat_body, chat_event, chat_stream

KEY = "planted0123456789key"
BEARER = {"Authorization": f"Bearer {KEY}"}


def test_credentials_in_headers_and_urls_reach_the_upstream_and_nothing_else(
    upstream, db, tmp_path, caplog
):
    names = [
        "AUTHORIZATION",
        "X-Api-Key",
        "api-key",
        "x-goog-api-key",
        "Cookie",
        "X-Amz-Security-Token",
    ]
    headers = [(name, f"planted{n}") for n, name in enumerate(names)]
    answered = {"Set-Cookie": "s=planted-cookie", "Location": "/x?access_token=planted-redirect"}
    upstream.script = lambda peer: peer.reply(chat_body(), headers=answered)
    url = upstream.url.replace("//", "//me:planted-password@") + "?Code=1&SIG=planted-sig"
    with Proxy(url, db=db) as proxy:
        got = send(proxy.url, f"{CHAT}?KEY=planted-query&alt=sse", headers=headers)
        assert dict(proxy.calls[0].request_headers)["api-key"] == "[REDACTED:tapdeck]"
        proxy.export(tmp_path / "out.tape")
        assert b"planted" not in on_disk(tmp_path)
    assert b"planted" not in on_disk(tmp_path) + caplog.text.encode()
    assert b"alt=sse" in on_disk(tmp_path)
    assert set(headers) < set(upstream.requests[0].headers)
    assert "KEY=planted-query" in upstream.requests[0].target
    assert got.header("set-cookie") == "s=planted-cookie"


ECHO = json.dumps({"error": {"message": f"Incorrect API key provided: {KEY}."}}).encode()


@pytest.mark.parametrize(
    "script",
    [
        lambda peer: peer.reply(ECHO, 401),
        lambda peer: peer.reply(gzip.compress(ECHO), 401, {"Content-Encoding": "gzip"}),
        lambda peer: peer.stream([bytes([byte]) for byte in ECHO], 401),
        lambda peer: peer.stream([b"data: " + ECHO + b"\n\n"]),
    ],
    ids=["plain", "gzip", "a byte at a time", "inside a 200"],
)
def test_a_key_that_an_error_echoes_is_not_kept(proxy, upstream, tmp_path, script):
    upstream.script = script
    send(proxy.url, headers=BEARER)
    assert proxy.calls[0].call.error == "Incorrect API key provided: [REDACTED:tapdeck]."
    assert KEY.encode() not in on_disk(tmp_path)


def test_half_a_key_is_not_written_while_the_stream_is_in_flight(proxy, upstream, tmp_path):
    half = b'data: {"error":"' + KEY[:14].encode()

    def script(peer):
        peer.head()
        peer.chunk(chat_event("a"))
        eventually(lambda: any(turn.call.chunks for turn in proxy.calls))
        peer.chunk(half)
        peer.wait_for_close()

    upstream.script = script
    connection = begin(proxy.url, headers=BEARER)
    with connection.getresponse() as response:
        response.read(len(chat_event("a") + half))
        assert proxy.calls[0].call.chunks == 1
        assert KEY[:14].encode() not in on_disk(tmp_path)
    connection.close()


def test_keys_inside_a_request_are_not_kept(proxy, tmp_path):
    servers = [{"url": "https://mcp.example", "authorization_token": "planted-token-12345"}]
    send(proxy.url, body=chat(f"$ cat .env\nKEY={KEY}", mcp_servers=servers), headers=BEARER)
    assert next(iter(proxy.calls[0].prompt.history)).text == "$ cat .env\nKEY=[REDACTED:tapdeck]"
    assert b"planted" not in on_disk(tmp_path)


def test_a_key_that_a_gateway_holds_is_known_by_its_shape_in_an_error(proxy, upstream, tmp_path):
    upstream.script = lambda peer: peer.reply(b"bad key sk-proj-planted0123456789abcdefgh", 401)
    send(proxy.url)
    assert proxy.calls[0].call.error == "bad key [REDACTED:tapdeck]"
    assert b"planted" not in on_disk(tmp_path)


OTHER = "sk-ant-api03-planted0123456789abcdefgh-AA"


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (
            {
                "headers": {
                    "X-AuthToken": "planted",
                    "X-Api-Key-2": "planted",
                    "X-IAP-JWT-Assertion": "planted",
                }
            },
            b"",
        ),
        ({"headers": {"x-gateway-config": f'{{"api_key":"{KEY}"}}', "x-virtual": OTHER}}, b""),
        ({"target": "/x?authToken=planted&clientSecret=planted"}, b""),
        ({"target": "/token", "body": f"refresh_token={KEY}&client_secret={KEY}".encode()}, b""),
        (
            {"target": "/token"},
            json.dumps({"access_token": KEY, "value": f"ek_{KEY}"}).encode(),
        ),
        ({"body": chat(f"$ env\n{OTHER}")}, b"".join(chat_stream(OTHER[:15], OTHER[15:]))),
    ],
)
def test_credentials_are_known_by_name_or_shape_wherever_they_are(
    proxy, upstream, tmp_path, sent, answer
):
    upstream.script = lambda peer: peer.reply(answer)
    send(proxy.url, **sent)
    assert proxy.calls
    assert not re.search(rb"planted|anted0123", on_disk(tmp_path))


def test_what_only_resembles_a_credential_is_kept():
    headers = (
        ("x-ratelimit-remaining-tokens", "9"),
        ("Access-Control-Allow-Credentials", "true"),
        ("Idempotency-Key", "1"),
    )
    text = b"task-0123456789012345678901 sk-learn-from-2007 QUJD/AIza0123456789012345678901"
    assert (Redactor((), ()).headers(headers), Redactor((), ()).body(text)) == (headers, text)


@pytest.mark.parametrize("dummy", ["x", "ollama", "not-needed", "content", "1"])
def test_a_dummy_key_damages_no_body(proxy, upstream, db, dummy):
    text = f"1 text about {dummy}"
    upstream.script = lambda peer: peer.reply(chat_body(text), 400)
    send(proxy.url, body=chat(text), headers={"Authorization": f"Bearer {dummy}"})
    with Store.open(db) as store:
        recording = store.recording(proxy.calls[0].call.id)
    assert (recording.request.body, recording.response.body) == (chat(text), chat_body(text))


def test_redact_patterns_see_through_escapes_and_leave_json_whole(upstream, db, tmp_path):
    upstream.script = lambda peer: peer.stream(chat_stream("your pin: planted-a", " ok"))
    with Proxy(upstream.url, db=db, redact=[r"pin: \S+", "山田", r"\b4111\d{12}\b"]) as proxy:
        send(proxy.url, body=chat("山田 has pin: planted-b", card=4111111111111111))
    (turn,) = proxy.calls
    assert next(iter(turn.prompt.history)).text == "[REDACTED:tapdeck] has [REDACTED:tapdeck]"
    assert (turn.reply.message.text, turn.call.outcome) == ("your [REDACTED:tapdeck] ok", "ok")
    assert not re.search(rb"planted|4111111|u5c71|" + "山田".encode(), on_disk(tmp_path))


def test_a_number_in_an_answer_stays_a_number():
    answer = Redactor((), (re.compile("15"),)).response(recorded().response, answer=True)
    assert json.loads(answer.body)["usage"]["total_tokens"] == 0


def test_a_secret_spelled_over_several_events_is_not_kept(upstream, db, tmp_path):
    upstream.script = lambda peer: peer.stream(chat_stream("it is zq", "xj", "vk2, ok"))
    with Proxy(upstream.url, db=db, redact="zqxjvk2") as proxy:
        send(proxy.url)
    assert proxy.calls[0].reply.message.text == "it is [REDACTED:tapdeck], ok"
    assert not re.search(rb'is zq|"xj"|vk2,', on_disk(tmp_path))


def test_a_key_that_the_model_repeats_is_not_kept_even_in_flight(proxy, upstream, tmp_path):
    chunks = chat_stream(KEY[:7], KEY[7:])
    upstream.script = lambda peer: (peer.head(), peer.chunk(*chunks[:2]), peer.wait_for_close())
    connection = begin(proxy.url, body=chat(f"Repeat {KEY}"), headers=BEARER)
    with connection.getresponse() as response:
        response.read(len(b"".join(chunks[:2])))
        assert proxy.calls[0].call.outcome == "in_flight"
    connection.close()
    eventually(lambda: proxy.calls[0].reply.message.text == "[REDACTED:tapdeck]")
    assert b"planted" not in on_disk(tmp_path)


@given(st.lists(st.sampled_from([KEY.encode(), b"ab", "é".encode(), b"\xff", b" pin1"])), st.data())
def test_chunks_still_add_up_to_a_redacted_body(parts, data):
    body = b"".join(parts)
    cuts = sorted({0, len(body), *data.draw(st.lists(st.integers(0, len(body))))})
    timing = tuple((start, end - start) for start, end in itertools.pairwise(cuts))
    redactor = Redactor([KEY], (re.compile(r"pin\d"),))
    redacted = redactor.response(Response(200, "", (), body, 0, timing), answer=True)
    assert redacted.body == body.replace(KEY.encode(), b"[REDACTED:tapdeck]").replace(
        b"pin1", b"[REDACTED:tapdeck]"
    )
    assert b"".join(chunk for _, chunk in redacted.chunks()) == redacted.body
    assert all(size >= 0 for _, size in redacted.timing)
