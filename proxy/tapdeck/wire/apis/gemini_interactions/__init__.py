"""Gemini's Interactions API, and an interaction fetched again by its id."""

from tapdeck.wire import providers
from tapdeck.wire.apis.dialect import Dialect, Endpoint, HeldHistory
from tapdeck.wire.apis.gemini_interactions.edit import InteractionsEditor, held_turn, inline_turn
from tapdeck.wire.apis.gemini_interactions.errors import ERRORS
from tapdeck.wire.apis.gemini_interactions.read import InteractionsReader
from tapdeck.wire.apis.gemini_interactions.request import read_item, read_request
from tapdeck.wire.apis.gemini_interactions.write import STREAMS, WRITER

GEMINI_INTERACTIONS = Dialect(
    name="gemini-interactions",
    provider=providers.GEMINI,
    endpoints=(
        Endpoint("/interactions", needs=("model",)),
        Endpoint("/interactions", needs=("agent",)),
        Endpoint("/interactions/ID", method="GET"),
        Endpoint("/interactions/ID/cancel"),
    ),
    operation="chat",
    cache_parameters=("cached_content", "cache_control"),
    history_field="input",
    read_item=read_item,
    read_request=read_request,
    reader=InteractionsReader,
    writer=WRITER,
    streams=STREAMS,
    errors=ERRORS,
    editor=InteractionsEditor(),
    held_history=HeldHistory(held_turn, inline_turn),
    resumes_by=("last_event_id", "event_id"),
)
