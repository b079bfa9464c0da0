"""Says how a client can ask for the token counts of a stream.

OpenAI's chat streams report usage only on request. The Agents SDK and LangChain make that request
by default, but not once a base URL is set, so behind tapdeck their tokens go missing.
"""

from msgspec.structs import replace

from tapdeck.wire.apis import Dialect
from tapdeck.wire.clients import Client, client_of
from tapdeck.wire.http import Headers
from tapdeck.wire.model import Prompt

_ASKING = {"stream_options": {"include_usage": True}}


def usage_advice(
    dialect: Dialect | None, prompt: Prompt, headers: Headers, *, intercepted: bool
) -> str | None:
    """Return a sentence on how to make this request ask for usage, or None if that would not help."""
    writer = dialect.writer if dialect else None
    if writer is None or writer.reports_usage(prompt):
        return None
    if not writer.reports_usage(replace(prompt, parameters=_ASKING)):
        return None
    client = client_of(headers)
    if client is Client.AGENTS_SDK:
        advice = "Give the agent model_settings=ModelSettings(include_usage=True)."
        framework = "the Agents SDK"
    elif client in (Client.OPENAI_PYTHON, Client.LANGCHAIN):
        advice = (
            'Pass stream_options={"include_usage": True}, or in LangChain use '
            "ChatOpenAI(stream_usage=True)."
        )
        framework = "LangChain"
    else:
        return 'Add "stream_options": {"include_usage": true} to the request.'
    if intercepted:
        return advice
    return f"{advice} Or use --intercept: with no base URL set, {framework} asks by itself."
