"""--offline. Each refused host is a server of the test's own, which must get nothing."""

import socket
import sys
from urllib.parse import urlsplit

import aiohttp
import pytest

from tapdeck import Proxy
from tests.support.client import chat, send
from tests.support.upstream import Upstream

AGENT = """
import os, sys, urllib.request
for url in [os.environ.get("OPENAI_BASE_URL", "") + "/chat/completions"] * MODEL + sys.argv[1:]:
    try:
        body = b'{"model":"m","messages":[{"role":"user","content":"Hi"}]}'
        urllib.request.urlopen(url, body).read()
    except OSError as error:
        print("swallowed", error)
"""


def agent(*urls, model=True):
    return "--", sys.executable, "-c", f"MODEL = {model}{AGENT}", *urls


@pytest.fixture
def outside():
    """A server on an address that --offline does not count as the agent's own machine."""
    try:
        upstream = Upstream(host="127.0.0.2")
    except OSError:
        pytest.skip("this system has only one loopback address")
    with upstream:
        yield upstream


@pytest.fixture
def tape(tmp_path):
    with Proxy("mock") as proxy:
        send(proxy.url)
    proxy.export(tmp_path / "a.tape")
    return tmp_path / "a.tape"


def assert_refused(got, upstream):
    assert (got.status, upstream.accepted) == (403, 0)
    assert f"refused a connection to {urlsplit(upstream.url).netloc}".encode() in got.body


def test_a_named_upstream_is_refused_even_on_loopback_and_the_mock_still_answers(upstream):
    with Proxy(["mock", f"local={upstream.url}"], offline=True) as proxy:
        assert send(proxy.url).status == 200
        assert_refused(send(proxy.url, "/local/chat/completions"), upstream)
    assert [turn.call.outcome for turn in proxy.calls] == ["ok", "refused"]


@pytest.mark.parametrize("going_live", [{"on_miss": "live"}, {"fork_at": 1}])
def test_a_replay_answers_but_does_not_go_live(upstream, tape, going_live):
    with Proxy(upstream.url, replay=tape, offline=True, **going_live) as proxy:
        assert send(proxy.url).status == 200
        assert_refused(send(proxy.url, body=chat("Something new")), upstream)


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/realtime"])
async def test_a_websocket_is_refused(upstream, path):
    async with Proxy(upstream.url, offline=True) as proxy, aiohttp.ClientSession() as session:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await session.ws_connect(proxy.url + path)
    assert upstream.accepted == 0


def test_the_proxy_variables_lead_to_a_refusal_that_names_only_the_host(
    outside, monkeypatch, caplog
):
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("WSS_PROXY", outside.url)
    with Proxy("mock", offline=True) as proxy:
        env, host = proxy.env, urlsplit(outside.url).netloc
        assert env["no_proxy"] == env["NO_PROXY"] == "127.0.0.1,localhost,::1"
        assert_refused(send(env["http_proxy"], f"http://me:hunter2@{host}/?key=hunter2"), outside)
        for name in ("HTTPS_PROXY", "ALL_PROXY", "WSS_PROXY"):
            assert_refused(send(env[name], host, b"", method="CONNECT"), outside)
    assert (caplog.text.count(host), "hunter2" in caplog.text) == (1, False)


def test_run_fails_on_a_swallowed_refusal_and_leaves_loopback_alone(cli, outside, upstream):
    urls = upstream.url, outside.url, outside.url.replace("http:", "https:")
    done = cli.process("run", "--offline", "--upstream", "mock", *agent(*urls), status=1)
    assert (done.stdout.count("swallowed"), outside.accepted, len(upstream.requests)) == (2, 0, 1)
    assert f"refused 2 connections, to 127.0.0.2:{outside.port}." in done.stderr


def test_a_drill_stops_at_a_refusal(cli, outside):
    done = cli.process("drill", "--offline", "--upstream", "mock", *agent(outside.url), status=1)
    assert f"refused 1 connection, to 127.0.0.2:{outside.port}" in done.stderr
    assert outside.accepted == 0


def test_a_drill_stops_if_its_first_run_left_a_providers_calls_off_the_tape(cli, upstream):
    vertex = (
        "import os, sys\n"
        "if url := os.environ.get('ANTHROPIC_VERTEX_BASE_URL'):\n"
        "    sys.argv.append(url + '/models/m:rawPredict')\n"
    )
    command = "--", sys.executable, "-c", f"{vertex}MODEL = 1{AGENT}"
    done = cli.process("drill", "--upstream", upstream.url, *command, status=1)
    assert "does not replay cleanly, at POST /anthropic-vertex/" in done.stderr


def test_traces_are_not_sent(cli, upstream):
    options = "--offline", "--upstream", "mock", "--otlp", upstream.url
    assert f"traces to 127.0.0.1:{upstream.port}" in cli("run", *options, *agent(), status=2).stderr


def test_interception_refuses_tunnels_plain_http_and_bytes_that_are_not_http(outside, upstream):
    pytest.importorskip("mitmproxy")
    host = urlsplit(outside.url).netloc
    with (
        Upstream(host="127.0.0.2") as named,
        Proxy(["mock", f"named={named.url}"], offline=True, intercept=True) as proxy,
    ):
        front = proxy.env["HTTP_PROXY"]
        assert_refused(send(front, host, b"", method="CONNECT"), outside)
        assert_refused(send(front, f"{outside.url}/x"), outside)
        assert_refused(send(front, f"{named.url}/x"), named)
        assert send(front, f"{upstream.url}/x").status == 200
        with socket.create_connection(("127.0.0.1", urlsplit(front).port), 20) as tunnel:
            tunnel.sendall(f"CONNECT 127.0.0.2:{named.port} HTTP/1.1\r\n\r\n".encode())
            assert b" 200 " in tunnel.recv(1000)
            tunnel.sendall(b"\0\1\2 not HTTP")
            assert tunnel.recv(1000) == b""
        assert (named.accepted, proxy._started.refusals.count) == (0, 4)
