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
    header_test,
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
_BEFORE_A_KEY = (
    r"(?<![\w+/-])",  # not in the middle of a word or of base64
    r"(?<=[_+/-])(?<![\w+/-].)",  # a sign by itself, as in a diff or in Markdown
    r"(?<=[+/])(?!A)",  # a path or a form: base64 that has these signs can only spell `AIza`
    r"(?<=\[m)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)|(?<=[\[;]\d{3}m)",  # a terminal's colour code
    r"(?<=\\x[\da-f]{2})",  # a byte as Python prints it
)
_KEY_START = f"(?:{'|'.join(_BEFORE_A_KEY)})"
_KEY = re.compile(
    rf"{_KEY_START}(?:{_PREFIX})(?=[\w-]{{0,999}}\d)(?=[\w-]{{0,999}}[^\W_]{{20}})[\w-]+", re.ASCII
)
"""A model provider's key. It has a digit and a long run, so that prose is left alone."""
_START_OF_KEY = re.compile(rf"{_KEY_START}(?:(?:{_PREFIX})[\w-]*+|{_PART_OF_PREFIX})\Z", re.ASCII)

_NAME = r"([\w.-]{3,64}+)"
_PARAMETER = rf"""{_NAME}=([^?&#;\s"'<>\\)`]+)"""
_HEADER = (
    r"(?<![\w-])-?(Authorization|authorization(?=: ?[Bb])|\w{1,32}+(?:-\w{1,32}+){1,6}+): ?"
    r"(?:(?i:bearer|basic|token) )?([\w.~+/=|%-]++)"
)
"""Only names that are spelled as headers are, since `apiKey: value` is usually source code."""
_NAMED_VALUES = [
    (sign, re.compile(pattern), test_for)
    for sign, pattern, test_for in (
        ('"', r'"([\w. -]{3,64}+)"\s*+:\s*+(?:\[\s*+)?"((?:[^"\\]++|\\.)++)', field_test),  # JSON
        ("'", rf"'{_NAME}': \[?'([^'\\]++)", field_test),  # a dictionary as Python prints it
        ("<", rf"<{_NAME}>([^<\s]++)", field_test),  # XML, in which AWS issues session tokens
        ("\r", rf'; name="{_NAME}"\r\n\r\n([^\r\n]+)', field_test),  # a part of a form
        (":", _HEADER, header_test),  # in a curl command, or in what it prints
        ("=", rf"\A{_PARAMETER}", parameter_test),
        ("=", rf"[?&#;\n]{_PARAMETER}", parameter_test),  # in a URL, a form or a list of variables
    )
]
"""A sign that the text must have, a pattern for a name and its value, and what judges the two."""
_USER_INFO = re.compile(r"""://(?:[^/?#\s"\\:]*+:)?([^/?#\s"\\]+)(?=@)""")
_START_OF_USER_INFO = re.compile(r"""://([^/?#\s"\\]++)\Z""")

_PARAMETER_TAILS = "|".join(sorted({ending[-3:] for ending in PARAMETER_ENDINGS}))
_SPACE = r"(?:\s|\\+[nrt])*+"
_QUOTE = r"""\\*+(?:["']|u0027)"""
_THEN_A_VALUE = (
    r"(?<!cache_key)[a-z]{0,6}+[\d_.-]*+"
    r"(?:>|\\+u003e|: ?(?:bearer |basic |token )?[\w.~+/=|%\\-]{16}"
    rf"|{_QUOTE}(?:\r|\\+r|{_SPACE}:{_SPACE}\[?{_SPACE}{_QUOTE}))"
)
_HINTS = [
    (word, re.compile(pattern, re.ASCII).search)
    for word, pattern in (
        *((one.lower(), re.escape(one.lower()) + r"[\w\\-]{20}") for one in _KEY_PREFIXES),
        *((one, one + _THEN_A_VALUE) for one in FIELD_ENDINGS),
        ("=", rf"=(?<=(?:{_PARAMETER_TAILS})=)[^\s&]{{8}}"),
        ("@", r"@(?<=[^\s/]{8}@)"),
    )
]
"""A word, and what must follow it, in lower case. Looking for a word is far quicker than a regex."""
# Encoders often escape a space in a URL, and ` &'<>` in JSON. The hints allow for those.
_ESCAPES = (
    re.compile(r"%(?!2[06])[2-7][0-9a-fA-F]"),
    re.compile(r"\\u00(?!2[067]|3[ceCE])[2-7][0-9a-fA-F]"),
)


def may_match(lower: str) -> bool:
    """Return False if no rule but that of the known secrets can match this lower-case text."""
    for word, search in _HINTS:  # noqa: SIM110  (a generator would double the cost of a small body)
        if word in lower and search(lower):
            return True
    return False


def escapes_may_hide(text: str) -> bool:
    """Return whether a letter, digit or sign is escaped, so that `may_match` cannot be trusted."""
    percent, unicode = _ESCAPES
    return bool(("%" in text and percent.search(text)) or ("\\" in text and unicode.search(text)))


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
    for prefix in _KEY_PREFIXES:
        end = 0
        while (start := text.find(prefix, end)) >= 0:
            end = start + 1
            if key := _KEY.match(text, start):
                yield start, (end := key.end()), PLACEHOLDER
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
    for sign, pattern, test_for in _NAMED_VALUES:
        if sign in text:
            for match in pattern.finditer(text):
                if test := test_for(match[1], fields):
                    yield match, test
