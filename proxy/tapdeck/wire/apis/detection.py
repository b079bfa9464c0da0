"""Tells which dialect a request speaks, from the endpoints that each dialect declares."""

from functools import lru_cache

import msgspec

from tapdeck.wire.apis.dialect import Dialect, Endpoint
from tapdeck.wire.apis.fetches import CANCEL
from tapdeck.wire.apis.registry import DIALECTS
from tapdeck.wire.http import Request
from tapdeck.wire.lenient import load_object

# Vertex AI counts tokens at the same endpoint as it answers, under this name of a model.
_COUNTS_TOKENS = "/count-tokens:rawPredict"
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def dialect_of(request: Request) -> Dialect | None:
    """Return a request's dialect. What is declared to be a tool's has none, whatever its path."""
    dialect = detect(request.method, request.path, request.body)
    return None if dialect and request.tool_name else dialect


def detect(method: str, path: str, body: bytes) -> Dialect | None:
    """Return the dialect of a call that asks a model for something, or None for other traffic.

    A turn on a WebSocket has the method `WS`. The body is parsed only if the path leaves a doubt.
    """
    fields: set[str] | None = None
    for (_, needs, lacks, _), owner in _candidates(method, path):
        if not (needs or lacks):
            return owner
        if fields is None:
            fields = _field_names(body)
        if fields.issuperset(needs) and fields.isdisjoint(lacks):
            return None if _plain(path).endswith(_COUNTS_TOKENS) else owner
    return None


@lru_cache(maxsize=256)
def _candidates(method: str, path: str) -> list[tuple[Endpoint, Dialect]]:
    """Return the endpoints that fit the method and the path."""
    path = _plain(path)
    if method == "GET":
        path = path.rpartition("/")[0] + "/ID"
    elif path.endswith(CANCEL):
        path = path.removesuffix(CANCEL).rpartition("/")[0] + "/ID" + CANCEL
    return [
        (endpoint, owner)
        for endpoint, owner in _BY_LAST_WORD.get(_last_word(path), ())
        if method == endpoint.method and path.endswith(endpoint.ending)
    ]


def _plain(path: str) -> str:
    return path.partition("?")[0].rstrip("/").replace("%3A", ":").replace("%3a", ":")


def _last_word(path: str) -> str:
    return path.rpartition("/")[2].rpartition(":")[2]


def _field_names(body: bytes) -> set[str]:
    try:
        return set(_top_level(body))
    except (ValueError, RecursionError):
        return set(load_object(body))


def _index() -> dict[str, list[tuple[Endpoint, Dialect]]]:
    """Group the endpoints by the last word of their path, the most specific first."""
    pairs = [(endpoint, dialect) for dialect in DIALECTS.values() for endpoint in dialect.endpoints]
    index: dict[str, list[tuple[Endpoint, Dialect]]] = {}
    for pair in sorted(pairs, key=lambda pair: (-len(pair[0].ending), -len(pair[0].needs))):
        index.setdefault(_last_word(pair[0].ending), []).append(pair)
    return index


_BY_LAST_WORD = _index()
