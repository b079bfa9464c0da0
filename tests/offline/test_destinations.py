"""Where each provider's calls go, and that what is said at the start agrees with it."""

import sys

import pytest

from tapdeck import Proxy
from tapdeck.options import Options
from tapdeck.server.environment import base_url_variables, upstreams_in
from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings
from tapdeck.wire.providers import BY_ROUTE, OLLAMA
from tapdeck_inspector.session import summary_lines
from tapdeck_inspector.views.routes import route_line, route_warnings
from tests.support.client import CHAT, send
from tests.support.upstream import Upstream

VARIABLES = [name for provider in BY_ROUTE.values() for name in provider.base_url_variables]


@pytest.mark.parametrize("variable", VARIABLES)
def test_every_base_url_variable_leads_to_its_own_url_or_to_the_mock(variable):
    inherited = upstreams_in({variable: "https://gateway/base"})
    for named, url in (([], "https://gateway/base/v1/x"), (["mock"], "mock://model/v1/x")):
        router = Router(named, inherited)
        given = base_url_variables("", router, {})[variable]
        assert router.url(f"{given}/v1/x").replace("/v1/v1", "/v1") == url


def test_the_mock_sets_variables_unasked_except_where_an_sdk_would_object():
    variables = base_url_variables("", Router(["mock"]), {})
    assert {"OLLAMA_HOST", "ANTHROPIC_VERTEX_BASE_URL", "GOOGLE_VERTEX_BASE_URL"} <= set(variables)
    assert not {"AZURE_OPENAI_ENDPOINT", "ANTHROPIC_FOUNDRY_BASE_URL"} & set(variables)


@pytest.fixture
def tape(tmp_path):
    with Proxy("mock", tape="t") as proxy:
        send(proxy.url)
    proxy.export(tmp_path / "t.tape")
    return tmp_path / "t.tape"


def test_a_replay_takes_the_calls_of_every_paid_provider_that_the_mock_would(tape):
    with Proxy("mock") as mock, Proxy(replay=tape) as replay:
        assert set(mock.env) - set(replay.env) == set(OLLAMA.base_url_variables)
        send(replay.url, "/anthropic-vertex/models/m:rawPredict")
        assert len(replay.misses) == 1
    assert "only if ANTHROPIC_VERTEX_BASE_URL is set" in "".join(summary_lines(replay._started))
    with Proxy(replay=tape, on_miss="live") as may_go_live:
        assert "ANTHROPIC_VERTEX_BASE_URL" not in may_go_live.env


@pytest.mark.parametrize("variable", ["AZURE_OPENAI_ENDPOINT", "ANTHROPIC_API_URL"])
def test_a_url_that_was_set_is_replaced_even_if_it_was_not_inherited(monkeypatch, tape, variable):
    monkeypatch.setenv(variable, "https://gateway")
    for options in ({"upstream": "mock"}, {"replay": tape}):
        with Proxy(**options) as proxy:
            assert proxy.env[variable].startswith(proxy.url)


def test_when_a_providers_variables_disagree_both_are_intercepted_or_a_warning_says_which_won():
    inherited = upstreams_in({"OPENAI_BASE_URL": "https://a/v1", "OPENAI_API_BASE": "https://b/v1"})
    assert set(Router(["mock"], inherited).origins) == {"https://a", "https://b"}
    [warning] = route_warnings(Settings.load(Options(), inherited))
    assert "all openai calls go to https://a/v1" in warning
    assert route_warnings(Settings.load(Options("mock"), inherited)) == []


