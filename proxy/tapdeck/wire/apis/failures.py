"""Reads the many shapes in which providers and gateways report an error."""

import re
from http import HTTPStatus
from typing import Any

from tapdeck.wire.codecs.framing import Event, frame
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text, dumps, load_object
from tapdeck.wire.model import Failure

_EXCERPT = 500
PHRASES = {status.value: status.phrase for status in HTTPStatus}
_TITLE = re.compile(r"<title[^<>]*>([^<]+)", re.IGNORECASE)
_DELAY = re.compile(r"(\d{1,9}(?:\.\d+)?)s")


def read_failure(status: int, body: bytes) -> Failure:
    """Return the error in a 4xx or 5xx body, which may be JSON in any framing, a web page or text."""
    for event in frame(body):
        if report := load_object(event.data or b""):
            return failure_in(report)
    text = body[: 20 * _EXCERPT].decode("utf-8-sig", "replace")
    title = _TITLE.search(text)
    message = " ".join((title[1] if title else text).split())[:_EXCERPT]
    return Failure(message or PHRASES.get(status, f"HTTP {status}"))


def failure_in(report: Any) -> Failure:
    """Return the error in a decoded body or event, whether it is nested under `error` or flat."""
    if type(report) is str:
        return Failure(report)
    outer = as_object(report)
    inner = outer.get("error") or outer.get("errors") or outer.get("detail")
    error = next(iter(as_objects(inner)), outer)
    details = as_objects(error.get("details"))
    message = as_text(error.get("message") or error.get("Message") or error.get("msg"))
    # OpenRouter's own message says only that its provider failed; the cause is passed on beside it.
    cause = as_text(as_object(error.get("metadata")).get("raw"))
    kind = as_text(error.get("type")) or as_text(error.get("status"))
    return Failure(
        ": ".join(filter(None, (message or as_text(inner), cause))) or dumps(report)[:_EXCERPT],
        type="" if kind == "error" else kind,
        code=_code(error, details),
        retry_after=_retry_delay(details),
    )


def failure_in_frame(event: Event) -> Failure:
    """Return the error in one of AWS's exception frames, whose kind is the event's name."""
    return failure_in(load_object(event.data or b"") | {"type": event.name})


def _code(error: Object, details: list[Object]) -> str:
    """Return the error's code. Google's only repeats the status, so its `reason` comes first.

    A daily quota that is used up gives its id, as nothing else tells it from a passing rate limit.
    """
    violations = (one for detail in details for one in as_objects(detail.get("violations")))
    daily = [name for one in violations if "PerDay" in (name := as_text(one.get("quotaId")))]
    reasons = daily + [as_text(detail.get("reason")) for detail in details]
    code = next(filter(None, reasons), error.get("code"))
    return str(code) if type(code) is int else as_text(code)


def _retry_delay(details: list[Object]) -> float | None:
    for detail in details:
        if delay := _DELAY.fullmatch(as_text(detail.get("retryDelay"))):
            return float(delay[1])
    return None
