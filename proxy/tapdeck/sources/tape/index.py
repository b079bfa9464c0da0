"""A tape's recordings, indexed by what their requests mean. It never changes, so runs can share it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tapdeck.records import Recording
from tapdeck.sources import describe
from tapdeck.wire.codecs.packing import pack, unpack
from tapdeck.wire.http import Ending, Request
from tapdeck.wire.pieces import pieces
from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck.wire.sameness import Difference, NormalizedRequest, Normalizer, differences, digest

_NOT_ANSWERS = (Ending.REPLAY_MISS, Ending.REFUSED)
Key = tuple[bytes, str]


class IndexedCall(Struct, frozen=True, eq=False):
    """One recording, kept small: the request in shared pieces, and the rest compressed."""

    number: int
    """Its place on the tape, from 1."""
    call: int
    """The id under which `show` finds it."""
    title: str
    fingerprint: frozenset[int]
    spoiled_by: frozenset[str]
    """The rules of the faults that changed its answer."""
    _pieces: tuple[bytes, ...]
    _rest: bytes

    def recording(self) -> Recording:
        """Without the request's body."""
        return msgspec.msgpack.decode(unpack(self._rest), type=Recording)

    def request(self) -> Request:
        return replace(self.recording().request, body=b"".join(self._pieces))


class RecordingIndex:
    def __init__(
        self,
        name: str,
        recordings: Iterable[Recording],
        normalizer: Normalizer,
        ids: Sequence[int] = (),
    ) -> None:
        self.name, self.normalizer = name, normalizer
        self.entries: list[IndexedCall] = []
        self._exact: dict[Key, list[IndexedCall]] = {}
        self._redacted: dict[Key, list[IndexedCall]] = {}
        shared: dict[bytes, bytes] = {}
        for number, recording in enumerate(recordings, 1):
            # The frames of an unknown socket answer one another, in a way that cannot be known.
            response = recording.response
            if recording.ending in _NOT_ANSWERS or (response and response.status == 101):
                continue
            request = recording.request
            normalized = normalizer.normalize(request)
            dialect = recording.dialect
            parts = pieces(request.body, dialect.history_field if dialect else None)
            rest = replace(recording, request=replace(request, body=b""), original=None)
            entry = IndexedCall(
                number,
                ids[number - 1] if ids else number,
                f"{request.method} {request.path}",
                fingerprint(normalized, request.path),
                frozenset(one.rule for one in recording.injections if one.spoils),
                tuple(shared.setdefault(part, part) for part in parts),
                pack(msgspec.msgpack.encode(rest)),
            )
            self.entries.append(entry)
            whole, shape = digest(normalized), digest(_shape(normalized))
            for route in self._routes(request, imported=describe(recording.source).imported):
                self._exact.setdefault((whole, route), []).append(entry)
                if PLACEHOLDER.encode() in request.body:
                    self._redacted.setdefault((shape, route), []).append(entry)

    def matches(
        self, request: Request, normalized: NormalizedRequest
    ) -> Iterator[tuple[list[IndexedCall], bool]]:
        """Lists of the recordings that fit, each in recorded order, and whether they fit exactly."""
        whole, routes = digest(normalized), self._routes(request, imported=True)
        for route in routes:
            if entries := self._exact.get((whole, route)):
                yield entries, True
        if self._redacted:
            shape = digest(_shape(normalized))
            for route in routes:
                for entry in self._redacted.get((shape, route), ()):
                    recorded = self.normalizer.normalize(entry.request())
                    if next(differences(recorded, normalized), None) is None:
                        yield self._exact[digest(recorded), route], False

    def has(self, request: Request) -> bool:
        return any(self.matches(request, self.normalizer.normalize(request)))

    def compare(
        self, entry: IndexedCall, request: Request, normalized: NormalizedRequest
    ) -> list[Difference]:
        recorded = entry.request()
        found = list(differences(self.normalizer.normalize(recorded), normalized))
        routes = self._routes(recorded, imported=describe(entry.recording().source).imported)
        if set(routes).isdisjoint(self._routes(request, imported=True)):
            found.insert(0, Difference(("@path",), recorded.path, request.path))
        return found

    def _routes(self, request: Request, *, imported: bool) -> list[str]:
        """The path at the proxy; the upstream's URL, which holds across the two proxy modes; and,
        as an import never came through the proxy and its host is arbitrary, that URL's path."""
        authority, _, path = request.url.partition("?")[0].partition("://")[2].partition("/")
        routes = [f"proxy {request.path}", f"url {authority.rpartition('@')[2]}/{path}"]
        if imported:
            routes.append(f"path /{path}")
        return list(dict.fromkeys(map(self.normalizer.path, routes)))


def fingerprint(normalized: NormalizedRequest, path: str) -> frozenset[int]:
    """A rough likeness of a request: its fields, and of each list its length and both ends."""
    found = {hash(path)}
    for name, value in normalized.items():
        if isinstance(value, list):
            ends = {*range(len(value))[:2], *range(len(value))[-3:]}
            found.add(hash((name, len(value))))
            found.update(hash((name, index, digest(value[index]))) for index in ends)
        else:
            found.add(hash((name, digest(value))))
    return frozenset(found)


def _shape(normalized: NormalizedRequest) -> dict[str, Any]:
    """What redaction leaves alone: the names of the fields, and the length of each list."""
    return {
        name: len(value) if isinstance(value, list) else 0 for name, value in normalized.items()
    }
