"""The base of the kinds that alter a tool call: it finds the call wherever the answer spells it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated

from tapdeck.faults.bodies import Stream, Whole, open_body
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.shot import Shot
from tapdeck.faults.values import GLOB
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.apis import Carries, Reader
from tapdeck.wire.apis.editing import editor_for
from tapdeck.wire.apis.editing.base import CallSite, Editor
from tapdeck.wire.codecs.events import with_data
from tapdeck.wire.codecs.framing import Event
from tapdeck.wire.lenient import Object, dumps, load_object


@dataclass(frozen=True)
class Misbehaviour(Fault):
    tool: Annotated[str, Key(GLOB, "whose call; of several in one answer, the first")] = "*"

    def alter(self, shot: Shot, call: CallSite) -> str:
        """Changes the call in place, and says how."""
        raise NotImplementedError

    async def apply(self, shot: Shot, source: Source) -> Answer:
        answer = await source(shot.exchange)
        dialect = shot.exchange.dialect
        if dialect is None or (editor := editor_for(dialect)) is None:
            return answer
        body = await open_body(shot.exchange, answer)
        if isinstance(body, Stream):
            return body.answer(self._relay(shot, body, dialect.reader(), editor))
        if isinstance(body, Whole):
            value = load_object(body.content)
            altered = self._alter_first(shot, editor, [value], 0)
            return body.saying(dumps(value).encode()) if altered else body.untouched
        return body

    async def _relay(
        self, shot: Shot, stream: Stream, reader: Reader, editor: Editor
    ) -> AsyncIterator[bytes]:
        async for chunk in stream.until(lambda e: shot.armed and self._begins_call(reader, e)):
            yield chunk
        # From the call on, events are held: the last of them may repeat what the first began.
        held: list[Event] = []
        while event := await stream.take():
            held.append(event)
        values = [load_object(event.data or b"") for event in held]
        self._alter_first(shot, editor, values, stream.sent)
        for event, value in zip(held, values, strict=True):
            same = not shot.fired or value == load_object(event.data or b"")
            yield event.raw if same else with_data(event, dumps(value).encode()).raw
        async for chunk in stream.rest():
            yield chunk

    def _begins_call(self, reader: Reader, event: Event) -> bool:
        if Carries.TOOL_CALL not in reader.feed(event):
            return False
        return any(fnmatchcase(call.name, self.tool) for call in reader.reply().message.tool_calls)

    def _alter_first(self, shot: Shot, editor: Editor, values: list[Object], sent: int) -> bool:
        calls = (call for call in editor.calls(values) if call.deltas or call.copies)
        call = next((call for call in calls if fnmatchcase(call.name, self.tool)), None)
        return call is not None and shot.armed and shot.fire(self.alter(shot, call), sent)
