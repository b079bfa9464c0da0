"""The input and the output of every view, and the links between views."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.store import Store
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

    def number(self, name: str) -> int | None:
        return whole_number(self.query[name]) if name in self.query else None

    def page(self, items: Sequence[T], size: int, default: int | str = 1) -> Page[T]:
        """Return the page that the address asks for. `page=last` follows a growing list."""
        pages, asked = max(1, ceil(len(items) / size)), str(self.query.get("page", default))
        number = pages if asked == "last" else min(whole_number(asked) or 1, pages)
        start = (number - 1) * size
        return Page(items[start : start + size], number, pages, start)

    def here(self, **changes: Any) -> str:
        """Return a link to this view, with some of its query changed."""
        return link(*self.path, **{**self.query, **changes, "anchor": ""})

    def turn_to(self, page: int | str) -> str:
        """Return a link to a page of this view. It names even page 1, as the default may be
        `last`."""
        return self.here(call=None, page=str(page))


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise SettingError(f"this address has {text[:40]!r} where a number belongs")
    return int(text)
