"""How an API reports errors and rate limits, so that tapdeck's raise the SDK's own exceptions.

Agents match on the wording of errors, so each API's folder has the provider's real words.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec import Struct

from tapdeck.wire.apis.failures import PHRASES
from tapdeck.wire.http import Headers
from tapdeck.wire.lenient import Object

ErrorKind = Literal["context_length", "auth", "overloaded", "quota", "html"]
_PAGE = """<html>
<head><title>{0}</title></head>
<body>
<center><h1>{0}</h1></center>
<hr><center>nginx</center>
</body>
</html>
"""


class Wording(NamedTuple):
    status: int
    type: str
    message: str
    code: str | None = None
    param: str | None = None
    details: tuple[Object, ...] = ()
    """Further objects, for a provider whose errors have a list of them."""


class QuotaReport(NamedTuple):
    """What rate-limit headers say of one quota."""

    unit: Literal["requests", "tokens"]
    limit: int
    remaining: int
    full_in: float
    """Seconds until all of the quota is free again."""
    now: float
    """Seconds since the epoch."""


class ErrorFormat(Struct, frozen=True, kw_only=True):
    kinds: dict[ErrorKind, Wording]
    """Every kind but `html`, which comes from a gateway."""
    statuses: tuple[Wording, ...]
    """What a bare status says. 400 and 500 are required, and stand in for any that is missing."""
    body: Callable[[Wording, float | None], Object]
    """Return the JSON of an error. The number is the wait that it asks for, in seconds."""
    event: Callable[[Wording, int], Object] | None = None
    """Return an error in a stream, after this many events, if that differs from `body`."""
    closing_event: Callable[[Wording, int], Object] | None = None
    """Return the server-sent event that follows that error, for an API that sends one."""
    quota_headers: Callable[[QuotaReport], Headers]
    headers: Callable[[Wording], Headers] = lambda wording: ()
    """Return the headers from which the provider's SDKs tell the kind of error."""

    def wording(
        self, status: int, message: str | None, code: str | None, kind: ErrorKind | None
    ) -> Wording:
        """Return the provider's words for the kind or status, with what is given put in."""
        usual = {wording.status: wording for wording in self.statuses}
        wording = (self.kinds.get(kind) if kind else None) or usual.get(status)
        if wording is None:
            general = usual[500 if status >= 500 else 400]
            wording = general._replace(message=PHRASES.get(status, general.message))
        return wording._replace(
            status=status, message=message or wording.message, code=code or wording.code
        )


def gateway_page(status: int, message: str | None) -> bytes:
    import html  # here, as its table of entities would slow the start of every command

    title = html.escape(message or f"{status} {PHRASES.get(status, 'Error')}")
    return _PAGE.format(title).encode(errors="replace")


def retry_headers(seconds: float | None) -> Headers:
    if seconds is None:
        return ()
    # `Retry-After` has whole seconds only. SDKs that know the finer header prefer it.
    return ("Retry-After", str(math.ceil(seconds))), ("retry-after-ms", str(round(seconds * 1000)))
