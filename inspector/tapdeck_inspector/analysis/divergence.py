"""Finds every call in which two runs differ, and the first of them.

`tapdeck.comparison` decides which calls are the same. Each call that it leaves over is then set
against the other run's call at that point of the conversation, so that the report can go on after
the runs have parted.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from tapdeck.comparison import Comparison, Pair, Reason
from tapdeck.records import Recording, Tape, Turn
from tapdeck.sources.tape.notes import Departure, read_departure
from tapdeck.store import Filter, Store
from tapdeck_inspector.analysis.conversations import conversations
from tapdeck_inspector.analysis.diff import Change
from tapdeck_inspector.analysis.run_diff import (
    RequestChanges,
    added_messages,
    answer_changes,
    lone_call,
)
from tapdeck_inspector.analysis.timeline import StepKind, timeline
from tapdeck_inspector.analysis.totals import Totals, total

_CALL_STEPS = (StepKind.MODEL, StepKind.TOOL_RUN)


class Side(Struct, frozen=True):
    """One of the two runs."""

    totals: Totals
    output: str | None
    """The answer of the last top-level conversation."""
    call: int | None
    """Its first call that differs; None if the runs are the same, or it has no call there."""
    step: int | None
    """That call's number in the tape's timeline."""
    tools: dict[str, int]
    """How often the model called each tool."""
    departures: list[Departure]
    """If it is a replay, the places at which it left its tape."""


class CallDifference(Struct, frozen=True):
    a: int | None
    b: int | None
    """The calls' ids. None if that run has no such call."""
    reason: Reason
    changes: list[Change]
    """In the request and then in the answer, without those that an earlier call has shown."""


class TapeDiff(Struct, frozen=True):
    a: Side
    b: Side
    same_calls: int
    """How many calls agree before the first difference."""
    reason: Reason | None
    """That of the first difference, or None if the runs are the same."""
    changes: list[Change]
    """What the reason refers to."""
    calls: list[CallDifference]
    ignore: tuple[str, ...]
    mask: tuple[str, ...]
    """What the tapes' own match settings left out of the comparison."""


class _Run:
    def __init__(self, store: Store, tape: Tape) -> None:
        self._store, self.tape = store, tape
        self.turns = store.turns(Filter(tape=tape.name))
        self._by_id: dict[int | None, Turn] = {turn.call.id: turn for turn in self.turns}

    def recordings(self, turns: Sequence[Turn]) -> Iterator[Recording]:
        """Read them in one pass, so that the history which they share is read only once."""
        return self._store.recordings(Filter(ids=tuple(turn.call.id for turn in turns)))

    def first_attempt(self, call: int | None) -> int | None:
        while call in self._by_id and (earlier := self._by_id[call].call.retry_of):
            call = earlier
        return call

    def count(self, before: int | None = None) -> int:
        """Count the calls before a place, apart from housekeeping."""
        return sum(not turn.call.housekeeping for turn in self.turns[:before])

    def added(self, turn: Turn) -> int:
        return added_messages(turn, self._by_id.get(turn.call.parent))

    def side(self, call: int | None) -> Side:
        outermost = [each for each in conversations(self.turns) if not (each.caller or each.side)]
        marks = self._store.marks(self.tape.name)
        steps = timeline(self.turns, marks).steps if call else []
        return Side(
            total(turn.call for turn in self.turns),
            outermost[-1].output if outermost else None,
            call,
            next((s.number for s in steps if s.kind in _CALL_STEPS and s.call == call), None),
            Counter(tool.name for turn in self.turns for tool in turn.reply.message.tool_calls),
            [found for mark in marks if (found := read_departure(mark.name, mark.data))],
        )


