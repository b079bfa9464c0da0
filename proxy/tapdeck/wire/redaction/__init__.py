r"""Takes credentials, and whatever else the user names, out of a call before it is written.

How it works. Every rule looks at decoded text, never at a body's raw bytes. `wire.texts` supplies
each string of a body, and each streamed field with its fragments joined. A `Finder` reads such a
string as it is and again under each layer of escapes (`layers`), since it may hold JSON or a URL.
It applies the built-in `rules` and the user's `patterns`, and the spans that it finds are traced
back to the bytes that spelled them (`bodies`). Most bodies hold nothing, and a quick look for
telltale words lets them through unparsed.

For example, a call is made with the key `k3y-0123456789`, and a tool call's arguments arrive as:

    event 1   {"note": "use\nk3y-01
    event 2   23456789 now"}

After event 1, the field's tail is the start of the key, so `in_flight` keeps that event out of the
store. After event 2, the joined text has the key. The events are stored as
`{"note": "use\n[REDACTED:tapdeck]` and ` now"}`, each with its own time.

Replay redacts a live request to compare it with a recorded one. So the result depends only on the
piece of text, the call's credentials and the patterns, and never on the other pieces.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from tapdeck.wire.http import Headers, Request, Response
from tapdeck.wire.lenient import dumps, load_object
from tapdeck.wire.redaction.bodies import LEFT_OUT, BodyEditor
from tapdeck.wire.redaction.credentials import (
    PARAMETER,
    PLACEHOLDER,
    URL_PLACEHOLDER,
    USER_INFO,
    credentials_in,
    credentials_in_command,
    is_secret,
    is_secret_parameter,
    looks_random,
    may_name_data,
    secrets_in,
)
from tapdeck.wire.redaction.finder import Finder
from tapdeck.wire.redaction.in_flight import InFlight
from tapdeck.wire.redaction.patterns import Patterns, compile_patterns
from tapdeck.wire.redaction.travelling import SECRET_HEADER, ToolSecrets, secrets_of_process
from tapdeck.wire.texts.edits import apply, edited, to_text
from tapdeck.wire.texts.strings import strings_in

__all__ = [
    "LEFT_OUT",
    "PLACEHOLDER",
    "InFlight",
    "Patterns",
    "Redactor",
    "ToolSecrets",
    "compile_patterns",
    "credentials_in_command",
    "is_secret",
    "is_secret_parameter",
    "may_name_data",
    "secrets_of_process",
]

_SUBPROTOCOL_KEY = re.compile(r"(?<=api-key\.)[^,\s]+")
"""How browsers send OpenAI's key on a WebSocket."""
_BROKEN_ESCAPE = re.compile(
    rb"\\(?<!\\\\)u[0-9a-fA-F]{0,3}(?=%b)" % re.escape(PLACEHOLDER).encode()
)
"""The first release let a pattern match the digits of an escape, which left the JSON invalid."""


