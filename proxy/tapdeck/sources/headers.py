"""Which headers pass through a proxy, and which belong to one connection."""

from collections.abc import Iterable

from multidict import CIMultiDict

from tapdeck.wire.http import Headers, header, without

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
_SET_PER_REQUEST = _HOP_BY_HOP | {"content-length", "expect", "host"}


def decoded(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Return raw headers as text. aiohttp's parsed headers change the case of well-known names."""
    return tuple([(name.decode(), value.decode(errors="replace")) for name, value in raw])


def end_to_end(headers: Headers, hop: frozenset[str] = _HOP_BY_HOP) -> Headers:
    """Return the headers without those in `hop`, and without any that `Connection` names."""
    kept = tuple([pair for pair in headers if pair[0].lower() not in hop])
    if len(kept) == len(headers):
        return kept
    named = set((header(headers, "connection") or "").lower().replace(",", " ").split()) - hop
    return without(kept, *named) if named else kept


def for_upstream(headers: Headers) -> CIMultiDict[str]:
    """Return a client's headers without `x-tapdeck-*` and those that aiohttp sets by itself."""
    # aiohttp keeps a repeated header only where its name is spelled alike each time.
    spelling: dict[str, str] = {}
    return CIMultiDict(
        [
            (spelling.setdefault(lower, name), value)
            for name, value in end_to_end(headers, _SET_PER_REQUEST)
            if not (lower := name.lower()).startswith("x-tapdeck-")
        ]
    )