def diff_tapes(one: tuple[Store, Tape], other: tuple[Store, Tape]) -> TapeDiff:
    """Compare two runs, each given as `open_tape` yields it. Tokens and cost are no difference."""
    a, b = _Run(*one), _Run(*other)
    alignment = _Alignment(a, b)
    found, left_out = alignment.differences(), (alignment.settings.ignore, alignment.settings.mask)
    if not found:
        return TapeDiff(a.side(None), b.side(None), a.count(), None, [], [], *left_out)
    place, parting = found[0]
    changes = parting.changes
    if parting.reason == "request":
        changes = [change for change in changes if change.part != "answer"]
    calls = [difference for _, difference in found]
    same = min((a if parting.a else b).count(place), a.count())
    sides = a.side(parting.a), b.side(parting.b)
    return TapeDiff(*sides, same, parting.reason, changes, calls, *left_out)


class _Alignment:
    def __init__(self, a: _Run, b: _Run) -> None:
        self._a, self._b = a, b
        began_at = min((first.started_at for first in b.recordings(b.turns[:1])), default=0)
        self._comparison = Comparison(a.recordings(a.turns), a.tape.about, b.tape.about, began_at)
        self.settings = self._comparison.index.settings
        self._partners: dict[int | None, int | None] = {None: None}
        """For a call of the second run, the first run's. Both go by their first attempts."""
        self._differing: set[int | None] = set()
        """Calls of the second run."""
        self._found: list[tuple[int, CallDifference]] = []

    def differences(self) -> list[tuple[int, CallDifference]]:
        """Return what differs, in order, each after the call's place in its own run."""
        left_over = []
        for place, recording in enumerate(self._b.recordings(self._b.turns)):
            if pair := self._comparison.match(recording):
                self._add(pair, self._b.turns[place], [])
            else:
                left_over.append(place)
        self._pair_up(left_over)
        self._add_swaps()
        for place in self._comparison.unpaired:
            turn = self._a.turns[place]
            lone = CallDifference(turn.call.id, None, "ended", [lone_call(turn, "dropped")])
            self._found.append((place, lone))
        return sorted(self._found, key=lambda each: (each[0], each[1].reason == "ended"))

    def _pair_up(self, places: list[int]) -> None:
        """Pair each of these calls of the second run with one that continues its parent's partner."""
        a, b, requests = self._a, self._b, RequestChanges(self._comparison)
        followers = defaultdict(list)
        for place in sorted(self._comparison.unpaired):
            call = a.turns[place].call
            followers[a.first_attempt(call.parent), call.kind, call.server].append(place)
        turns = [b.turns[place] for place in places]
        for place, turn, recording in zip(places, turns, b.recordings(turns), strict=True):
            call, parent = turn.call, b.first_attempt(turn.call.parent)
            rivals = (
                followers[self._partners[parent], call.kind, call.server]
                if parent in self._partners
                else []
            )
            if pair := self._comparison.pair_with_nearest(recording, rivals):
                added = a.added(a.turns[pair.earlier]), b.added(turn)
                parted = call.parent in self._differing
                asked = requests.find(pair, call, added, parted=parted)
                self._add(pair, turn, asked)
            else:
                lone = CallDifference(None, call.id, "ended", [lone_call(turn, "added")])
                self._found.append((place, lone))

    def _add_swaps(self) -> None:
        for first, second in self._comparison.swapped():
            a, b = self._a.turns, self._b.turns
            before = f"before call {a[first.earlier].call.id}"
            after = f"after call {b[first.later].call.id}"
            change = Change("call", "changed", "order", before, after)
            ids = a[second.earlier].call.id, b[second.later].call.id
            self._found.append((second.earlier, CallDifference(*ids, "order", [change])))

    def _add(self, pair: Pair, turn: Turn, asked: list[Change]) -> None:
        earlier = self._a.turns[pair.earlier]
        self._partners[self._b.first_attempt(turn.call.id)] = self._a.first_attempt(earlier.call.id)
        if pair.reason:
            self._differing.add(turn.call.id)
            changes = [*asked, *answer_changes(pair, earlier, turn)]
            difference = CallDifference(earlier.call.id, turn.call.id, pair.reason, changes)
            self._found.append((pair.earlier, difference))
