"""The `corrupt` fault."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from tapdeck.errors import SettingError
from tapdeck.faults.bodies import EventStream, WholeBody, open_body
from tapdeck.faults.context import FaultContext
from tapdeck.faults.positioned import PositionedFault, StreamPoint
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.codecs.events import with_data
from tapdeck.wire.tools import ToolProtocol
from tapdeck.wire.tools.damage import broken_json

_GARBLED = "garbled the result"


@dataclass(frozen=True)
class Corrupt(PositionedFault):
    """Make the JSON of one event invalid.

    The first event after the position is damaged. All the other events, and the boundaries between
    them, stay intact. For a tool, only the text of the result is garbled. The message around it
    stays valid, so the bad text reaches the tool's caller.
    """

    kind = "corrupt"
    example = "corrupt:at=text"
    targets = ("model", "tool")

    def check_for_tools(self) -> None:
        if self.at != "text":
            raise SettingError("corrupt garbles the whole of a tool's result. Leave out at=.")

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        if context.tool is None:
            return await super().apply(context, source)
        protocol = context.tool.protocol
        body = await open_body(context.exchange, await source(context.exchange))
        if isinstance(body, EventStream):
            return body.answer(_garble_result(context, protocol, body))
        if not isinstance(body, WholeBody):
            return body
        if (content := protocol.garble(body.content)) and context.fire(_GARBLED, 0):
            return body.with_content(content)
        return body.untouched

    async def in_stream(self, context: FaultContext, point: StreamPoint) -> AsyncIterator[bytes]:
        stream = point.stream
        while (event := await stream.take()) and event.data is None:
            yield stream.send(event)
        if event and event.data and context.fire(f"broke the event {point.where}", stream.sent):
            event = with_data(event, broken_json(event.data))
        if event:
            yield stream.send(event)

    def in_whole(self, context: FaultContext, whole: WholeBody) -> Answer:
        if context.fire("broke the body's JSON", 0):
            return whole.with_content(broken_json(whole.content))
        return whole.untouched


async def _garble_result(
    context: FaultContext, protocol: ToolProtocol, stream: EventStream
) -> AsyncIterator[bytes]:
    async for chunk in stream.until(lambda event: protocol.is_result(event.data or b"")):
        yield chunk
    if event := await stream.take():
        if (data := protocol.garble(event.data or b"")) and context.fire(_GARBLED, stream.sent):
            event = with_data(event, data)
        yield stream.send(event)
    async for chunk in stream.rest():
        yield chunk
