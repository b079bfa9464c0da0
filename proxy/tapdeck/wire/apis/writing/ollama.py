"""Writes a reply as Ollama's `/api/chat` and `/api/generate` do."""

from collections.abc import Iterator
from datetime import UTC, datetime

from tapdeck.wire.apis.ollama import OllamaReader
from tapdeck.wire.apis.writing import pieces
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply

_CREATED = f"{datetime.fromtimestamp(pieces.CREATED, UTC):%Y-%m-%dT%H:%M:%SZ}"


def chat_body(reply: Reply) -> Object:
    said = {"content": pieces.spoken(reply), **_thinking(reply), **_calls(reply)}
    return _line(reply, _message(said), done=True)


def chat_events(reply: Reply) -> Iterator[Object]:
    for word in pieces.words(reply.message.reasoning):
        yield _line(reply, _message({"thinking": word}))
    for word in pieces.words(pieces.spoken(reply)):
        yield _line(reply, _message({"content": word}))
    if calls := _calls(reply):
        yield _line(reply, _message(calls))
    yield _line(reply, _message({}), done=True)


def generate_body(reply: Reply) -> Object:
    return _line(reply, {"response": pieces.spoken(reply), **_thinking(reply)}, done=True)


def generate_events(reply: Reply) -> Iterator[Object]:
    for word in pieces.words(reply.message.reasoning):
        yield _line(reply, {"response": "", "thinking": word})
    for word in pieces.words(pieces.spoken(reply)):
        yield _line(reply, {"response": word})
    yield _line(reply, {"response": ""}, done=True)


def _message(said: Object) -> Object:
    return {"message": {"role": "assistant", "content": "", **said}}


def _thinking(reply: Reply) -> Object:
    return {"thinking": reply.message.reasoning} if reply.message.reasoning else {}


def _calls(reply: Reply) -> Object:
    calls = [
        {"id": call.id, "function": {"name": call.name, "arguments": pieces.arguments_object(call)}}
        for call in pieces.identified_calls(reply, "call_")
    ]
    return {"tool_calls": calls} if calls else {}


def _line(reply: Reply, said: Object, *, done: bool = False) -> Object:
    line = {"model": reply.model, "created_at": _CREATED, **said, "done": done}
    if done:
        line["done_reason"] = pieces.finish_reason(reply, OllamaReader.stops)
    if done and pieces.has_usage(reply):
        line["prompt_eval_count"] = reply.usage.input_tokens or 0
        line["eval_count"] = reply.usage.output_tokens or 0
    return line
