"""Whatever the bytes, reading them never raises and every field has its declared type."""

import json
import random

import msgspec
import pytest
from msgspec.structs import replace

from tapdeck.wire.apis import (
    DIALECTS,
    WRITABLE,
    detect,
    read_prompt,
    read_reply,
    write_error,
    write_reply,
)
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.model import Message, Reply, Tool, ToolCall, Usage
from tests.wire.test_prompts import REQUESTS

ODD = [None, True, -1, 2**70, 1e300, "", "x\ud83d", [], [[]], [None], {}, {"type": []}, [{"a": {}}]]
REPLY = Reply(
    Message("assistant", "Hi", "Hmm", (ToolCall("c", "f", '{"a":1}'),)), "No", usage=Usage(9, 5, 2)
)


def variants(value, rng):
    """The value with each of its parts in turn swapped for a few of the wrong shape."""
    yield from rng.sample(ODD, 3)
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
    assert all(0 <= count < 2**63 for count in msgspec.structs.astuple(reply.usage) if count)


def check_prompt(dialect, body):
    prompt = read_prompt(dialect, "/models/%ff%ud800:x?stream=%", body)
    assert_typed(list(prompt.history), list[Message])
    assert_typed([replace(tool, schema=None) for tool in prompt.tools], list[Tool])
    assert_typed([prompt.model, prompt.instructions, prompt.previous_response_id], list[str | None])
    assert isinstance(prompt.output_schema, dict | None) and isinstance(prompt.stream, bool)


@pytest.mark.parametrize("name", sorted(WRITABLE))
def test_a_response_of_the_wrong_shape_is_read_as_far_as_it_can_be(name):
    dialect, rng = DIALECTS[name], random.Random(name)
    for body in variants(json.loads(write_reply(dialect, REPLY)[1][0]), rng):
        check_reply(dialect, 200, json.dumps(body).encode())
    for body in variants(json.loads(write_error(dialect, 429, code="c", retry_after=1)[1]), rng):
        check_reply(dialect, 429, json.dumps(body).encode())
    pieces = write_reply(dialect, REPLY, stream=True)[1]
    for at, event in enumerate(frame(b"".join(pieces))):
        for value in variants(None if event.done else json.loads(event.data), rng):
            wrong = event.raw.replace(event.data, json.dumps(value).encode())
            check_reply(dialect, 200, b"".join([*pieces[max(at - 2, 0) : at], wrong]))


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_of_the_wrong_shape_is_read_as_far_as_it_can_be(name):
    rng = random.Random(name)
    for body in variants(REQUESTS[name] | {"model": "m", "stream": True, "prompt": "p"}, rng):
        for dialect in (DIALECTS[name], rng.choice(list(DIALECTS.values()))):
            check_prompt(dialect, json.dumps(body).encode())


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
            for place in ('{"city": "Oslo"}', '{"type": 1}', '"Rain?"'):
                check_prompt(DIALECTS[name], json.dumps(request).replace(place, nested).encode())
            body = write_reply(DIALECTS[name], REPLY)[1][0].replace(b'{"a":1}', nested.encode())
            check_reply(DIALECTS[name], 200, body)
        check_reply(None, 500, nested.encode())
