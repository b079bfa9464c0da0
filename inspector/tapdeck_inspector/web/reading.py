"""The analyses of a tape or of one conversation, each done once and kept until the tape changes."""

from functools import cached_property

from msgspec import Struct

from tapdeck.errors import TapdeckError
from tapdeck.records import Call, Mark, Tape, Turn
from tapdeck.store import Filter, Store
from tapdeck.wire.apis import DIALECTS, read_reply
from tapdeck.wire.model import Reply
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.conversations import Conversation, as_tree, conversations, family
from tapdeck_inspector.analysis.diagram import Diagram, diagram
from tapdeck_inspector.analysis.timeline import Timeline, timeline
from tapdeck_inspector.diagnosis import Diagnosis, diagnose_turns
from tapdeck_inspector.web.transcript import Transcript

WINDOW = 3000
"""How many calls are analysed together. Of a longer tape or conversation, these are the latest."""
_KEPT = 4
_MOST_ADDITIONS = 16
"""Turns that are added to a reading bring their own copy of the history, so it is then read anew."""
_UNSETTLED = """
select (select prunes from upkeep), (select max(id) from marks where tape_id = t.id), (
    select group_concat(id) from call_rows indexed by calls_in_flight
    where recorder is not null and tape_id = t.id)
from tapes t where name = ?
"""


class Reading:
    def __init__(self, turns: list[Turn], marks: list[Mark], conversation: int | None) -> None:
        """`turns` may hold other conversations too, which is how agents get their names."""
        self.partial = len(turns) > WINDOW
        self._all, self._marks, self._conversation = turns[-WINDOW:], marks, conversation

    @cached_property
    def conversations(self) -> list[Conversation]:
        found = conversations(self._all)
        return as_tree(found if self._conversation is None else family(found, self._conversation))

    @cached_property
    def turns(self) -> list[Turn]:
        if self._conversation is None:
            return self._all
        ids = {conversation.id for conversation in self.conversations}
        return [turn for turn in self._all if turn.call.conversation in ids]

    @cached_property
    def calls(self) -> dict[int, Call]:
        return {turn.call.id: turn.call for turn in self.turns}

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        return diagnose_turns(self.turns) if self.turns else None

    @cached_property
    def transcript(self) -> Transcript:
        return Transcript(self.conversations)

    @cached_property
    def timeline(self) -> Timeline:
        return timeline(self._all, self._marks, conversation=self._conversation)

    @cached_property
    def diagram(self) -> Diagram:
        return diagram(self.timeline.steps)

    @cached_property
    def live(self) -> bool:
        return any(turn.call.outcome is Outcome.IN_FLIGHT for turn in self.turns)


class _Kept(Struct, frozen=True):
    origin: object
    """While this stays the same, a call that has ended stays as it is."""
    state: object
    turns: list[Turn]
    additions: int
    reading: Reading


class Readings:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, int | None], _Kept] = {}

    def of(self, store: Store, tape: Tape, conversation: int | None = None) -> Reading:
        # A stream's progress is left out of the state, or each chunk would redo every analysis.
        prunes, *unsettled = store.connection.execute(_UNSETTLED, (tape.name,)).fetchone()
        origin, state = (tape.created_at, prunes), (tape, unsettled)
        kept = self._kept.pop((tape.name, conversation), None)
        if kept is None or (kept.origin, kept.state) != (origin, state):
            if kept and (kept.origin != origin or kept.additions >= _MOST_ADDITIONS):
                kept = None
            if conversation is not None and tape.calls <= WINDOW:
                turns = self.of(store, tape).turns
            else:
                filter = Filter(tape=tape.name, conversation=conversation)
                turns = _turns(store, filter, kept.turns if kept else [])
            reading = Reading(turns, store.marks(tape.name), conversation)
            if conversation is not None and not reading.conversations:
                raise TapdeckError(f"the tape {tape.name!r} has no conversation {conversation}.")
            kept = _Kept(origin, state, turns, kept.additions + 1 if kept else 0, reading)
        self._kept[tape.name, conversation] = kept
        if len(self._kept) > _KEPT:
            del self._kept[next(iter(self._kept))]
        return kept.reading


def _turns(store: Store, filter: Filter, known: list[Turn]) -> list[Turn]:
    """The latest turns and one more, of which those that had already ended are not parsed again."""
    turns = {turn.call.id: turn for turn in known if turn.call.outcome is not Outcome.IN_FLIGHT}
    ids = [call.id for call in store.calls(filter, WINDOW + 1)]
    fresh = store.turns(Filter(ids=tuple(id for id in ids if id not in turns)))
    turns.update((turn.call.id, turn) for turn in fresh)
    return [turns[id] for id in ids]


def reply_so_far(store: Store, call: Call) -> Reply:
    """What a call in flight has been told by now."""
    response = store.response(call.id)
    if response is None:
        return Reply()
    return read_reply(DIALECTS.get(call.dialect or ""), response.status, response.body)
