"""Writes one tape as a self-contained web page."""

from collections.abc import Iterator

from tapdeck.errors import SettingError
from tapdeck_inspector.formats.base import Selection
from tapdeck_inspector.web.standalone import html_export


def write(selection: Selection) -> Iterator[bytes]:
    tape = selection.tape()
    if len(selection.calls) < tape.calls:
        raise SettingError("a page holds a whole tape: leave out the filters, or use markdown")
    yield html_export(selection.store, tape, selection.options).encode()
