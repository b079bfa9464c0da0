"""What only some dialects write. tests/wire/contract has what holds of them all."""

import pytest

from tapdeck.wire.apis import DIALECTS, default_status, read_reply, write_error, write_reply
from tapdeck.wire.codecs.framing import Framing
from tapdeck.wire.http import Request
from tapdeck.wire.model import Message, Reply, ToolCall


@pytest.mark.parametrize("name", ["openai-chat", "openai-responses", "anthropic-messages"])
def test_broken_arguments_are_streamed_as_they_are(name):
    reply = Reply(Message("assistant", tool_calls=(ToolCall("", "f", '{"city": "Os'),)))
    _, pieces = write_reply(DIALECTS[name], reply, stream=True)
    (call,) = read_reply(DIALECTS[name], 200, b"".join(pieces)).message.tool_calls
    assert call.id and call.arguments == '{"city": "Os'


@pytest.mark.parametrize(
    ("name", "kind", "status", "words"),
    [
        ("openai-chat", "context_length", 400, "context_length_exceeded"),
        ("openai-responses", "context_length", 400, "exceeds the context window"),
        ("openai-chat", "quota", 429, "insufficient_quota"),
        ("anthropic-messages", "context_length", 400, "prompt is too long"),
        ("anthropic-messages", "overloaded", 529, "overloaded_error"),
        ("anthropic-messages", "auth", 401, "authentication_error"),
        ("gemini", "auth", 400, "API_KEY_INVALID"),
        ("gemini", "overloaded", 503, "UNAVAILABLE"),
        ("gemini", "html", 502, "<title>502 Bad Gateway</title>"),
    ],
)
def test_a_kind_of_error_has_its_providers_status_and_words(name, kind, status, words):
    assert default_status(DIALECTS[name], kind) == status
    assert words in write_error(DIALECTS[name], status, kind=kind)[1].decode()


def test_a_message_in_an_error_page_stays_text():
    assert b"<script>" not in write_error(None, 502, "<script>", kind="html")[1]


def test_an_error_for_unknown_traffic_is_openais():
    assert write_error(None, 429, retry_after=1) == write_error(
        DIALECTS["openai-chat"], 429, retry_after=1
    )


def test_google_asks_for_the_wait_in_the_body_too():
    _, body = write_error(DIALECTS["gemini"], 429, retry_after=1.5)
    assert read_reply(DIALECTS["gemini"], 429, body).failure.retry_after == 1.5


@pytest.mark.parametrize(
    ("name", "method", "target", "framing"),
    [
        ("gemini", "POST", "/g:streamGenerateContent?alt=sse", Framing.SSE),
        ("gemini", "POST", "/g:streamGenerateContent", Framing.ARRAY),
        ("openai-responses", "WS", "/responses", Framing.NDJSON),
        ("ollama-chat", "POST", "/api/chat", Framing.NDJSON),
    ],
)
def test_the_request_decides_the_framing(name, method, target, framing):
    assert DIALECTS[name].framing_for(Request(method, target, target, (), b"")) is framing
