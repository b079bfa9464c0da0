"""OpenAI's Responses API, over HTTP or WebSocket, and a response fetched again by its id."""

from tapdeck.wire import providers
from tapdeck.wire.apis.dialect import Dialect, Endpoint, HeldHistory, TokenCounting
from tapdeck.wire.apis.openai_responses.edit import ResponsesEditor, held_turn, inline_turn
from tapdeck.wire.apis.openai_responses.errors import ERRORS
from tapdeck.wire.apis.openai_responses.items import read_item
from tapdeck.wire.apis.openai_responses.read import ResponsesReader, read_request
from tapdeck.wire.apis.openai_responses.turns import TURNS
from tapdeck.wire.apis.openai_responses.write import WRITER
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.codecs.framing import Framing

OPENAI_RESPONSES = Dialect(
    name="openai-responses",
    provider=providers.OPENAI,
    endpoints=(
        Endpoint("/responses"),
        Endpoint("/responses/compact"),
        Endpoint("/responses", method="WS"),
        Endpoint("/responses/ID", method="GET"),
        Endpoint("/responses/ID/cancel"),
    ),
    operation="chat",
    cache_parameters=("prompt_cache_key", "service_tier", "reasoning", "text"),
    history_field="input",
    read_item=read_item,
    read_request=read_request,
    reader=ResponsesReader,
    writer=WRITER,
    streams=StreamFormat(Framing.SSE, delta_fields=("delta",)),
    errors=ERRORS,
    editor=ResponsesEditor(),
    held_history=HeldHistory(held_turn, inline_turn),
    resumes_by=("starting_after", "sequence_number"),
    turns=TURNS,
    token_counting=TokenCounting(
        ("/responses/input_tokens",),
        lambda count: {"object": "response.input_tokens", "input_tokens": count},
    ),
)
