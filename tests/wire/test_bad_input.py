"""Whatever the bytes, reading never raises, fields have their types, and what is sound is kept."""

import json
import random

import msgspec
import pytest
from msgspec.structs import replace

from tapdeck.wire.apis import (
    DIALECTS,
    detect,
    read_prompt,
    read_reply,
    write_error,
    write_reply,
)
from tapdeck.wire.codecs.events import with_data
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.model import Message, Reply, Tool, ToolCall, Usage
from tests.wire.test_prompts import REQUESTS

WRITABLE = [name for name, dialect in DIALECTS.items() if dialect.writer]
ODD = [None, True, -1, 2**70, 1e300, "", "x\ud83d", [], [[]], [None], {}, {"type": []}, [{"a": {}}]]
REPLY = Reply(
    Message("assistant", "Hi", "Hmm", (ToolCall("c", "f", '{"a":1}'),)), "No", usage=Usage(9, 5, 2)
)
GREETING = Reply(Message("assistant", "Hi"), usage=Usage(9, 5), model="m")


def variants(value, rng=None):
    """The value with each part in turn swapped for every wrong shape, or for a few by `rng`."""
    yield from rng.sample(ODD, 3) if rng else ODD
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from (value | {key: other} for other in variants(inner, rng))
    elif isinstance(value, list):
        for at, inner in enumerate(value):
            yield from ([*value[:at], other, *value[at + 1 :]] for other in variants(inner, rng))


def assert_typed(value, declared):
    assert msgspec.json.decode(msgspec.json.encode(value), type=declared) == value


def check_reply(dialect, status, body):
    reply = read_reply(dialect, status, body)
    assert_typed(reply, Reply)
    for usage in filter(None, (reply.usage, reply.usage.billed)):
        counts = [one for one in msgspec.structs.astuple(usage) if isinstance(one, int | float)]
        assert all(0 <= count < 2**63 for count in counts)
    return reply


def check_prompt(dialect, body):
    prompt = read_prompt(dialect, "/models/%ff%ud800:x?stream=%", body)
    assert_typed(list(prompt.history), list[Message])
    assert_typed([replace(tool, schema=None) for tool in prompt.tools], list[Tool])
    assert_typed([prompt.model, prompt.instructions, prompt.previous_response_id], list[str | None])
    assert isinstance(prompt.output_schema, dict | None) and isinstance(prompt.stream, bool)
    return prompt


def has(value, text):
    return json.dumps(text) in json.dumps(value)


@pytest.mark.parametrize("name", WRITABLE)
def test_a_response_of_the_wrong_shape_is_read_as_far_as_it_can_be(name):
    dialect, rng = DIALECTS[name], random.Random(name)
    sound = json.loads(write_reply(dialect, GREETING)[1][0])
    for body in variants(json.loads(write_reply(dialect, REPLY)[1][0]), rng):
        reply = check_reply(dialect, 200, json.dumps(body).encode())
        if type(body) is not list:  # which is read as a stream
            assert reply.malformed != (type(body) is dict), body
    for key in sound.keys() - {"type"}:  # which tells a whole message from an event
        for wrong in variants(sound[key]):
            reply = check_reply(dialect, 200, json.dumps(sound | {key: wrong}).encode())
            assert has(sound[key], "Hi") or reply.message.text == "Hi", (key, wrong)
            keeps_model = has(sound, "m") and key != "model" and not has(sound[key], "m")
            assert not keeps_model or reply.model == "m", (key, wrong)


@pytest.mark.parametrize("name", DIALECTS)
def test_an_error_of_the_wrong_shape_keeps_its_message(name):
    dialect, rng = DIALECTS[name], random.Random(name)
    _, sound = write_error(dialect, 429, "Slow", code="c", retry_after=1)
    for body in variants(json.loads(sound), rng):
        message = check_reply(dialect, 429, json.dumps(body).encode()).failure.message
        assert message == "Slow" if has(body, "Slow") else message


@pytest.mark.parametrize("name", WRITABLE)
def test_an_event_of_the_wrong_shape_loses_nothing_that_came_before_it(name):
    dialect, rng = DIALECTS[name], random.Random(name)
    pieces = write_reply(dialect, REPLY, stream=True)[1]
    for at, event in enumerate(frame(b"".join(pieces))):
        before = b"".join(pieces[max(at - 2, 0) : at])
        known = read_reply(dialect, 200, before)
        for value in variants(None if event.done else json.loads(event.data), rng):
            wrong = with_data(event, json.dumps(value).encode()).raw
            reply = check_reply(dialect, 200, before + wrong)
            assert reply.message.text.startswith(known.message.text), value
            if before:  # a first event also decides the framing
                assert reply.malformed != (type(value) is dict), value


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_of_the_wrong_shape_is_read_as_far_as_it_can_be(name):
    dialect, rng = DIALECTS[name], random.Random(name)
    sound = REQUESTS[name] | {"model": "m", "stream": True, "prompt": "p"}
    whole = check_prompt(dialect, json.dumps(sound).encode())
    assert whole.history and whole.tools
    for body in variants(sound, rng):
        check_prompt(rng.choice(list(DIALECTS.values())), json.dumps(body).encode())
        prompt = check_prompt(dialect, json.dumps(body).encode())
        intact = {key for key in sound if type(body) is dict and body.get(key) == sound[key]}
        assert "model" not in intact or prompt.model == "m"
        assert "tools" not in intact or prompt.tools == whole.tools
        assert dialect.history_field not in intact or prompt.history == whole.history


@pytest.mark.parametrize("name", DIALECTS)
def test_damaged_bytes_are_read_as_far_as_they_can_be(name):
    dialect, rng = DIALECTS[name], random.Random(name)
    sound = b"".join(
        write_reply(DIALECTS[name if name in WRITABLE else "gemini"], REPLY, stream=True)[1]
    )
    for _ in range(60):
        at = rng.randrange(len(sound))
        body = sound[: rng.choice([0, at])] + rng.randbytes(rng.randrange(9)) + sound[at:]
        check_reply(dialect, rng.choice([200, 200, 302, 500]), body)
        check_prompt(dialect, body)
        assert detect("POST", "/api/chat", b"[" + body) is None


@pytest.mark.parametrize("depth", [400, 960, 3000, 50_000])
def test_deep_nesting_is_survived(depth):
    deep = '{"items":' * depth + r'"\ud83d"' + "}" * depth
    for nested in (deep, deep.replace(r"\ud83d", "")):
        for name, request in REQUESTS.items():
            dialect = DIALECTS[name]
            whole = check_prompt(dialect, json.dumps(request).encode())
            for place in ('{"city": "Oslo"}', '{"type": 1}', '"Rain?"'):
                prompt = check_prompt(dialect, json.dumps(request).replace(place, nested).encode())
                # How deep the parser goes depends on the version of Python.
                assert len(prompt.history) in (0, len(whole.history))
                assert prompt.history or depth > 400
            body = write_reply(dialect, REPLY)[1][0].replace(b'{"a":1}', nested.encode())
            reply = check_reply(dialect, 200, body)
            assert reply.message.text.startswith("Hi") or (reply.malformed and depth > 400)
        assert check_reply(None, 500, nested.encode()).failure
