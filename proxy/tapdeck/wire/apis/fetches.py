"""Reads the requests that ask about an earlier response: polls, resumed streams and cancellations."""

from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from tapdeck.wire.apis.dialect import Dialect
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.lenient import load_object

CANCEL = "/cancel"


class Fetch(NamedTuple):
    response_id: str
    cancels: bool


def read_fetch(method: str, path: str) -> Fetch | None:
    """Return what a call to a model fetches, or None if it asks for a new answer."""
    path = path.partition("?")[0].rstrip("/")
    cancels = method == "POST" and path.endswith(CANCEL)
    if not (cancels or method == "GET"):
        return None
    return Fetch(unquote(path.removesuffix(CANCEL).rpartition("/")[2]), cancels)


def is_plain_fetch(dialect: Dialect, target: str) -> bool:
    """Return whether a fetch's query only says how to deliver the answer, and not what is in it."""
    cursor, _ = dialect.resumes_by or ("", "")
    return set(parse_qs(target.partition("?")[2])) <= {"stream", "alt", cursor}


def events_after(dialect: Dialect, target: str, stream: bytes) -> list[bytes]:
    """Return the part of a stream that a request resumes: none if it names an unknown event."""
    events = frame(stream)
    parameter, name = dialect.resumes_by or ("", "")
    if not (named := parse_qs(target.partition("?")[2]).get(parameter)):
        return [event.raw for event in events]
    for position, event in enumerate(events, 1):
        if event.data and str(load_object(event.data).get(name)) == named[0]:
            return [later.raw for later in events[position:]]
    return []
