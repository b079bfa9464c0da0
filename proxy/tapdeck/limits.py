"""Refuses input with too many values, before it is parsed.

A limit on bytes is not enough: `{},` takes 3 bytes in a file, and about 70 once it is parsed.
"""

import re

from tapdeck.errors import TooLarge
from tapdeck.wire.http import Request, Response

VALUE_LIMIT = 5_000_000
REQUEST_VALUE_LIMIT = 500_000
"""Lower, since each of a request's messages becomes a row in the store."""
_MARKS = b",[{"
_UP_TO_A_MARK = rb'[^",\[{]*+(?:"(?:[^"\\]++|\\.)*+"[^",\[{]*+)*+[,\[{]'


def check_count(count: int, what: str, limit: int = VALUE_LIMIT) -> None:
    if count > limit:
        raise TooLarge(f"{what} is over the limit of {limit:,} values")


def marks_in(data: bytes) -> int:
    """Count the commas and opening brackets, which is a quick upper bound on the JSON values."""
    return sum(map(data.count, _MARKS))


def check_json(data: bytes, what: str, limit: int = VALUE_LIMIT) -> None:
    """Raise `TooLarge` if the JSON has too many values. Commas inside strings are not counted."""
    if marks_in(data) > limit and re.match(b"(?s:%b){%d}+" % (_UP_TO_A_MARK, limit + 1), data):
        check_count(limit + 1, what, limit)


def check_bodies(request: Request | None, *responses: Response | None) -> None:
    """Raise `TooLarge` if any of a call's bodies has too many values."""
    if request is not None:
        check_json(request.body, "a request's body", REQUEST_VALUE_LIMIT)
    for response in filter(None, responses):
        # A stream is parsed a line at a time, so its quotes need not pair up. Strings cannot be
        # skipped, then, and the upper bound has to do.
        lines = max(map(response.body.count, b"\r\n"))
        check_count(marks_in(response.body) + lines, "a response's body")
