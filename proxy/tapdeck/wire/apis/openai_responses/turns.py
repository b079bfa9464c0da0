"""The Responses API over a WebSocket, where each `response.create` frame is a call."""

from tapdeck.wire.http import Headers
from tapdeck.wire.lenient import dumps, load_object

_LAST_EVENTS = ("response.completed", "response.failed", "response.incomplete", "error")


def starts_turn(text: str | None) -> bool:
    return load_object(text or "{}").get("type") == "response.create"


def ends_turn(text: str | None) -> bool:
    return load_object(text or "{}").get("type") in _LAST_EVENTS


def error_frame(status: int, headers: Headers, body: bytes) -> str:
    error = load_object(body).get("error") or {"message": body.decode(errors="replace")}
    retry = {name.lower(): value for name, value in headers if "retry" in name.lower()}
    return dumps({"type": "error", "status": status, "error": error, "headers": retry})
