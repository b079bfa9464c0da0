"""Puts JSON objects into a stream's framing, with each provider's own line ends and last word."""

from collections.abc import Iterable

from tapdeck.wire.apis.base import Dialect
from tapdeck.wire.codecs.framing import DONE, Framing
from tapdeck.wire.lenient import Object, dumps

CONTENT_TYPES = {
    Framing.SSE: "text/event-stream; charset=utf-8",
    Framing.NDJSON: "application/x-ndjson",
    Framing.ARRAY: "application/json",
    Framing.DOCUMENT: "application/json",
}
_ENDS_WITH_DONE = ("openai-chat", "openai-completions")
ARRAY_END = b"\n]"


def usual_framing(dialect: Dialect | None, method: str = "POST", target: str = "") -> Framing:
    """How the provider frames a stream in answer to such a request."""
    name = dialect.name if dialect else ""
    if method == "WS" or name.startswith("ollama"):
        return Framing.NDJSON
    if name == "gemini" and target and "alt=sse" not in target:
        return Framing.ARRAY
    return Framing.SSE


def encode(value: Object) -> bytes:
    # Half a surrogate pair has no UTF-8, and its backslash escape is valid JSON.
    return dumps(value).encode(errors="backslashreplace")


def write_event(dialect: Dialect | None, framing: Framing, value: Object, position: int) -> bytes:
    data = encode(value)
    if framing is Framing.ARRAY:
        return (b"\n,\r\n" if position else b"[") + data
    if framing is not Framing.SSE:
        return data + b"\n"
    if dialect and dialect.name == "gemini":
        return b"data: %b\r\n\r\n" % data
    name = f"event: {value['type']}\n" if "type" in value else ""
    return b"%bdata: %b\n\n" % (name.encode(), data)


def write_events(dialect: Dialect, framing: Framing, values: Iterable[Object]) -> list[bytes]:
    events = [write_event(dialect, framing, value, n) for n, value in enumerate(values)]
    if framing is Framing.ARRAY:
        events.append(ARRAY_END)
    elif framing is Framing.SSE and dialect.name in _ENDS_WITH_DONE:
        events.append(b"data: %b\n\n" % DONE)
    return events
