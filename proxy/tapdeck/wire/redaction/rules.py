"""The built-in rules, which find credentials in one decoded text.

Each rule is here in three forms, which must agree: what it finds, a quick look at raw bytes that
rules it out, and the tail of a growing text that it might yet find.
"""

import re
from collections.abc import Iterator, Sequence

from tapdeck.wire.redaction.credentials import (
    FIELD_ENDINGS,
    PARAMETER_ENDINGS,
    PLACEHOLDER,
    URL_PLACEHOLDER,
    ValueTest,
    field_test,
    looks_filled_in,
    looks_issued,
    parameter_test,
)
from tapdeck.wire.texts.edits import Span

_KEY_PREFIXES = ("sk-", "gsk_", "xai-", "hf_", "pplx-", "csk-", "ek_", "AIza", "ya29.")
_PREFIX = "|".join(map(re.escape, _KEY_PREFIXES))
_PART_OF_PREFIX = "|".join(
    re.escape(one[:size]) for one in _KEY_PREFIXES for size in range(1, len(one))
)
# Not in the middle of a word or of base64. A terminal's colour code ends with a letter.
_KEY_START = r"(?:(?<![\w+/-])|(?<=\[\dm)|(?<=[\[;]\d\dm))"
_ANY_PREFIX = re.compile(_PREFIX)
_KEY = re.compile(
    rf"{_KEY_START}(?:{_PREFIX})(?=[\w-]{{0,999}}\d)(?=[\w-]{{0,999}}[^\W_]{{20}})[\w-]+", re.ASCII
)
"""A model provider's key. It has a digit and a long run, so that prose is left alone."""
_START_OF_KEY = re.compile(rf"{_KEY_START}(?:(?:{_PREFIX})[\w-]*+|{_PART_OF_PREFIX})\Z", re.ASCII)

_JSON_FIELD = re.compile(r'"([\w.-]{3,64})"\s*:\s*"((?:[^"\\]++|\\.)++)')
_FORM_PART = re.compile(r'; name="([\w.-]{3,64})"\r\n\r\n([^\r\n]+)')
_PARAMETER = re.compile(r"""(?:^|[?&#;])([\w.-]{3,64})=([^?&#;\s"'<>\\)`]+)""")
_USER_INFO = re.compile(r"""://(?:[^/?#\s"\\:]*+:)?([^/?#\s"\\]+)(?=@)""")
_START_OF_USER_INFO = re.compile(r"""://([^/?#\s"\\]++)\Z""")

_PARAMETER_TAILS = "|".join(sorted({ending[-3:] for ending in PARAMETER_ENDINGS}))
_SPACE = r"(?:\s|\\+[nrt])*+"
_THEN_A_STRING = rf'(?<!cache_key)[a-z]{{0,6}}+[\d_.-]*+\\*+"(?:\r|\\+r|{_SPACE}:{_SPACE}\\*+")'
_HINTS = [
    (word.encode(), re.compile(pattern.encode()).search)
    for word, pattern in (
        *((one.lower(), re.escape(one.lower()) + r"[\w\\-]{20}") for one in _KEY_PREFIXES),
        *((one, one + _THEN_A_STRING) for one in FIELD_ENDINGS),
        ("=", rf"=(?<=(?:{_PARAMETER_TAILS})=)[^\s&]{{8}}"),
        ("@", r"@(?<=[^\s/]{8}@)"),
    )
]
"""A word, and what must follow it, in lower case. Looking for a word is far quicker than a regex."""
_ESCAPED = "(?!2[067]|3[ceCE])[2-7][0-9a-fA-F]"  # encoders often escape ` &'<>`, which hide nothing
_ESCAPES = re.compile(f"%{_ESCAPED}".encode()), re.compile(rf"\\u00{_ESCAPED}".encode())


def may_match(data: bytes) -> bool:
    """Return False if no rule but that of the known secrets can match text written like this."""
    lower = data.lower()
    for word, search in _HINTS:  # noqa: SIM110  (a generator would double the cost of a small body)
        if word in lower and search(lower):
            return True
    return False


def escapes_may_hide(data: bytes) -> bool:
    """Return whether a letter, digit or sign is escaped, so that `may_match` cannot be trusted."""
    percent, unicode = _ESCAPES
    return bool((b"%" in data and percent.search(data)) or (b"\\" in data and unicode.search(data)))


def credential_spans(text: str, secrets: Sequence[str], fields: bool) -> Iterator[Span]:
    """Yield each credential in the text. They come in no order, and may overlap."""
    if "@" in text:
        for url in _USER_INFO.finditer(text):
            has_user = url.start(1) > url.start() + len("://")
            if (looks_filled_in if fields and has_user else looks_issued)(url[1]):
                yield *url.span(1), URL_PLACEHOLDER
    for secret in secrets:
        end = 0
        while (start := text.find(secret, end)) >= 0:
            yield start, (end := start + len(secret)), PLACEHOLDER
    end = 0
    for prefix in _ANY_PREFIX.finditer(text):
        if prefix.start() >= end and (key := _KEY.match(text, prefix.start())):
            yield key.start(), (end := key.end()), PLACEHOLDER
    for named, test in _named_values(text, fields):
        if test(named[2]):
            yield *named.span(2), PLACEHOLDER


def undecided_starts(text: str, secrets: Sequence[str], fields: bool) -> Iterator[int]:
    """Yield each place from which the rest of the text may be the start of a credential."""
    last_word = text.rfind(" ") + 1
    if url := _START_OF_USER_INFO.search(text, last_word):
        yield url.start(1)
    for secret in secrets:
        start = max(len(text) - len(secret), -1)
        while (start := text.find(secret[0], start + 1)) >= 0:
            if secret.startswith(text[start:]):
                yield start
    if key := _START_OF_KEY.search(text, last_word):
        yield key.start()
    for named, _ in _named_values(text, fields):
        if named.end(2) == len(text):
            yield named.start(2)


def _named_values(text: str, fields: bool) -> Iterator[tuple[re.Match[str], ValueTest]]:
    for sign, pattern, test_for in (
        ('"', _JSON_FIELD, field_test),
        ("=", _PARAMETER, parameter_test),
        ("\r", _FORM_PART, field_test),
    ):
        if sign in text:
            for match in pattern.finditer(text):
                if test := test_for(match[1], fields):
                    yield match, test
