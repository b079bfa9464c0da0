"""Amazon Bedrock's Converse and ConverseStream, which have one form for all its models."""

from tapdeck.wire import providers
from tapdeck.wire.apis.bedrock_converse.edit import ConverseEditor
from tapdeck.wire.apis.bedrock_converse.errors import ERRORS
from tapdeck.wire.apis.bedrock_converse.read import (
    ConverseReader,
    counted_request,
    read_item,
    read_request,
)
from tapdeck.wire.apis.bedrock_converse.write import WRITER, frame_name
from tapdeck.wire.apis.dialect import Dialect, Endpoint, TokenCounting
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.codecs.framing import Framing

BEDROCK_CONVERSE = Dialect(
    name="bedrock-converse",
    provider=providers.BEDROCK,
    # Other services have a `/converse` too. A stored prompt has variables in place of messages.
    endpoints=(
        Endpoint("/converse", needs=("messages",)),
        Endpoint("/converse", needs=("promptVariables",)),
        Endpoint("/converse-stream"),
    ),
    operation="chat",
    cache_parameters=("toolConfig", "additionalModelRequestFields", "outputConfig"),
    history_field="messages",
    read_item=read_item,
    read_request=read_request,
    reader=ConverseReader,
    writer=WRITER,
    streams=StreamFormat(Framing.AWS, delta_fields=("text", "input"), frame_name=frame_name),
    errors=ERRORS,
    editor=ConverseEditor(),
    token_counting=TokenCounting(
        ("/count-tokens",), lambda count: {"inputTokens": count}, counted_request
    ),
)
