"""Cohere's v2 chat. Its requests resemble Chat Completions, but its answers and events do not."""

from tapdeck.wire import providers
from tapdeck.wire.apis.cohere_chat.edit import CohereEditor
from tapdeck.wire.apis.cohere_chat.errors import ERRORS
from tapdeck.wire.apis.cohere_chat.read import CohereReader, read_item, read_request
from tapdeck.wire.apis.cohere_chat.write import WRITER
from tapdeck.wire.apis.dialect import Dialect, Endpoint
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.codecs.framing import Framing

COHERE_CHAT = Dialect(
    name="cohere-chat",
    provider=providers.COHERE,
    endpoints=(Endpoint("/v2/chat"),),
    operation="chat",
    cache_parameters=("documents",),
    history_field="messages",
    read_item=read_item,
    read_request=read_request,
    reader=CohereReader,
    writer=WRITER,
    streams=StreamFormat(
        Framing.SSE,
        delta_fields=("text", "thinking", "tool_plan", "arguments"),
        ends_with_done=True,
    ),
    errors=ERRORS,
    editor=CohereEditor(),
)
