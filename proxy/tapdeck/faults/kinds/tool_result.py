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
from tapdeck.text import plural
from tapdeck.wire.apis import Dialect, Editor, ResultSite
from tapdeck.wire.lenient import Object, as_objects, load_object
from tapdeck.wire.model import Message, ToolCall
from tapdeck.wire.threads.pairing import pair


@dataclass(frozen=True)
class ToolResult(Fault):
    """Replace a tool's result on its way to the model.

    The tool really runs, and the agent is not told of the change. Every result of that tool in the
    request is replaced, including those of earlier turns, so the model sees a consistent history.
    """

    kind = "tool_result"
    example = 'tool_result:tool=search,text="Error: timed out"'
    alters_answer = False
    follows_tools = True

    tool: Annotated[str, Key(GLOB, "the tool whose results are replaced")] = "*"
    text: Annotated[str, Key(TEXT, "the result that the model gets")] = "Error: the tool failed"

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        exchange, dialect = context.exchange, context.exchange.dialect
        if dialect is None or (editor := dialect.editor) is None:
            return await source(exchange)
        body = load_object((exchange.forwarded or exchange.request).body)
        earlier = context.continuations.calls_before(exchange)
        results = [
            site.content
            for name, site in _named_results(dialect, editor, body, earlier)
            if fnmatchcase(name, self.tool)
        ]
        if results and context.fire(f"replaced {plural(len(results), 'tool result')}"):
            for content in results:
                content.set(editor.result(self.text))
            forward(exchange, body)
        return await source(exchange)


def _named_results(
    dialect: Dialect, editor: Editor, body: Object, held: Iterable[ToolCall]
) -> Iterator[tuple[str, ResultSite]]:
    """Yield each result in a request, after the name of its tool.

    Pairing goes item by item, because some hosts reuse an id on every turn and some give none.
    """
    waiting = list(held)
    for item in as_objects(editor.request(body).get(dialect.history_field or "")):
        waiting += (call for message in dialect.read_item(item) for call in message.tool_calls)
        sites = list(editor.results(item))
        results = [Message("tool", tool_call_id=one.call_id, tool_name=one.name) for one in sites]
        answered = pair(waiting, results)
        for site, index in zip(sites, answered, strict=True):
            yield site.name if index is None else waiting[index].name, site
        waiting = [call for index, call in enumerate(waiting) if index not in answered]
