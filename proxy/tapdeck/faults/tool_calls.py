"""The base of the faults that alter a tool call, in every event of the answer that has part of it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated

from tapdeck.faults.bodies import EventStream, WholeBody, open_body
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.values import GLOB
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.apis import CallSite, Carries, Editor, Reader
from tapdeck.wire.codecs.events import with_data
from tapdeck.wire.codecs.framing import Event
from tapdeck.wire.lenient import Object, dumps, load_object


@dataclass(frozen=True)
class ToolCallFault(Fault):
    tool: Annotated[
        str, Key(GLOB, "the tool to affect; only its first call in an answer is changed")
    ] = "*"

    def alter(self, context: FaultContext, call: CallSite) -> str:
        """Change the call in place, and return a description of the change."""
        raise NotImplementedError

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        answer = await source(context.exchange)
        dialect = context.exchange.dialect
        if dialect is None or (editor := dialect.editor) is None:
            return answer
        body = await open_body(context.exchange, answer)
        if isinstance(body, EventStream):
            return body.answer(self._relay(context, body, dialect.reader(), editor))
        if isinstance(body, WholeBody):
            value = load_object(body.content)
            altered = self._alter_first(context, editor, [value], 0)
            return body.with_content(dumps(value).encode()) if altered else body.untouched
        return body

    async def _relay(
        self, context: FaultContext, stream: EventStream, reader: Reader, editor: Editor
    ) -> AsyncIterator[bytes]:
        async for chunk in stream.until(
            lambda e: context.can_fire and self._begins_call(reader, e)
        ):
            yield chunk
        # From the call on, events are held: the last of them may repeat what the first began.
        held: list[Event] = []
        while event := await stream.take():
            held.append(event)
        values = [load_object(event.data or b"") for event in held]
        self._alter_first(context, editor, values, stream.sent)
        for event, value in zip(held, values, strict=True):
            same = not context.fired or value == load_object(event.data or b"")
            yield event.raw if same else with_data(event, dumps(value).encode()).raw
        async for chunk in stream.rest():
            yield chunk

    def _begins_call(self, reader: Reader, event: Event) -> bool:
        if Carries.TOOL_CALL not in reader.feed(event):
            return False
        return any(fnmatchcase(call.name, self.tool) for call in reader.reply().message.tool_calls)

    def _alter_first(
        self, context: FaultContext, editor: Editor, values: list[Object], sent: int
    ) -> bool:
        calls = (call for call in editor.calls(values) if call.deltas or call.copies)
        call = next((call for call in calls if fnmatchcase(call.name, self.tool)), None)
        return (
            call is not None and context.can_fire and context.fire(self.alter(context, call), sent)
        )
