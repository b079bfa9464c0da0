"""Decides whether a recorded request may be sent to its URL, and with which key."""

from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options.upstream import Upstream, split_name
from tapdeck.records import Call, Recording
from tapdeck.server.environment import upstreams_in
from tapdeck.sources import MOCK, describe
from tapdeck.wire import providers
from tapdeck.wire.http import TOOL_HEADER, Request
from tapdeck.wire.providers import Provider
from tapdeck_inspector.outgoing import (
    Outgoing,
    default_provider,
    key_prefix,
    outgoing,
    with_parameter,
)
from tapdeck_inspector.resend.changes import Changes
from tapdeck_inspector.summaries import MODEL_KINDS


class Plan(Struct, frozen=True):
    request: Request
    """The request to send, with its key in place."""
    variable: str | None = None
    """The environment variable that the key came from."""
    wanted: str | None = None
    """The variable that should have held the key, if it is not set."""

    @property
    def origin(self) -> str:
        return _origin(self.request.url)


class Planner(Struct, frozen=True):
    changes: Changes
    environ: Mapping[str, str]
    key_env: str | None = None
    from_file: bool = False
    """True if the tape came from a file. A file can name any URL, so it is not trusted."""

    def plan(self, call: Call, recording: Recording) -> Plan:
        sent, changes = outgoing(recording.request), self.changes
        own = not (self.from_file or describe(recording.source).imported)
        if tool := recording.callee.tool:
            return self._plan_for_tool(call, sent, tool.server, own)
        if changes.upstream is None and recording.request.url.startswith(MOCK):
            changes = replace(changes, upstream=Upstream.parse("mock"))
        request = changes.apply(sent.request)
        if request.url.startswith(MOCK):
            return Plan(request)
        default = default_provider(recording)
        known, configured = provider_at(request.url), self._configured(request.url, default)
        if not own and changes.upstream is None:
            trusted = bool(configured or (known and not known.rented))
            _check_call_from_file(call, request.url, trusted)
        moved = _origin(request.url) != _origin(sent.request.url)
        if own and not (sent.had_key or moved or known or self.key_env):
            return Plan(request)
        if known and known != provider_at(sent.request.url):
            sent = Outgoing(request, (), None)
        plan = self.add_key(replace(sent, request=request), default)
        if plan.wanted and (known or self.key_env):
            raise TapdeckError(
                f"{plan.wanted} is not set, so there is no key for {plan.origin}. "
                "Set it, or name another variable with --key-env."
            )
        return plan

    def add_key(self, sent: Outgoing, default: Provider) -> Plan:
        """Add the key of whoever owns the request's host. If that is unknown, add `default`'s."""
        request = sent.request
        known = provider_at(request.url)
        # Another provider's key never goes to a host whose owner is known.
        owners = ([known] if known else []) + self._configured(request.url, default) or [default]
        names = [self.key_env] if self.key_env else [name for one in owners for name in one.keys]
        variable = next((name for name in names if self.environ.get(name, "").strip()), None)
        if variable is None:
            return Plan(request, wanted=names[0])
        if not sent.had_key:
            header = "Authorization" if variable.endswith("_AUTH_TOKEN") else owners[0].header
            sent = Outgoing(request, (header,), None)
        return Plan(_with_key(request, sent, self._key(variable)), variable)

    def _plan_for_tool(self, call: Call, sent: Outgoing, server: str, own: bool) -> Plan:
        """A tool never gets a provider's key, but only one that the user names."""
        if self.changes.model:
            raise SettingError(
                f"call {call.id} is to a tool, which has no model: leave --model out"
            )
        request = self.changes.apply(sent.request)
        if not own and self.changes.upstream is None:
            _check_call_from_file(call, request.url, trusted=False)
        if self.key_env is None and sent.had_key:
            raise SettingError(
                f"call {call.id} was sent to its tool with a key, which the tape does not keep. "
                "Name the variable that holds it with --key-env."
            )
        request = replace(request, headers=(*request.headers, (TOOL_HEADER, server)))
        if self.key_env is None:
            return Plan(request)
        if not self.environ.get(self.key_env, "").strip():
            raise SettingError(f"{self.key_env} is not set: set it, or name another variable")
        places = sent if sent.had_key else Outgoing(request, ("Authorization",), None)
        return Plan(_with_key(request, places, self._key(self.key_env)), self.key_env)

    def _configured(self, url: str, first: Provider) -> list[Provider]:
        """Return the providers whose base-URL variables name this host, with `first` in front."""
        origin, upstreams = _origin(url), map(split_name, upstreams_in(self.environ))
        found = [providers.BY_ROUTE[name] for name, base in upstreams if _origin(base) == origin]
        return sorted(found, key=lambda one: one != first)

    def _key(self, variable: str) -> str:
        key = self.environ[variable].strip()
        if not (key.isascii() and key.isprintable()):
            raise SettingError(f"{variable} holds a character that cannot be part of a key")
        return key


def _check_call_from_file(call: Call, url: str, trusted: bool) -> None:
    to_model = call.kind in MODEL_KINDS
    if not (trusted and to_model):
        why = f"would go to {_origin(url)}" if to_model else "is not a call to a model"
        raise TapdeckError(
            f"call {call.id} came from a file and {why}, so nothing was sent. "
            "To send it with your key, name the host with --upstream URL."
        )


def provider_at(url: str) -> Provider | None:
    """Return the provider that owns this URL. Only HTTPS on the default port counts."""
    scheme, _, host = _origin(url).partition("://")
    return providers.at_host(host) if scheme == "https" else None


def _origin(url: str) -> str:
    parts = urlsplit(url)
    default_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower().removesuffix(default_port)}"


def _with_key(request: Request, places: Outgoing, key: str) -> Request:
    headers = (*request.headers, *((name, key_prefix(name) + key) for name in places.key_headers))
    url = request.url
    if places.key_parameter:
        url = with_parameter(url, places.key_parameter) + quote(key, safe="")
    return replace(request, url=url, headers=headers)
