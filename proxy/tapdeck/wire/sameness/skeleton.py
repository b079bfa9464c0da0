"""Splits a text into the values that may change from run to run, and the skeleton that is left.

    "Close tkt_3f9a01c2b7de in /home/ann/shop by 2026-12-25"
    skeleton   "Close <word> in <path> by <date>"

A value is blanked for its shape alone, whatever the clock or the directory, so two runs of one agent
leave the same skeleton and can be found by it. Whether a pair of values fits is decided later, in
bindings.py. Blanking too much is therefore safe: `internationalization` is blanked as a long word,
and then fits nothing but itself.
"""

import re
import string
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from functools import partial
from itertools import compress, count
from typing import NamedTuple

from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck.wire.sameness import directories
from tapdeck.wire.sameness.dates import date_pattern
from tapdeck.wire.sameness.ids import LONG_WORD, TEMPORARY_NAME, UUID
from tapdeck.wire.sameness.measurements import (
    MEASURED_WORDS,
    TEST_TIME,
    TEST_WORDS,
    measured_pattern,
)


class ValueKind(Enum):
    """Each stands in a skeleton as a control character, which JSON text cannot hold."""

    DATA = "\x01"
    CALL_ID = "\x02"
    PATH = "\x03"
    UUID = "\x04"
    MEASURED = "\x05"
    PORT = "\x06"
    DATE = "\x07"
    TEMPORARY = "\x08"
    HOST = "\x0e"
    WORD = "\x0f"


class Scanned(NamedTuple):
    skeleton: str
    values: dict[ValueKind, list[str]]
    """Of each kind that occurs, the values in order."""


MARKER = re.compile(f"[{''.join(kind.value for kind in ValueKind)}]")
PORT_LEAD = r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]):"

# In each pattern that has a group, the group is the text that leads up to the value, and stays.
_DATA = re.compile(
    r'(;base64,|"(?:data|file_data|b64_json|bytes|signature|thought_?[sS]ignature|encrypted_content)":")'
    r'(?![0-9a-f]{8}-[0-9a-f]{4}-)[\w+/=-]+(?=["\\)\s])'
    r'|("images":\[)"[\w+/=",-]*'
    r"|(?<![\w/.+-])()(?:[A-Za-z0-9+]|/9j/)[A-Za-z0-9+/]{64,}",
    re.ASCII,
)
_CALL_ID = re.compile(r'("(?:id|call_id|tool_call_id|tool_use_id|toolUseId)":")([^"\\]+)')
_CLIENT_STAMP = re.compile(r'(?<=x-anthropic-billing-header:)(?: ?\w+=[^;\s"\\]*;?)+')
"""Claude Code's note to the provider, which holds a hash of the request. The model never sees it."""
_PORT = re.compile(rf"({PORT_LEAD})\d{{2,5}}(?!\d)")
_DATA_WORDS = (
    ";base64,",
    'data":"',
    '"b64_json"',
    '"bytes"',
    'ignature"',
    '"encrypted_',
    '"images"',
)
_BASE64_AS_A = bytes.maketrans((string.ascii_letters + string.digits + "+/").encode(), b"a" * 64)
_TEMPORARY_WORDS = ("tmp", "pytest-", "popen-gw")
_DATE_WORDS = (
    "day",
    "jan",
    "feb",
    "mar",
    "apr",
    "may",
    "jun",
    "jul",
    "aug",
    "sep",
    "oct",
    "nov",
    "dec",
)
_STAND_INS = ("day", "====", "hunk", "曜", "星期", "周", "週", "拜")
"""What marks a value that has no digit: a weekday, one of pytest's rules, a chunk's id."""
_DIGIT = re.compile("[0-9]").search
_DIGIT_OR_STAND_IN = re.compile("|".join(["[0-9]", *_STAND_INS])).search
_TWO_DIGITS = re.compile("[0-9][0-9]|[0-9]:[0-9]")
_ESCAPED_CHARACTER = re.compile(
    r"(?<!\\)\\{2,}+u(?:(?!00[01]|0022|005c|d[89a-f])([0-9a-f]{4})"
    r"|(d[89ab][0-9a-f]{2})\\{2,}+u(d[c-f][0-9a-f]{2}))",
    re.IGNORECASE,
)


def unescape(json_text: str) -> str:
    """Return JSON text with its line breaks as such, so that `\\n` does not join the next word."""
    if "\\" not in json_text:
        return json_text
    text = json_text.replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r")
    if "\\u" not in text:
        return text
    return _ESCAPED_CHARACTER.sub(_character, text)


