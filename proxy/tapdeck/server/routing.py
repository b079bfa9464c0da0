"""Where a request goes: its tape and its upstream, from its target alone."""

import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.sources import MOCK
from tapdeck.store.tapes import check_name
from tapdeck.wire.redaction import Redactor

DEFAULT = ""
BUILT_IN = {
    DEFAULT: "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
_NAMED = re.compile(r"([\w-]+)=(.*)", re.ASCII | re.DOTALL)
_RESERVED = re.compile(r"t|_tapdeck|v\d\w*")
_FIRST_SEGMENT = re.compile(r"/([^/?]*)(.*)", re.DOTALL)


class Upstream(Struct, frozen=True):
    origin: str
    path: str
    query: str

    @classmethod
    def parse(cls, text: str) -> "Upstream":
        text = text.strip()
        if text.lower() == "mock":
            return cls(MOCK, "", "")
        try:
            parts = urlsplit(text)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("it must start with http:// or https:// and a host")
            if not (text.isascii() and text.isprintable()) or " " in text:
                raise ValueError("it has a space or another character that needs encoding")
        except ValueError as error:
            shown = (
                Redactor((), ()).url(text if "://" in text else f"://{text}").removeprefix("://")
            )
            raise SettingError(f"the upstream {shown!r} is not a URL: {error}") from None
        return cls(f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/"), parts.query)

    def url(self, rest: str) -> str:
        url = self.origin + self.path + rest
        return f"{url}{'&' if '?' in rest else '?'}{self.query}" if self.query else url

    def __str__(self) -> str:
        return "mock" if self.origin == MOCK else Redactor((), ()).url(self.url(""))


class Router:
    def __init__(self, upstreams: Iterable[str] = (), inherited: Iterable[str] = ()) -> None:
        """Each is `URL` or `NAME=URL`. Those inherited from the environment count for less."""
        given, defaults = dict(map(_named, upstreams)), BUILT_IN | dict(map(_named, inherited))
        # Whoever asks for the mock wants nothing to leave the machine, in any dialect.
        if given.get(DEFAULT, "").strip().lower() == "mock":
            defaults = dict.fromkeys(defaults, "mock")
        self.upstreams = {name: Upstream.parse(url) for name, url in (defaults | given).items()}
        # An inherited base URL is the whole of what the client had, so even one with no path
        # stands for the /v1 that the client is now given.
        self._replaces_v1 = DEFAULT not in given or bool(self.upstreams[DEFAULT].path)
        self.mock = all(upstream.origin == MOCK for upstream in self.upstreams.values())

    def url(self, target: str) -> str:
        """The upstream's URL for a path and query, neither of which is re-encoded."""
        first, rest = _split(target)
        if first and first in self.upstreams:
            upstream = self.upstreams[first]
            # The Vercel AI SDK adds /v1 to Anthropic's own URL, and not to one that stands for it.
            if rest.startswith("/messages") and upstream.url("") == BUILT_IN["anthropic"]:
                rest = f"/v1{rest}"
            return upstream.url(rest)
        return self.upstreams[DEFAULT].url(rest if self._replaces_v1 and first == "v1" else target)


def _named(text: str) -> tuple[str, str]:
    named = _NAMED.fullmatch(text.strip())
    if named and _RESERVED.fullmatch(named[1]):
        raise SettingError(f"{named[1]!r} cannot name an upstream, as paths already use it")
    return (named[1], named[2]) if named else (DEFAULT, text)


def take_tape(target: str) -> tuple[str | None, str]:
    """The tape that a target names with `/t/TAPE`, and the target without it."""
    if not target.startswith("/t/"):
        return None, target
    name, rest = _split(target[2:])
    return check_name(unquote(name)), rest if rest.startswith("/") else f"/{rest}"


def _split(target: str) -> tuple[str, str]:
    match = _FIRST_SEGMENT.fullmatch(target)
    return (match[1], match[2]) if match else ("", target)
