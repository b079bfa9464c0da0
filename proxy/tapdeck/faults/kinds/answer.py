"""The `answer` fault."""

from dataclasses import dataclass
from typing import Annotated

from tapdeck.errors import SettingError
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.values import JSON_ARRAY, JSON_OBJECT, PHRASE, TEXT
from tapdeck.pipeline import Answer, Source
from tapdeck.sources.synthetic import asks_for_a_reply, why_unsayable
from tapdeck.wire.http import Ending
from tapdeck.wire.lenient import as_object, as_text, dumps, loads
from tapdeck.wire.model import Message, ToolCall


@dataclass(frozen=True)
class ScriptedAnswer(Fault):
    """Make the model answer with your text, a tool call, or both.

    The upstream is not called. If several `answer` rules select a call, the one that was set first
    answers it, so a list of rules with `times=1` works as a script. Calls that expect no reply from
    the model, such as embeddings and token counts, are not affected.
    """

    kind = "answer"
    example = 'answer:tool=get_weather,arguments={"city":"Oslo","days":2},times=1'
    alters_answer = False

    text: Annotated[str | None, Key(TEXT, "what the model says")] = None
    tool: Annotated[str | None, Key(PHRASE, "the name of the tool that the model calls")] = None
    arguments: Annotated[
        str | None, Key(JSON_OBJECT, "that tool's arguments; `{}` if not given")
    ] = None
    tool_calls: Annotated[
        str | None,
        Key(JSON_ARRAY, "several calls at once: an array of objects with `tool` and `arguments`"),
    ] = None

    def __post_init__(self) -> None:
        if self.tool_calls is not None and self.tool is not None:
            raise SettingError("answer: give tool= for one call, or tool_calls= for several.")
        if self.arguments is not None and self.tool is None:
            raise SettingError("answer: arguments= needs tool=, the name of the tool to call.")
        if not self.message().tool_calls and self.text is None:
            raise SettingError(f"answer needs text=, tool= or both, as in {self.example}.")

    def message(self) -> Message:
        """Return what the model is to say. Its tool calls have no ids yet."""
        calls = [_read_call(entry) for entry in loads(self.tool_calls or "[]")]
        if self.tool is not None:
            calls.append(ToolCall("", self.tool, self.arguments or "{}"))
        return Message("assistant", self.text or "", tool_calls=tuple(calls))

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        exchange, message = context.exchange, self.message()
        if not asks_for_a_reply(exchange):
            return await source(exchange)
        if reason := why_unsayable(exchange, message):
            return exchange.refuse(Ending.REFUSED, 400, f"an `answer` rule cannot apply: {reason}")
        if not context.fire("answered in place of the source"):
            return await source(exchange)
        return await context.scripted_reply(message)


def _read_call(entry: object) -> ToolCall:
    fields = as_object(entry)
    name, arguments = as_text(fields.get("tool")), fields.get("arguments", {})
    if not name or type(arguments) is not dict or fields.keys() - {"tool", "arguments"}:
        raise SettingError('answer: each of tool_calls is {"tool": NAME, "arguments": {...}}.')
    return ToolCall("", name, dumps(arguments))