def _character(escape: re.Match[str]) -> str:
    return bytes.fromhex("".join(escape.groups(""))).decode("utf-16-be")


def fill(skeleton: str, values: Mapping[ValueKind, Iterable[str]]) -> str:
    """Return JSON text again, with these values in the skeleton's blanks."""
    left = {kind.value: iter(found) for kind, found in values.items()}
    text = MARKER.sub(lambda marker: next(left[marker[0]]), skeleton)
    return text.replace("\n", "\\n").replace("\t", "\\t").replace("\r", "\\r")


class Scanner:
    """A regular expression is slow on every character, so each runs only where a quick test says."""

    def __init__(self, known_directories: Iterable[str] = (), hosts: Iterable[str] = ()) -> None:
        """The directories and host names are those of both runs, which no shape would give away."""
        spelled = (text for one in known_directories for text in directories.spellings(one))
        self._path = directories.path_pattern(map(unescape, spelled))
        self._hosts = sorted(filter(None, hosts), key=len, reverse=True)
        self._host = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, self._hosts))})(?![\w-])")

    def scan(
        self, text: str, *, call_ids: Collection[str] = (), skip: Collection[ValueKind] = ()
    ) -> Scanned:
        """Blank the values in canonical JSON text. `call_ids` are those of its tool calls."""
        values: dict[ValueKind, list[str]] = {}

        def blank(
            kind: ValueKind, pattern: re.Pattern[str], text: str, worth_trying: bool = True
        ) -> str:
            if worth_trying and kind not in skip:
                found: list[str] = []
                text = pattern.sub(partial(_blank, kind.value, found), text)
                if found:
                    values[kind] = found
            return text

        if call_ids:
            text = _CALL_ID.sub(partial(_blank_call_id, call_ids, values), text)
        text = unescape(_CLIENT_STAMP.sub("", text) if "billing-header" in text else text)
        text = blank(ValueKind.DATA, _DATA, text, _has(text, _DATA_WORDS) or _has_base64(text))
        text = blank(ValueKind.PATH, self._path, text)
        text = blank(ValueKind.HOST, self._host, text, _has(text, self._hosts))
        text = blank(ValueKind.TEMPORARY, TEMPORARY_NAME, text, _has(text, _TEMPORARY_WORDS))
        lines = text.split("\n")
        numbers = _lines_with_figures(text, lines)
        some = "\n".join([lines[number] for number in numbers])
        if ValueKind.MEASURED not in skip and _has(some, TEST_WORDS):
            some = TEST_TIME.sub(r"\1\2", some)
        some = blank(ValueKind.UUID, UUID, some, some.count("-") >= 4)
        if _has(some.lower(), MEASURED_WORDS):
            some = blank(ValueKind.MEASURED, measured_pattern(), some)
        some = blank(ValueKind.PORT, _PORT, some)
        if _has_date_marks(some):
            some = blank(ValueKind.DATE, date_pattern(), some)
        for number, line in zip(numbers, some.split("\n"), strict=False):
            lines[number] = line
        return Scanned(blank(ValueKind.WORD, LONG_WORD, "\n".join(lines)), values)


def _has(text: str, words: Iterable[str]) -> bool:
    return any(map(text.__contains__, words))


def _has_base64(text: str) -> bool:
    return b"a" * 64 in text.encode(errors="replace").translate(_BASE64_AS_A)


def _has_date_marks(text: str) -> bool:
    """Every date has two digits side by side or near each other, or else a month or a weekday."""
    return bool(_TWO_DIGITS.search(text)) or _has(text.lower(), _DATE_WORDS) or not text.isascii()


def _lines_with_figures(text: str, lines: list[str]) -> list[int]:
    """Return the numbers of the lines that can hold a uuid, a measurement, a port or a date."""
    search = _DIGIT_OR_STAND_IN if _has(text, _STAND_INS) else _DIGIT
    return list(compress(count(), map(search, lines)))


def _blank(marker: str, found: list[str], match: re.Match[str]) -> str:
    lead = match[match.lastindex] if match.lastindex else ""
    found.append(match[0][len(lead) :])
    return lead + marker


def _blank_call_id(
    ids: Collection[str], values: dict[ValueKind, list[str]], match: re.Match[str]
) -> str:
    if match[2] not in ids or PLACEHOLDER in match[2]:
        return match[0]
    values.setdefault(ValueKind.CALL_ID, []).append(match[2])
    return match[1] + ValueKind.CALL_ID.value
