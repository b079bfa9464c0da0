"""How faults edit a dialect's JSON. Edits are made in place, so that unknown fields survive."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tapdeck.wire.lenient import Object, as_text

Halves = tuple[Object, Object]
"""Two events that say together what one event said."""


class Slot(NamedTuple):
    """A field of a decoded object."""

    owner: Object
    key: str

    def get(self) -> Any:
        return self.owner.get(self.key)

    def set(self, value: Any) -> None:
        self.owner[self.key] = value


class ResultSite(NamedTuple):
    """A tool's result in a request. A dialect gives the call's id, the tool's name or both."""

    call_id: str
    name: str
    content: Slot


@dataclass
class CallSite:
    """Every field in an answer that holds part of one tool call, so that an edit reaches them all."""

    names: list[Slot] = field(default_factory=list)
    deltas: list[Slot] = field(default_factory=list)
    """Pieces of the arguments' text, in order."""
    copies: list[Slot] = field(default_factory=list)
    """The arguments in full: text, or an object in some dialects."""

    def note(self, slots: list[Slot], owner: Object, key: str) -> None:
        if owner.get(key) is not None:
            slots.append(Slot(owner, key))

    @property
    def name(self) -> str:
        return next((as_text(slot.get()) for slot in self.names if slot.get()), "")

    @property
    def arguments(self) -> Any:
        """The arguments: text where the dialect sends text, and otherwise an object."""
        if self.deltas:
            return "".join(as_text(slot.get()) for slot in self.deltas)
        return self.copies[-1].get() if self.copies else None

    def rename(self, name: str) -> None:
        for slot in self.names:
            if slot.get():
                slot.set(name)

    def set_arguments(self, arguments: Any) -> None:
        """Replace the arguments. Text is spread over the deltas, which keep their sizes."""
        for slot in self.copies:
            slot.set(arguments)
        for slot in self.deltas:
            size = len(arguments if slot is self.deltas[-1] else as_text(slot.get()))
            slot.set(arguments[:size])
            arguments = arguments[size:]


class Editor:
    """One dialect's edits. A `split_` method returns None if the event cannot be split that way."""

    def calls(self, values: Iterable[Object]) -> list[CallSite]:
        """Return the client's tool calls in a stream's events, or in one whole body."""
        raise NotImplementedError

    def results(self, item: Object) -> Iterator[ResultSite]:
        """Yield the tool results in one item of a request's history."""
        raise NotImplementedError

    def result(self, text: str) -> Any:
        """Return the content of a tool result that says `text`."""
        return text

    def request(self, body: Object) -> Object:
        """Return the part of a request's body that holds its history."""
        return body

    def split_text(self, value: Object) -> Halves | None:
        """Make two events of one: the first half of its text, then all the rest."""
        return None

    def split_arguments(self, value: Object) -> Halves | None:
        """Make two events of one, divided in the middle of the first call's arguments."""
        return None

    def split_finish(self, value: Object) -> Halves | None:
        """Make two events of one: its content, then its finish reason."""
        return None


def halves(text: str) -> tuple[str, str]:
    middle = (len(text) + 1) // 2
    return text[:middle], text[middle:]


def without_keys(value: Object, *keys: str) -> Object:
    return {key: item for key, item in value.items() if key not in keys}
