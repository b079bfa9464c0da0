"""Tells which SDK or framework sent a request, from its headers."""

import re
from enum import StrEnum

from tapdeck.wire.http import Headers, header


class Client(StrEnum):
    """Each value is the name as it is written in a sentence."""

    CLAUDE_CODE = "Claude Code"
    AGENTS_SDK = "the Agents SDK"
    PYDANTIC_AI = "pydantic-ai"
    LANGCHAIN = "LangChain"
    LITELLM = "LiteLLM"
    AI_SDK = "the AI SDK"
    GENAI_PYTHON = "google-genai"
    OPENAI_PYTHON = "OpenAI's Python SDK"
    """LangChain and LiteLLM call OpenAI through this, and keep its user agent."""
    OPENAI_JS = "OpenAI's JavaScript SDK"
    ANTHROPIC_PYTHON = "Anthropic's Python SDK"
    ANTHROPIC_JS = "Anthropic's JavaScript SDK"


# Frameworks come first, as some of them add their name to that of the SDK under them.
_USER_AGENTS = {
    Client.CLAUDE_CODE: r"^claude-cli/",
    Client.AGENTS_SDK: r"^Agents/Python",
    Client.PYDANTIC_AI: r"pydantic-ai/",
    Client.LANGCHAIN: r"^langchain(?!-?js)",
    Client.LITELLM: r"^litellm/",
    Client.AI_SDK: r"\bai-sdk/",
    Client.GENAI_PYTHON: r"^google-genai-sdk/\S+ gl-python/",
    Client.OPENAI_PYTHON: r"OpenAI/Python",
    Client.OPENAI_JS: r"OpenAI/JS",
    Client.ANTHROPIC_PYTHON: r"Anthropic\w{0,20}/Python",
    Client.ANTHROPIC_JS: r"Anthropic\w{0,20}/JS",
}


def client_of(headers: Headers) -> Client | None:
    agent = header(headers, "user-agent") or ""
    found = (one for one, pattern in _USER_AGENTS.items() if re.search(pattern, agent, re.I))
    return next(found, None)
