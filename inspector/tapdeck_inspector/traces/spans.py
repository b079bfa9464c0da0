"""Makes traces of spans: finds each tree, and the steps in it.

Libraries often note one step twice, as when a framework's span for a model call has the SDK's span
inside it. Only one of the two becomes a step.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.wire.apis import as_dollars
from tapdeck.wire.http import Ending
from tapdeck.wire.lenient import Object, as_json_text, as_object, as_text, dumps
from tapdeck.wire.model import Message, Reply, ToolCall
from tapdeck_inspector.traces import messages, payloads
from tapdeck_inspector.traces.flattened import FlattenedCalls, only_text
from tapdeck_inspector.traces.model import Embedding, ModelCall, Retrieval, Step, ToolRun, Trace
from tapdeck_inspector.traces.values import decoded, pick

SpanKind = Literal["model", "tool", "retriever", "embedding", "other"]

_LONGEST_REPR = 100_000
_STATUS = re.compile(r"(?:error.code|status.?code|HTTP)\W{1,3}([45]\d\d)\b|\A([45]\d\d)\b", re.I)
_STATUS_OF_EXCEPTION = {
    "BadRequestError": 400,
    "AuthenticationError": 401,
    "PermissionDeniedError": 403,
    "NotFoundError": 404,
    "RateLimitError": 429,
    "OverloadedError": 529,
}
"""OpenAI's and Anthropic's SDKs raise each of these for just one status."""


@dataclass(eq=False, kw_only=True)
class Span:
    """A span, an observation or a run. Its input and output are still in the framework's shape."""

    id: str = ""
    parent: str = ""
    trace: str = ""
    name: str = ""
    library: str = ""
    kind: SpanKind = "other"
    started_at: float | None = None
    ended_at: float | None = None
    error: str | None = None
    input: Any = None
    output: Any = None
    request: Object = field(default_factory=dict)
    """What else is known of a model's request, such as `model`, `tools` and `system`."""
    response: Object = field(default_factory=dict)
    """What else is known of its response, such as `model`, `usage` and `finish_reason`."""
    provider: str = ""
    host: str = ""
    status: int | None = None
    ending: Ending = Ending.CLOSED
    cost_usd: Any = None
    agent_instructions: str = ""
    """The system prompt of the model calls below it, which do not repeat it."""
    children: list["Span"] = field(default_factory=list)


def trees(spans: Iterable[Span]) -> list[list[Span]]:
    """Link spans to their parents, and return the roots of each trace. The order is kept."""
    distinct = {(span.trace, span.id or id(span)): span for span in spans}
    roots: defaultdict[object, list[Span]] = defaultdict(list)
    for span in distinct.values():
        parent = distinct.get((span.trace, span.parent))
        if parent and parent is not span:
            parent.children.append(span)
        else:
            roots[span.trace or id(span)].append(span)
    reached = [root for group in roots.values() for root in group]
    for span in reached:  # the list grows as it is read
        reached += span.children
    if len(reached) < len(distinct):
        raise TapdeckError("Some spans are their own ancestors, so the trace is damaged.")
    return list(roots.values())