@pytest.mark.parametrize(
    ("named", "origin", "target", "mocked"),
    [
        (["mock", "weather=https://w"], "https://api.anthropic.com", "/v1/messages", True),
        (["mock", "weather=https://w"], "https://W:443", "/today", False),
        (["mock", "anthropic=https://w"], "https://api.anthropic.com", "/v1/messages", True),
        (["mock", "anthropic=https://gateway/a"], "https://gateway", "/a/v1/messages", False),
        (["mock", "anthropic=https://gateway/a"], "https://gateway", "/abc/responses", True),
        (["anthropic=mock"], "https://api.anthropic.com", "/v1/messages", True),
        (["anthropic=mock"], "https://api.openai.com", "/v1/responses", False),
        (["gemini=mock"], "https://gateway", "/g/v1beta/models", True),
        (["vertex=mock"], "https://aiplatform.eu.rep.googleapis.com", "/v1/x", True),
    ],
)
def test_an_intercepted_request_gets_the_mock_unless_its_url_is_named(
    named, origin, target, mocked
):
    assert Router(named, ["gemini=https://gateway/g"]).is_mocked(origin, target) is mocked


def test_a_gateway_from_the_environment_is_intercepted_for_the_mock(cli, upstream):
    pytest.importorskip("mitmproxy")
    code = f"import urllib.request as u; u.urlopen('{upstream.url}/v1/models')"
    with Upstream() as other:
        named = "--upstream", "mock", "--upstream", f"weather={other.url}"
        command = "run", "--intercept", *named, "--", sys.executable, "-c", code
        done = cli.process(*command, env={"OPENAI_BASE_URL": f"{upstream.url}/v1"})
    assert (upstream.requests, [call["source"] for call in cli.json("calls")]) == ([], ["mock"])
    assert f"other intercepted hosts → mock; weather → {other.url}\n" in done.stderr


def said(*upstream, **options):
    settings = Settings.load(Options(upstream, **options))
    return [route_line(settings), *route_warnings(settings)]


@pytest.mark.parametrize(
    ("upstream", "options", "line"),
    [
        ([], {}, "openai, anthropic, gemini, cohere → the provider"),
        (["mock"], {}, "model calls → mock"),
        (
            ["mock", "gemini=http://me:pw@h"],
            {},
            "openai, anthropic, cohere → mock; gemini → http://REDACTED@h",
        ),
        (
            ["mock", "gemini=http://h"],
            {"offline": True},
            "openai, anthropic, cohere → mock; gemini → refused; other connections are refused",
        ),
    ],
)
def test_one_line_says_where_calls_go(upstream, options, line):
    assert said(*upstream, **options) == [line]


def test_a_replay_says_whether_calls_can_go_live(tape):
    assert said("openai=http://h", replay=tape) == ["model calls → tape t.tape"]
    assert "go live: openai → http://h" in said("http://h", replay=tape, on_miss="live")[0]


@pytest.mark.parametrize(
    ("upstream", "intercept", "advice"),
    [
        ("openai=http://h", False, "write --upstream URL"),
        ("antropic=http://h", False, "write --upstream anthropic=URL"),
        ("groq=http://h", False, "$TAPDECK_URL/groq"),
        ("anthropic=http://h", True, "set ANTHROPIC_BASE_URL"),
    ],
)
def test_an_upstream_that_will_not_get_its_calls_is_warned_of(upstream, intercept, advice):
    line, warning = said(upstream, intercept=intercept)
    assert "openai, anthropic, gemini" in line
    assert advice in warning


@pytest.mark.parametrize(
    ("target", "status"),
    [
        ("/anthropic/messages", 200),
        ("/anthropic/v1/v1/messages", 404),
        ("/anthropic/anthropic/v1/messages", 404),
        ("/gemini/v1beta/openai/chat/completions", 200),
        ("/gemini/chat/completions", 404),
        (f"/any/prefix{CHAT}", 200),
    ],
)
def test_the_mock_refuses_a_path_that_the_provider_would(target, status):
    with Proxy("mock") as proxy:
        assert send(proxy.url, target).status == status


def test_on_the_default_route_a_doubled_version_is_only_warned_of(caplog):
    with Proxy("mock") as proxy:
        assert send(proxy.url, "/v1/v7/messages").status == 200
    assert "/v1/v7/messages, which has its version twice" in caplog.text
