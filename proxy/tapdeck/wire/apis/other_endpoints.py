"""What is known of a request whose answer is not read: token counts, files, batches, images.

Such a request has no dialect, or has the one that all providers' embeddings share. Its client still
expects errors in its own provider's shape, and it may still cost money.
"""

import re
from urllib.parse import unquote

from tapdeck.wire import providers
from tapdeck.wire.apis.bedrock_converse import BEDROCK_CONVERSE
from tapdeck.wire.apis.detection import dialect_of
from tapdeck.wire.apis.dialect import Dialect
from tapdeck.wire.apis.registry import DIALECTS
from tapdeck.wire.http import Request, header
from tapdeck.wire.providers import Provider

_BY_PATH = (
    (re.compile(r"/embeddings$"), providers.OPENAI),
    (re.compile(r":[a-z]+[A-Z]\w+$"), providers.GEMINI),  # as in `models/m:embedContent`
    (re.compile(r"/api/(?:embed|tags|show|ps|pull|push|create|copy|delete)$"), providers.OLLAMA),
)
_BY_HEADER = {
    "anthropic-version": providers.ANTHROPIC,
    "x-goog-api-key": providers.GEMINI,
    "x-goog-api-client": providers.GEMINI,
}
_ON_BEDROCK = re.compile(r"/model/.+/(?:invoke|invoke-with-response-stream)$")
"""Bedrock gives its own errors there, even where the answers are another provider's."""
_RUNS_A_MODEL = re.compile(
    r"(?:/images/(?:generations|edits|variations)|/audio/(?:speech|transcriptions|translations)"
    r"|/v\d/(?:chat|generate|embed|rerank|ocr|videos)|:predict|:predictLongRunning)$"
)
_HOST = re.compile(r"\w+://([^/:?]+)")


def runs_a_model(method: str, path: str) -> bool:
    """Return whether a request that has no dialect is known to put a model to work all the same."""
    path = unquote(path).rstrip("/")
    return method == "POST" and bool(_ON_BEDROCK.search(path) or _RUNS_A_MODEL.search(path))


def counted_dialect(request: Request) -> Dialect | None:
    """Return the dialect of the request whose tokens this one asks to have counted, or None."""
    path = _path(request)
    for dialect in DIALECTS.values() if request.method == "POST" else ():
        if dialect.token_counting and path.endswith(dialect.token_counting.endings):
            return dialect
    return None


def error_dialect(request: Request) -> Dialect | None:
    """Return the dialect whose errors this request's client expects, or None if nothing tells."""
    if _ON_BEDROCK.search(_path(request)):
        return BEDROCK_CONVERSE
    dialect = dialect_of(request) or counted_dialect(request)
    if dialect and dialect.kind == "model":
        return dialect
    provider = _provider(request)
    if provider is None or provider is providers.OPENAI:
        return dialect
    name = providers.GEMINI.name if provider.name == providers.VERTEX.name else provider.name
    theirs = [one for one in DIALECTS.values() if one.provider.name == name]
    # A provider's APIs may differ in their errors, so one that the path lies under comes first.
    path = _path(request)
    above = (one for one in theirs if any(f"{end.ending}/" in path for end in one.endpoints))
    return next(above, theirs[0] if theirs else dialect)


def _provider(request: Request) -> Provider | None:
    path = _path(request)
    for pattern, provider in _BY_PATH:
        if pattern.search(path):
            return provider
    for name, provider in _BY_HEADER.items():
        if header(request.headers, name):
            return provider
    route, host = path.removeprefix("/").partition("/")[0], _HOST.match(request.url)
    found = providers.BY_ROUTE.get(route) or (providers.at_host(host[1]) if host else None)
    # Ollama's own paths are listed above. Its others imitate OpenAI.
    return None if found is providers.OLLAMA else found


def _path(request: Request) -> str:
    return unquote(request.path).rstrip("/")
