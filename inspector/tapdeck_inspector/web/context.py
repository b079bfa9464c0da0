"""What a page is given to work from, what it hands back, and the addresses that join pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.store import Store
from tapdeck_inspector.web.reading import Readings

T = TypeVar("T")


def link(*path: object, anchor: str = "", **query: object) -> str:
    """An `href`. Views live in the URL's fragment, so they also work from a file."""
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
    """One screenful of a longer sequence."""

    items: Sequence[T]
    number: int
    pages: int
    start: int
    """How many items come before it."""


@dataclass(frozen=True)
class ViewContext:
    store: Store
    readings: Readings
    path: tuple[str, ...]
    query: dict[str, str]
    proxied: bool
    """A proxy is running behind the page."""
    exported: bool
    """The view goes into a file, where nothing can be filtered or searched."""

    def number(self, name: str) -> int | None:
        return whole_number(self.query[name]) if name in self.query else None

    def page(self, items: Sequence[T], size: int, default: int | str = 1) -> Page[T]:
        """The page that the address asks for. The page `last` keeps up as the items grow."""
        pages, asked = max(1, ceil(len(items) / size)), str(self.query.get("page", default))
        number = pages if asked == "last" else min(whole_number(asked) or 1, pages)
        start = (number - 1) * size
        return Page(items[start : start + size], number, pages, start)

    def here(self, **changes: Any) -> str:
        """A link to this view with some of its query changed."""
        return link(*self.path, **{**self.query, **changes, "anchor": ""})

    def turn_to(self, page: int | str) -> str:
        """A link to a page of this view. Unlike `link`, it spells out the first, too."""
        return self.here(call=None, page=str(page))


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise SettingError(f"this address has {text[:40]!r} where a number belongs")
    return int(text)
