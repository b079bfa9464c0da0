"""Takes credentials, and whatever else the user names, out of a call before it is written."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from tapdeck.errors import SettingError
from tapdeck.wire.http import Headers, Request, Response
from tapdeck.wire.lenient import dumps, load_object
from tapdeck.wire.model import Message
from tapdeck.wire.redaction.credentials import (
    KEY_PREFIXES,
    KEY_SHAPE,
    PARAMETER,
    SECRET_FIELD,
    SUBPROTOCOL_KEY,
    USER_INFO,
    credentials_in,
    is_secret,
    looks_real,
    secrets_in,
)
from tapdeck.wire.redaction.edits import Edit, across_events, apply, in_bytes, in_values, retime

__all__ = ["PLACEHOLDER", "Patterns", "Redactor", "compile_patterns", "is_secret"]

PLACEHOLDER = "[REDACTED:tapdeck]"
"""In a replay it stands for any text, so it must be something that no agent writes itself."""
_PLACEHOLDER = PLACEHOLDER.encode()
_KEY_PREFIX = re.compile("|".join(map(re.escape, KEY_PREFIXES)))

Finder = Callable[[bytes], list[Edit]]
Patterns = tuple[re.Pattern[str], ...]


def compile_patterns(patterns: Iterable[str], flag: str = "--redact") -> Patterns:
    compiled = []
    for pattern in patterns:
        try:
            compiled.append(re.compile(pattern))
        except re.error as error:
            raise SettingError(f"{flag} {pattern!r} is not a regular expression: {error}") from None
    return tuple(compiled)


class Redactor:
    """Redacts one call: it knows that call's own credentials, wherever they turn up."""

    def __init__(self, credentials: Iterable[str], patterns: Patterns) -> None:
        secrets = secrets_in(value for value in credentials if PLACEHOLDER not in value)
        self.secrets = sorted(secrets, key=lambda secret: (-len(secret), secret))
        self.patterns = patterns
        self._encoded = [secret.encode(errors="surrogateescape") for secret in self.secrets]
        # Most headers are the same on every call.
        self._header = lru_cache(maxsize=256)(self._redact_header)

    @staticmethod
    def of(request: Request, patterns: Patterns = ()) -> "Redactor":
        return _redactor(tuple(credentials_in(request)), patterns)

    def request(self, request: Request) -> Request:
        """Everything but the body, which the store redacts a piece at a time."""
        target, url = (self._header(("", text))[1] for text in (request.target, request.url))
        return Request(request.method, target, url, self.headers(request.headers), request.body)

    def headers(self, headers: Headers) -> Headers:
        return tuple(map(self._header, headers))

    def text(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, PLACEHOLDER)
        for pattern in (KEY_SHAPE, *self.patterns) if _KEY_PREFIX.search(text) else self.patterns:
            parts = text.split(PLACEHOLDER)
            text = PLACEHOLDER.join(
                pattern.sub(lambda m: m[0] and PLACEHOLDER, part) for part in parts
            )
        return text

    def url(self, text: str) -> str:
        """Text that is, or may hold, a URL. It comes back encodable, whatever bytes it was."""
        if "@" in text:
            text = USER_INFO.sub("REDACTED", text)  # brackets here would read as an IPv6 address
        if "=" in text:
            text = PARAMETER.sub(
                lambda pair: f"{pair[1]}={PLACEHOLDER}" if is_secret(unquote(pair[1])) else pair[0],
                text,
            )
        text = self.text(SUBPROTOCOL_KEY.sub(PLACEHOLDER, text))
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()

    def body(self, data: bytes, *, fields: bool = False) -> bytes:
        """With `fields`, those that are named as credentials go too. Unchanged, it is `data` itself."""
        for find in self._finders(fields=fields, shapes=True):
            data = apply(data, find(data))
        return data

    def response(self, response: Response, *, answer: bool, spelled: bool) -> Response:
        """The response, with each chunk still ending where it did in the text.

        A model's `answer` has credentials only in its text, which `finds` checks more cheaply.
        Where that has some, they may be `spelled` over several events.
        """
        body, timing = response.body, response.timing
        other = not answer or response.status >= 400
        finders = list(self._finders(fields=other, shapes=other or spelled, typed=True))
        if spelled:
            finders.insert(0, partial(across_events, find=self._spans, new=PLACEHOLDER))
        for find in finders:
            if edits := find(body):
                body, timing = apply(body, edits), retime(timing, edits)
        return replace(response, headers=self.headers(response.headers), body=body, timing=timing)

    def notes(self, about: dict[str, Any]) -> dict[str, Any]:
        """A tape's notes may hold URLs, and those from a file may hold anything."""
        notes = dumps(about).encode(errors="replace")
        notes = apply(notes, in_values(notes, self.url, typed=False))
        return load_object(self.body(notes, fields=True))

    def finds(self, message: Message) -> bool:
        """Whether an answer, once its events are joined, has anything to redact."""
        text = " ".join(
            [message.text, message.reasoning, *(c.arguments for c in message.tool_calls)]
        )
        return self.text(text) != text

    def settled(self, data: bytes) -> bool:
        """Whether a body that has got this far does not stop in the middle of a credential."""
        return data.endswith(b"\n") or not any(
            data.endswith(secret[:size])
            for secret in self._encoded
            for size in range(1, len(secret))
        )

    def _redact_header(self, header: tuple[str, str]) -> tuple[str, str]:
        name, value = header
        if is_secret(name):
            return name, PLACEHOLDER
        value = self.url(value)
        return name, self.body(value.encode(), fields=True).decode() if '"' in value else value

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        exact = (re.compile(re.escape(secret)) for secret in self.secrets)
        for pattern in (*exact, KEY_SHAPE, *self.patterns):
            yield from _spans(pattern, text)

    def _finders(self, *, fields: bool, shapes: bool, typed: bool = False) -> Iterator[Finder]:
        for secret in self._encoded:
            yield partial(_occurrences, secret)
        if fields:
            yield _secret_fields
        if shapes:
            yield _key_shapes
        if self.patterns:
            yield partial(in_values, change=self.text, typed=typed)
            for pattern in self.patterns:
                yield partial(_matches, pattern)


