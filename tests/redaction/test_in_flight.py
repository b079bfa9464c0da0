"""A stream's chunks are let go as soon as they are safe, and never before."""

import json
import random
import re

import pytest

from tapdeck.wire.codecs.aws_frames import event_frame
from tapdeck.wire.codecs.framing import Framer
from tapdeck.wire.http import Response
from tapdeck.wire.redaction import PLACEHOLDER, Redactor, finder
from tests.support.upstream import chat_body, chat_event

KEY = "sk-proj-0123456789abcdefghijklmn"


def follow(chunks, *patterns):
    """Feed the chunks one at a time. Return how many were let go after each, and their bytes."""
    in_flight = Redactor((), tuple(map(re.compile, patterns))).in_flight(answer=True)
    counts = []
    for count in range(1, len(chunks) + 1):
        in_flight.update([(0, chunk) for chunk in chunks[:count]])
        counts.append(len(in_flight.chunks))
    return counts, b"".join(chunk for _, chunk in in_flight.chunks)


def event(**delta):
    return b"data: %b\n\n" % json.dumps({"choices": [{"delta": delta}]}).encode()


def test_only_a_tail_that_may_become_a_match_waits():
    texts = ["a ", "PAT", "-1", "2", " b", " P", "AN"]
    counts, body = follow([chat_event(text) for text in texts], r"PAT-\d+")
    assert counts == [1, 1, 1, 1, 5, 5, 7]
    assert body == b"".join(map(chat_event, ["a ", PLACEHOLDER, "", "", " b", " P", "AN"]))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("contentBlockDelta", b'{"delta":{"text":"%b"}}'),
        ("chunk", b'{"delta":{"text":"%b"}}'),
        ("chunk", b'{"generation":"%b"}'),
        ("chunk", b'{"outputText":"%b","index":0}'),
    ],
)
def test_a_key_across_binary_frames_waits_and_leaves_valid_frames(name, shape):
    def frames(*texts):
        return [event_frame(name, shape % text.encode()) for text in texts]

    counts, body = follow(frames("a ", KEY[:14], KEY[14:], " b."))
    assert counts == [1, 1, 1, 4]
    assert body == b"".join(frames("a ", PLACEHOLDER, "", " b."))


def test_a_field_that_has_gone_quiet_does_not_hold_up_the_rest():
    chunks = [
        event(reasoning=KEY[:14]),
        *[event(content="word ")] * 40,
        event(reasoning=KEY[14:] + "."),
    ]
    counts, body = follow(chunks)
    assert counts[10] == 0 and counts[-2:] == [41, 42]
    assert not re.search(rb"012|lmn", body)


def test_plain_text_goes_through_up_to_a_secret_and_json_waits_for_its_end():
    assert follow([b"one ", b"two " + KEY[:9].encode(), KEY[9:].encode(), b" three"])[0] == [1] * 4
    assert follow([b'{"a": ', b'"b"', b"}"])[0] == [0] * 3


@pytest.mark.parametrize(
    "pattern",
    [
        r"QZ+J",
        r"\bQZ\b",
        r"QZ\B",
        r"Q(?=ZJ)",
        r"(?<=J )Q+",
        r"(?s)QZ.*?JQ",
        r"(?i)(z)q\1",
        r"Z\s+J",
    ],
)
def test_what_is_let_go_has_nothing_that_the_whole_would_lose(pattern):
    rng, redactor = random.Random(pattern), Redactor((), (re.compile(pattern),))
    for _ in range(20):
        texts = ["".join(rng.choices("QZJ \n", k=rng.randint(1, 3))) for _ in range(12)]
        chunks = [event(content=text) for text in texts]
        counts, body = follow(chunks, pattern)
        whole = redactor.response(Response(200, "", (), b"".join(chunks)), answer=True).body
        assert body.split(b"\n\n")[: counts[-1]] == whole.split(b"\n\n")[: counts[-1]]


@pytest.mark.parametrize("ending", [[" and no more"], [f" {KEY[:9]}", KEY[9:]]])
def test_the_end_of_a_stream_that_was_followed_is_redacted_like_any_other(ending):
    redactor, chunks = Redactor((), ()), [chat_event(text) for text in ["a "] * 9 + ending]
    followed, response = redactor.in_flight(answer=True), Response(200, "", (), b"".join(chunks))
    followed.update([(0, chunk) for chunk in chunks[:-1]])
    for _ in range(2):  # the writer tries again after a failed transaction
        got = redactor.response(response, answer=True, followed=followed)
        assert got == redactor.response(response, answer=True) and b"sk-" not in got.body


def test_a_run_of_harmless_events_is_not_cut_into_events(monkeypatch):
    chunks, fed, feed = [chat_event(f" word{n}") for n in range(30)], [], Framer.feed
    monkeypatch.setattr(Framer, "feed", lambda self, data: fed.append(data) or feed(self, data))
    assert follow(chunks) == (list(range(1, 31)), b"".join(chunks))
    assert fed == chunks[:3]


@pytest.mark.parametrize("place", ["content", "note"])
@pytest.mark.parametrize("secret", [KEY, '{"api_key": "a1b2c3d4e5f6g7h8i9"}', "own/0123456789"])
def test_reading_runs_in_bulk_gives_what_reading_the_whole_does(place, secret):
    rng, redactor = random.Random(secret), Redactor(["own/0123456789"], ())
    for _ in range(25):
        text = (
            f"{'some words ' * rng.randrange(40)}{secret if place == 'content' else ''} and so on."
        )
        size = rng.randint(1, 9)
        deltas = [
            {"content": text[at : at + size], "note": "-"} for at in range(0, len(text), size)
        ]
        if place == "note":
            rng.choice(deltas)["note"] = secret
        chunks = [event(**delta) for delta in deltas]
        followed, count = redactor.in_flight(answer=True), 0
        while count < len(chunks):
            count += rng.randint(1, 6)
            followed.update([(0, chunk) for chunk in chunks[:count]])
        response = Response(200, "", (), b"".join(chunks))
        whole = redactor.response(response, answer=True).body
        assert b"".join(chunk for _, chunk in followed.chunks) == whole != response.body
        assert redactor.response(response, answer=True, followed=followed).body == whole


@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_a_harmless_answer_is_searched_once(monkeypatch, ending):
    searched, redactor = [], Redactor((), ())
    monkeypatch.setattr(finder, "may_match", lambda data: searched.append(data.count("word")))
    body, followed = chat_body("word " * 100) + ending, redactor.in_flight(answer=True)
    followed.update([(0, body)])
    assert (
        redactor.response(Response(200, "", (), body), answer=True, followed=followed).body is body
    )
    assert sum(searched) == 100