class Redactor:
    """Redacts one call: it knows that call's own credentials, wherever they turn up."""

    def __init__(
        self, credentials: Iterable[str], patterns: Patterns, of_tool: bool = False
    ) -> None:
        self._credentials, self._of_tool = tuple(credentials), of_tool
        self.secrets = sorted(secrets_in(self._credentials))
        self.patterns = patterns
        self._in_conversation = Finder(self.secrets, patterns, fields=False)
        self._elsewhere = Finder(self.secrets, patterns, fields=True)
        # Most headers are the same on every call.
        self._header = lru_cache(maxsize=256)(self._redact_header)

    @staticmethod
    def of(request: Request, patterns: Patterns = ()) -> "Redactor":
        return _redactor(tuple(credentials_in(request)), patterns, bool(request.tool_name))

    def knowing(self, credentials: Iterable[str]) -> "Redactor":
        """Return a redactor that looks for these credentials as well."""
        return _redactor((*self._credentials, *credentials), self.patterns, self._of_tool)

    @staticmethod
    def credentials_of_body(data: bytes) -> tuple[str, ...]:
        """Return the credentials that a request has outside its messages, as they are written."""
        edits = BodyEditor(Finder((), (), fields=True), typed=False).of_document(data)
        found = (to_text(data[a:b]) for a, b, new in edits if not new.startswith(LEFT_OUT))
        return tuple(filter(looks_random, found))

    def request(self, request: Request) -> Request:
        """Redact everything but the body, which the store redacts a piece at a time."""
        target, url = (self._header(("", text))[1] for text in (request.target, request.url))
        return Request(request.method, target, url, self.headers(request.headers), request.body)

    def headers(self, headers: Headers) -> Headers:
        return tuple([self._header(pair) for pair in headers if pair[0] != SECRET_HEADER])

    def text(self, text: str) -> str:
        return apply(text, self._in_conversation.spans(text))

    def url(self, text: str) -> str:
        """Redact text that is, or may hold, a URL. It comes back encodable, whatever bytes it was."""
        if "@" in text:
            text = USER_INFO.sub(URL_PLACEHOLDER, text)
        if "=" in text:
            text = PARAMETER.sub(self._redact_parameter, text)
        text = _SUBPROTOCOL_KEY.sub(PLACEHOLDER, text)
        text = apply(text, self._elsewhere.spans(text))
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()

    def body(self, data: bytes, *, fields: bool = False) -> bytes:
        """Redact a request's body, or a piece of one. If nothing changes, return `data` itself.

        `fields` is for what is not part of a conversation. There, more names count as credentials.
        """
        if PLACEHOLDER.encode() in data and _BROKEN_ESCAPE.search(data):
            data = _BROKEN_ESCAPE.sub(b"", data)
        finder = self._elsewhere if fields else self._in_conversation
        return apply(data, BodyEditor(finder, typed=False).of_document(data))

    def response(
        self, response: Response, *, answer: bool, followed: InFlight | None = None
    ) -> Response:
        """Redact a whole response. Each chunk still ends where it did in the text.

        A model's `answer` is part of a conversation, unless it is an error. `followed` is what
        redacted the start of this body while it arrived.
        """
        if followed and not response.opaque and followed.clears(response.body):
            return self.head(response)
        in_conversation = answer and response.status < 400
        editor = BodyEditor(
            self._in_conversation if in_conversation else self._elsewhere, typed=True
        )
        return edited(self.head(response), editor.of_response(response.body))

    def head(self, response: Response) -> Response:
        """Redact a response's reason and headers, and leave its body alone."""
        reason = self._header(("", response.reason))[1]
        return replace(response, reason=reason, headers=self.headers(response.headers))

    def in_flight(self, *, answer: bool) -> InFlight:
        """Return what redacts a response's body while it arrives. It is not for an error's."""
        return InFlight(self._in_conversation if answer else self._elsewhere)

    def notes(self, about: dict[str, Any]) -> dict[str, Any]:
        """Redact a tape's notes. They may hold URLs, and those from a file may hold anything."""
        source = dumps(about).encode(errors="replace").decode()
        spans = [
            span
            for string in strings_in(source)
            if not string.is_number and (url := self.url(string.text)) != string.text
            for span in string.in_source([(0, len(string.text), url)])
        ]
        return load_object(self.body(apply(source, spans).encode(), fields=True))

    def _redact_parameter(self, pair: re.Match[str]) -> str:
        is_credential = is_secret_parameter(pair[1], pair[2], of_tool=self._of_tool)
        return f"{pair[1]}={PLACEHOLDER}" if is_credential else pair[0]

    def _redact_header(self, header: tuple[str, str]) -> tuple[str, str]:
        name, value = header
        return name, PLACEHOLDER if is_secret(name) else self.url(value)


_redactor = lru_cache(maxsize=64)(Redactor)
