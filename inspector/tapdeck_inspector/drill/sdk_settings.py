"""Names the setting to change, in the SDK that sent a request."""

import re
from typing import Literal, NamedTuple

from tapdeck.wire.clients import Client, client_of
from tapdeck.wire.http import Headers, header

Setting = Literal["timeout", "retries", "finish_check"]


class _Settings(NamedTuple):
    """Each is the end of a sentence that begins with the SDK's name."""

    timeout: str
    retries: str
    finish_check: str | None = None
    timeout_check: str | None = None
    """What makes that timeout an error, in an SDK where it ends a stream without one."""


_OPENAI_FINISH = (
    "check the last choice's finish_reason, or with the Responses API wait for response.completed"
)
_ANTHROPIC_FINISH = "check that the message has a stop_reason"
_JS_TIMEOUT = (
    "pass { signal: AbortSignal.timeout(60_000) } with each call, as the client's timeout may "
    "cover only the wait for the headers"
)
_JS_TIMEOUT_CHECK = "call signal.throwIfAborted()"
_SETTINGS = {
    Client.OPENAI_PYTHON: _Settings(
        "use OpenAI(timeout=30)", "use OpenAI(max_retries=5)", _OPENAI_FINISH
    ),
    Client.OPENAI_JS: _Settings(
        _JS_TIMEOUT, "use new OpenAI({ maxRetries: 5 })", _OPENAI_FINISH, _JS_TIMEOUT_CHECK
    ),
    Client.ANTHROPIC_PYTHON: _Settings(
        "use Anthropic(timeout=30)", "use Anthropic(max_retries=5)", _ANTHROPIC_FINISH
    ),
    Client.ANTHROPIC_JS: _Settings(
        _JS_TIMEOUT, "use new Anthropic({ maxRetries: 5 })", _ANTHROPIC_FINISH, _JS_TIMEOUT_CHECK
    ),
    Client.AGENTS_SDK: _Settings(
        "call set_default_openai_client(AsyncOpenAI(timeout=30))",
        "call set_default_openai_client(AsyncOpenAI(max_retries=5))",
        "use OpenAIResponsesModel, which raises ModelBehaviorError for an unfinished stream",
    ),
    Client.LANGCHAIN: _Settings(
        "give the chat model timeout=30",
        "give the chat model max_retries=5",
        "give the chat model require_finish_signal=True",
    ),
    Client.PYDANTIC_AI: _Settings(
        "give the agent model_settings=ModelSettings(timeout=30)",
        "give the agent model_settings=ModelSettings(max_retries=5)",
        # On Chat Completions it reports "stop" where the stream gave no reason.
        'give an OpenAIChatModel profile={"openai_chat_streaming_requires_finish_reason": True}, '
        "and with other models check result.response.finish_reason",
    ),
    Client.AI_SDK: _Settings(
        "give the call timeout: { stepMs: 60_000 }",
        "give the call maxRetries: 5",
        'accept only a finishReason of "stop" or "tool-calls"',
        "await result.finishReason",
    ),
    Client.GENAI_PYTHON: _Settings(
        "use Client(http_options=HttpOptions(timeout=30_000)), in milliseconds",
        "use HttpOptions(retry_options=HttpRetryOptions(attempts=5)), as there are none by default",
        "check candidates[0].finish_reason in the last chunk",
    ),
    Client.LITELLM: _Settings("use completion(timeout=30)", "use completion(num_retries=5)"),
    Client.CLAUDE_CODE: _Settings(
        # A low CLAUDE_STREAM_IDLE_TIMEOUT_MS does not end a stalled stream.
        "set API_TIMEOUT_MS, and CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS for a stream",
        "set CLAUDE_CODE_MAX_RETRIES",
    ),
}
_SECONDS = re.compile(r"[0-9]{1,6}(?:\.[0-9]{1,20})?")


def read_timeout(headers: Headers) -> float | None:
    """Return the client's timeout in seconds, if the request states it."""
    stated = _SECONDS.fullmatch(header(headers, "x-stainless-read-timeout") or "")
    return float(stated[0]) if stated else None


def how_to_set(setting: Setting, headers: Headers, *, streamed: bool) -> str | None:
    """Return a sentence or two, such as "In LiteLLM, use completion(timeout=30).", if any fit."""
    if (client := client_of(headers)) is None:
        return None
    how = getattr(_SETTINGS[client], setting)
    sentences = [f"In {client}, {how}."] if how else []
    # LangChain hides behind OpenAI's SDK. Unless it streams, it asks that for the raw response.
    if client is Client.OPENAI_PYTHON and (streamed or header(headers, "x-stainless-raw-response")):
        how = getattr(_SETTINGS[Client.LANGCHAIN], setting)
        sentences.append(f"If you use that SDK through LangChain, {how}.")
    if setting == "timeout" and (timeout := read_timeout(headers)):
        sentences.insert(0, f"The timeout is now {timeout:g} s.")
    if setting == "timeout" and streamed and (check := _SETTINGS[client].timeout_check):
        sentences.append(f"That ends the stream without an error, so {check} after reading it.")
    return " ".join(sentences) or None
