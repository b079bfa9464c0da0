"""Turns a request, or one item of its history, into a value that leaves out how it was spelled."""

import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec

from tapdeck.errors import SettingError
from tapdeck.wire.calls import Callee
from tapdeck.wire.http import Request, header
from tapdeck.wire.lenient import loads
from tapdeck.wire.redaction import Patterns, Redactor, compile_patterns, is_secret, may_name_data
from tapdeck.wire.sameness.ids import UUID
from tapdeck.wire.tools import ToolRequest

IGNORED = (
    "prompt_cache_key",
    "metadata",
    "client_metadata",
    "user_prompt_id",
    "request.session_id",
)
"""Fields that SDKs fill differently on every run, and that do not change the answer."""

MASKS = {
    "uuid": UUID.pattern,
    "timestamp": (
        r"(?<!\d)\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
        r"|(?<![\d:])\d\d?:\d\d:\d\d(?:\.\d+)?"
        r"|(?<![\d.])[12]\d{9}(?:\d{3}|\.\d+)?(?!\d)"
    ),
}
MASKED = "<masked>"

_STEP = re.compile(r"[^.\[\]]+")
_BOUNDARY = re.compile(r'boundary="?([^";]+)', re.IGNORECASE)
_FORM_START = re.compile(rb"[\w.%-]+=")
_PART_NAME = re.compile(r'\bname="?([^";\r\n]*)', re.IGNORECASE)
_decode = msgspec.json.Decoder(
    float_hook=lambda text: int(value) if (value := float(text)).is_integer() else value
).decode
canonical = msgspec.json.Encoder(order="sorted").encode

NormalizedRequest = dict[str, Any]
"""The body's fields, beside `@method` and `@query`; `@body` if the body is not a JSON object."""
IgnoredPaths = tuple[tuple[str, ...], ...]
"""What to ignore inside a value, each path as its steps. An empty path is the value itself."""


class Normalizer:
    def __init__(
        self, ignore: Iterable[str] = (), masks: Iterable[str] = (), redact: Patterns = ()
    ) -> None:
        self.ignored: IgnoredPaths = tuple(_steps(path) for path in (*IGNORED, *ignore))
        self.ignored_by_user = self.ignored[len(IGNORED) :]
        self.masks = compile_patterns((MASKS.get(mask.lower(), mask) for mask in masks), "--mask")
        self._field_masks = [mask for mask in self.masks if '":' in mask.pattern]
        self.redact, self._clean = redact, Redactor((), redact).text

    def normalize(self, request: Request) -> NormalizedRequest:
        """Return the value to compare. The request is redacted first, as a recording was."""
        ignored = self.ignored_for(Callee.of(request).tool)
        normalized: NormalizedRequest = self.trim(self.decode(request), ignored, [])
        return normalized

    def ignored_for(self, tool: ToolRequest | None) -> IgnoredPaths:
        """Return what to leave out of a request. To a tool, a field such as `metadata` matters."""
        return (*tool.protocol.unstable_fields, *self.ignored_by_user) if tool else self.ignored

    def fields(self, request: Request) -> bytes:
        """Return the normalised body as canonical JSON. Requests that are the same share it."""
        normalized = self.normalize(request)
        return canonical({k: v for k, v in normalized.items() if k not in ("@method", "@query")})

    def path(self, text: str) -> str:
        return "" if ("@path",) in self.ignored else self.trim(unquote(self._clean(text)), (), [])

    def decode(self, request: Request) -> NormalizedRequest:
        """Return the redacted request as a value, with nothing ignored or masked yet."""
        redactor = Redactor.of(request, self.redact)
        query = _url_encoded(redactor.url(request.target).partition("?")[2])
        query = {
            name: values
            for name, values in query.items()
            if not is_secret(name) or (request.tool_name and may_name_data(name))
        }
        body = redactor.body(request.body, fields=True)
        content_type = header(request.headers, "content-type") or ""
        content: Any
        if boundary := _BOUNDARY.search(content_type):
            content = {"@body": _form(body, boundary[1].encode(errors="replace"))}
        elif "urlencoded" in content_type and _FORM_START.match(body):  # curl says so of JSON too
            content = {"@body": _url_encoded(body.decode(errors="backslashreplace"))}
        else:
            content = decode_json(body) if body else {}
        fields = content if isinstance(content, dict) else {"@body": content}
        return {"@method": request.method, "@query": query, **fields}

    def trim(self, value: Any, ignored: IgnoredPaths, masked: list[str]) -> Any:
        """Return the value without what is ignored or masked. Masked texts are added to `masked`."""
        try:
            return self._trim(value, ignored, masked)
        except RecursionError:
            return value

    def _trim(self, value: Any, ignored: IgnoredPaths, masked: list[str]) -> Any:
        if () in ignored:
            return None
        if isinstance(value, str):
            for mask in self.masks:
                value = mask.sub(lambda found: masked.append(found[0]) or MASKED, value)  # type: ignore[func-returns-value]
        elif not (ignored or self.masks):
            pass
        elif isinstance(value, dict):
            if self._field_masks:
                value = {key: self._mask_field(key, value[key], masked) for key in sorted(value)}
            inner = {key: inside(ignored, key) for key in sorted(value)}
            return {k: self._trim(value[k], v, masked) for k, v in inner.items() if () not in v}
        elif isinstance(value, list):
            size = len(value)
            return [self._trim(v, inside(ignored, n, size), masked) for n, v in enumerate(value)]
        return value

    def _mask_field(self, key: str, value: Any, masked: list[str]) -> Any:
        """Mask a whole value for its field's name, as it would be if its object were JSON text.

        Gemini takes a tool's result as an object, so `(?<=ticket": )\\d+` has no text to match there.
        """
        if type(value) in (str, int, float):
            lead, text = field_as_text(key, value)
            for mask in self._field_masks:
                if (found := mask.match(text, len(lead))) and found[0] == str(value):
                    masked.append(found[0])
                    return MASKED
        return value


