"""The types of value that a rule's keys take: how each is read, and how it is written back."""

import builtins
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from tapdeck.errors import SettingError
from tapdeck.text import excerpt

T = TypeVar("T")
Position = Literal["start", "text", "tool_args", "end"] | int
Target = Literal["model", "tool"]

_LONGEST_WAIT = 24 * 3600
_SECONDS_IN = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600}
_UNITS_MEANT = {"mil": "ms", "ms": "ms", "s": "s", "m": "m", "h": "h"}
_PLACES: dict[str, Position] = {name: name for name in ("start", "text", "tool_args", "end")}
_QUANTITY = re.compile(r"([0-9]++\.?[0-9]*+|\.[0-9]++)\s*([a-z%]*)")
_WHOLE = re.compile(r"[0-9]{1,12}")
_SPAN = re.compile(r"([0-9]{1,12})\s*(?:(-)\s*([0-9]{1,12})?)?")
_BARE_TEXT = re.compile(r"[^\s,;\"']+")


@dataclass(frozen=True)
class Value(Generic[T]):
    """A type of value.

    `read` raises SettingError with the end of a sentence, such as "is not a duration."
    """

    label: str
    read: Callable[[str], T]
    write: Callable[[T], str] = str
    choices: tuple[str, ...] = ()


class Span(NamedTuple):
    """The numbers from `first` to `last`, both included."""

    first: int
    last: float


def quote(text: str) -> str:
    """Return what the user typed, quoted and short enough for a one-line message."""
    return repr(excerpt(text, 60))


def nearest(word: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the closest valid spelling, or else all of them."""
    names = list(valid)
    close = [name for name in names if len(word) > 2 and name.startswith(word)]
    close += get_close_matches(word[:60], names, 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."


def name_of(text: str) -> str:
    """Return the standard spelling of a kind, key or choice: `Rate-Limit` gives `rate_limit`."""
    return unicodedata.normalize("NFKC", text).strip().lower().replace("-", "_")


def choice(*names: str) -> Value[Any]:
    def read(text: str) -> str:
        if (name := name_of(text)) not in names:
            raise SettingError(f"is not one of its choices. {nearest(name, names)}")
        return name

    return Value("|".join(names), read, choices=names)


def number(least: int, most: int = 10**12) -> Value[int]:
    def read(text: str) -> int:
        if not _WHOLE.fullmatch(text) or not least <= int(text) <= most:
            upper = f"to {most}" if most < 10**12 else "up"
            raise SettingError(f"is not a whole number from {least} {upper}.")
        return int(text)

    return Value("N", read)


def _decimal(value: float) -> str:
    return f"{value:.9f}".rstrip("0").rstrip(".")


def _read_duration(text: str) -> float:
    advice = "Write it as 250ms, 2s, 5m or plain seconds."
    if quantity := _QUANTITY.fullmatch(text.lower()):
        amount, unit = quantity.groups()
        if unit in _SECONDS_IN:
            if (seconds := float(amount) * _SECONDS_IN[unit]) > _LONGEST_WAIT:
                raise SettingError("is longer than the limit of 24h.")
            return round(seconds, 6)
        if meant := [name for start, name in _UNITS_MEANT.items() if unit.startswith(start)]:
            advice = f"Did you mean {amount}{meant[0]}?"
    raise SettingError(f"is not a duration. {advice}")


def _write_duration(seconds: float) -> str:
    return f"{_decimal(seconds * 1000)}ms" if 0 < seconds < 1 else f"{_decimal(seconds)}s"


def _read_probability(text: str) -> float:
    advice = "Write a number from 0 to 1, such as 0.3."
    if quantity := _QUANTITY.fullmatch(text.lower()):
        amount, unit = float(quantity[1]), quantity[2]
        if not unit and amount <= 1:
            return round(amount, 9)
        if unit in ("", "%") and amount <= 100:
            advice = f"Did you mean {_decimal(amount / 100)}?"
    raise SettingError(f"is not a probability. {advice}")


def _read_position(text: str) -> Position:
    if _WHOLE.fullmatch(text):
        return int(text)
    if (name := name_of(text)) not in _PLACES:
        raise SettingError(f"is not a position or a number of events. {nearest(name, _PLACES)}")
    return _PLACES[name]


def _read_span(text: str) -> Span:
    if match := _SPAN.fullmatch(text):
        first, dash, last = match.groups()
        span = Span(int(first), int(last) if last else math.inf if dash else int(first))
        if 1 <= span.first <= span.last:
            return span
    raise SettingError("is not a call or a range of calls. Write 2, 2-4 or 2-; the first is 1.")


def _write_span(span: Span) -> str:
    if span.first == span.last:
        return str(span.first)
    return f"{span.first}-{'' if span.last == math.inf else span.last}"


def _write_text(text: str) -> str:
    if text.isprintable() and _BARE_TEXT.fullmatch(text):
        return text
    return _printable(json.dumps(text, ensure_ascii=False))


def _printable(compact_json: str) -> str:
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in compact_json)


def json_of(shape: type, advice: str) -> Value[str]:
    """Return the type of a JSON object or array. Its value is its text, without the spacing."""

    def read(text: str) -> str:
        try:
            msgspec.json.decode(text, type=shape)
            return _printable(msgspec.json.format(text, indent=-1))
        except (ValueError, RecursionError) as error:
            raise SettingError(f"is not {advice} ({error}).") from None

    return Value("JSON", read)


def json_end(text: str, start: int = 0) -> int | None:
    """Return the offset after the JSON object or array that begins at `start`, if one does."""
    if not text.startswith(("{", "["), start):
        return None
    try:
        return json.JSONDecoder().raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def _write_body(text: str) -> str:
    return text if text.isprintable() and json_end(text) == len(text) else _write_text(text)


def _read_pattern(text: str) -> str:
    if not text:
        raise SettingError("is empty. Give it a value, or leave the key out.")
    return text


def _read_exception(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise SettingError("is not the name of a class, such as TimeoutError or shop.OutOfStock.")
    found = getattr(builtins, text, None)
    if "." not in text and not (isinstance(found, type) and issubclass(found, Exception)):
        raise SettingError(
            "is not one of Python's built-in errors. Name any other with its module, as in "
            "httpx.ReadTimeout."
        )
    return text


DURATION = Value("DURATION", _read_duration, _write_duration)
PROBABILITY = Value("0..1", _read_probability, _decimal)
POSITION: Value[Position] = Value("POSITION", _read_position, choices=tuple(_PLACES))
SPAN = Value("N|N-M|N-", _read_span, _write_span)
TEXT = Value("TEXT", str, _write_text)
PHRASE = Value("TEXT", _read_pattern, _write_text)
GLOB = Value("GLOB", _read_pattern, _write_text)
EXCEPTION = Value("CLASS", _read_exception)
JSON_OBJECT = json_of(dict, 'a JSON object, such as {"city":"Oslo"}')
JSON_ARRAY = json_of(list, "a JSON array")
BODY = Value("JSON|TEXT", str, _write_body)
STRUCTURED = (JSON_OBJECT, JSON_ARRAY, BODY)
"""These can be written as bare JSON in a rule, and as a table or an array in a file."""
FREE_TEXT = (TEXT, PHRASE, GLOB, *STRUCTURED)
