"""The analyses of a tape or of one conversation, each done once and kept until the tape changes."""

from collections.abc import Callable, Hashable
from functools import cached_property
from heapq import nlargest
from pathlib import Path
from typing import Any, TypeVar, cast

from cachetools import LRUCache
from msgspec import Struct

from tapdeck.errors import TapdeckError
from tapdeck.options import CommandOptions
from tapdeck.prices import Prices
from tapdeck.records import Call, Mark, Recording, Tape, Turn
from tapdeck.store import Filter, Store
from tapdeck.store.activity import tape_state
from tapdeck.store.recovery import is_being_recorded
from tapdeck.wire.apis import DIALECTS, read_prompt
from tapdeck.wire.http import Response
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.conversations import Conversation, as_tree, conversations, family
from tapdeck_inspector.analysis.diagram import Diagram, diagram
from tapdeck_inspector.analysis.timeline import Timeline, timeline
from tapdeck_inspector.diagnosis import Diagnosis, diagnose_turns
from tapdeck_inspector.diagnosis.cells import DrillCell, drill_cell
from tapdeck_inspector.diagnosis.settings import RuleSettings
from tapdeck_inspector.events import TimedEvents
from tapdeck_inspector.judge.findings import JudgeVerdict, with_verdict
from tapdeck_inspector.judge.keeping import kept_verdict
from tapdeck_inspector.reproducing import Reproducer
from tapdeck_inspector.web.transcript import TranscriptLayout

T = TypeVar("T")

WINDOW = 3000
"""How many calls are analysed together. Of a longer tape or conversation, these are the latest."""
_KEPT = 4
_PAGED = 16
"""How many paged views an export keeps. It draws the pages of one call's views in turn."""
_LONG_STREAM = 10_000  # chunks
_LONG_STREAMS_KEPT = 2
_MOST_ADDITIONS = 16
"""Turns that are read later do not share their history in memory, so re-read after this many."""


class AboutTape(Struct, frozen=True):
    """What bears on a tape's diagnosis besides its calls."""

    settings: RuleSettings
    cell: DrillCell | None
    is_open: bool
    verdict: JudgeVerdict | None
    reproducer: Reproducer


class TapeAnalysis:
    """What the pages show of a tape or of one conversation. Each part is computed on first use."""

    def __init__(
        self,
        turns: list[Turn],
        marks: list[Mark],
        conversation: int | None,
        about: AboutTape,
    ) -> None:
        """`turns` may hold other conversations too, which is how agents get their names."""
        self._about = about
        self.partial = len(turns) > WINDOW
        self._all, self._marks, self._conversation = turns[-WINDOW:], marks, conversation
        self._of_conversation: dict[int, Diagnosis] = {}
        self._results: dict[Hashable, Any] = {}

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return what a view works out from this tape, and keep it until the tape changes."""
        if key not in self._results:
            self._results[key] = compute()
        return cast(T, self._results[key])

    @cached_property
    def conversations(self) -> list[Conversation]:
        found = conversations(self._all)
        return as_tree(found if self._conversation is None else family(found, self._conversation))

    @cached_property
    def turns(self) -> list[Turn]:
        if self._conversation is None:
            return self._all
        return self._turns_of(self.conversations)

    def _turns_of(self, found: list[Conversation]) -> list[Turn]:
        ids = {conversation.id for conversation in found}
        own = {turn.call.id for turn in self._all if turn.call.conversation in ids}
        return [turn for turn in self._all if turn.call.id in own or turn.call.caused_by in own]

    @cached_property
    def calls(self) -> dict[int, Call]:
        return {turn.call.id: turn.call for turn in self.turns}

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        return self._diagnose(self.turns) if self.turns else None

    def diagnosis_of(self, conversation: int) -> Diagnosis:
        """Return the diagnosis that one conversation's own transcript shows."""
        if conversation not in self._of_conversation:
            turns = self._turns_of(family(self.conversations, conversation))
            whole = self.diagnosis if len(turns) == len(self.turns) else None
            self._of_conversation[conversation] = whole or self._diagnose(turns)
        return self._of_conversation[conversation]

    def _diagnose(self, turns: list[Turn]) -> Diagnosis:
        about, names, mute = self._about, self._about.settings.names, self._about.settings.mute
        found = diagnose_turns(
            turns, names, about.cell, mute, tape_is_open=about.is_open, marks=self._marks
        )
        found = about.reproducer.fit(found)
        # A judge saw the whole tape, so its verdict is not about any part of it.
        if about.verdict and len(turns) == len(self._all):
            return with_verdict(found, about.verdict, mute)
        return found

    @cached_property
    def transcript(self) -> TranscriptLayout:
        return TranscriptLayout(self.conversations)

    @cached_property
    def timeline(self) -> Timeline:
        return timeline(self._all, self._marks, conversation=self._conversation)

    @cached_property
    def diagram(self) -> Diagram:
        return diagram(self.timeline.steps)


class _CachedAnalysis(Struct, frozen=True):
    origin: object
    """The tape's creation time and prune count. While they hold, an ended call cannot change."""
    state: object
    turns: list[Turn]
    additions: int
    analysis: TapeAnalysis


