"""Turns a reply that tapdeck made up into an answer, for the mock model, faults and drills."""

import asyncio
from collections.abc import AsyncIterator, Iterable

from tapdeck.pipeline import Answer, Exchange
from tapdeck.wire.apis import write_reply
from tapdeck.wire.model import Reply


def synthesize_answer(exchange: Exchange, reply: Reply, *, gap: float = 0) -> Answer | None:
    """Return a 200 that gives the reply in the caller's dialect, streamed if it asked for that.

    `gap` is the wait before each event, in seconds. Traffic that has no replies, such as a call
    for embeddings, gets None.
    """
    dialect, request, stream = exchange.dialect, exchange.request, exchange.prompt.stream
    if dialect is None or dialect.writer is None:
        return None
    content_type, chunks = write_reply(dialect, reply, stream=stream, request=request)
    return answer_from_chunks(content_type, chunks, stream=stream, gap=gap)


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
