"""The Responses API over a WebSocket, where each `response.create` frame is a call."""

from tapdeck.wire.apis.dialect import TurnProtocol
from tapdeck.wire.apis.editor import without_keys
from tapdeck.wire.http import Headers
from tapdeck.wire.lenient import as_text, dumps, load_object

_LANE = "stream_id"
_LAST_EVENTS = ("response.completed", "response.failed", "response.incomplete", "error")


def starts_turn(text: str | None) -> bool:
    return load_object(text or "{}").get("type") == "response.create"


def ends_turn(text: str | None) -> bool:
    return load_object(text or "{}").get("type") in _LAST_EVENTS


def lane_of(text: str | None) -> str | None:
    if not text or _LANE not in text:  # most frames need not be parsed for this
        return None
    return as_text(load_object(text).get(_LANE)) or None


def in_lane(text: str, lane: str | None) -> str:
    if lane_of(text) == lane or not (event := load_object(text)):  # a fault may have broken it
        return text
    return dumps(event | {_LANE: lane} if lane else without_keys(event, _LANE))


def error_frame(status: int, headers: Headers, body: bytes) -> str:
    error = load_object(body).get("error") or {"message": body.decode(errors="replace")}
    retry = {name.lower(): value for name, value in headers if "retry" in name.lower()}
    return dumps({"type": "error", "status": status, "error": error, "headers": retry})


TURNS = TurnProtocol(starts_turn, ends_turn, lane_of, in_lane, error_frame)
