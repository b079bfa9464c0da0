"""The recordings of the tapes being replayed, indexed by their requests' skeletons.

The index holds no state of a run, so the cells of a drill share one.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from tapdeck.records import Injection, Recording
from tapdeck.sources import describe, is_mock
from tapdeck.sources.tape.notes import MatchSettings, ToolNotes
from tapdeck.sources.tape.tree import SkeletonTree
from tapdeck.wire.codecs.packing import pack, unpack
from tapdeck.wire.http import Ending, Request
from tapdeck.wire.redaction import Patterns
from tapdeck.wire.sameness import Normalizer
from tapdeck.wire.sameness.ids import ids_in_text
from tapdeck.wire.sameness.parts import Part
from tapdeck.wire.sameness.reading import RequestReader
from tapdeck.wire.sameness.requests import Link, ReadRequest
from tapdeck.wire.sameness.skeleton import Scanner
from tapdeck.wire.sameness.surroundings import Surroundings
from tapdeck.wire.threads import Threads, has_messages
from tapdeck.wire.threads.background import is_final

_NOT_ANSWERS = (Ending.REPLAY_MISS, Ending.REFUSED)
_REMEMBERED_LINKS = 4096
_SEARCHED_BYTES = 64 * 1024
"""How much of an answer in no known dialect is searched for the ids that it hands out."""


def changes_what_is_said(injection: Injection) -> bool:
    """Return whether a fault sent the conversation another way, as opposed to failing a call."""
    if injection.kind == "hold":
        return injection.spoils
    return injection.kind in ("answer", "tool_result")


@dataclass(eq=False)
class RecordedTape:
    """A tape to replay."""

    name: str
    recordings: Iterable[Recording]
    """They are read once."""
    settings: MatchSettings = field(default_factory=MatchSettings)
    surroundings: Surroundings = field(default_factory=Surroundings)
    ids: Sequence[int] = ()
    """The calls' ids in the store. In a file, a call's id is its number."""
    file: Path | None = None
    began_at: float = 0
    tools: ToolNotes = field(default_factory=ToolNotes)


@dataclass(eq=False, slots=True)
class IndexedCall:
    """One recording, kept small: the request in shared parts, and the rest compressed."""

    number: int
    """Its place among the recordings being replayed, from 1."""
    call: int
    """The id under which `show` finds it."""
    tape: RecordedTape
    title: str
    read: ReadRequest
    routes: list[Part]
    started_at: float
    ended_at: float
    failed: bool
    spoiled_by: frozenset[str]
    """The rules of the faults that cost the client its answer."""
    parent: "IndexedCall | None"
    _rest: bytes
    handed_out: Collection[str] = ()
    """The ids that a tool made up. They cannot change if it is replayed, but can if it runs."""
    response_id: str | None = None
    background: bool = False
    """It asks for a response in the background."""
    fetches: "IndexedCall | None" = None
    """The call whose response it polls, resumes or cancels."""
    final: bool = False
    """Its response says how the answer ended."""
    rebuilt: bool = False
    retry_of: "IndexedCall | None" = None
    retried: bool = False

    @property
    def is_last_error(self) -> bool:
        """A trace says that the call failed for good. It does not show an SDK's own retries."""
        return self.rebuilt and self.failed and not self.retried

    @property
    def label(self) -> str:
        """What to call it in a message."""
        return tool.title if (tool := self.read.callee.tool) else self.title

    def recording(self) -> Recording:
        """Return it without the request's body."""
        return msgspec.msgpack.decode(unpack(self._rest), type=Recording)

    def request(self) -> Request:
        return replace(self.recording().request, body=self.read.body())


@dataclass(eq=False, slots=True)
class Repeats:
    """The recordings of one request, in order. They may differ in text that is masked."""

    route: Part
    calls: list[IndexedCall] = field(default_factory=list)
    by_masked_text: dict[bytes, list[IndexedCall]] = field(default_factory=dict)


Candidates = dict[tuple[bytes, str], Repeats]
"""The requests that share a skeleton, by their digest and their path."""


