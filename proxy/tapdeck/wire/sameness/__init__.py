"""Answers one question for replay, fault seeds, `diff` and the drill: is this the same request?

How it works. `Normalizer` turns a request into a plain value that leaves out how it was spelled:
its headers, key order, spacing, escapes and credentials, the fields that SDKs fill afresh on each
run, and whatever the user has ignored or masked. Two requests are the same if those values are
equal. Replay indexes its recordings by the value's `digest`, and explains a miss by `differences`.
With `--mask uuid`, both of these

    POST /v1/responses?key=AIza...  {"model": "m", "input": "job 7c9e6679-...", "metadata": {"run": 1}}
    POST /v1/responses              {"input":"job 16fd2706-...","model":"m"}

become `{"@method": "POST", "@query": {}, "input": "job <masked>", "model": "m"}`.
"""

import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec
from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.wire.http import Request, header
from tapdeck.wire.lenient import loads
from tapdeck.wire.model import Prompt
from tapdeck.wire.redaction import PLACEHOLDER, Redactor, compile_patterns, is_secret

IGNORED = (
    "prompt_cache_key",
    "metadata",
    "client_metadata",
    "user_prompt_id",
    "request.session_id",
)
"""Fields that SDKs fill differently on every run, and that do not change the answer."""

MASKS = {
    "uuid": r"(?i)(?<![0-9a-f])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![0-9a-f])",
    "timestamp": (
        r"(?<!\d)\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
        r"|(?<![\d:])\d\d?:\d\d:\d\d(?:\.\d+)?"
        r"|(?<![\d.])[12]\d{9}(?:\d{3}|\.\d+)?(?!\d)"
    ),
}
_DEEPEST = 100
_STEP = re.compile(r"[^.\[\]]+")
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_decode = msgspec.json.Decoder(
    float_hook=lambda text: int(value) if (value := float(text)).is_integer() else value
).decode
_encode = msgspec.json.Encoder(order="sorted").encode

NormalizedRequest = dict[str, Any]
"""The body's fields, beside `@method` and `@query`; `@body` if the body is not a JSON object."""
Path = tuple[str | int, ...]
ABSENT = msgspec.UNSET


class Difference(Struct, frozen=True):
    path: Path
    recorded: Any
    asked: Any

    @property
    def field(self) -> str:
        """The path as `--ignore` takes it."""
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return "".join(steps).removeprefix(".")


class Normalizer:
    def __init__(
        self,
        ignore: Iterable[str] = (),
        masks: Iterable[str] = (),
        redact: tuple[re.Pattern[str], ...] = (),
    ) -> None:
        self._ignored = [_steps(path) for path in (*IGNORED, *ignore)]
        self._masks = compile_patterns((MASKS.get(mask.lower(), mask) for mask in masks), "--mask")
        self._redact, self._clean = redact, Redactor((), redact).text
        self.ignores_path = ["@path"] in self._ignored

    def normalize(self, request: Request) -> NormalizedRequest:
        """Return the value to compare. The request is redacted first, as a recording was."""
        redactor = Redactor.of(request, self._redact)
        body = redactor.body(request.body, fields=True)
        if boundary := _BOUNDARY.search(header(request.headers, "content-type") or ""):
            body = body.replace(boundary[1].encode(), b"boundary")
        query: dict[str, list[str]] = {}
        for name, value in parse_qsl(redactor.url(request.target).partition("?")[2], True):
            if not is_secret(name):
                query.setdefault(name, []).append(value)
        normalized = {"@method": request.method, "@query": query, **_fields(body)}
        try:
            for steps in self._ignored:
                _drop(normalized, steps)
            return self._masked(normalized) if self._masks else normalized
        except RecursionError:
            return normalized

    def fields(self, request: Request) -> bytes:
        """Return the normalised body as canonical JSON. Requests that are the same share it."""
        normalized = self.normalize(request)
        return _encode({k: v for k, v in normalized.items() if k not in ("@method", "@query")})

    def path(self, text: str) -> str:
        return "" if self.ignores_path else self._masked(unquote(self._clean(text)))

    def _masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._masked(item) for item in value]
        if isinstance(value, str):
            for mask in self._masks:
                value = mask.sub("<masked>", value)
        return value


def lasting_parameters(prompt: Prompt) -> dict[str, Any]:
    """Return a prompt's parameters without those that change on every run."""
    # Reading a prompt takes Gemini CLI's `request` wrapper off.
    per_run = {path.removeprefix("request.") for path in IGNORED}
    return {name: value for name, value in prompt.parameters.items() if name not in per_run}


def _steps(path: str) -> list[str]:
    steps = _STEP.findall(path.strip().removeprefix("$"))
    if not steps or steps[-1] == "**":
        raise SettingError(f"--ignore {path!r} names no field. Try: user, messages[0], **.id")
    return steps


def _fields(body: bytes) -> NormalizedRequest:
    for read in (_decode, loads):
        try:
            value = read(body)
        except (ValueError, RecursionError):
            continue
        return value if isinstance(value, dict) else {"@body": value}
    return {"@body": body.decode(errors="backslashreplace")} if body else {}


def _drop(value: Any, steps: list[str]) -> None:
    if not isinstance(value, dict | list):
        return
    step, rest = steps[0], steps[1:]
    keys = list(value) if isinstance(value, dict) else range(len(value))
    if step == "**":
        for key in keys:
            _drop(value[key], steps)
        _drop(value, rest)
        return
    for key in keys:
        if step not in ("*", str(key)) and not (
            isinstance(key, int) and step == str(key - len(keys))
        ):
            continue
        if rest:
            _drop(value[key], rest)
        elif isinstance(value, dict):
            del value[key]
        else:
            value[key] = None


def digest(value: Any) -> bytes:
    return sha256(_encode(value)).digest()[:16]


def differences(recorded: Any, asked: Any, path: Path = ()) -> Iterator[Difference]:
    """Yield each difference, in the request's order. Redacted text in a recording fits anything."""
    if len(path) > _DEEPEST and ABSENT not in (recorded, asked):
        if digest(recorded) != digest(asked):
            yield Difference(path, recorded, asked)
    elif isinstance(recorded, dict) and isinstance(asked, dict):
        for key in asked | recorded:
            yield from differences(recorded.get(key, ABSENT), asked.get(key, ABSENT), (*path, key))
    elif isinstance(recorded, list) and isinstance(asked, list):
        for index in range(max(len(recorded), len(asked))):
            pair = (side[index] if index < len(side) else ABSENT for side in (recorded, asked))
            yield from differences(next(pair), next(pair), (*path, index))
    elif not _same(recorded, asked):
        yield Difference(path, recorded, asked)


def _same(recorded: Any, asked: Any) -> bool:
    if not (
        isinstance(recorded, str) and PLACEHOLDER in recorded and type(asked) in (str, int, float)
    ):
        return type(recorded) is type(asked) and bool(recorded == asked)
    text = str(asked)
    first, *middle, last = recorded.split(PLACEHOLDER)
    if not text.startswith(first):
        return False
    position = len(first)
    for part in middle:
        if (position := text.find(part, position + 1)) < 0:
            return False
        position += len(part)
    return text.endswith(last) and len(text) - len(last) > position
