"""The input and the output of every view, and the links between views.

A view is drawn afresh for each update, and by then `last` may be another tape, or the last page a
new one. So a view can *pin* what it chose: it puts `ctx.pin("last", "demo")` in a `data-pin`
attribute, and the page's script adds `_last=demo` to the address when it asks for an update. Pins
are in no link, so they hold only while the reader stays.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.records import Call, Tape
from tapdeck.store import Store
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.web.analyses import AnalysisCache

T = TypeVar("T")


def link(*path: object, anchor: str = "", **query: object) -> str:
    """Return the `href` of a view. Its address is in the fragment, so it works in an export too."""
    given = {name: value for name, value in query.items() if value}
    if given.get("page") == 1:
        del given["page"]
    address = "#/" + "/".join(quote(str(part), safe="") for part in path if part)
    return address + (f"?{urlencode(given)}" if given else "") + (anchor and f"#{anchor}")


class View(Struct, frozen=True):
    template: str
    title: str
    values: dict[str, Any]


class Page(Struct, Generic[T], frozen=True):
    """One page of a longer sequence."""

    items: Sequence[T]
    number: int
    pages: int
    start: int
    """How many items come before it."""


@dataclass(frozen=True)
class ViewContext:
    store: Store
    analyses: AnalysisCache
    path: tuple[str, ...]
    query: dict[str, str]
    proxied: bool
    """True if a running proxy serves the page."""
    exported: bool
    """True if the view is for an HTML export, which has no filters or search."""
    asked_for: set[str] = field(default_factory=set)
    """The names that the view has given to `tape`."""

    def number(self, name: str) -> int | None:
        return whole_number(self.query[name]) if name in self.query else None

    def pin(self, name: str, value: object) -> str:
        return urlencode({f"_{name}": value}) if value else ""

    def tape(self, name: str) -> Tape:
        """Return a tape by its name in the address. `last` stays the one that was pinned."""
        self.asked_for.add(name)
        pinned = name == "last" and self.store.find_tape(self.query.get("_last", ""))
        return pinned or self.store.tape(name)

    def newer_tape(self) -> Tape | None:
        """Return the tape to offer, if this view is of `last` and another has since been the last.

        The offer is pinned too, so that it does not come and go while two tapes are recording.
        """
        if "last" not in self.asked_for or not (last := self.store.find_tape("last")):
            return None
        if last.name != self.tape("last").name:
            return last
        return self.store.find_tape(self.query.get("_newer", ""))

    def watched_from(self, calls: Iterable[Call]) -> int | None:
        """Return the first call that the reader saw in flight. Answers that stream from that one
        on are neither folded nor laid out afresh when they end."""
        in_flight = (call.id for call in calls if call.outcome is Outcome.IN_FLIGHT)
        return self.number("_watched") or min(in_flight, default=None)

    def page(self, items: Sequence[T], size: int, default: int | str = 1) -> Page[T]:
        """Return the page that the address asks for. `page=last` follows a growing list."""
        pages, asked = max(1, ceil(len(items) / size)), str(self.query.get("page", default))
        number = pages if asked == "last" else min(whole_number(asked) or 1, pages)
        start = (number - 1) * size
        return Page(items[start : start + size], number, pages, start)

    def here(self, **changes: Any) -> str:
        """Return a link to this view, with some of its query changed."""
        query = {name: value for name, value in self.query.items() if not name.startswith("_")}
        return link(*self.path, **{**query, **changes, "anchor": ""})

    def turn_to(self, page: int | str) -> str:
        """Return a link to a page of this view. It names even page 1, as the default may be
        `last`."""
        return self.here(call=None, page=str(page))


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise SettingError(f"this address has {text[:40]!r} where a number belongs")
    return int(text)
