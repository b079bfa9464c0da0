"""The value that a format's `read` returns, and the one that its `write` takes."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.options import CommandOptions
from tapdeck.records import Call, Mark, Recording, Tape, Turn
from tapdeck.store import Filter, Store


class Capture(Struct, frozen=True):
    """The calls that were read from a file. They have already been validated."""

    name: str
    count: int
    recordings: Iterable[Recording]
    about: dict[str, Any] = {}
    marks: Iterable[Mark] = ()
    skipped: int = 0
    """The number of entries that were left out because they are not HTTP calls."""
    without_body: int = 0
    """The number of model calls whose request body the file does not have."""
    without_answer: int = 0
    """The number of rebuilt calls whose answer the trace does not have."""
    embeddings: int = 0
    """The number of a trace's embedding calls. They are left out."""
    searches: int = 0
    """The number of a trace's searches that succeeded. They are left out."""


class Selection(Struct, frozen=True):
    """The calls to export. There is at least one."""

    store: Store
    calls: list[Call]
    content: bool = False
    """Whether OpenTelemetry traces include the messages. The other formats always do."""
    options: CommandOptions | None = None
    """For the diagnosis in a web page."""

    def recordings(self) -> Iterator[Recording]:
        return self.store.recordings(self._filter())

    def turns(self) -> list[Turn]:
        return self.store.turns(self._filter())

    def tape(self) -> Tape:
        """Return the tape that the calls are on, or raise an error if there are several."""
        if (count := len({call.tape for call in self.calls})) > 1:
            raise SettingError(
                f"this format holds one tape, and the calls are on {count}: name one"
            )
        return self.store.tape(self.calls[0].tape)

    def _filter(self) -> Filter:
        return Filter(ids=tuple(call.id for call in self.calls))
