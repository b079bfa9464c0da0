"""The neutral model written back out in a dialect: replies, error responses, errors in a stream."""

from collections.abc import Callable, Iterable

from tapdeck.wire.apis.base import Dialect
from tapdeck.wire.apis.editing import editor_for
from tapdeck.wire.apis.editing.base import Editor
from tapdeck.wire.apis.writing import anthropic, gemini, ollama, openai_chat, openai_responses
from tapdeck.wire.apis.writing.errors import (
    ErrorKind,
    default_status,
    write_error,
    write_stream_error,
)
from tapdeck.wire.apis.writing.events import CONTENT_TYPES, encode, usual_framing, write_events
from tapdeck.wire.apis.writing.pieces import completed
from tapdeck.wire.codecs.framing import Framing
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply

__all__ = [
    "WRITABLE",
    "ErrorKind",
    "default_status",
    "usual_framing",
    "write_error",
    "write_reply",
    "write_stream_error",
]

# For each dialect, how to write a reply whole and how to write it as events.
_WRITERS: dict[str, tuple[Callable[[Reply], Object], Callable[[Reply], Iterable[Object]]]] = {
    "openai-chat": (openai_chat.body, openai_chat.events),
    "openai-completions": (openai_chat.completion_body, openai_chat.completion_events),
    "openai-responses": (openai_responses.body, openai_responses.events),
    "anthropic-messages": (anthropic.body, anthropic.events),
    "anthropic-completions": (anthropic.completion_body, anthropic.completion_events),
    "gemini": (gemini.body, gemini.events),
    "ollama-chat": (ollama.chat_body, ollama.chat_events),
    "ollama-generate": (ollama.generate_body, ollama.generate_events),
}
WRITABLE = frozenset(_WRITERS)
"""The names of the dialects that `write_reply` takes: all but embeddings."""


def write_reply(
    dialect: Dialect,
    reply: Reply,
    *,
    stream: bool = False,
    framing: Framing | None = None,
    path: str = "",
) -> tuple[str, list[bytes]]:
    """The content type and the body of a finished reply: one piece, or one piece for each event.

    A stream has the dialect's usual framing unless another is given. Unknown usage is left out.
    """
    body, events = _WRITERS[dialect.name]
    reply = completed(reply)
    editor = editor_for(dialect) or Editor()

    def signed(value: Object) -> Object:
        return (editor.vouch(value, path) if path else None) or value

    if not stream:
        return CONTENT_TYPES[Framing.DOCUMENT], [encode(signed(body(reply)))]
    framing = framing or usual_framing(dialect)
    return CONTENT_TYPES[framing], write_events(dialect, framing, map(signed, events(reply)))
