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
