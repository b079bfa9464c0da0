"""What a format's `read` gives, and what its `write` is given."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.records import Call, Mark, Recording, Tape, Turn
from tapdeck.store import Filter, Store


class Capture(Struct, frozen=True):
    """The calls in a file, already checked."""

    name: str
    count: int
    recordings: Iterable[Recording]
    about: dict[str, Any] = {}
    marks: Iterable[Mark] = ()
    skipped: int = 0
    """Entries that are not HTTP calls."""
    unasked: int = 0
    """Calls to a model whose request's body was not saved."""


class Selection(Struct, frozen=True):
    """The calls to export. There is at least one."""

    store: Store
    calls: list[Call]
    content: bool = False
    """Whether traces carry the messages. Every other format always does."""

    def recordings(self) -> Iterator[Recording]:
        return self.store.recordings(self._filter())

    def turns(self) -> list[Turn]:
        return self.store.turns(self._filter())

    def tape(self) -> Tape:
        if (count := len({call.tape for call in self.calls})) > 1:
            raise SettingError(
                f"this format holds one tape, and the calls are on {count}: name one"
            )
        return self.store.tape(self.calls[0].tape)

    def _filter(self) -> Filter:
        return Filter(ids=tuple(call.id for call in self.calls))