class AnalysisCache:
    def __init__(self, options: CommandOptions | None = None, *, exported: bool = False) -> None:
        self._options, self._exported = options or CommandOptions(), exported
        self._kept: LRUCache[tuple[str, int | None], _CachedAnalysis] = LRUCache(_KEPT)
        self._paged: LRUCache[Hashable, Any] = LRUCache(_PAGED)

    def for_pages(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return what the pages of one view share, such as the events of a long stream.

        An export draws all the pages, so it keeps the value. The live page keeps nothing, as it
        draws one page at a time and a stream can take a hundred megabytes.
        """
        if not self._exported:
            return compute()
        if key not in self._paged:
            self._paged[key] = compute()
        return cast(T, self._paged[key])

    def recording(self, store: Store, call: Call) -> Recording:
        return self.for_pages((call.id, "recording"), lambda: store.recording(call.id))

    def events(self, call: Call, response: Response) -> TimedEvents:
        return self.for_pages((call.id, "events"), lambda: TimedEvents(response, call.dialect))

    def _long_streams(self, store: Store, filter: Filter) -> list[Turn]:
        """For an export, return the turns of the longest streams, and keep their events.

        `Store.turns` would parse each stream for its reply, and the call's view for its events.
        """
        calls = store.calls(filter, WINDOW + 1) if self._exported else []
        long = (call for call in calls if call.chunks >= _LONG_STREAM and not call.injections)
        turns = []
        for call in nlargest(_LONG_STREAMS_KEPT, long, key=lambda call: call.chunks):
            recording = self.recording(store, call)
            request, response = recording.request, recording.response
            if response and (reply := self.events(call, response).answer):
                prompt = read_prompt(DIALECTS.get(call.dialect or ""), request.target, request.body)
                headers = request.headers, response.headers
                turns.append(Turn(call, prompt, reply, *headers, request.url))
        return turns

    @cached_property
    def prices(self) -> Prices:
        file = self._options.prices
        return Prices.load(Path(file)) if file else Prices()

    def of(self, store: Store, tape: Tape, conversation: int | None = None) -> TapeAnalysis:
        origin, state = _origin_and_state(store, tape)
        kept = self._kept.get((tape.name, conversation))
        if kept is None or (kept.origin, kept.state) != (origin, state):
            if kept and (kept.origin != origin or kept.additions >= _MOST_ADDITIONS):
                kept = None
            if conversation is not None and tape.calls <= WINDOW:
                turns = self.of(store, tape).turns
            else:
                filter = Filter(tape=tape.name, conversation=conversation)
                known = kept.turns if kept else self._long_streams(store, filter)
                turns = _turns(store, filter, known)
            about = self._about(store, tape, whole=conversation is None or tape.calls <= WINDOW)
            analysis = TapeAnalysis(turns, store.marks(tape.name), conversation, about)
            if conversation is not None and not analysis.conversations:
                raise TapdeckError(f"the tape {tape.name!r} has no conversation {conversation}.")
            kept = _CachedAnalysis(
                origin, state, turns, kept.additions + 1 if kept else 0, analysis
            )
            self._kept[tape.name, conversation] = kept
        return kept.analysis

    def is_diagnosed(self, store: Store, tape: Tape) -> bool:
        """Return whether the diagnosis of the tape as it is now has been worked out already."""
        kept = self._kept.get((tape.name, None))
        if kept is None or "diagnosis" not in vars(kept.analysis):
            return False
        return (kept.origin, kept.state) == _origin_and_state(store, tape)

    def diagnosis(self, store: Store, tape: Tape) -> Diagnosis | None:
        """Diagnose a tape for a list, without pushing out the analyses that are being read."""
        if (tape.name, None) in self._kept:
            return self.of(store, tape).diagnosis
        turns = _turns(store, Filter(tape=tape.name), [])
        about = self._about(store, tape, whole=True)
        return TapeAnalysis(turns, store.marks(tape.name), None, about).diagnosis

    def _about(self, store: Store, tape: Tape, *, whole: bool) -> AboutTape:
        return AboutTape(
            RuleSettings.of(self._options),
            drill_cell(store, tape),
            is_being_recorded(store, tape.name),
            kept_verdict(store, tape) if whole else None,
            Reproducer.of(store, tape, name_store=not self._exported),
        )


def _origin_and_state(store: Store, tape: Tape) -> tuple[object, object]:
    # A stream's progress is left out of the state, or each chunk would redo every analysis.
    activity = tape_state(store, tape.name)
    drill = tape.owner and store.find_tape(tape.owner)  # which comes to hold a cell's verdict
    is_open, judged = is_being_recorded(store, tape.name), store.tapes(1, owner=tape.name)
    return (tape.created_at, activity.prunes), (tape, activity, drill, is_open, judged)


def _turns(store: Store, filter: Filter, known: list[Turn]) -> list[Turn]:
    """Return the latest `WINDOW + 1` turns, reusing those in `known` that had already ended."""
    calls = {call.id: call for call in store.calls(filter, WINDOW + 1)}
    # A run of a tool can be tied to its cause after it has ended.
    same = (turn for turn in known if turn.call == calls.get(turn.call.id))
    turns = {turn.call.id: turn for turn in same if turn.call.outcome is not Outcome.IN_FLIGHT}
    ids = list(calls)
    fresh = store.turns(Filter(ids=tuple(id for id in ids if id not in turns)))
    turns.update((turn.call.id, turn) for turn in fresh)
    return [turns[id] for id in ids]
