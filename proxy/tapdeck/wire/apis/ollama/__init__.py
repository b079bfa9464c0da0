"""Ollama's own API, `/api/chat` and `/api/generate`, which stream one JSON object on each line."""

from msgspec.structs import replace

from tapdeck.wire import providers
from tapdeck.wire.apis.dialect import Dialect, Endpoint
from tapdeck.wire.apis.ollama.edit import OllamaEditor
from tapdeck.wire.apis.ollama.read import OllamaReader, read_item, read_request
from tapdeck.wire.apis.ollama.write import CHAT_WRITER, GENERATE_WRITER
from tapdeck.wire.apis.openai_chat.errors import ERRORS as OPENAI_ERRORS
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.codecs.framing import Framing

_ERRORS = replace(OPENAI_ERRORS, body=lambda error, retry_after: {"error": error.message})

OLLAMA_CHAT = Dialect(
    name="ollama-chat",
    provider=providers.OLLAMA,
    endpoints=(Endpoint("/api/chat", needs=("model",)),),
    operation="chat",
    history_field="messages",
    read_item=read_item,
    read_request=read_request,
    reader=OllamaReader,
    writer=CHAT_WRITER,
    streams=StreamFormat(Framing.NDJSON, delta_fields=("content", "thinking", "response")),
    errors=_ERRORS,
    editor=OllamaEditor(),
)
OLLAMA_GENERATE = replace(
    OLLAMA_CHAT,
    name="ollama-generate",
    endpoints=(Endpoint("/api/generate", needs=("model",)),),
    operation="text_completion",
    history_field=None,
    writer=GENERATE_WRITER,
    editor=None,
)