class RecordingIndex:
    def __init__(
        self,
        tapes: Sequence[RecordedTape],
        settings: MatchSettings = MatchSettings(),  # noqa: B008
        redact: Patterns = (),
        current: Surroundings = Surroundings(),  # noqa: B008
    ) -> None:
        """`settings` go on top of the tapes' own. `current` is where the replay takes place."""
        self.tapes, self.current = tapes, current
        self.name = ", ".join(tape.name for tape in tapes)
        self.settings = settings.merged(tape.settings for tape in tapes)
        self.mode = self.settings.match or "auto"
        self.normalizer = Normalizer(self.settings.ignore, self.settings.mask, redact)
        places = [current, *(tape.surroundings for tape in tapes)]
        self.scanner = Scanner(
            {path for one in places for path in one.names().values()},
            {one.host for one in places},
        )
        self.reader = RequestReader(self.normalizer, None if self.mode == "exact" else self.scanner)
        self.entries: list[IndexedCall] = []
        self.on_tape: set[str] = set()
        self.from_model: set[str] = set()
        self._tree: SkeletonTree[Candidates] = SkeletonTree(loose_results=self.mode == "turns")
        self._walked: LRUCache[Link, list[SkeletonTree[Candidates]]] = LRUCache(_REMEMBERED_LINKS)
        self._mocked: set[bool] = set()
        numbers = count(1)
        for tape in tapes:
            self._add_tape(tape, numbers)
        self.all_mock = self._mocked == {True}
        """The mock was the only model, so a miss or a fault's answer is no real request either."""

    def candidates(self, read: ReadRequest, request: Request) -> Iterator[tuple[Candidates, Part]]:
        """Yield the recorded requests that have this one's skeleton, with its route to them."""
        links = []
        for link in read.chain.links():
            if link in self._walked:
                branches = self._walked[link]
                break
            links.append(link)
        else:
            branches = [self._tree]
        for link in reversed(links):
            for part, _ in link.parts:
                branches = [found for branch in branches for found in branch.follow(part)]
            self._walked[link] = branches
        branches = [found for branch in branches for found in branch.follow(read.envelope.part)]
        for route in self.routes(request, imported=True) if branches else ():
            for branch in branches:
                yield from ((found.leaf, route) for found in branch.follow(route) if found.leaf)

    def has(self, request: Request) -> bool:
        """Whether the tape has a request that is like this one, apart from its values."""
        return any(self.candidates(self.reader.read(request), request))

    def routes(self, request: Request, *, imported: bool) -> list[Part]:
        """Return the ways in which a request's destination can be named.

        One is its path at the proxy. Another is the upstream's URL, which is the same with and without
        interception. An imported call's host is arbitrary, so it also goes by that URL's path alone.
        """
        authority, _, path = request.url.partition("?")[0].partition("://")[2].partition("/")
        routes = [("proxy", request.path), (f"url {authority.rpartition('@')[2]}", f"/{path}")]
        if imported:
            routes.append(("path", f"/{path}"))
        return list(dict.fromkeys(self.reader.route(*route) for route in routes))

    def _add_tape(self, tape: RecordedTape, numbers: Iterator[int]) -> None:
        threads, by_id = Threads(), dict[int | None, IndexedCall]()
        grown: dict[Link, SkeletonTree[Candidates]] = {}
        for position, recording in enumerate(tape.recordings):
            number, request, response = next(numbers), recording.request, recording.response
            tape.began_at = tape.began_at or recording.started_at
            # The frames of an unknown socket answer one another, in a way that cannot be known.
            if recording.ending in _NOT_ANSWERS or (response and response.status == 101):
                continue
            read = self.reader.read(request)
            if read.callee.dialect:
                self._mocked.add(is_mock(recording))
            reply = read.callee.read_response(response)
            outcome = read.callee.outcome(
                recording.ending, response.status if response else None, reply
            )
            ended_at = recording.started_at + (recording.duration_us or 0) / 1e6
            prompt, parent, retry_of = read.prompt(), None, None
            if has_messages(prompt):
                place = threads.place(number, prompt, recording.started_at, request.headers)
                parent, retry_of = place.parent, by_id.get(place.retry_of)
                threads.answer(number, reply, outcome, ended_at)
            asker = threads.asker_of(fetch.response_id) if (fetch := read.callee.fetch) else None
            if asker:
                threads.fetched(asker, reply, outcome, ended_at)
            rest = replace(recording, request=replace(request, body=b""), original=None)
            entry = by_id[number] = IndexedCall(
                number,
                tape.ids[position] if tape.ids else position + 1,
                tape,
                f"{request.method} {request.path}",
                read,
                self.routes(request, imported=describe(recording.source).imported),
                recording.started_at,
                ended_at,
                outcome.failed,
                _spoiled_by(recording, failed=outcome.failed),
                by_id.get(parent),
                pack(msgspec.msgpack.encode(rest)),
                response_id=reply.response_id,
                background=prompt.background,
                fetches=by_id.get(asker),
                final=is_final(reply),
                rebuilt=describe(recording.source).rebuilt,
                retry_of=retry_of,
            )
            if retry_of:
                retry_of.retried = True
            self._add(entry, grown)
            calls = reply.message.tool_calls
            said = [reply.message.text, *(call.arguments for call in calls)]
            if read.dialect is None and response:
                said.append(response.body[:_SEARCHED_BYTES].decode(errors="replace"))
            own_ids = [reply.response_id or "", *(call.id for call in calls)]
            made_up = self._made_up(" ".join([*said, *own_ids]))
            if read.callee.tool:
                entry.handed_out = made_up
            else:
                self.from_model |= {*made_up, *own_ids}

    def _add(self, entry: IndexedCall, grown: dict[Link, SkeletonTree[Candidates]]) -> None:
        self.entries.append(entry)
        read, links, branch = entry.read, [], self._tree
        for link in read.chain.links():
            if link in grown:
                branch = grown[link]
                break
            links.append(link)
        for link in reversed(links):
            for part, _ in link.parts:
                branch = branch.grow(part)
                self.on_tape |= part.ids
            grown[link] = branch
        branch = branch.grow(read.envelope.part)
        self.on_tape |= read.envelope.part.ids
        for route in entry.routes:
            self.on_tape |= route.ids
            end = branch.grow(route)
            end.leaf = end.leaf or {}
            repeats = end.leaf.setdefault((read.digest, route.text), Repeats(route))
            repeats.calls.append(entry)
            repeats.by_masked_text.setdefault(read.masked_digest, []).append(entry)

    def _made_up(self, answer: str) -> set[str]:
        """Return the ids in an answer that no request had held, and note that the tape has them."""
        made_up = ids_in_text(answer) - self.on_tape
        self.on_tape |= made_up
        return made_up


def _spoiled_by(recording: Recording, *, failed: bool) -> frozenset[str]:
    spoiling = (one for one in recording.injections if one.spoils)
    return frozenset(one.rule for one in spoiling if failed or not changes_what_is_said(one))
