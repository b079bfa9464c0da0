"""What counts as a credential: by the name that it is sent under, or by its shape."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

from tapdeck.wire.http import Request

_SECRET_NAME = re.compile(
    r"\b(?:auth|authorization|jwt|passw(?:or)?d|secret|api ?key)\b"
    r"|(?:\b(?:authentication|cookie|credentials?|sig|signature|vk)|key|token|secret)(?: \d+)?$"
)
_PUBLIC_NAME = re.compile(r"idempotency|websocket|page ?token|access control|rate ?limit")
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z\d])")

USER_INFO = re.compile(r"(?<=://)[^/?#\s]+(?=@)")
PARAMETER = re.compile(r"(?<=[?&#])([^=&#?\s]+)=([^&#\s]*)")
SUBPROTOCOL_KEY = re.compile(r"(?<=api-key\.)[^,\s]+")
"""How browsers send OpenAI's key on a WebSocket."""
SECRET_FIELD = re.compile(
    r'(?:"|^|&)(?:authorization|authorization_token|api[_-]?key|x-api-key|(?:access|refresh|id)_?token|'
    r'client_?secret)(?:"\s*:\s*"|=)([^"\\&]+)',
    re.IGNORECASE,
)
"""A field of JSON, or of a form, that is named as a credential."""

KEY_PREFIXES = ("sk-", "gsk_", "xai-", "hf_", "pplx-", "csk-", "ek_", "AIza", "ya29.")
KEY_SHAPE = re.compile(
    # Not in the middle of a word or of base64, and with a digit, so that prose is left alone.
    r"(?:(?<![\w+/-])|(?<=\\[nt]))"
    rf"(?:{'|'.join(map(re.escape, KEY_PREFIXES))})(?=[\w-]*\d)(?=[\w-]*[^\W_]{{20}})[\w-]+",
    re.ASCII,
)
"""Model providers' own keys."""


@lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    """Whether a header or a query parameter of this name holds a credential."""
    words = _WORD_BREAK.sub(" ", name).lower().strip()
    return bool(_SECRET_NAME.search(words)) and not _PUBLIC_NAME.search(words)


def looks_real(value: str) -> bool:
    """A stand-in such as `x`, `ollama` or `not-needed` may be an ordinary word of the text too."""
    return len(value) >= 16 or (len(value) >= 8 and bool(re.search(r"\d\D|\D\d", value)))


def credentials_in(request: Request) -> Iterator[str]:
    for name, value in request.headers:
        if is_secret(name):
            yield value
    for url in (request.url, request.target):
        if "@" in url:
            for user_info in USER_INFO.findall(url):
                yield from (password := user_info.rpartition(":")[2], unquote(password))
        if "?" in url:
            for name, value in PARAMETER.findall(url):
                if is_secret(unquote(name)):
                    yield from (value, unquote(value))


def secrets_in(credentials: Iterable[str]) -> set[str]:
    """The forms in which real ones may be echoed: less the scheme, a cookie at a time, decoded."""
    found = set()
    for credential in credentials:
        scheme, _, token = credential.strip().rpartition(" ")
        found.add(token)
        if ";" in credential or re.match(r"[\w.-]+=[^=]", credential):
            found.update(cookie.partition("=")[2].strip() for cookie in credential.split(";"))
        if scheme.lower() == "basic":
            with suppress(ValueError):
                found.add(base64.b64decode(token).decode().rpartition(":")[2])
    real = set(filter(looks_real, found))
    return real | {secret.replace("/", "\\/") for secret in real}  # as some JSON encoders write it
