"""The errors with which faults answer, in the shape of the provider or the tool that was called."""

import math

from tapdeck.faults.values import json_end
from tapdeck.pipeline import Answer, Exchange
from tapdeck.wire.apis import PHRASES, ErrorKind, error_dialect, write_error
from tapdeck.wire.http import without


def error_answer(
    exchange: Exchange,
    status: int | None,
    message: str | None = None,
    *,
    kind: ErrorKind | None = None,
    retry_after: float | None = None,
) -> Answer:
    """Return an error as the provider or the tool would. With no status, it has their usual one."""
    tool = exchange.tool
    if tool is None or kind == "html":
        dialect, status = error_dialect(exchange.request), status or 500
        headers, body = write_error(dialect, status, message, kind=kind, retry_after=retry_after)
        return Answer.of(status, headers, body)
    message = message or PHRASES.get(status or 500, "Error")
    usual, headers, body = tool.protocol.write_error(tool, status, message)
    if retry_after is not None:
        headers += (("Retry-After", str(math.ceil(retry_after))),)
    return Answer.of(status or usual, headers, body)


def with_body(error: Answer, body: str) -> Answer:
    """Return the error with another body, and the content type that such a body would have."""
    content_type, text = "text/plain; charset=utf-8", body.strip()
    if json_end(text) == len(text):
        content_type = "application/json"
    elif text.startswith("<"):
        content_type = "text/html; charset=utf-8"
    headers = without(error.headers, "content-type", "content-length")
    return Answer.of(error.status, (("Content-Type", content_type), *headers), body.encode())
