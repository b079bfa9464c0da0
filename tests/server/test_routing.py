import pytest

from tapdeck import Proxy
from tapdeck.errors import SettingError
from tapdeck.server.environment import base_url_variables, bypass_variables, upstreams_in
from tapdeck.server.routing import Router
from tests.support.client import CHAT, send


@pytest.mark.parametrize(
    ("upstreams", "target", "url"),
    [
        ([], "/v1/responses", "https://api.openai.com/v1/responses"),
        ([], "/responses", "https://api.openai.com/v1/responses"),
        ([], "/anthropic/v1/messages", "https://api.anthropic.com/v1/messages"),
        ([], "/anthropic/messages", "https://api.anthropic.com/v1/messages"),
        (["anthropic=http://h"], "/anthropic/messages", "http://h/messages"),
        ([], "/gemini/v1/m?a=b", "https://generativelanguage.googleapis.com/v1/m?a=b"),
        (["gemini=http://h"], "/gemini/models/m", "http://h/v1beta/models/m"),
        (["gemini=http://h/v1alpha"], "/gemini/models/m", "http://h/v1alpha/models/m"),
        (["http://h/openai/v1/"], "/v1/x", "http://h/openai/v1/x"),
        (["http://h/base"], "/v1beta/x", "http://h/base/v1beta/x"),
        (["http://h"], "/v1/x", "http://h/v1/x"),
        (["http://h/"], "/api/chat", "http://h/api/chat"),
        (["http://h/d?api-version=1"], "/v1/x?y=2", "http://h/d/x?y=2&api-version=1"),
        (["local=http://h/v1"], "/local/x", "http://h/v1/x"),
        (["local=http://h"], "/local?x", "http://h?x"),
        (["http://g", "local=http://h"], "/local@else/x", "http://g/local@else/x"),
        (["mock"], "/anthropic/v1/messages", "mock://model/v1/messages"),
        (["mock", "gemini=http://h"], "/gemini/x", "http://h/x"),
    ],
)
def test_a_target_maps_to_its_upstreams_url(upstreams, target, url):
    assert Router(upstreams).url(target) == url


@pytest.mark.parametrize(
    "upstream",
    ["localhost:8000", "ftp://h", "http://", "http://h:port", "http://a b", "t=http://h", ""],
)
def test_a_bad_upstream_is_refused(upstream):
    with pytest.raises(SettingError):
        Router([upstream])


def test_a_bad_upstream_is_quoted_without_its_password():
    with pytest.raises(SettingError) as error:
        Router(["me:hunter2@host/v1?key=hunter3"])
    assert "hunter" not in str(error.value)


def test_a_path_or_a_header_names_the_tape(proxy, upstream, cli):
    send(proxy.url, f"/t/%E6%9D%B1%20a{CHAT}")
    send(proxy.url, "/t/b/anthropic/v1/messages")
    send(proxy.url, headers={"x-tapdeck-tape": "c"})
    assert proxy.calls == []
    assert [call["tape"] for call in cli.json("calls")] == ["東 a", "b", "c"]
    assert [request.target for request in upstream.requests] == [CHAT, "/v1/messages", CHAT]


@pytest.mark.parametrize("target", ["/t/last/v1/x", "/t//v1/x", "/t/a%1b/v1/x"])
def test_a_bad_tape_name_is_a_400(proxy, upstream, target):
    assert (send(proxy.url, target).status, upstream.requests) == (400, [])


def test_credentials_in_the_upstreams_url_are_used_unless_the_client_has_its_own(upstream):
    with Proxy(upstream.url.replace("//", "//me:pass@")) as proxy:
        send(proxy.url)
        send(proxy.url, headers={"Authorization": "Bearer own"})
    sent = [request.header("authorization") for request in upstream.requests]
    assert sent == ["Basic bWU6cGFzcw==", "Bearer own"]


@pytest.mark.parametrize(
    ("variable", "base", "suffix", "url"),
    [
        ("OPENAI_BASE_URL", "http://h/api/v1", "/responses", "http://h/api/v1/responses"),
        ("OPENAI_API_BASE", "http://h", "/responses", "http://h/responses"),
        ("ANTHROPIC_BASE_URL", "http://h/a", "/v1/messages", "http://h/a/v1/messages"),
        ("AZURE_OPENAI_ENDPOINT", "https://h/", "/openai/x", "https://h/openai/x"),
        ("OPENAI_WEBSOCKET_BASE_URL", "wss://h/v1", "/responses", "https://h/v1/responses"),
        ("OLLAMA_HOST", "0.0.0.0", "/api/chat", "http://127.0.0.1:11434/api/chat"),
    ],
)
def test_a_client_ends_up_where_its_own_variable_pointed(variable, base, suffix, url):
    router = Router(inherited=upstreams_in({variable: base}))
    assert base_url_variables("", router, {})["OPENAI_BASE_URL"] == "/v1"
    assert router.url(base_url_variables("", router, {})[variable] + suffix) == url


def test_a_variable_that_is_no_url_is_named():
    with pytest.raises(SettingError, match="OPENAI_BASE_URL"):
        upstreams_in({"OPENAI_BASE_URL": "http://[bad"})
    assert upstreams_in({"AZURE_ENDPOINT": "for-something-else"}) == []


def test_an_upstream_flag_wins_over_the_environment():
    router = Router(["mock"], upstreams_in({"OPENAI_BASE_URL": "http://h", "OLLAMA_HOST": "h"}))
    assert router.mock


def test_loopback_is_added_to_the_users_no_proxy():
    assert bypass_variables({"NO_PROXY": "a, b"})["no_proxy"] == "a,b,127.0.0.1,localhost"
