"""Pairs the calls of a later run with those of an earlier one, and says how each pair differs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.comparison.answers import Meaning, events_of, meaning_of
from tapdeck.comparison.echoes import Echoes, MadeUp, made_up
from tapdeck.comparison.housekeeping import Housekeeping
from tapdeck.comparison.order import Places, Span, span_of, swapped
from tapdeck.records import Recording
from tapdeck.sources.tape import misses
from tapdeck.sources.tape.index import IndexedCall, RecordedTape, RecordingIndex
from tapdeck.sources.tape.matching import Ambiguous, Available, Match, Matcher
from tapdeck.sources.tape.notes import read_notes
from tapdeck.wire.http import Ending, Request
from tapdeck.wire.model import Prompt
from tapdeck.wire.sameness.aligning import align, real_differences
from tapdeck.wire.sameness.requests import Link, Located, ReadRequest
from tapdeck.wire.sameness.rewriting import Rewriter

Reason = Literal["request", "outcome", "answer", "ended", "order"]
"""`ended` means that one run has a call that the other lacks."""


class _Answer(Struct, frozen=True):
    meaning: Meaning
    made_up: MadeUp
    tool_calls: int

    @property
    def failed(self) -> bool:
        return self.meaning.outcome.failed


class Pair(Struct, frozen=True):
    """A call of the earlier run, and the call of the later one that stands in its place."""

    match: Match
    request: Request
    """The later request, with the ids that the provider made up in the earlier run."""
    fields: list[misses.Mismatch] | None
    """How the requests differ, as a replay's miss would put it. None if they match."""
    same_ending: bool
    answers: tuple[str, str] | None
    """Where the answers differ, the content of each as JSON."""

    @property
    def earlier(self) -> int:
        """The earlier call's place in its run, from 0."""
        return self.match.entry.number - 1

    @property
    def reason(self) -> Reason | None:
        """The first thing in which the calls differ, if any."""
        if self.fields is not None:
            return "request"
        if not self.same_ending:
            return "outcome"
        return "answer" if self.answers else None

    def as_later(self, text: str) -> str:
        """Return text of the earlier call with the later run's dates, directories and ids in it."""
        return _as_later(self.match, text)


