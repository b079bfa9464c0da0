"""A tape answers exactly the requests that it recorded, and says how any other differs."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tapdeck import Proxy
from tapdeck.pipeline import Exchange
from tapdeck.sources.tape.index import RecordedTape, RecordingIndex
from tapdeck.sources.tape.source import Replay, TapeSource
from tapdeck.store import Store
from tapdeck.wire.http import Ending
from tests.support.client import CHAT, chat, send
from tests.support.recordings import conversation, recorded
from tests.support.upstream import chat_body, chat_stream


@pytest.fixture
def replaying(db, upstream):
    """Puts recordings on a tape, and gives a proxy that replays it."""

    def replaying(*recordings, **options):
        with Store.open(db, write=True) as store:
            store.add("made", recordings)
        return Proxy(upstream.url, db=db, replay="made", **options)

    return replaying


def said(got):
    return got.json()["choices"][0]["message"]["content"]


def test_identical_requests_get_their_answers_in_recorded_order_and_then_miss(replaying, upstream):
    with replaying(recorded(chunks=[b"{}"], status=429), recorded()) as proxy:
        first, second, third = (send(proxy.url) for _ in range(3))
    assert [got.status for got in (first, second, third)] == [429, 200, 404]
    assert (second.body, second.header("x-id")) == (chat_body(), "1")
    assert third.header("x-should-retry") == "false"
    assert "more often than it was recorded" in proxy.misses[0]
    assert [(t.call.source, t.call.outcome, t.call.cost_usd) for t in proxy.calls] == [
        ("replay", outcome, 0) for outcome in ("http_error", "ok", "replay_miss")
    ]
    assert upstream.requests == []


def test_last_is_the_same_tape_however_often_it_is_replayed(replaying, upstream, db):
    with replaying(recorded()) as proxy:
        send(proxy.url, body=chat("a miss"))
    with Proxy(upstream.url, db=db, replay="last") as again:
        assert send(again.url).status == 200


def test_calls_may_come_in_any_order(replaying):
    numbers = [str(n) for n in range(30)]
    with (
        replaying(*(recorded(chat(n), [chat_body(n)]) for n in numbers)) as proxy,
        ThreadPoolExecutor(8) as pool,
    ):
        answers = pool.map(lambda n: said(send(proxy.url, body=chat(n))), numbers[::-1])
        assert list(answers) == numbers[::-1]


def test_spelling_does_not_matter(replaying):
    fields = {"prompt_cache_key": "other", "metadata": {"run": 2}, "temperature": 1}
    respelled = json.dumps(
        {**fields, **json.loads(chat("é"))}, indent=3, ensure_ascii=False
    ).encode()
    made = recorded(
        chat("é", temperature=1.0, prompt_cache_key="one"), target=f"{CHAT}?a=1&b=2&key=old"
    )
    with replaying(made) as proxy:
        got = send(
            proxy.url, f"{CHAT}?b=2&a=1", gzip.compress(respelled), {"Content-Encoding": "gzip"}
        )
    assert got.status == 200


@pytest.mark.parametrize(
    "path",
    ["prompt_cache_key", "metadata", "client_metadata", "user_prompt_id", "request.session_id"],
)
def test_each_field_that_the_manual_lists_is_ignored(replaying, path):
    def asked(value):
        for name in reversed(path.split(".")):
            value = {name: value}
        return chat(**value)

    assert f"`{path}`" in (Path(__file__).parents[2] / "docs/replay.md").read_text(encoding="utf-8")
    with replaying(recorded(asked("one run"))) as proxy:
        assert send(proxy.url, body=asked("another")).status == 200


def test_a_form_matches_whatever_its_boundary(replaying):
    def form(boundary):
        headers = [("Content-Type", f"multipart/form-data; boundary={boundary}")]
        return f"--{boundary}\r\n\r\n".encode() + b"\xff\x00", headers

    body, headers = form("aaa111")
    with replaying(recorded(body, target="/v1/audio", headers=headers)) as proxy:
        assert send(proxy.url, "/v1/audio", *form("bbb222")).status == 200


def test_a_miss_shows_both_values_where_they_part(replaying):
    lead = "filler " * 100
    with replaying(recorded(chat(f"{lead}apples"))) as proxy:
        send(proxy.url, body=chat(f"{lead}pears\x1b[2J"))
    old, new = proxy.misses[0].splitlines()[1:3]
    assert old.endswith('filler apples"')
    assert new.endswith('filler pears\\u001b[2J"')


def test_what_an_agent_redacted_itself_is_ordinary_text(replaying):
    with replaying(recorded(chat("Refund [REDACTED] now"))) as proxy:
        assert send(proxy.url, body=chat("Refund nobody now")).status == 404


def test_a_miss_deep_inside_a_body_is_still_a_miss(replaying):
    old, new = (b'{"a":%b%d%b}' % (b"[" * 700, n, b"]" * 700) for n in (1, 2))
    with replaying(recorded(old)) as proxy:
        assert (send(proxy.url, body=new).status, len(proxy.misses)) == (404, 1)


def test_another_path_is_another_request(replaying):
    with replaying(recorded(target=f"/a{CHAT}")) as proxy:
        assert send(proxy.url, f"/b{CHAT}").status == 404
    assert "--ignore @path" in proxy.misses[0]


@pytest.mark.parametrize("path", ["messages.*.id", "**.id", "messages[-1].id", "$.messages[0]"])
def test_ignore_takes_wildcards_and_indexes(replaying, path):
    old, new = (json.dumps({"messages": [{"role": "user", "id": n}]}).encode() for n in (1, 2))
    with replaying(recorded(old), ignore=path) as proxy:
        assert send(proxy.url, body=new).status == 200


def test_a_redacted_recording_matches_with_neither_the_key_nor_the_pattern(upstream, db):
    key = {"Authorization": "Bearer sk-0123456789abcdefgh"}
    asked = chat("pin 1234 and key sk-0123456789abcdefgh.")
    with Proxy(upstream.url, db=db, tape="made", redact=r"\d{4}\b") as proxy:
        send(proxy.url, body=asked, headers=key)
    with Proxy(upstream.url, db=db, replay="made") as proxy:
        assert send(proxy.url, body=chat("pin 1234 or key x.")).status == 404
        assert send(proxy.url, body=asked).status == 200


@pytest.mark.parametrize(
    ("ending", "seen"),
    [
        (Ending.RESET, "reset"),
        (Ending.CLOSED, "closed"),
        (Ending.INTERRUPTED, "closed"),
        (Ending.CLIENT_LEFT, "closed"),
    ],
)
def test_a_recorded_cut_is_replayed_as_a_cut(replaying, ending, seen):
    chunks = chat_stream("a", "b")[:2]
    with replaying(
        recorded(chunks=chunks, ending=ending), recorded(response=None, ending=ending)
    ) as proxy:
        mid_stream, before_headers = send(proxy.url), send(proxy.url)
    assert (mid_stream.body, mid_stream.ending) == (b"".join(chunks), seen)
    assert (before_headers.status, before_headers.ending) == (None, seen)


def test_a_compressed_recording_is_compressed_again_for_a_client_that_takes_it(upstream, db):
    upstream.script = lambda peer: peer.reply(
        gzip.compress(chat_body()), headers={"Content-Encoding": "gzip"}
    )
    with Proxy(upstream.url, db=db, tape="made") as proxy:
        send(proxy.url), send(proxy.url)
    with Proxy(upstream.url, db=db, replay="made") as proxy:
        packed, plain = send(proxy.url, headers={"Accept-Encoding": "gzip"}), send(proxy.url)
    assert (gzip.decompress(packed.body), packed.ending) == (chat_body(), "complete")
    assert (plain.body, plain.header("content-encoding")) == (chat_body(), None)


@pytest.mark.parametrize(("speed", "scale"), [(0, 0), (1, 1), (4, 0.25)])
async def test_chunks_keep_their_boundaries_and_speed_scales_their_times(speed, scale, monkeypatch):
    chunks, waits = chat_stream("a"), []
    made = recorded(chunks=chunks)

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr("tapdeck.sources.tape.playback.asyncio.sleep", sleep)
    monkeypatch.setattr("tapdeck.sources.tape.playback.monotonic", lambda: 0)
    source = TapeSource(Replay(RecordingIndex([RecordedTape("t", [made])]), speed), live=None)
    answer = await source(Exchange("t", made.request, b""))
    assert [chunk async for chunk in answer.body] == chunks
    assert waits == pytest.approx([ms / 1000 * scale for ms in (1, 2, 3, 4, 5) if speed])


def test_on_miss_live_goes_upstream_and_records(replaying, upstream):
    with replaying(recorded(chat("old")), on_miss="live") as proxy:
        assert [send(proxy.url, body=chat(text)).status for text in ("new", "old")] == [200, 200]
    assert ([turn.call.source for turn in proxy.calls], proxy.misses) == (
        ["upstream", "replay"],
        [],
    )


def test_fork_at_replays_the_first_calls_and_then_goes_live(replaying, upstream):
    turns = list(conversation(3))
    with replaying(*turns, fork_at=2) as proxy:
        assert send(proxy.url, body=chat("strayed before the fork")).status == 404
        answers = [said(send(proxy.url, body=one.request.body)) for one in turns]
        assert send(proxy.url, body=chat("anything after it")).status == 200
    assert answers == ["answer 0", "answer 1", "Hello."]


@pytest.mark.parametrize(
    "rule", ["drop", "drop:at=start", "truncate", "corrupt", "stream_error", "error", "empty"]
)
def test_an_attempt_that_a_fault_spoiled_leaves_its_recording_for_the_retry(replaying, rule):
    chunks, asked = chat_stream("a", "b"), chat(stream=True)
    with replaying(
        recorded(asked, chunks), faults=f"{rule}{',' if ':' in rule else ':'}times=1"
    ) as proxy:
        spoiled, retry, extra = (send(proxy.url, body=asked) for _ in range(3))
    assert (spoiled.body != retry.body, retry.body, extra.status) == (True, b"".join(chunks), 404)


def test_a_fault_that_only_delays_uses_the_recording_up(replaying):
    with replaying(recorded(), faults="latency:delay=1ms") as proxy:
        assert [send(proxy.url).status for _ in range(2)] == [200, 404]


def test_a_recorded_injection_is_still_marked_as_injected_when_replayed(upstream, db):
    with Proxy(upstream.url, db=db, tape="made", faults="error:status=503,times=1") as proxy:
        send(proxy.url), send(proxy.url)
    with Proxy(upstream.url, db=db, replay="made") as proxy:
        assert [send(proxy.url).status for _ in range(2)] == [503, 200]
    assert [bool(turn.call.faults) for turn in proxy.calls] == [True, False]


@pytest.mark.parametrize("rule", ["error:status=503,times=1", "drop:times=1"])
def test_the_rule_that_a_tape_was_made_with_does_not_strike_twice(upstream, db, rule):
    with Proxy(upstream.url, db=db, tape="made", faults=rule) as proxy:
        live = [send(proxy.url), send(proxy.url)]
    with Proxy(upstream.url, db=db, replay="made", faults=rule) as proxy:
        assert [send(proxy.url), send(proxy.url)] == live


def test_a_tool_result_that_a_fault_replaced_is_not_answered_as_if_it_had_not_been(replaying):
    called = {
        "role": "assistant",
        "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}],
    }
    asked = json.dumps(
        {"messages": [called, {"role": "tool", "tool_call_id": "1", "content": "fine"}]}
    ).encode()
    with replaying(recorded(asked), faults="tool_result:text=broken") as proxy:
        assert send(proxy.url, body=asked).status == 404
    assert "because of the fault tool_result:text=broken" in proxy.misses[0]
