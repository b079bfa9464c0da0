"""Reads cassettes, in YAML or JSON. No code in a cassette is ever run, and no object is built.

vcrpy, Ruby's VCR, go-vcr and Datadog's test agent all save a request and a response for each call.
They differ only in a few names, so one set of structs reads them all.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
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
_Loader = type("_Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
_GO_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_GO_DURATION = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)([nuµm]?s|m|h)")


def _header_name(loader: yaml.SafeLoader, node: yaml.Node) -> str:
    """Read aiohttp's case-insensitive string, which vcrpy saves as a call with one argument."""
    if isinstance(node, yaml.MappingNode):  # the long form, which also has the object's state
        node = next((value for key, value in node.value if key.value == "args"), node)
    if isinstance(node, yaml.SequenceNode) and len(node.value) == 1:
        node = node.value[0]
    return loader.construct_scalar(node)  # type: ignore[arg-type]


for _how in ("apply", "new"):
    for _module in ("_multidict", "_multidict_py"):
        _tag = f"tag:yaml.org,2002:python/object/{_how}:multidict.{_module}.istr"
        yaml.add_constructor(_tag, _header_name, _Loader)
yaml.add_constructor("!binary", yaml.SafeLoader.construct_yaml_binary, _Loader)  # Ruby's spelling


class _VcrMessage(Struct, kw_only=True):
    headers: dict[Any, Any] | None = None
    body: Any = None
    content: Any = None
    """Where older versions put the body of a response to httpx."""
    parsed_body: Any = None
    """Where serializers that favour readable cassettes put a JSON body."""


class _VcrRequest(_VcrMessage):
    method: str
    uri: str | None = None
    url: str | None = None


class _VcrStatus(Struct):
    code: int
    message: Any = None
    """Ruby may save it as bytes."""


class _VcrResponse(_VcrMessage):
    status: _VcrStatus | str | None = None
    """go-vcr has a text such as `200 OK` here, and the number in `code`."""
    code: int = 0
    status_code: int = 0
    duration: str | int | None = None
    """Only go-vcr has it, as in `1m2.5s` or as a number of nanoseconds."""


class _Interaction(Struct):
    request: _VcrRequest
    response: _VcrResponse
    recorded_at: Any = None


class _Cassette(Struct):
    interactions: list[_Interaction]


class _RubyCassette(Struct):
    http_interactions: list[_Interaction]


def read(path: Path) -> Capture:
    text = read_text(path)
    try:
        if text.lstrip().startswith("{"):
            check_json(text.encode(), "it", VALUE_LIMIT)
            document = msgspec.json.decode(text)
        else:
            _check_size(text)
            document = yaml.load(text, _Loader)
        interactions = _interactions(document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        kind = "safe" if isinstance(error, yaml.constructor.ConstructorError) else "valid"
        message = f"{path}, line {line}: this is not {kind} YAML: {error.problem}"
        raise TapdeckError(message) from None
    except RecursionError:
        raise TapdeckError(f"{path} is nested too deeply to be a cassette") from None
    except (ValueError, LookupError, AttributeError, yaml.YAMLError, TooLarge) as error:
        raise TapdeckError(f"{path} cannot be read as a VCR cassette: {error}") from None
    return capture(path, _entries(interactions, path.stat().st_mtime))


def _interactions(document: object) -> list[_Interaction]:
    keys = document if isinstance(document, dict) else {}
    if "http_interactions" in keys:
        return msgspec.convert(document, _RubyCassette, strict=False).http_interactions
    if "request" in keys and "interactions" not in keys:  # the test agent has a file for each call
        call = msgspec.convert(document, _Interaction, strict=False)
        for message in (call.request, call.response):
            if isinstance(message.body, str) and message.body.startswith("base64:"):
                message.body = {"base64_string": message.body.removeprefix("base64:")}
        return [call]
    return msgspec.convert(document, _Cassette, strict=False).interactions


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
    """Yield the calls in order. No cassette says when one began, so their dates are estimates."""
    dates = [_date(each) for each in interactions]
    at = next(filter(None, dates), saved_at) - 0.001
    for each, date in zip(interactions, dates, strict=True):
        at = max(at + 0.001, date or 0)
        request, response = each.request, each.response
        if (url := request.uri or request.url) is None:
            raise ValueError("its request has no `uri` or `url`")
        parts = _part(request), _part(response).unsaved_if_empty()
        duration = _seconds(response.duration)
        yield ForeignCall(at, request.method, url, *parts, *_status(response), duration=duration)
        at += duration or 0  # or else the calls would seem to have been made at once


def _status(response: _VcrResponse) -> tuple[int, str]:
    if isinstance(status := response.status, _VcrStatus):
        return status.code, _as_text(status.message or "")
    return response.code or response.status_code, (status or "").lstrip("0123456789")


def _seconds(duration: str | int | None) -> float | None:
    if isinstance(duration, int):
        return duration / 1e9 or None
    parts = _GO_DURATION.findall(duration or "")
    return sum(float(number) * _GO_UNITS[unit] for number, unit in parts) or None


def _date(interaction: _Interaction) -> float | None:
    dates = (value for name, value in _headers(interaction.response) if name.lower() == "date")
    for date in (next(dates, ""), interaction.recorded_at):
        with suppress(ValueError, OverflowError):  # absent, or scrubbed
            return parsedate_to_datetime(_as_text(date)).timestamp()
    return None


def _as_text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _headers(message: _VcrMessage) -> Iterator[tuple[str, str]]:
    for name, values in (message.headers or {}).items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, str | int | float | bytes):
                yield _as_text(name), _as_text(value)


def _part(message: _VcrMessage) -> ForeignMessage:
    body = message.body
    if isinstance(body, dict) and "string" in body:
        body = body["string"]
    elif isinstance(body, dict) and "base64_string" in body:
        try:
            body = base64.b64decode(
                "".join(_as_text(body["base64_string"] or "").split()), validate=True
            )
        except ValueError:
            raise ValueError("a body is not valid base64") from None
    body = next((one for one in (body, message.content, message.parsed_body) if one), b"")
    if isinstance(body, str):
        body = body.encode()
    elif not isinstance(body, bytes):  # aiohttp's `json=` is recorded as it was passed
        try:
            body = msgspec.json.encode(body)
        except (TypeError, RecursionError):
            raise ValueError("a body is neither text, bytes nor JSON") from None
    return ForeignMessage(_headers(message), body)
