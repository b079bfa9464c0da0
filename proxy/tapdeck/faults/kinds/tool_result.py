"""The `tool_result` fault."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated

from tapdeck.faults.bodies import forward
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.values import GLOB, TEXT
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.apis import Dialect
from tapdeck.wire.apis.editing import editor_for
from tapdeck.wire.apis.editing.base import Editor, Slot
from tapdeck.wire.lenient import Object, as_objects, load_object
from tapdeck.wire.model import ToolCall


@dataclass(frozen=True)
class ToolResult(Fault):
    """Replace a tool's result on its way to the model.

    Every result of that tool in the request is replaced, so the model sees the same history on
    each turn. The agent never learns of it.
    """

    kind = "tool_result"
    example = 'tool_result:tool=search,text="Error: timed out"'
    alters_answer = False
    follows_tools = True

    tool: Annotated[str, Key(GLOB, "whose results")] = "*"
    text: Annotated[str, Key(TEXT, "what the model gets")] = "Error: the tool failed"

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        exchange, dialect = context.exchange, context.exchange.dialect
        if dialect is None or (editor := editor_for(dialect)) is None:
            return await source(exchange)
        body = load_object((exchange.forwarded or exchange.request).body)
        earlier = context.continuations.calls_before(exchange)
        results = [
            content
            for name, content in _named_results(dialect, editor, body, earlier)
            if fnmatchcase(name, self.tool)
        ]
        plural = "s" * (len(results) > 1)
        if results and context.fire(f"replaced {len(results)} tool result{plural}"):
            for content in results:
                content.set(editor.result(self.text))
            forward(exchange, body)
        return await source(exchange)


def _named_results(
    dialect: Dialect, editor: Editor, body: Object, earlier: Iterable[ToolCall]
) -> Iterator[tuple[str, Slot]]:
    """Each result with its tool's name. Some hosts reuse an id on every turn, and some give none."""
    waiting = list(earlier)
    for item in as_objects(editor.request(body).get(dialect.history_field or "")):
        waiting += (call for message in dialect.read_item(item) for call in message.tool_calls)
        for result in editor.results(item):
            call = next((call for call in waiting if call.id == result.call_id), None)
            if call:
                waiting.remove(call)
            yield result.name or (call.name if call else ""), result.content
