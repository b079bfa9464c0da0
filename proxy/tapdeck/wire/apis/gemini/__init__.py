"""Gemini's generateContent: the Gemini API, Vertex AI, and Gemini CLI's `v1internal` wrapper."""

from tapdeck.wire import providers
from tapdeck.wire.apis.dialect import Dialect, Endpoint, TokenCounting
from tapdeck.wire.apis.gemini.edit import GeminiEditor
from tapdeck.wire.apis.gemini.errors import ERRORS
from tapdeck.wire.apis.gemini.read import GeminiReader, read_item, read_request
from tapdeck.wire.apis.gemini.write import WRITER
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.codecs.framing import Framing
from tapdeck.wire.lenient import as_object

GEMINI = Dialect(
    name="gemini",
    provider=providers.GEMINI,
    endpoints=(Endpoint(":generateContent"), Endpoint(":streamGenerateContent")),
    operation="generate_content",
    cache_parameters=("cachedContent", "cached_content"),
    history_field="contents",
    read_item=read_item,
    read_request=read_request,
    reader=GeminiReader,
    writer=WRITER,
    streams=StreamFormat(
        Framing.SSE,
        delta_fields=("text", "stringValue"),
        framing_for_target=lambda target: Framing.SSE if "alt=sse" in target else Framing.ARRAY,
        line_end=b"\r\n",
    ),
    errors=ERRORS,
    editor=GeminiEditor(),
    token_counting=TokenCounting(
        (":countTokens",),
        lambda count: {"totalTokens": count},
        unwrap=lambda body: as_object(body.get("generateContentRequest")) or body,
    ),
)
