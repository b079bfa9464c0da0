"""Embeddings from OpenAI and its imitators, Google and Ollama."""

from tapdeck.wire import providers
from tapdeck.wire.apis.dialect import Dialect, Endpoint
from tapdeck.wire.apis.embeddings.read import EmbeddingsReader, read_request
from tapdeck.wire.apis.embeddings.write import write_embeddings
from tapdeck.wire.apis.openai_chat.errors import ERRORS
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.codecs.framing import Framing

EMBEDDINGS = Dialect(
    name="embeddings",
    provider=providers.OPENAI,
    endpoints=(
        Endpoint("/embeddings"),
        Endpoint(":embedContent"),
        Endpoint(":batchEmbedContents"),
        Endpoint("/api/embed"),
    ),
    kind="embedding",
    operation="embeddings",
    history_field=None,
    read_request=read_request,
    reader=EmbeddingsReader,
    writer=None,
    embeddings_writer=write_embeddings,
    streams=StreamFormat(Framing.SSE, delta_fields=()),
    errors=ERRORS,
    editor=None,
)
