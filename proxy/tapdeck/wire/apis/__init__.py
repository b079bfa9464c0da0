"""Tells which API a call speaks, and reads its request and response into the neutral model.

Nothing here raises, whatever the bytes: what cannot be read is left empty or marked malformed.
"""

import re

import msgspec

from tapdeck.wire.apis.anthropic_messages import ANTHROPIC_MESSAGES
from tapdeck.wire.apis.base import Carries, Dialect, Reader
from tapdeck.wire.apis.completions import ANTHROPIC_COMPLETIONS, OPENAI_COMPLETIONS
from tapdeck.wire.apis.embeddings import EMBEDDINGS
from tapdeck.wire.apis.failures import read_failure
from tapdeck.wire.apis.gemini import GEMINI
from tapdeck.wire.apis.ollama import OLLAMA_CHAT, OLLAMA_GENERATE
from tapdeck.wire.apis.openai_chat import OPENAI_CHAT
from tapdeck.wire.apis.openai_responses import OPENAI_RESPONSES
from tapdeck.wire.apis.writing import (
    WRITABLE,
    ErrorKind,
    default_status,
    usual_framing,
    write_error,
    write_reply,
    write_stream_error,
)
from tapdeck.wire.codecs.framing import Framer, Framing, frame
from tapdeck.wire.http import Response
from tapdeck.wire.lenient import load_object
from tapdeck.wire.model import Prompt, Reply

__all__ = [
    "DIALECTS",
    "WRITABLE",
    "Carries",
    "Dialect",
    "ErrorKind",
    "Reader",
    "default_status",
    "detect",
    "read_prompt",
    "read_reply",
    "read_response",
    "usual_framing",
    "write_error",
    "write_reply",
    "write_stream_error",
]

# How a POST's path ends, the fields its body must have where other APIs end alike, and the dialect.
_ENDPOINTS: tuple[tuple[str, set[str], Dialect], ...] = (
    ("/chat/completions", set(), OPENAI_CHAT),
    ("/responses", set(), OPENAI_RESPONSES),
    ("/v1/messages", set(), ANTHROPIC_MESSAGES),
    (":generateContent", set(), GEMINI),
    (":streamGenerateContent", set(), GEMINI),
    ("/embeddings", set(), EMBEDDINGS),
    (":embedContent", set(), EMBEDDINGS),
    (":batchEmbedContents", set(), EMBEDDINGS),
    ("/api/embed", set(), EMBEDDINGS),
    ("/completions", {"messages"}, OPENAI_CHAT),
    ("/completions", set(), OPENAI_COMPLETIONS),
    ("/v1/complete", set(), ANTHROPIC_COMPLETIONS),
    ("/api/chat", {"model"}, OLLAMA_CHAT),
    ("/api/generate", {"model"}, OLLAMA_GENERATE),
    ("/v1/chat", {"model", "messages"}, OPENAI_CHAT),
    ("/messages", {"model", "messages"}, ANTHROPIC_MESSAGES),
    (":streamRawPredict", {"anthropic_version"}, ANTHROPIC_MESSAGES),
    (":streamRawPredict", {"messages"}, OPENAI_CHAT),
    (":rawPredict", {"anthropic_version"}, ANTHROPIC_MESSAGES),
    (":rawPredict", {"messages"}, OPENAI_CHAT),
    ("/invoke", {"anthropic_version", "messages"}, ANTHROPIC_MESSAGES),
)
_STORED_RESPONSE = re.compile(r"/responses/[^/]+$")
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

DIALECTS = {dialect.name: dialect for _, _, dialect in _ENDPOINTS}


def detect(method: str, path: str, body: bytes) -> Dialect | None:
    """The dialect of a call that asks a model for something; None for any other traffic.

    A turn on a WebSocket has the method `WS`.
    """
    path = path.partition("?")[0].rstrip("/").replace("%3A", ":").replace("%3a", ":")
    if method == "GET":
        return OPENAI_RESPONSES if _STORED_RESPONSE.search(path) else None
    if method == "WS":
        return OPENAI_RESPONSES if path.endswith("/responses") else None
    if method != "POST" or path.endswith("/count-tokens:rawPredict"):
        return None
    fields: set[str] | None = None
    for ending, required, dialect in _ENDPOINTS:
        if path.endswith(ending):
            if required and fields is None:
                fields = _field_names(body)
            if required <= (fields or set()):
                return dialect
    return None


def _field_names(body: bytes) -> set[str]:
    try:
        return set(_top_level(body))
    except (ValueError, RecursionError):
        return set(load_object(body))


def read_prompt(dialect: Dialect | None, target: str, body: bytes) -> Prompt:
    """What a request asks. `target` is its path and query."""
    if dialect is None:
        return Prompt()
    try:
        return dialect.read_request(target, load_object(body) if body else {})
    except RecursionError:
        return Prompt()


def read_reply(dialect: Dialect | None, status: int, body: bytes) -> Reply:
    """What a response says, as far as it got. Of unknown traffic, only an error is read."""
    if status >= 400:
        return Reply(failure=read_failure(status, body), choices=0)
    if dialect is None or not 200 <= status < 300:
        framer = Framer()
        framer.feed(body[:64])
        return Reply(choices=0, finished=True, streamed=framer.framing is Framing.SSE)
    reader = dialect.reader()
    for event in frame(body):
        reader.feed(event)
    return reader.reply()


def read_response(dialect: Dialect | None, response: Response | None) -> Reply:
    """Like `read_reply`, for a recorded response. A call that got none has an empty reply."""
    return read_reply(dialect, response.status, response.body) if response else Reply()
