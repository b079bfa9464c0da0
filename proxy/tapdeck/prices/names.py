"""What a model's name and its URL say about who bills for it.

An address on this machine does not make a model free, since a gateway there can stand in front of
a paid one. A model is taken for local only if something else says so too: a local server's port
or API, or a name that only such a server uses.
"""

import ipaddress
import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

_OLLAMA_PORT, _LM_STUDIO_PORT = "11434", "1234"
_OLLAMA_PATH = re.compile(r"/api/(chat|generate|embed|embeddings)/?$")
_PRIVATE_NAME = re.compile(r"[^.:]+|.+\.(localhost|local|internal|lan)")
_LOCAL_ROUTE = re.compile(r"(ollama|ollama_chat|lm_studio|llamafile)/")
"""How a gateway such as LiteLLM names a model that it hands to a local server."""
_LOCAL_MODEL = re.compile(r"/.+|.+\.gguf|hf\.co/.+|[^:/]+:(latest|(e|\d+x)?[\d.]+[bm](-[^:/]+)?)")
"""A file, or Ollama's `name:size`. Other tags are too like a gateway's `groq:llama-3.3-70b`."""
_HOSTED_BY_OLLAMA = re.compile(r"[:-]cloud$")
_CLOSED = re.compile(
    r"(^|[/:.])(claude|gemini|grok|chatgpt|gpt-(?!oss)|o\d|text-embedding-(3|ada))"
)
_DISTILLED = re.compile(r"distill|\.gguf|^hf\.co/")
"""Open models are often named after the closed one that taught them."""
_OPEN = re.compile(r"gpt-oss|gemma|llama|qwen|deepseek-r1")
_BEDROCK_ID = re.compile(r"([a-z-]+\.){1,2}[a-z][^/]*")


@lru_cache(maxsize=256)
def is_local(models: tuple[str, ...], url: str) -> bool:
    """Return whether a model runs on the user's own hardware, given its names in lower case."""
    if any(_HOSTED_BY_OLLAMA.search(model) or is_closed(model) for model in models):
        return False
    if any(map(_LOCAL_ROUTE.match, models)):
        return True
    if not (models and _is_private(url)):
        return False
    served_here = _port(url) in (_OLLAMA_PORT, _LM_STUDIO_PORT)
    served_here |= bool(_OLLAMA_PATH.search(urlsplit(url).path))
    return served_here or any(map(_LOCAL_MODEL.fullmatch, models))


def may_be_local(model: str, url: str) -> bool:
    """Return whether a provider's list price would be only a guess for this model.

    On Ollama's port, a paid model's name is either a copy made by `ollama cp` or a gateway that
    poses as Ollama.
    """
    if _HOSTED_BY_OLLAMA.search(model) or _LOCAL_ROUTE.match(model):
        return True
    return _is_private(url) and (bool(_OPEN.search(model)) or _port(url) == _OLLAMA_PORT)


def is_closed(model: str) -> bool:
    """Return whether only its maker runs the model, so that it is paid for wherever it is met."""
    return bool(_CLOSED.search(model)) and not _DISTILLED.search(model)


def bedrock_id(model: str) -> str | None:
    """Return the id in a name such as `us.anthropic.claude-…-v1:0` or its ARN, or else None."""
    last = unquote(model).rpartition("/")[2]
    return last if _BEDROCK_ID.fullmatch(last) else None


def _port(url: str) -> str:
    return urlsplit(url).netloc.rpartition(":")[2]


def _is_private(url: str) -> bool:
    try:
        where = urlsplit(url)
    except ValueError:
        return False
    if where.scheme not in ("http", "https", "ws", "wss"):
        return False
    try:
        return not ipaddress.ip_address(where.hostname or "").is_global
    except ValueError:
        return bool(_PRIVATE_NAME.fullmatch(where.hostname or ""))
