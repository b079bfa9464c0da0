"""Names what the client got, from how the exchange ended and what its body said."""

from enum import StrEnum

from tapdeck.wire.http import Ending
from tapdeck.wire.model import Reply


class Outcome(StrEnum):
    """What the client got, apart from the HTTP status."""

    IN_FLIGHT = "in_flight"
    OK = "ok"
    HTTP_ERROR = "http_error"
    STREAM_ERROR = "stream_error"
    TOOL_ERROR = "tool_error"
    TRUNCATED = "truncated"
    MALFORMED = "malformed"
    DROPPED = "dropped"
    CLIENT_DROPPED = "client_dropped"
    UNREACHABLE = "unreachable"
    INTERRUPTED = "interrupted"
    REPLAY_MISS = "replay_miss"
    REFUSED = "refused"

    @property
    def failed(self) -> bool:
        return self not in (Outcome.OK, Outcome.IN_FLIGHT)


_BY_ENDING = {
    None: Outcome.IN_FLIGHT,
    Ending.RESET: Outcome.DROPPED,
    Ending.CLOSED: Outcome.DROPPED,
    Ending.UNREACHABLE: Outcome.UNREACHABLE,
    Ending.INTERRUPTED: Outcome.INTERRUPTED,
    Ending.REPLAY_MISS: Outcome.REPLAY_MISS,
    Ending.REFUSED: Outcome.REFUSED,
}


def outcome_of(ending: Ending | None, status: int | None, reply: Reply | None) -> Outcome:
    """Return a call's outcome. `reply` is None for an unknown dialect, whose body cannot be judged."""
    if ending in _BY_ENDING:
        return _BY_ENDING[ending]
    if status is not None and status >= 400:
        return Outcome.HTTP_ERROR
    # A client that hangs up once it has the last event, or one that it chokes on, did get that.
    left = ending is Ending.CLIENT_LEFT
    if reply is None or status is None or not 200 <= status < 300:
        return Outcome.CLIENT_DROPPED if left else Outcome.OK
    if reply.failure:
        return Outcome.TOOL_ERROR if reply.message.role == "tool" else Outcome.STREAM_ERROR
    if reply.malformed and (reply.streamed or not left):
        return Outcome.MALFORMED
    if reply.finished:
        return Outcome.OK
    return Outcome.CLIENT_DROPPED if left else Outcome.TRUNCATED
