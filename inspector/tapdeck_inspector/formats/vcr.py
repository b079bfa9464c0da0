"""Reads vcrpy's cassettes, in YAML or JSON. No code in a cassette is ever run."""

from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import Struct

from tapdeck.errors import TapdeckError, TooLarge
from tapdeck.files import FILE_LIMIT, read_text
from tapdeck.limits import check_json
from tapdeck_inspector.formats.base import Capture
from tapdeck_inspector.formats.foreign import ForeignCall, ForeignMessage, capture

DEPTH_LIMIT = 100
VALUE_LIMIT = 1_000_000
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _VcrMessage(Struct, kw_only=True):
    headers: dict[str, Any] | None = None
    body: Any = None
    content: Any = None
    """Where older versions put the body of a response to httpx."""
    parsed_body: Any = None
    """Where serializers that favour readable cassettes put a JSON body."""


class _VcrRequest(_VcrMessage):
    method: str
    uri: str


class _VcrStatus(Struct):
    code: int
    message: str | None = None


class _VcrResponse(_VcrMessage):
    status: _VcrStatus | None = None
    status_code: int = 0


class _Interaction(Struct):
    request: _VcrRequest
    response: _VcrResponse


class _Cassette(Struct):
    interactions: list[_Interaction]


def read(path: Path) -> Capture:
    text = read_text(path)
    try:
        if text.lstrip().startswith("{"):
            check_json(text.encode(), "it", VALUE_LIMIT)
            cassette = msgspec.json.decode(text, type=_Cassette, strict=False)
        else:
            _check_size(text)
            cassette = msgspec.convert(yaml.load(text, _Loader), _Cassette, strict=False)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        kind = "safe" if isinstance(error, yaml.constructor.ConstructorError) else "valid"
        message = f"{path}, line {line}: this is not {kind} YAML: {error.problem}"
        raise TapdeckError(message) from None
    except RecursionError:
        raise TapdeckError(f"{path} is nested too deeply to be a cassette") from None
    except (ValueError, LookupError, AttributeError, yaml.YAMLError, TooLarge) as error:
        raise TapdeckError(f"{path} cannot be read as a vcrpy cassette: {error}") from None
    return capture(path, _entries(cassette.interactions, path.stat().st_mtime))


def _check_size(text: str) -> None:
    """Refuse YAML that is too deep, or too large once its aliases are expanded.

    This counts the parser's events, because building the values could exhaust the stack or memory.
    """
    values = characters = 0
    anchors: dict[str | None, tuple[int, int]] = {}
    enclosing: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event.anchor, values, characters))
            anchors[event.anchor] = VALUE_LIMIT, 0  # an alias inside its own anchor has no end
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = enclosing.pop()
            anchors[anchor] = values - values_before, characters - characters_before
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = 1, len(event.value)
            more_values, more_characters = anchors.get(event.anchor, (0, 0))
            values, characters = values + more_values, characters + more_characters
        if len(enclosing) > DEPTH_LIMIT:
            raise TooLarge(f"it is nested more than {DEPTH_LIMIT} levels deep")
        if values > VALUE_LIMIT or characters > FILE_LIMIT:
            raise TooLarge(
                f"with its aliases expanded, it is over the limit of {VALUE_LIMIT:,} values "
                f"or {FILE_LIMIT // 2**20} MB"
            )


def _entries(interactions: list[_Interaction], saved_at: float) -> Iterator[ForeignCall]:
    """Yield the calls in order. They are dated by their `Date` headers, a cassette's only times."""
    dates = [_date(each.response) for each in interactions]
    at = next(filter(None, dates), saved_at) - 0.001
    for each, date in zip(interactions, dates, strict=True):
        at = max(at + 0.001, date or 0)
        request, response = each.request, each.response
        status = response.status or _VcrStatus(response.status_code)
        parts = _part(request), _part(response)
        yield ForeignCall(
            at, request.method, request.uri, *parts, status.code, status.message or ""
        )


def _date(response: _VcrResponse) -> float | None:
    dates = (value for name, value in _headers(response) if name.lower() == "date")
    try:
        return parsedate_to_datetime(next(dates, "")).timestamp()
    except (ValueError, OverflowError):  # absent, or scrubbed
        return None


def _headers(message: _VcrMessage) -> Iterator[tuple[str, str]]:
    for name, values in (message.headers or {}).items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, str | int | float | bytes):
                yield name, value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _part(message: _VcrMessage) -> ForeignMessage:
    body = message.body
    if isinstance(body, dict) and "string" in body:
        body = body["string"]
    body = next((one for one in (body, message.content, message.parsed_body) if one), b"")
    if isinstance(body, str):
        body = body.encode()
    elif not isinstance(body, bytes):  # aiohttp's `json=` is recorded as it was passed
        try:
            body = msgspec.json.encode(body)
        except (TypeError, RecursionError):
            raise ValueError("a body is neither text, bytes nor JSON") from None
    return ForeignMessage(_headers(message), body)
