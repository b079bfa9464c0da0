"""Writes a reply as an Anthropic message."""

from collections.abc import Iterator

from tapdeck.wire.apis import writer
from tapdeck.wire.apis.anthropic_messages.read import MessagesReader
from tapdeck.wire.apis.writer import ReplyWriter
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply


def body(reply: Reply) -> Object:
    usage = reply.usage
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    return {
        "id": reply.response_id,
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": [whole for whole, _, _ in _blocks(reply)],
        "stop_reason": writer.finish_reason(reply, MessagesReader.stops),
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
    """Yield each block, the fields that are empty when it opens, and the deltas that fill them."""
    if thinking := reply.message.reasoning:
        signature = writer.digest(thinking)
        yield (
            {"type": "thinking", "thinking": thinking, "signature": signature},
            {"thinking": "", "signature": ""},
            [{"type": "thinking_delta", "thinking": word} for word in writer.words(thinking)]
            + [{"type": "signature_delta", "signature": signature}],
        )
    if text := writer.text_with_refusal(reply):
        deltas = [{"type": "text_delta", "text": word} for word in writer.words(text)]
        yield {"type": "text", "text": text}, {"text": ""}, deltas
    for call in writer.calls_with_ids(reply, "toolu_"):
        arguments, fragments = writer.arguments_object(call), writer.fragments(call.arguments)
        toolset = {"toolset_name": call.namespace} if call.namespace else {}
        yield (
            {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments, **toolset},
            {"input": {}},
            [{"type": "input_json_delta", "partial_json": fragment} for fragment in fragments],
        )


WRITER = ReplyWriter(body=body, events=events, response_id_prefix="msg_", call_id_prefix="toolu_")
