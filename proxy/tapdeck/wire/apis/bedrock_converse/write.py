"""Writes a reply as Converse does. It has neither an id nor the model's name."""

from collections.abc import Iterator

from tapdeck.wire.apis import writer
from tapdeck.wire.apis.bedrock_converse.read import ConverseReader
from tapdeck.wire.apis.writer import ReplyWriter
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply

_CALL_ID_PREFIX = "tooluse_"
_FRAME_NAMES = {
    "role": "messageStart",
    "start": "contentBlockStart",
    "delta": "contentBlockDelta",
    "contentBlockIndex": "contentBlockStop",
    "stopReason": "messageStop",
}


def frame_name(event: Object) -> str:
    return next((name for field, name in _FRAME_NAMES.items() if field in event), "metadata")


def body(reply: Reply) -> Object:
    message = {"role": "assistant", "content": [whole for whole, _, _ in _blocks(reply)]}
    return {"output": {"message": message}, **_stop(reply), **_metadata(reply)}


def events(reply: Reply) -> Iterator[Object]:
    yield {"role": "assistant"}
    for index, (_, start, deltas) in enumerate(_blocks(reply)):
        if start:
            yield {"contentBlockIndex": index, "start": start}
        for delta in deltas:
            yield {"contentBlockIndex": index, "delta": delta}
        yield {"contentBlockIndex": index}
    yield _stop(reply)
    yield _metadata(reply)


def _stop(reply: Reply) -> Object:
    return {"stopReason": writer.finish_reason(reply, ConverseReader.stops)}


def _metadata(reply: Reply) -> Object:
    """The API requires these counts, so an unknown one is written as zero."""
    usage = reply.usage
    asked, said = usage.input_tokens or 0, usage.output_tokens or 0
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    counts = {
        "inputTokens": max(asked - cached - written, 0),
        "outputTokens": said,
        "totalTokens": asked + said,
    }
    if cached or written:
        counts |= {"cacheReadInputTokens": cached, "cacheWriteInputTokens": written}
    return {"usage": counts, "metrics": {"latencyMs": 0}}


def _blocks(reply: Reply) -> Iterator[tuple[Object, Object | None, list[Object]]]:
    """Yield each block, the start that only a tool call has in a stream, and its deltas."""
    if thinking := reply.message.reasoning:
        signed = {"signature": writer.digest(thinking)}
        pieces = [*({"text": word} for word in writer.words(thinking)), signed]
        whole = {"reasoningContent": {"reasoningText": {"text": thinking, **signed}}}
        yield whole, None, [{"reasoningContent": piece} for piece in pieces]
    if text := writer.text_with_refusal(reply):
        yield {"text": text}, None, [{"text": word} for word in writer.words(text)]
    for call in writer.calls_with_ids(reply, _CALL_ID_PREFIX):
        use = {"toolUseId": call.id, "name": call.name}
        yield (
            {"toolUse": {**use, "input": writer.arguments_object(call)}},
            {"toolUse": use},
            [{"toolUse": {"input": piece}} for piece in writer.fragments(call.arguments) or [""]],
        )


WRITER = ReplyWriter(
    body=body, events=events, response_id_prefix="", call_id_prefix=_CALL_ID_PREFIX
)
