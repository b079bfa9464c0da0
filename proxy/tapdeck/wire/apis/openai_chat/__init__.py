"""OpenAI's Chat Completions, as Azure and the many compatible hosts also speak it."""

from tapdeck.wire import providers
from tapdeck.wire.apis.dialect import Dialect, Endpoint
from tapdeck.wire.apis.openai_chat.edit import ChatEditor
from tapdeck.wire.apis.openai_chat.errors import ERRORS
from tapdeck.wire.apis.openai_chat.read import REASONING_FIELDS, ChatReader, read_item, read_request
from tapdeck.wire.apis.openai_chat.write import WRITER
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.codecs.framing import Framing

OPENAI_CHAT = Dialect(
    name="openai-chat",
    provider=providers.OPENAI,
    endpoints=(
        Endpoint("/chat/completions"),
        Endpoint("/completions", needs=("messages",)),
        Endpoint("/v1/chat", needs=("model", "messages")),
        Endpoint(":rawPredict", needs=("messages",), lacks=("anthropic_version",)),
        Endpoint(":streamRawPredict", needs=("messages",), lacks=("anthropic_version",)),
    ),
    operation="chat",
    cache_parameters=("prompt_cache_key", "service_tier", "reasoning_effort", "verbosity"),
    history_field="messages",
    read_item=read_item,
    read_request=read_request,
    reader=ChatReader,
    writer=WRITER,
    streams=StreamFormat(
        Framing.SSE,
        delta_fields=(
            "content",
            "refusal",
            "arguments",
            "input",
            "text",
            "summary",
            "transcript",
            *REASONING_FIELDS,
        ),
        ends_with_done=True,
    ),
    errors=ERRORS,
    editor=ChatEditor(),
)
