"""Anthropic's Messages API, as Vertex AI and Bedrock's unstreamed `invoke` also serve it."""

from tapdeck.wire import providers
from tapdeck.wire.apis.anthropic_messages.edit import AnthropicEditor
from tapdeck.wire.apis.anthropic_messages.errors import ERRORS
from tapdeck.wire.apis.anthropic_messages.read import MessagesReader, read_item, read_request
from tapdeck.wire.apis.anthropic_messages.write import WRITER
from tapdeck.wire.apis.dialect import Dialect, Endpoint, TokenCounting
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.codecs.framing import Framing

ANTHROPIC_MESSAGES = Dialect(
    name="anthropic-messages",
    provider=providers.ANTHROPIC,
    endpoints=(
        Endpoint("/v1/messages"),
        Endpoint("/messages", needs=("model", "messages")),
        Endpoint(":rawPredict", needs=("anthropic_version",)),
        Endpoint(":streamRawPredict", needs=("anthropic_version",)),
        Endpoint("/invoke", needs=("anthropic_version", "messages")),
    ),
    operation="chat",
    cache_parameters=("speed", "tool_choice", "thinking", "output_config"),
    history_field="messages",
    read_item=read_item,
    read_request=read_request,
    reader=MessagesReader,
    writer=WRITER,
    streams=StreamFormat(Framing.SSE, delta_fields=("text", "thinking", "partial_json")),
    errors=ERRORS,
    editor=AnthropicEditor(),
    token_counting=TokenCounting(
        ("/messages/count_tokens", "/count-tokens:rawPredict"),
        lambda count: {"input_tokens": count},
    ),
)
