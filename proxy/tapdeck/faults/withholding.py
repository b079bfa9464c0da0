"""Lets a tool run to its end, and then keeps its result from the client.

If the result is the first thing that the tool sends, the client gets nothing, not even headers. But
an MCP server may first report progress, or ask the client a question and wait for the answer. Those
messages are passed on, and the fault then acts where the result would have come.
"""

from collections.abc import AsyncIterator, Awaitable, Callable

from tapdeck.faults.bodies import EventStream, is_an_error, open_body, resumed
from tapdeck.faults.context import FaultContext
from tapdeck.pipeline import Answer, Cut, Source
from tapdeck.wire.codecs.events import with_data
from tapdeck.wire.codecs.framing import Event
from tapdeck.wire.tools import ToolProtocol
from tapdeck.wire.tools.protocol import MadeAnswer

Instead = Callable[[], Awaitable[MadeAnswer]]
"""Returns what the client gets in place of the result, or raises `Cut`."""


async def withhold_result(
    context: FaultContext, source: Source, detail: str, instead: Instead
) -> Answer:
    assert context.tool is not None  # only faults for tools call this
    exchange, protocol = context.exchange, context.tool.protocol
    answer = await source(exchange)
    if is_an_error(exchange, answer) or any(one.spoils for one in exchange.injections):
        return answer  # there is no result to lose
    if not protocol.streams_messages:
        chunks: list[bytes] = []
        try:
            async for chunk in answer.body:
                chunks.append(chunk)
        except Cut as cut:
            return resumed(answer, chunks, cut)
        return Answer.of(*await instead()) if context.fire(detail) else resumed(answer, chunks)
    body = await open_body(exchange, answer)
    if isinstance(body, Answer):
        return body
    if not isinstance(body, EventStream):
        lost = protocol.is_final(body.content) and context.fire(detail)
        return Answer.of(*await instead()) if lost else body.untouched
    first = await _peek(body)
    if first and protocol.is_final(first) and context.fire(detail):
        return Answer.of(*await instead())
    return body.answer(_relay(context, protocol, body, detail, instead))


async def _peek(stream: EventStream) -> bytes | None:
    """Wait for the first event that has data, and return that. It stays in the stream."""
    taken: list[Event] = []
    while not (taken and taken[-1].data) and (event := await stream.take()):
        taken.append(event)
    stream.put_back(*taken)
    return taken[-1].data if taken else None


async def _relay(
    context: FaultContext,
    protocol: ToolProtocol,
    stream: EventStream,
    detail: str,
    instead: Instead,
) -> AsyncIterator[bytes]:
    async for chunk in stream.until(lambda event: protocol.is_final(event.data or b"")):
        yield chunk
    if result := await stream.take():
        if context.fire(detail, stream.sent):
            result = with_data(result, (await instead()).body)
        yield stream.send(result)
    async for chunk in stream.rest():
        yield chunk