_redactor = lru_cache(maxsize=64)(Redactor)


def _occurrences(secret: bytes, data: bytes) -> list[Edit]:
    edits, end = [], 0
    while (start := data.find(secret, end)) >= 0:
        end = start + len(secret)
        edits.append((start, end, _PLACEHOLDER))
    return edits


def _secret_fields(data: bytes) -> list[Edit]:
    fields = SECRET_FIELD.finditer(data.decode("latin-1"))
    return [(*field.span(1), _PLACEHOLDER) for field in fields if looks_real(field[1])]


def _key_shapes(data: bytes) -> list[Edit]:
    text, edits, end = data.decode("latin-1"), [], 0
    for prefix in _KEY_PREFIX.finditer(text):
        if prefix.start() >= end and (
            key := KEY_SHAPE.match(text, prefix.start(), prefix.start() + 999)
        ):
            edits.append((key.start(), end := key.end(), _PLACEHOLDER))
    return edits


def _matches(pattern: re.Pattern[str], data: bytes) -> list[Edit]:
    text = data.decode(errors="surrogateescape")
    return in_bytes(text, [(start, end, _PLACEHOLDER) for start, end in _spans(pattern, text)])


def _spans(pattern: re.Pattern[str], text: str) -> list[tuple[int, int]]:
    # Placeholders are hidden, so that a pattern such as [A-Z]{8} does not redact them again.
    hidden = text.replace(PLACEHOLDER, "\n" * len(PLACEHOLDER))
    return [match.span() for match in pattern.finditer(hidden) if match[0].strip()]
