"""Writes a reply as an Anthropic message, or as a legacy text completion."""

from collections.abc import Iterator

from tapdeck.wire.apis.anthropic_messages import MessagesReader
from tapdeck.wire.apis.writing import pieces
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply, Stop


def body(reply: Reply) -> Object:
    usage = reply.usage
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    return {
        "id": reply.response_id,
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": [whole for whole, _, _ in _blocks(reply)],
        "stop_reason": pieces.finish_reason(reply, MessagesReader.stops),
        "stop_sequence": None,
        # Anthropic's SDKs cannot do without usage, so here an unknown count is written as zero.
        "usage": {
            "input_tokens": max((usage.input_tokens or 0) - cached - written, 0),
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": cached,
            "output_tokens": usage.output_tokens or 0,
        },
    }


def events(reply: Reply) -> Iterator[Object]:
    message = body(reply)
    usage = message["usage"]
    first = usage | {"output_tokens": min(usage["output_tokens"], 1)}
    begun: Object = message | {"content": [], "stop_reason": None, "usage": first}
    yield {"type": "message_start", "message": begun}
    for index, (whole, emptied, deltas) in enumerate(_blocks(reply)):
        yield {"type": "content_block_start", "index": index, "content_block": whole | emptied}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _blocks(reply: Reply) -> Iterator[tuple[Object, Object, list[Object]]]:
    """Each block whole, the fields that are empty when it opens, and the deltas that fill them."""
    if thinking := reply.message.reasoning:
        signature = pieces.digest(thinking)
        yield (
            {"type": "thinking", "thinking": thinking, "signature": signature},
            {"thinking": "", "signature": ""},
            [{"type": "thinking_delta", "thinking": word} for word in pieces.words(thinking)]
            + [{"type": "signature_delta", "signature": signature}],
        )
    if text := pieces.spoken(reply):
        deltas = [{"type": "text_delta", "text": word} for word in pieces.words(text)]
        yield {"type": "text", "text": text}, {"text": ""}, deltas
    for call in pieces.identified_calls(reply, "toolu_"):
        arguments, fragments = pieces.arguments_object(call), pieces.fragments(call.arguments)
        yield (
            {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments},
            {"input": {}},
            [{"type": "input_json_delta", "partial_json": fragment} for fragment in fragments],
        )


def completion_body(reply: Reply) -> Object:
    return {
        "type": "completion",
        "id": reply.response_id,
        "completion": pieces.spoken(reply),
        "stop_reason": "max_tokens" if reply.stop is Stop.LENGTH else "stop_sequence",
        "model": reply.model,
    }


def completion_events(reply: Reply) -> Iterator[Object]:
    whole = completion_body(reply)
    for word in pieces.words(whole["completion"]):
        yield whole | {"completion": word, "stop_reason": None}
    yield whole | {"completion": ""}
