"""The value of `--upstream`: a base URL or `mock`, perhaps under a name."""

import re
from urllib.parse import urlsplit

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.sources import MOCK
from tapdeck.wire.redaction import Redactor

DEFAULT = ""
"""The name of the upstream that was given without one."""
_NAMED = re.compile(r"([\w-]+)=(.*)", re.ASCII | re.DOTALL)
_RESERVED = re.compile(r"t|_tapdeck|_follow|v\d\w*")
_WITHOUT_CREDENTIALS = re.compile(r"(?:\w*:?//)?[^:/@?#=]*(?::\d+)?(?:/[^:@?#=]*)?")
"""At most a scheme, a host, a port and a path."""


class Upstream(Struct, frozen=True):
    origin: str
    path: str
    query: str

    @classmethod
    def parse(cls, text: str) -> "Upstream":
        text = text.strip()
        if text.lower() == "mock":
            return cls(MOCK, "", "")
        if problem := _problem(text):
            raise SettingError(f"the upstream {quoted_url(text)} is not a URL: {problem}")
        parts = urlsplit(text)
        return cls(f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/"), parts.query)

    def url(self, rest: str) -> str:
        url = self.origin + self.path + rest
        return f"{url}{'&' if '?' in rest else '?'}{self.query}" if self.query else url

    def __str__(self) -> str:
        return "mock" if self.origin == MOCK else Redactor((), ()).url(self.url(""))


def quoted_url(text: str) -> str:
    """Return a faulty URL in quotes for an error message, or a remark if it may hold a secret.

    Redaction is not enough here. In `https://ann:hunter2/x@host`, it finds no password.
    """
    if _WITHOUT_CREDENTIALS.fullmatch(text):
        return repr(Redactor((), ()).url(text))
    return "(not shown, as it may hold a password)"


def _problem(url: str) -> str | None:
    """Say what is wrong with a URL. urllib's own messages would quote parts of it."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            return "it must start with http:// or https:// and a host"
    except ValueError:
        advice = ". In a password, write / as %2F, ? as %3F and # as %23" if "@" in url else ""
        return f"its host or its port is not valid{advice}"
    if not (url.isascii() and url.isprintable()) or " " in url:
        return "it has a space or another character that needs encoding"
    return None


def address(url: str) -> str:
    """Return a URL's `host:port`, in lower case and with the scheme's port if it names none."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    port = parts.port or (443 if parts.scheme in ("https", "wss") else 80)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_name(text: str) -> tuple[str, str]:
    """Return the name and the URL in `NAME=URL`. A bare URL has the name `DEFAULT`."""
    named = _NAMED.fullmatch(text.strip())
    if named and _RESERVED.fullmatch(named[1]):
        raise SettingError(
            f"{named[1]!r} cannot name an upstream, as the proxy's own URLs use it. "
            "Choose another name."
        )
    return (named[1], named[2]) if named else (DEFAULT, text)