def field_as_text(key: str, value: str | float) -> tuple[str, str]:
    """Return what leads up to a field's value in JSON text, and the whole field."""
    quote = '"' if isinstance(value, str) else ""
    lead = f'"{key}": {quote}'
    return lead, f"{lead}{value}{quote}"


def inside(ignored: IgnoredPaths, key: str | int, length: int = 0) -> IgnoredPaths:
    """Return what to ignore inside one field of an object, or one item of a list of this length."""
    if not ignored:
        return ()
    names = ("*", key) if isinstance(key, str) else ("*", str(key), str(key - length))
    return tuple(dict.fromkeys(rest for path in ignored for rest in _after(path, names)))


def _after(path: tuple[str, ...], names: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if not path:
        yield ()
    elif path[0] == "**":
        yield path
        yield from _after(path[1:], names)
    elif path[0] in names:
        yield path[1:]


def decode_json(data: bytes) -> Any:
    """Return the value, with `1.0` as `1`. What is not JSON comes back as text."""
    for read in (_decode, loads):
        try:
            return read(data)
        except (ValueError, RecursionError):
            continue
    return data.decode(errors="backslashreplace")


def _steps(path: str) -> tuple[str, ...]:
    steps = _STEP.findall(path.strip().removeprefix("$"))
    if not steps or steps[-1] == "**":
        raise SettingError(f"--ignore {path!r} names no field. Try: user, messages[0], **.id")
    return tuple(steps)


def _url_encoded(text: str) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for name, value in parse_qsl(text, keep_blank_values=True, errors="backslashreplace"):
        fields.setdefault(name, []).append(value)
    return fields


def _form(body: bytes, boundary: bytes) -> dict[str, list[dict[str, str]]]:
    """Return a multipart form's parts by name. A file that is not text stands as its hash."""
    parts: dict[str, list[dict[str, str]]] = {}
    for part in body.split(b"--" + boundary):
        head, _, content = part.partition(b"\r\n\r\n")
        if not (content or head.strip(b"-\r\n")):
            continue
        headers, content = head.strip().decode(errors="replace"), content.removesuffix(b"\r\n")
        try:
            fields = {"text": content.decode()}
        except UnicodeDecodeError:
            fields = {"data": sha256(content).hexdigest()}
        name = _PART_NAME.search(headers)
        parts.setdefault(name[1] if name else "", []).append({"headers": headers, **fields})
    return parts
