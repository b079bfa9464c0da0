"""The dialects against real providers' traffic, and against what the official SDKs make of it."""

import json
import random
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from tapdeck.wire.apis import Dialect, detect, read_prompt, read_reply
from tapdeck.wire.codecs.framing import Framer, frame
from tapdeck.wire.model import Prompt, Reply, Stop
from tests.support.shared import wire_exchanges


class Read(NamedTuple):
    exchange: dict
    dialect: Dialect | None
    prompt: Prompt
    reply: Reply


@pytest.fixture(scope="module")
def traffic():
    def read(exchange):
        request, response = exchange["request"], exchange["response"]
        url, body = urlsplit(request["url"]), (request["body"] or "").encode()
        dialect = detect(request["method"], url.path, body)
        prompt = read_prompt(dialect, f"{url.path}?{url.query}", body)
        reply = read_reply(dialect, response["status"], response["body"].encode())
        return Read(exchange, dialect, prompt, reply)

    return {name: read(exchange) for name, exchange in wire_exchanges()}


def summary(reply):
    return {
        "text": reply.message.text,
        "tool_calls": [{"name": c.name, "arguments": c.parsed} for c in reply.message.tool_calls],
        "input_tokens": reply.usage.input_tokens,
        "output_tokens": reply.usage.output_tokens,
    }


def test_replies_agree_with_the_official_sdks(traffic):
    expected = {name: r.exchange["expect"] for name, r in traffic.items() if "expect" in r.exchange}
    assert expected
    assert {name: summary(traffic[name].reply) for name in expected} == expected


def test_every_success_is_finished_and_every_error_has_a_message(traffic):
    for name, (exchange, dialect, prompt, reply) in traffic.items():
        folder = name.partition("/")[0]
        assert folder in ("errors", "other") or dialect.name == folder, name
        assert not reply.malformed, name
        if exchange["response"]["status"] >= 400 or reply.failure:
            assert folder == "errors" and reply.failure.message[0] != "{", name
        elif dialect:
            assert reply.finished and reply.stop is not Stop.OTHER, name
            assert reply.streamed == prompt.stream, name
            assert prompt.model or reply.model, name


@pytest.mark.parametrize(
    ("name", "has_text", "calls", "tokens", "stop"),
    [
        ("gemini/google-prompt#0", True, 0, (11, 293), Stop.END),
        ("gemini/google-tools#0", False, 1, (32, 54), Stop.TOOL_CALLS),
        ("gemini/vertex-gemini-token-counts-streaming#0", True, 0, (11, 248), Stop.END),
        ("openai-chat/azure-chat-content-filtering#0", False, 0, (15, 19), Stop.FILTER),
        ("openai-chat/azure-grok-stream#0", True, 0, (168, 8), Stop.END),
        ("openai-chat/groq-usage-in-x-groq#0", True, 0, (12, 26), Stop.END),
        ("openai-chat/groq-web-search-tool-stream#0", True, 0, (5003, 359), Stop.END),
        ("openai-chat/mistral-tool-call-stream#0", False, 1, (96, 23), Stop.TOOL_CALLS),
        ("openai-responses/openai-max-tokens-stream#0", True, 0, (14, 50), Stop.LENGTH),
        ("embeddings/voyage-voyageai-embed#0", False, 0, (18, 0), None),
        ("embeddings/google-instrumentation#0", False, 0, (None, None), None),
        ("other/ollama-streaming-chat#0", True, 0, (17, 50), Stop.END),
        ("other/ollama-streaming-metrics#0", True, 0, (16, 51), Stop.END),
        (
            "other/anthropic-instrumentation-completions-streaming#0",
            True,
            0,
            (None, None),
            Stop.END,
        ),
    ],
)
def test_what_the_sdks_cannot_read_is_read_too(traffic, name, has_text, calls, tokens, stop):
    reply = traffic[name].reply
    assert (bool(reply.message.text), len(reply.message.tool_calls)) == (has_text, calls)
    assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.stop) == (*tokens, stop)


def test_refusals_and_errors_inside_a_200_are_noticed(traffic):
    for folder in ("openai-chat", "openai-responses"):
        assert traffic[f"{folder}/openai-refusal-stream#0"].reply.stop is Stop.REFUSAL
    for name in ("openrouter-stream-error", "groq-tool-use-failed-error-streaming-with-text"):
        assert traffic[f"errors/{name}#0"].reply.failure


def test_random_cuts_give_the_same_events(traffic):
    rng = random.Random(0)
    for name, read in traffic.items():
        body, framer = read.exchange["response"]["body"].encode(), Framer()
        cuts = sorted(rng.choices(range(len(body) + 1), k=200))
        chunks = [body[a:b] for a, b in zip([0, *cuts], [*cuts, len(body)], strict=True)]
        events = [event for chunk in chunks for event in framer.feed(chunk)] + framer.close()
        assert events == frame(body), name
        assert b"".join(event.raw for event in events) == body, name


def test_a_stream_cut_before_its_answer_is_neither_finished_nor_malformed(traffic):
    for name, (exchange, dialect, _, reply) in traffic.items():
        body = exchange["response"]["body"].encode()
        if reply.first_token and not body.startswith(b"{"):
            cut = read_reply(dialect, 200, body[: reply.first_token - 20])
            assert not (cut.finished or cut.malformed), name


def test_real_histories_can_be_read_an_item_at_a_time(traffic):
    for name, (exchange, dialect, prompt, _) in traffic.items():
        body = json.loads(exchange["request"]["body"] or "{}")
        items = body.get(dialect.history_field) if dialect else None
        if isinstance(items, list) and items[-1].get("role") not in ("system", "developer"):
            start = json.dumps(body | {dialect.history_field: items[:-1]}).encode()
            history = read_prompt(dialect, "/", start).history
            assert history.extend(dialect.read_item(items[-1])) == prompt.history, name
