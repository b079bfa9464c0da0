"""The `hold` fault."""

from dataclasses import dataclass
from typing import Annotated

from msgspec.structs import replace

from tapdeck.faults.bodies import WholeBody, forward, is_an_error, read_whole
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.holding import Waiting
from tapdeck.faults.kinds.answer import ScriptedAnswer
from tapdeck.faults.rewording import reworded, says_the_same
from tapdeck.faults.values import choice
from tapdeck.pipeline import Answer, Source
from tapdeck.records import Injection
from tapdeck.sources.synthetic import asks_for_a_reply, synthesize_answer
from tapdeck.wire.model import Message, Reply, ToolCall


@dataclass(frozen=True)
class Hold(Fault):
    """Pause a call at a breakpoint, until you or a script release it.

    `tapdeck held` lists the waiting calls. It can release a call unchanged, edit it, or answer it
    for the model. Removing the rule releases all its calls unchanged.
    """

    kind = "hold"
    example = "hold:at=response,call=2"
    spoils = False

    at: Annotated[
        str,
        Key(
            choice("request", "response"),
            "pause before the request is sent, or before the answer is delivered",
        ),
    ] = "request"

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        if self.at == "request":
            return await _hold_request(context, source)
        exchange = context.exchange
        answer = await source(exchange)
        if is_an_error(exchange, answer) or not asks_for_a_reply(exchange):
            return answer
        whole = await read_whole(answer)
        return await _hold_answer(context, whole) if isinstance(whole, WholeBody) else whole


async def _wait(context: FaultContext, said: Message | None) -> Waiting:
    with context.held.holding(context.exchange, context.rule, said) as waiting:
        await context.wait(None, waiting.released.wait)
    return waiting


async def _hold_request(context: FaultContext, source: Source) -> Answer:
    exchange = context.exchange
    if not context.fire("held the request"):
        return await source(exchange)
    waiting = await _wait(context, None)
    if new := waiting.new_answer:
        context.spoil("held the request, which was then not sent")
        # Recorded as the equivalent rule too, so that all take it for the made-up answer that it is.
        at_ms, detail = round(exchange.elapsed_ms, 3), "answered by hand in place of the source"
        exchange.injections.append(Injection(new.rule, ScriptedAnswer.kind, at_ms, detail=detail))
        return await context.scripted_reply(new.message)
    if waiting.new_request:
        context.spoil("held the request, which was then edited")
        forward(exchange, waiting.new_request)
    return await source(exchange)


async def _hold_answer(context: FaultContext, whole: WholeBody) -> Answer:
    exchange = context.exchange
    real = exchange.callee.read_reply(whole.untouched.status, whole.content)
    if real.failure or real.pending or not context.fire("held the answer"):
        return whole.untouched
    new = (await _wait(context, real.message)).new_answer
    if new is None or says_the_same(new.message, real.message):
        return whole.untouched
    context.spoil("held the answer, which was then edited")
    return _edited(context, whole, real, new.message)


def _edited(context: FaultContext, whole: WholeBody, real: Reply, wanted: Message) -> Answer:
    """Return the source's answer with the edit in it or, where that does not fit, a new answer."""
    exchange, dialect = context.exchange, context.exchange.dialect
    assert dialect is not None  # the call asks for a reply
    content = reworded(dialect, whole.content, wanted)
    if content is None:
        calls = tuple(_typed_as_before(call, real.message) for call in wanted.tool_calls)
        reply = context.new_reply(replace(wanted, tool_calls=calls))
        return synthesize_answer(exchange, replace(reply, usage=real.usage)) or whole.untouched
    if dialect.held_history and real.response_id:
        # The provider keeps the unedited answer under its id, so the next turn must name another.
        new_id = context.new_reply(exchange.callee.read_reply(200, content).message).response_id
        content = content.replace(f'"{real.response_id}"'.encode(), f'"{new_id}"'.encode())
    return whole.with_content(content)


def _typed_as_before(call: ToolCall, said: Message) -> ToolCall:
    """Return the call with the type and the namespace that the model's call of that tool had."""
    before = next((one for one in said.tool_calls if one.name == call.name), call)
    return replace(call, type=before.type, namespace=before.namespace)
