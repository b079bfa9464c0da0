"""Reads a filter from the words that a user types, on the command line or in the web page."""

import re
import time
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from typing import Any, get_args

from tapdeck.errors import SettingError
from tapdeck.sources import SOURCES
from tapdeck.store import Filter
from tapdeck.wire.model import CallKind

KINDS: tuple[str, ...] = get_args(CallKind)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _timestamp(text: str) -> float:
    # A capital M is refused, because it may mean months.
    if ago := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdwSHDW])", text):
        return max(time.time() - float(ago[1]) * _SECONDS[ago[2].lower()], 0)
    return datetime.fromisoformat(text).astimezone(UTC).timestamp()


def _status(text: str) -> int:
    if not re.fullmatch(r"[1-9](\d\d|xx)", text.lower()):
        raise ValueError
    return int(text.lower().rstrip("x"))


def _one_of(choices: Collection[str]) -> tuple[Callable[[str], str], str]:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError
        return text.lower()

    return read, f"one of {', '.join(choices)}"


def _id(text: str) -> int:
    if not 0 < (id := int(text.removeprefix("#"))) < 2**63:
        raise ValueError
    return id


_TIME = "a time such as 10m, 2h, 7d or 2026-03-01T09:00"
FILTER_FIELDS: dict[str, tuple[Callable[[str], Any], str]] = {
    "tape": (str, ""),
    "kind": _one_of(KINDS),
    "source": _one_of(SOURCES),
    "model": (str, ""),
    "status": (_status, "a status such as 429, or a class such as 5xx"),
    "outcome": (str.lower, ""),
    "since": (_timestamp, _TIME),
    "until": (_timestamp, _TIME),
    "tool": (str, ""),
    "conversation": (_id, "the number of a conversation"),
    "faulted": (lambda text: text.lower() not in ("0", "false"), ""),
}
"""For each field, its parser and the words that describe a valid value in an error message."""


def read_filter(given: Mapping[str, object]) -> Filter:
    values = {}
    for name, (read, expected) in FILTER_FIELDS.items():
        if given.get(name) is not None:
            text = str(given[name]).strip()
            try:
                values[name] = read(text)
            except (ValueError, OverflowError):
                raise SettingError(f"--{name} takes {expected}, not {text!r}") from None
    return Filter(**values)
