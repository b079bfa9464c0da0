"""Lays conversations out in pages, and finds the page and the anchor of each message."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from tapdeck.records import Call
from tapdeck.wire.model import Message, Prompt, ToolCall
from tapdeck_inspector.analysis.agents import Handoff
from tapdeck_inspector.analysis.background import background_note
from tapdeck_inspector.analysis.conversations import Conversation, as_shown, by_caller
from tapdeck_inspector.analysis.run import ThreadedTurn, ToolKey, ToolUse

TURNS_PER_PAGE = 40
INSTRUCTIONS = 0
"""The position that stands for a request's instructions. Its messages count from 1."""
_NEW_SHOWN = 12
"""A request can bring thousands of messages at once. The call's own view pages through them all."""


class PositionedMessage(Struct, frozen=True):
    """A message, with the call whose request brought it and its position there, from 1."""

    message: Message
    call: int
    position: int
    added: str = ""
    """What the client put into a user's message, which `message` is then without."""

    @property
    def anchor(self) -> str:
        return f"m{self.call}-{self.position}"


class ShownToolUse(Struct, frozen=True):
    request: ToolCall
    result: PositionedMessage | None
    duration_ms: float | None
    runs: list[Call]


class TranscriptEntry(Struct, frozen=True):
    """A turn as it is shown: what it adds, then the answer, whose tool calls have their results."""

    turn: ThreadedTurn
    conversation: Conversation
    instructions: str
    """Empty unless they are new or have changed."""
    new: list[PositionedMessage]
    skipped: int
    uses: list[ShownToolUse]

    @property
    def call(self) -> Call:
        return self.turn.call

    @property
    def opens(self) -> bool:
        return self.turn is self.conversation.turns[0]

    @property
    def shows_instructions(self) -> bool:
        """Instructions that change in mid-conversation are shown as a link to the difference."""
        return bool(self.instructions and (self.opens or self.handoff))

    @property
    def agent(self) -> str:
        return self.conversation.agents[self.call.id]

    @property
    def background(self) -> str | None:
        return background_note(self.turn.turn)

    @property
    def handoff(self) -> Handoff | None:
        return self.conversation.handoffs.get(self.call.id)


class TranscriptLayout:
    def __init__(self, conversations: Sequence[Conversation]) -> None:
        nested, ids = by_caller(conversations), {each.id for each in conversations}
        outermost = (c for c in conversations if not (c.caller and c.caller.conversation in ids))
        self.entries = list(_in_reading_order(outermost, nested))
        self._turns = {entry.call.id: entry.turn for entry in self.entries}
        self._pages: dict[str, int] = {}
        for index, entry in enumerate(self.entries):
            shown = [*entry.new, *(use.result for use in entry.uses if use.result)]
            anchors = [f"c{entry.call.id}", *(placed.anchor for placed in shown)]
            if entry.shows_instructions:
                anchors.append(f"m{entry.call.id}-{INSTRUCTIONS}")
            self._pages.update(dict.fromkeys(anchors, index // TURNS_PER_PAGE + 1))

    def find(self, call: int | None, position: int | None = None) -> tuple[int, str] | None:
        """Return the page and anchor of a call's answer, or of the message at `position` in it."""
        if position is None:
            page = self._pages.get(f"c{call}")
            return (page, f"c{call}") if page else None
        sender = asked = self._turns.get(call or 0)
        while asked and sender:  # a message is shown once, where it first came
            if (anchor := f"m{sender.call.id}-{position}") in self._pages:
                # If the agent rewrote its history since, the position held another message.
                shown, wanted = (message_at(turn.prompt, position) for turn in (sender, asked))
                return (self._pages[anchor], anchor) if shown.text == wanted.text else None
            sender = self._turns.get(sender.call.retry_of or sender.call.parent or 0)
        return None


def message_at(prompt: Prompt, position: int) -> Message:
    """Return the message at a position in a request. It is an empty one if there is none."""
    if position == INSTRUCTIONS:
        return Message("system", prompt.instructions)
    return next(iter(prompt.history.after(position - 1)), Message("user"))


def _in_reading_order(
    conversations: Iterable[Conversation], nested: dict[ToolKey, list[Conversation]]
) -> Iterator[TranscriptEntry]:
    """Yield the entries, with a nested agent straight after the turn that called it."""
    for conversation in conversations:
        for entry in _entries(conversation):
            yield entry
            for position in range(len(entry.uses)):
                yield from _in_reading_order(nested.get((entry.call.id, position), ()), nested)


def _entries(conversation: Conversation) -> Iterator[TranscriptEntry]:
    turns: dict[int | None, ThreadedTurn] = {turn.call.id: turn for turn in conversation.turns}
    # A result is shown under its tool call, and so not again in the request that brought it.
    results = {(u.result_call, u.result_position) for t in conversation.turns for u in t.tools}
    for turn in conversation.turns:
        call, instructions = turn.call, turn.prompt.instructions
        before = turns.get(call.retry_of) or turns.get(call.parent)
        shown = (as_shown(turn, index) for index in range(len(turn.new)))
        new = [
            PositionedMessage(message, call.id, position, added)
            for position, (message, added) in enumerate(shown, turn.first_new_position)
            if (call.id, position) not in results
        ]
        yield TranscriptEntry(
            turn,
            conversation,
            "" if before and before.prompt.instructions == instructions else instructions,
            new[-_NEW_SHOWN:],
            max(0, len(new) - _NEW_SHOWN),
            list(map(_shown, turn.tools)),
        )


def _shown(use: ToolUse) -> ShownToolUse:
    return ShownToolUse(use.request, _result(use), use.duration_ms, [run.call for run in use.runs])


def _result(use: ToolUse) -> PositionedMessage | None:
    if use.result and use.result_call and use.result_position:
        return PositionedMessage(use.result, use.result_call, use.result_position)
    return None
