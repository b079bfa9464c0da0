"""Writes a reply as Ollama's `/api/chat` and `/api/generate` do."""

from collections.abc import Iterator
from datetime import UTC, datetime

from tapdeck.wire.apis import writer
from tapdeck.wire.apis.ollama.read import OllamaReader
from tapdeck.wire.apis.writer import ReplyWriter
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply

_CREATED = f"{datetime.fromtimestamp(writer.CREATED, UTC):%Y-%m-%dT%H:%M:%SZ}"


def chat_body(reply: Reply) -> Object:
    said = {"content": writer.text_with_refusal(reply), **_thinking(reply), **_calls(reply)}
    return _line(reply, _message(said), done=True)


def chat_events(reply: Reply) -> Iterator[Object]:
    for word in writer.words(reply.message.reasoning):
        yield _line(reply, _message({"thinking": word}))
    for word in writer.words(writer.text_with_refusal(reply)):
        yield _line(reply, _message({"content": word}))
    if calls := _calls(reply):
        yield _line(reply, _message(calls))
    yield _line(reply, _message({}), done=True)


def generate_body(reply: Reply) -> Object:
    return _line(
        reply, {"response": writer.text_with_refusal(reply), **_thinking(reply)}, done=True
    )


def generate_events(reply: Reply) -> Iterator[Object]:
    for word in writer.words(reply.message.reasoning):
        yield _line(reply, {"response": "", "thinking": word})
    for word in writer.words(writer.text_with_refusal(reply)):
        yield _line(reply, {"response": word})
    yield _line(reply, {"response": ""}, done=True)


def _message(said: Object) -> Object:
    return {"message": {"role": "assistant", "content": "", **said}}


def _thinking(reply: Reply) -> Object:
    return {"thinking": reply.message.reasoning} if reply.message.reasoning else {}


def _calls(reply: Reply) -> Object:
    calls = [
        {"id": call.id, "function": {"name": call.name, "arguments": writer.arguments_object(call)}}
        for call in writer.calls_with_ids(reply, "call_")
    ]
    return {"tool_calls": calls} if calls else {}


def _line(reply: Reply, said: Object, *, done: bool = False) -> Object:
    line = {"model": reply.model, "created_at": _CREATED, **said, "done": done}
    if done:
        line["done_reason"] = writer.finish_reason(reply, OllamaReader.stops)
    if done and writer.has_usage(reply):
        line["prompt_eval_count"] = reply.usage.input_tokens or 0
        line["eval_count"] = reply.usage.output_tokens or 0
    return line


CHAT_WRITER = ReplyWriter(
    body=chat_body, events=chat_events, response_id_prefix="", call_id_prefix="call_"
)
GENERATE_WRITER = ReplyWriter(
    body=generate_body, events=generate_events, response_id_prefix="", call_id_prefix=None
)
