"""Pairs the calls of a later run with those of an earlier one, and says how each pair differs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.comparison.answers import Meaning, events_of, meaning_of
from tapdeck.comparison.echoes import Echoes, MadeUp, made_up
from tapdeck.records import Recording
from tapdeck.sources.tape import misses
from tapdeck.sources.tape.index import IndexedCall, RecordedTape, RecordingIndex
from tapdeck.sources.tape.matching import Ambiguous, Available, Match, Matcher
from tapdeck.sources.tape.notes import read_notes
from tapdeck.wire.http import Ending, Request
from tapdeck.wire.model import Prompt
from tapdeck.wire.sameness.rewriting import Rewriter

Reason = Literal["request", "outcome", "answer", "ended"]
"""`ended` means that one run has a call that the other lacks."""


class _Answer(Struct, frozen=True):
    meaning: Meaning
    made_up: MadeUp

    @property
    def failed(self) -> bool:
        return self.meaning.outcome.failed


class Pair(Struct, frozen=True):
    """A call of the earlier run, and the call of the later one that stands in its place."""

    match: Match
    request: Request
    """The later request, with the ids that the provider made up in the earlier run."""
    same_request: bool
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
        if not self.same_request:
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
    """

    def __init__(
        self,
        earlier: Iterable[Recording],
        earlier_notes: Mapping[str, Any],
        later_notes: Mapping[str, Any],
        later_began_at: float,
    ) -> None:
        own, there = read_notes(earlier_notes, "to compare with")
        added, here = read_notes(later_notes, "to compare")
        if (
            added.match or own.match
        ) == "order":  # which compares nothing, so would hide any change
            added = replace(added, match="auto")
        self._answers: list[_Answer] = []
        tape = RecordedTape("earlier", map(self._note_answer, earlier), own, there)
        self.index = RecordingIndex([tape], added, current=here)
        self._matcher = Matcher(self.index, later_began_at)
        self._echoes = Echoes()
        self.unpaired = set(range(len(self._answers)))
        """The places of the earlier calls that have no partner yet."""

    def match(self, later: Recording) -> Pair | None:
        """Pair a call with the recording that a replay would serve for it, if there is one."""
        request, answer = self._echoes.restore(later), _read(later)
        match = self._find(request, later, partial(self._unpaired_of, answer))
        pair = self._pair(match, request, answer, same_request=True) if match else None
        # If one run needed more attempts, what follows still builds on the one that succeeded.
        retried = not answer.failed and (match is None or self._answer(match.entry).failed)
        if retried and (success := self._find(request, later, self._successes_of)):
            self._follow(success, answer)
        return pair

    def pair_with_nearest(self, later: Recording, places: Iterable[int]) -> Pair | None:
        """Pair a call that has no match with the most similar of these earlier calls."""
        request = self._echoes.restore(later)
        entries = [self.index.entries[place] for place in places if place in self.unpaired]
        if (entry := misses.nearest(self.index, request, entries)) is None:
            return None
        match = self._matcher.force(entry, request, later.started_at)
        return self._pair(match, request, _read(later), same_request=False)

    def prompts(self, pair: Pair) -> tuple[Prompt, Prompt]:
        """Return what the two calls ask, without what is ignored or masked."""
        return pair.match.entry.read.prompt(), self.index.reader.read(pair.request).prompt()

    def changed_fields(self, pair: Pair, at: float) -> list[misses.Change]:
        """Return how the two requests differ, as a replay's miss would put it."""
        return misses.compare(self._matcher, pair.match.entry, pair.request, at)[1]

    def _note_answer(self, recording: Recording) -> Recording:
        self._answers.append(_read(recording))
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

    def _pair(self, match: Match, request: Request, answer: _Answer, *, same_request: bool) -> Pair:
        self.unpaired.remove(match.entry.number - 1)
        before, after = self._answer(match.entry).meaning, answer.meaning
        contents = _as_later(match, before.content), after.content
        same = after.content in (before.content, contents[0])
        self._follow(match, answer)
        ends_alike = before.ending == after.ending
        return Pair(match, request, same_request, ends_alike, None if same else contents)

    def _follow(self, match: Match, answer: _Answer) -> None:
        self._matcher.commit(match)
        self._echoes.learn(self._answer(match.entry).made_up, answer.made_up)


def _read(recording: Recording) -> _Answer:
    reply, events = recording.reply(), events_of(recording)
    return _Answer(meaning_of(recording, reply, events), made_up(reply, events))


def _as_later(match: Match, text: str) -> str:
    return Rewriter(match.bindings, text).text(text)
