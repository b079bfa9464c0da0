"""Advice names a setting of the SDK that the tape shows, and fits the kind of response."""

from types import SimpleNamespace

import pytest

from tapdeck.wire.clients import Client, client_of
from tapdeck_inspector.drill.advice import advise
from tapdeck_inspector.drill.following import ObservedCall, RequestKind
from tests.support.fault_bench import ask

SETTINGS = {
    "OpenAI/Python 3.76.1": ("OpenAI(timeout=", "OpenAI(max_retries=", "require_finish_signal"),
    "AsyncAnthropic/Python 2.25.0": ("Anthropic(timeout=", "max_retries", "stop_reason"),
    "OpenAI/JS 7.79.0": ("AbortSignal", "OpenAI({ maxRetries", "finish_reason"),
    "Anthropic/JS 0.80.0": ("AbortSignal", "Anthropic({ maxRetries", "stop_reason"),
    "Agents/Python 0.28.0": ("AsyncOpenAI(timeout=", "max_retries", "OpenAIResponsesModel"),
    "langchain-partner-python-azure-openai": ("timeout=", "max_retries", "require_finish_signal"),
    "pydantic-ai/2.82.0": ("ModelSettings(timeout=", "(max_retries=", "requires_finish_reason"),
    "ai/7.1.5 ai-sdk/provider-utils/5.0.1": ("stepMs", "maxRetries", "finishReason"),
    "google-genai-sdk/3.12.0 gl-python/3.13.1": ("timeout=30_000", "attempts=", "candidates[0]"),
    "litellm/1.114.2": ("completion(timeout=", "num_retries", "finish reason"),
    "claude-cli/2.1.358 (external, cli)": ("BYTE_STREAM_IDLE", "MAX_RETRIES", "finish reason"),
}


def advice(code, agent, *headers, stream=True, verdict="failed"):
    request = ask(headers=(("User-Agent", agent), *headers))
    asked = SimpleNamespace(request=request, prompt=SimpleNamespace(stream=stream))
    call = ObservedCall(asked, RequestKind.RECORDED, None, fault_kind="any")
    return advise(verdict, code, SimpleNamespace(calls=[call], endless=False, patience=10))


@pytest.mark.parametrize("agent", SETTINGS)
def test_it_names_the_timeout_the_retries_and_the_finish_check(agent):
    codes = ("stream_stalled", "server_error", "stream_truncated")
    for code, setting in zip(codes, SETTINGS[agent], strict=True):
        assert setting in advice(code, agent)


@pytest.mark.parametrize(
    ("agent", "check"),
    [
        ("OpenAI/JS 7.79.0", "signal.throwIfAborted()"),
        ("Anthropic/JS 1.25.0", "signal.throwIfAborted()"),
        ("ai/7.1.5 ai-sdk/provider-utils/5.0.1", "await result.finishReason"),
    ],
)
def test_a_timeout_that_ends_a_stream_quietly_comes_with_the_check_for_it(agent, check):
    assert check in advice("stream_stalled", agent)
    assert check not in advice("stream_stalled", agent, stream=False)
    assert check not in advice("server_error", agent)


def test_every_known_client_is_tried_and_an_unknown_one_gets_the_general_advice():
    assert {client_of((("user-agent", agent),)) for agent in SETTINGS} == set(Client)
    assert advice("server_error", "curl/8.5").endswith("fall back to another model.")


def test_the_stainless_headers_tell_the_timeout_and_whether_it_may_be_langchain():
    agent, raw = "OpenAI/Python 3.76.1", ("X-Stainless-Raw-Response", "true")
    plain = advice("stream_stalled", agent, ("x-stainless-read-timeout", "600"), stream=False)
    assert "now 600 s" in plain and "LangChain" not in plain
    assert "LangChain" in advice("stream_stalled", agent, raw, stream=False)


@pytest.mark.parametrize(
    "code", ["stream_cut", "stream_truncated", "malformed_response", "stream_error"]
)
def test_it_speaks_of_no_stream_for_a_body_that_was_not_streamed(code):
    said = advice(code, "OpenAI/Python 3.76.1", stream=False)
    assert "stream" not in said and "event" not in said
    assert ("max_retries" in said) == (code == "stream_cut")


def test_sdk_retries_are_not_offered_for_a_stream_that_had_begun():
    assert "max_retries" not in advice("stream_cut", "OpenAI/Python 3.76.1")


@pytest.mark.parametrize(
    ("timeout", "verdict", "expected"),
    [
        ("30", "hung", "--patience 35."),
        ("12.5", "hung", "--patience 18."),
        ("2.0", "hung", "should have fired"),
        ("2", "failed", "Catch the error"),
    ],
)
def test_an_agent_with_a_short_timeout_is_not_told_to_set_one(timeout, verdict, expected):
    stated = "x-stainless-read-timeout", timeout
    said = advice("stream_stalled", "OpenAI/Python 3.76.1", stated, verdict=verdict)
    assert expected in said
    assert "timeout=" not in said and "LangChain" not in said
