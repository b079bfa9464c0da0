"""Applies `--model`, `--set` and `--upstream` to a request."""

import re
from typing import Any
from urllib.parse import quote, urlsplit

from msgspec import UNSET, Struct
from msgspec.structs import replace

from tapdeck.errors import SettingError
from tapdeck.options.upstream import Upstream
from tapdeck.wire.http import Request
from tapdeck.wire.lenient import dumps, loads

_PATH = re.compile(r"[^.\[\]]+(?:\.[^.\[\]]+|\[-?\d{1,9}\])*")
_INDEX = re.compile(r"-?\d{1,9}", re.ASCII)
_MODEL_IN_PATH = re.compile(
    r"^([^?]*(?<!/)/(?:deployments|engines|models?|tunedModels)/)(?!chat/|embeddings$)"
    r"[^/?]+?(?=(?::|%3[Aa])[A-Za-z]+(?:\?|$)|[/?]|$)"
)
_VERSION = r"/v\d\w*"
_ENDPOINT = re.compile(
    rf"(?:{_VERSION}/(?:messages|complete|(?:models|tunedModels|projects)/.*)"
    r"|/api/(?:chat|generate|embed)|/(?:chat/completions|completions|responses|embeddings))$"
)
"""Matches the part of a path that an SDK adds to its base URL."""


class FieldChange(Struct, frozen=True):
    path: str
    value: Any
    """UNSET removes the field."""

    @classmethod
    def parse(cls, text: str) -> "FieldChange":
        path, equals, written = (part.strip() for part in text.partition("="))
        if not equals or not _PATH.fullmatch(path):
            raise SettingError(
                f"--set takes PATH=VALUE, such as temperature=0 or messages[0].content=Hi, "
                f"not {text[:60]!r}"
            )
        try:
            return cls(path, loads(written) if written else UNSET)
        except ValueError as error:
            if written.startswith(("{", "[", '"')):
                raise SettingError(f"--set {path}: the value is not valid JSON: {error}") from None
            return cls(path, written)

    def apply(self, body: dict[str, Any]) -> None:
        *steps, last = re.findall(r"[^.\[\]]+", self.path)
        holder: Any = body
        for step in steps:
            key = self._key(holder, step)
            if isinstance(holder, dict) and holder.get(key) is None:
                if self.value is UNSET:
                    return
                holder[key] = {}
            holder = holder[key]
        key = self._key(holder, last)
        if self.value is not UNSET:
            holder[key] = loads(dumps(self.value))  # a copy, which later settings may edit
        elif isinstance(holder, list) or key in holder:
            del holder[key]

    def _key(self, holder: Any, step: str) -> Any:
        if isinstance(holder, dict) and f"[{step}]" not in self.path:
            return step
        if not isinstance(holder, list):
            raise SettingError(f"--set {self.path}: no object or list holds {step!r}")
        if not (_INDEX.fullmatch(step) and -len(holder) <= int(step) < len(holder)):
            raise SettingError(f"--set {self.path}: a list of {len(holder)} has no item {step!r}")
        return int(step)


class Changes(Struct, frozen=True):
    model: str | None = None
    settings: tuple[FieldChange, ...] = ()
    upstream: Upstream | None = None

    def apply(self, request: Request) -> Request:
        """Return the changed request. The body keeps its exact bytes unless a field changes."""
        settings = list(self.settings)
        if self.model is not None:
            segment = quote(self.model.removeprefix("models/"), safe="@:")
            url, in_path = _MODEL_IN_PATH.subn(lambda found: found[1] + segment, request.url)
            target = _MODEL_IN_PATH.sub(lambda found: found[1] + segment, request.target)
            request = replace(request, url=url, target=target)
            if not in_path or "model" in _fields(request.body):
                settings.insert(0, FieldChange("model", self.model))
        if settings:
            body = _fields(request.body)
            for setting in settings:
                setting.apply(body)
            request = replace(request, body=dumps(body).encode())
        return (
            replace(request, url=_rebase_url(request.url, self.upstream))
            if self.upstream
            else request
        )


def _fields(body: bytes) -> dict[str, Any]:
    try:
        if isinstance(fields := loads(body), dict):
            return fields
    except ValueError:
        pass
    raise SettingError("the request's body is not a JSON object, so it cannot be changed")


def _rebase_url(url: str, upstream: Upstream) -> str:
    """Return the URL that an SDK would use with this base URL. A bare host keeps the whole path."""
    parts = urlsplit(url)
    path = parts.path
    if upstream.path:
        path = found[0] if (found := _ENDPOINT.search(path)) else path
        if re.search(f"{_VERSION}$", upstream.path):
            path = re.sub(f"^{_VERSION}(?=/)", "", path)
    own = {pair.partition("=")[0] for pair in upstream.query.split("&")}
    query = "&".join(pair for pair in parts.query.split("&") if pair.partition("=")[0] not in own)
    return upstream.url(f"{path}?{query}" if query else path)
