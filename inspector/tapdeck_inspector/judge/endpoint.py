"""Works out where a judge's model is and which API it speaks, and writes the request."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec import Struct

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options.upstream import Upstream, split_name
from tapdeck.server.environment import upstreams_in
from tapdeck.sources import MOCK
from tapdeck.wire.http import Request
from tapdeck.wire.lenient import Object, dumps
from tapdeck.wire.providers import ANTHROPIC, OPENAI, Provider
from tapdeck_inspector.judge.prompts import INSTRUCTIONS
from tapdeck_inspector.outgoing import Outgoing
from tapdeck_inspector.resend.changes import Changes
from tapdeck_inspector.resend.plan import Planner, provider_at

_CHAT, _MESSAGES = "/chat/completions", "/messages"
_JSON = ("Content-Type", "application/json")
_ANSWER_TOKENS = 4096


class Endpoint(Struct, frozen=True):
    model: str
    provider: Provider
    """Whose API it speaks."""
    url: str

    def request(self, prompt: str) -> Request:
        """Return the request without its key."""
        if self.provider is OPENAI:
            return chat_request(self.url, self.model, prompt)
        body = {"model": self.model, "max_tokens": _ANSWER_TOKENS, "system": INSTRUCTIONS}
        body["messages"] = [{"role": "user", "content": prompt}]
        headers = _JSON, ("anthropic-version", "2023-06-01")
        return Request("POST", "/v1" + _MESSAGES, self.url, headers, dumps(body).encode())

    def with_key(self, request: Request, environ: Mapping[str, str]) -> Request:
        plan = Planner(Changes(), environ).add_key(Outgoing(request, (), None), self.provider)
        if plan.wanted and provider_at(self.url):
            raise TapdeckError(
                f"{plan.wanted} is not set, so there is no key for the judge at {plan.origin}. "
                "Set it, or give a local model's address with --judge-url."
            )
        return plan.request


def chat_request(url: str, model: str | None, prompt: str) -> Request:
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": prompt}]
    body: Object = {"model": model, "messages": messages}
    return Request("POST", "/v1" + _CHAT, url, (_JSON,), dumps(body).encode())


def find_endpoint(model: str, url: str | None, environ: Mapping[str, str]) -> Endpoint:
    is_claude = model.lower().startswith("claude")
    if url is None:
        given = dict(map(split_name, upstreams_in(environ)))
        provider = _by_variables(is_claude, given, environ)
        url = given.get(provider.route or "") or provider.base_url or ""
    else:
        provider = _by_url(is_claude, url)
    base = Upstream.parse(url)
    if base.origin == MOCK:
        raise SettingError("the mock model cannot be a judge: give --judge-url a real model's URL")
    ending = _CHAT if provider is OPENAI else _MESSAGES
    if base.path.endswith(ending):
        return Endpoint(model, provider, base.url(""))
    # OpenAI's SDKs take a base URL that has the version, and Anthropic's one that has not.
    has_version = base.path.endswith("/v1") or (provider is OPENAI and base.path)
    return Endpoint(model, provider, base.url(ending if has_version else "/v1" + ending))


def _by_variables(
    is_claude: bool, base_urls: Mapping[str, str], environ: Mapping[str, str]
) -> Provider:
    """Go by the model's name, unless that provider has no variable set and the other has a URL."""
    likely, other = (ANTHROPIC, OPENAI) if is_claude else (OPENAI, ANTHROPIC)
    is_set = likely.route in base_urls or any(map(environ.get, likely.keys))
    return other if other.route in base_urls and not is_set else likely


def _by_url(is_claude: bool, url: str) -> Provider:
    path = urlsplit(url.strip()).path.rstrip("/")
    if path.endswith(_CHAT):
        return OPENAI
    named = path.removesuffix("/v1").endswith((_MESSAGES, "/anthropic"))
    return (
        ANTHROPIC if named or provider_at(url) is ANTHROPIC or (is_claude and not path) else OPENAI
    )
