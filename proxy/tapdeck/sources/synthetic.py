"""Turns a reply that tapdeck made up into an answer, for the mock model, faults and drills."""

import asyncio
from collections.abc import AsyncIterator, Iterable

from msgspec.structs import replace

from tapdeck.pipeline import Answer, Exchange
from tapdeck.records import Injection
from tapdeck.wire.apis import has_usage, write_reply
from tapdeck.wire.model import Message, Reply, Usage
from tapdeck.wire.tokens import estimate_tokens

_SPEAK_FOR_THE_MODEL = ("answer", "empty", "repeat_tool_call")


def is_made_up(injections: Iterable[Injection]) -> bool:
    """Return whether a fault answered in the model's place. Nobody is billed for its usage."""
    return any(one.kind in _SPEAK_FOR_THE_MODEL for one in injections)


def asks_for_a_reply(exchange: Exchange) -> bool:
    """Return whether a call asks a model for its next message, in a dialect that has a writer.

    A call for embeddings does not, and nor does a poll, a warm-up or a compaction.
    """
    if exchange.dialect is None or exchange.dialect.writer is None or exchange.callee.fetch:
        return False
    return not (exchange.prompt.warm_up or exchange.prompt.compacts)


def why_unsayable(exchange: Exchange, message: Message) -> str | None:
    """Return why the model cannot be made to say this in the caller's dialect, or None if it can."""
    dialect = exchange.dialect
    if dialect and dialect.editor is None and message.tool_calls:
        return f"{dialect.name} has no tool calls, so the answer can only be text"
    return None


def synthesize_answer(exchange: Exchange, reply: Reply, *, gap: float = 0) -> Answer | None:
    """Return a 200 that gives the reply in the caller's dialect, streamed if it asked for that.

    `gap` is the wait before each event, in seconds. Traffic that has no replies, such as a call
    for embeddings, gets None. The answer has usage just where the provider would report it, since
    some clients crash without it. If the reply has none, it is estimated.
    """
    dialect, request, stream = exchange.dialect, exchange.request, exchange.prompt.stream
    if dialect is None or dialect.writer is None:
        return None
    if not dialect.writer.reports_usage(exchange.prompt):
        reply = replace(reply, usage=Usage())
    elif not has_usage(reply):
        reply = replace(reply, usage=_estimated_usage(request.body, reply))
    content_type, chunks = write_reply(dialect, reply, stream=stream, request=request)
    return answer_from_chunks(content_type, chunks, stream=stream, gap=gap)


def _estimated_usage(asked: bytes, reply: Reply) -> Usage:
    """Neither count is 0, as even an empty answer has the token that ends it."""
    said = reply.message.text + "".join(
        one.name + one.arguments for one in reply.message.tool_calls
    )
    return Usage(estimate_tokens(asked.decode(errors="replace")) + 1, estimate_tokens(said) + 1)


def answer_from_chunks(
    content_type: str, chunks: Iterable[bytes], *, stream: bool, gap: float = 0
) -> Answer:
    """Return a 200 that sends the chunks one by one, or joined into a body of known length."""
    headers = (("Content-Type", content_type),)

    async def body() -> AsyncIterator[bytes]:
        for chunk in chunks:
            if gap:
                await asyncio.sleep(gap)
            yield chunk

    return Answer(200, headers, body()) if stream else Answer.of(200, headers, b"".join(chunks))