class Comparison:
    """Holds the earlier run. Give `match` the later run's calls, in the order in which they began.

    The notes are the tapes' own, and say where each was recorded and how it is to be matched.
    `allow_drift` lets tool results differ if the notes ask for `--match turns`.
    """

    def __init__(
        self,
        earlier: Iterable[Recording],
        earlier_notes: Mapping[str, Any],
        later_notes: Mapping[str, Any],
        later_began_at: float,
        *,
        allow_drift: bool = False,
    ) -> None:
        own, there = read_notes(earlier_notes, "to compare with")
        added, here = read_notes(later_notes, "to compare")
        mode = added.match or own.match
        if mode == "order" or (mode == "turns" and not allow_drift):  # these hide real changes
            added = replace(added, match="auto")
        self._earlier_spans: list[Span] = []
        self._later_spans: list[Span] = []
        self._partners: dict[int, IndexedCall] = {}
        """For the place of each later call that matched, its recording."""
        self._histories: dict[IndexedCall, Link] = {}
        """For each paired call of the earlier run, the history that its partner sent."""
        self._answers: list[_Answer] = []
        self.unpaired: set[int] = set()
        """The places of the earlier calls that have no partner yet, and need one."""
        self._earlier_housekeeping, self._later_housekeeping = Housekeeping(), Housekeeping()
        self._first_to_server: dict[str | None, int] = {}
        """The place of the earlier run's first call to each server of tools. None is for the rest."""
        self._tools_asked = 0
        """How many tools the later run's latest answer from a model asked for."""
        tape = RecordedTape("earlier", map(self._note_answer, earlier), own, there)
        self.index = RecordingIndex([tape], added, current=here)
        self._matcher = Matcher(self.index, later_began_at)
        self._echoes = Echoes()

    def match(self, later: Recording) -> Pair | None:
        """Pair a call with the recording that a replay would serve for it, if there is one."""
        request, answer = self._echoes.restore(later), _read(later)
        tool, span = later.callee.tool, span_of(later)
        if self._later_housekeeping.says_nothing(later, answer.meaning):
            self._later_spans.append(None)
            return self._pair_housekeeping(later)
        match = self._find(request, later, partial(self._unpaired_of, answer))
        pair = self._pair(match, request, answer, None) if match else None
        if later.callee.kind == "model":
            self._tools_asked = answer.tool_calls
        if match and span and not (tool and self._tools_asked > 1):
            self._partners[len(self._later_spans)] = match.entry
        self._later_spans.append(span)
        # If one run needed more attempts, what follows still builds on the one that succeeded.
        retried = not answer.failed and (match is None or self._answer(match.entry).failed)
        successes = self._successes_of if match else self._successes_not_tried
        if retried and (success := self._find(request, later, successes)):
            self._follow(success, answer)
        return pair

    def pair_with_nearest(self, later: Recording, places: Iterable[int]) -> Pair | None:
        """Pair a call that has no match with the most similar of these earlier calls."""
        request = self._echoes.restore(later)
        entries = [self.index.entries[place] for place in places if place in self.unpaired]
        if (entry := misses.nearest(self.index, request, entries)) is None:
            return None
        match, fields = self._compare(entry, request, later.started_at)
        return self._pair(match, request, _read(later), fields)

    def swapped(self) -> list[tuple[Places, Places]]:
        """Return each two matched calls that the later run makes the other way round."""
        return swapped(self._partners, self._earlier_spans, self._later_spans)

    def prompts(self, pair: Pair) -> tuple[Prompt, Prompt]:
        """Return what the two calls ask, without what is ignored or masked."""
        return pair.match.entry.read.prompt(), self.index.reader.read(pair.request).prompt()

    def _pair_housekeeping(self, later: Recording) -> Pair | None:
        """Pair a call that says nothing with any earlier call to its server, as no difference."""
        tool = later.callee.tool
        if (place := self._first_to_server.get(tool.server if tool else None)) is None:
            return None
        match = self._matcher.begin(self.index.entries[place], later.started_at)
        return Pair(match, later.request, None, True, None)

    def _compare(
        self, entry: IndexedCall, request: Request, at: float
    ) -> tuple[Match, list[misses.Mismatch]]:
        """Compare only what the calls add to their parents, or a long run would be quadratic."""
        read, parent = self.index.reader.read(request), entry.parent
        if parent and parent in self._histories and entry.recording().request.path == request.path:
            old, new = _after(entry.read, parent.read.chain), _after(read, self._histories[parent])
            if old and new:
                match = self._matcher.begin(entry, at)
                found = list(real_differences(match.bindings, align(old, new)))
                return match, [misses.describe_change(*one, match.bindings) for one in found]
        return misses.compare(self._matcher, entry, request, at)

    def _note_answer(self, recording: Recording) -> Recording:
        place, tool = len(self._answers), recording.callee.tool
        self._answers.append(_read(recording))
        if not self._earlier_housekeeping.says_nothing(recording, self._answers[-1].meaning):
            self.unpaired.add(place)
        self._first_to_server.setdefault(tool.server if tool else None, place)
        self._earlier_spans.append(span_of(recording))
        # The index skips refused calls and plain sockets, but they are part of a run too.
        response = recording.response
        socket = response is not None and response.status == HTTPStatus.SWITCHING_PROTOCOLS
        ending = Ending.CLOSED if self._answers[-1].failed else recording.ending
        return replace(recording, ending=ending, response=None if socket else response)

    def _answer(self, entry: IndexedCall) -> _Answer:
        return self._answers[entry.number - 1]

    def _find(self, request: Request, later: Recording, available: Available) -> Match | None:
        try:
            return self._matcher.find(request, later.started_at, available)
        except Ambiguous:
            return None

    def _unpaired_of(
        self, answer: _Answer, entries: Sequence[IndexedCall]
    ) -> Iterator[IndexedCall]:
        """Yield the free recordings of one request. Concurrent ones can be taken in any order."""
        free = (entry for entry in entries if entry.number - 1 in self.unpaired)
        if (first := next(free, None)) is None:
            return
        together, ended_at = [first], first.ended_at
        while (entry := next(free, None)) and entry.started_at < ended_at:
            together.append(entry)
            ended_at = max(ended_at, entry.ended_at)
        yield from sorted(together, key=lambda one: self._answer(one).meaning != answer.meaning)
        if entry:
            yield entry
            yield from free

    def _successes_of(self, entries: Sequence[IndexedCall]) -> Iterator[IndexedCall]:
        return (entry for entry in entries if not self._answer(entry).failed)

    def _successes_not_tried(self, entries: Sequence[IndexedCall]) -> Iterator[IndexedCall]:
        """Like `_successes_of`, after `_unpaired_of` has failed. To fail again would be slow."""
        tried = len(entries) == 1 and entries[0].number - 1 in self.unpaired
        return self._successes_of(() if tried else entries)

    def _pair(
        self, match: Match, request: Request, answer: _Answer, fields: list[misses.Mismatch] | None
    ) -> Pair:
        self.unpaired.remove(match.entry.number - 1)
        self._histories[match.entry] = self.index.reader.read(request).chain
        before, after = self._answer(match.entry).meaning, answer.meaning
        contents = _as_later(match, before.content), after.content
        same = after.content in (before.content, contents[0])
        self._follow(match, answer)
        ends_alike = before.ending == after.ending
        return Pair(match, request, fields, ends_alike, None if same else contents)

    def _follow(self, match: Match, answer: _Answer) -> None:
        self._matcher.commit(match)
        self._echoes.learn(self._answer(match.entry).made_up, answer.made_up)


def _after(read: ReadRequest, start: Link) -> ReadRequest | None:
    """Return a request without this start of its history, or None if it does not begin so."""
    parts: tuple[Located, ...] = ()
    for link in read.chain.links():
        if link is start:
            return ReadRequest(read.callee, read.envelope, Link(Link(), parts=parts))
        parts = link.parts + parts
    return None


def _read(recording: Recording) -> _Answer:
    reply, events = recording.reply(), events_of(recording)
    return _Answer(
        meaning_of(recording, reply, events), made_up(reply, events), len(reply.message.tool_calls)
    )


def _as_later(match: Match, text: str) -> str:
    return Rewriter(match.bindings, text).text(text)