def by_time(spans: Iterable[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: (span.started_at or 0, span.ended_at or 0))


def read_trace(roots: list[Span]) -> Trace:
    reader = _StepReader()
    steps = [step for root in roots for step in reader.read(root, False, "")]
    failed = (root.error for root in roots if root.kind == "other" and root.error)
    return Trace(steps, error=next(failed, None))


class _StepReader:
    def __init__(self) -> None:
        self._asked: set[str] = set()
        self._by_response: dict[str | None, ModelCall] = {}
        self._flattened = FlattenedCalls()

    def read(self, span: Span, nested: bool, instructions: str) -> list[Step]:
        instructions = span.agent_instructions or instructions
        # Some libraries give a tool's span no kind, and only its name tells.
        is_tool = span.kind == "tool" or (span.kind == "other" and span.name in self._asked)
        inside = nested or is_tool or span.kind == "retriever"
        below = [step for child in span.children for step in self.read(child, inside, instructions)]
        common: Object = {
            "started_at": span.started_at,
            "ended_at": span.ended_at,
            "error": span.error,
            "nested": nested,
        }
        if span.kind == "model":
            return self._outer_or_inner(self._model_call(span, instructions, common), below)
        if span.kind == "retriever":
            documents = pick(decoded(span.output), "documents", "output")
            query = decoded(span.input)
            return [Retrieval(name=span.name, query=query, documents=documents, **common), *below]
        if span.kind == "embedding":
            return below or [Embedding(**common)]
        if not is_tool:
            return below
        same = [one for one in below if isinstance(one, ToolRun) and one.call.name == span.name]
        if same and span.kind == "other":  # such as a graph's node that is named after its tool
            return [replace(one, nested=nested) if one in same else one for one in below]
        return [_tool_run(span, common), *(one for one in below if one not in same)]

    def _outer_or_inner(self, outer: ModelCall, below: list[Step]) -> list[Step]:
        """The inner calls are closer to the wire, but may have been traced without content."""
        inner = [step for step in below if isinstance(step, ModelCall)]
        if inner and (not outer.answered or any(call.answered for call in inner)):
            return below
        return [outer, *(step for step in below if not isinstance(step, ModelCall))]

    def _model_call(self, span: Span, instructions: str, common: Object) -> ModelCall:
        prompt = payloads.read_prompt(span.input, span.request)
        text = only_text(prompt.history)
        if joined := self._flattened.history_of(text):
            prompt = replace(prompt, history=joined)
        if len(prompt.history) and not prompt.instructions:
            prompt = replace(prompt, instructions=instructions)
        if not len(prompt.history):
            prompt = replace(prompt, previous_response_id=None)
        elif earlier := self._by_response.get(prompt.previous_response_id):
            history = earlier.prompt.history.extend([earlier.reply.message, *prompt.history])
            prompt = replace(prompt, history=history, previous_response_id=None)
        answer = payloads.read_answer(span.output)
        reply = payloads.with_notes(answer or Reply(), span.response)
        if reply.usage.stated_cost_usd is None:
            usage = replace(reply.usage, stated_cost_usd=as_dollars(span.cost_usd))
            reply = replace(reply, usage=usage)
        error = span.error or (reply.failure.message if reply.failure else None)
        common = common | {"error": error}
        call = ModelCall(
            prompt=prompt,
            reply=reply,
            answered=answer is not None,
            library=span.library,
            provider=span.provider,
            host=span.host,
            status=(span.status or _status_in(error)) if error else None,
            ending=span.ending,
            **common,
        )
        self._flattened.add(text, call)
        self._asked.update(asked.name for asked in reply.message.tool_calls)
        if reply.response_id and call.answered:
            self._by_response[reply.response_id] = call
        return call


def _status_in(error: str) -> int | None:
    if found := _STATUS.search(error):
        return int(found[1] or found[2])
    name = re.split(r"[:(]", error, maxsplit=1)[0].rpartition(".")[2]
    return _STATUS_OF_EXCEPTION.get(name)


def _tool_run(span: Span, common: Object) -> ToolRun:
    call = ToolCall("", span.name or "tool", dumps(tool_arguments(span.input)))
    result = next(_results_in(span.output), None)
    if result and result.is_error and not span.error:
        common = common | {"error": result.text or "error"}
    return ToolRun(call=call, result=result.text if result else None, **common)


def _results_in(output: Any) -> Iterator[Message]:
    value = decoded(output)
    if as_object(value).keys() == {"output"}:  # LangSmith's wrapper
        output = value = value["output"]
    fields = messages.fields_of(value)
    if messages.role_in(fields) == "tool" or "tool_call_id" in fields:
        yield from messages.read_message({**fields, "role": "tool"})
    elif fields.keys() == {"message", "id"} and type(decoded(fields["message"])) is list:  # Strands
        yield Message("tool", messages.result_text(decoded(fields["message"])))
    elif output is not None:
        yield Message("tool", as_json_text(output))


def tool_arguments(given: Any) -> Object:
    """Return a tool's arguments by name, out of the wrappers in which libraries note them."""
    value = _from_repr(decoded(given))
    if type(value) is list and len(value) == 1 and as_object(value[0]).get("role") == "tool":
        value = decoded(value[0].get("content"))
    if type(value) is not dict:
        return {} if value is None else {"input": value}
    if value.keys() == {"args", "kwargs"}:
        by_position = {"args": value["args"]} if value["args"] else {}
        return by_position | as_object(value["kwargs"])
    if value.keys() == {"input"}:
        return as_object(_from_repr(decoded(value["input"]))) or value
    return value


def _from_repr(value: Any) -> Any:
    """LangChain notes arguments as Python prints them. Only literals are read, and nothing runs."""
    if as_text(value).startswith("{'") and len(value) < _LONGEST_REPR:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return decoded(dumps(ast.literal_eval(value)))
    return value
