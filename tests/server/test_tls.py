"""Upstreams over verified TLS, directly and through a company's proxy."""

import time
import urllib.request

import aiohttp
import pytest
import trustme

from tapdeck import Proxy, TapdeckError
from tapdeck.sources.outbound import TRUST_VARIABLES, Outbound
from tests.support.client import begin, finish, send
from tests.support.tunnel import tunnel
from tests.support.upstream import chat_body, chat_event


@pytest.fixture
def trusted(authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority.path)


def test_an_untrusted_certificate_is_refused_and_named(tls_upstream, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")  # so the system's roots are used
    with Proxy(tls_upstream.url) as proxy:
        got = send(proxy.url)
    assert (got.status, tls_upstream.requests) == (502, [])
    assert "SSL_CERT_FILE" in got.json()["error"]["message"]


def test_a_certificate_for_another_name_is_refused(tls_upstream, trusted):
    with Proxy(f"https://127.0.0.1:{tls_upstream.port}") as proxy:
        assert send(proxy.url).status == 502


def test_the_tail_of_a_large_event_survives_an_immediate_close(tls_upstream, trusted):
    event = chat_event("x" * 1_500_000, finish="stop")
    tls_upstream.script = lambda peer: (
        peer.stream([event], headers={"Connection": "close"}),
        peer.cut(),
    )
    with Proxy(tls_upstream.url) as proxy:
        for _ in range(10):
            got = send(proxy.url)
            assert (got.ending, got.body == event) == ("complete", True)


@pytest.mark.parametrize("size", [3_500_000, 4_000_000, 4_500_000, 5_000_000])
def test_nothing_is_lost_when_the_upstream_closes_while_a_slow_client_holds_it_back(
    tls_upstream, trusted, size
):
    tls_upstream.script = lambda peer: (peer.stream([b" " * size]), peer.cut())
    with Proxy(tls_upstream.url) as proxy:
        connection = begin(proxy.url, "/file")
        time.sleep(0.2)  # the slowness
        got = finish(connection)
    assert (got.ending, len(got.body)) == ("complete", size)


def test_https_proxy_is_honoured_with_its_credentials(tls_upstream, trusted, upstream, monkeypatch):
    upstream.script = tunnel
    monkeypatch.setenv("HTTPS_PROXY", upstream.url.replace("//", "//me:pass@"))
    with Proxy(tls_upstream.url) as proxy:
        assert send(proxy.url).body == chat_body()
    (connect,) = upstream.requests
    assert (connect.method, connect.target) == ("CONNECT", f"localhost:{tls_upstream.port}")
    assert connect.header("proxy-authorization") == "Basic bWU6cGFzcw=="
    assert tls_upstream.requests[0].header("proxy-authorization") is None


@pytest.mark.parametrize(
    ("entries", "host", "direct"),
    [
        ("a.example *.corp.example", "llm.corp.example", True),
        ("*.corp.example", "notcorp.example", False),
        ("10.0.0.0/8", "10.1.2.3:8000", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("::1", "[::1]:8000", True),
        ("localhost,*", "llm.example", True),
    ],
)
def test_no_proxy_is_read_as_the_common_clients_read_it(monkeypatch, entries, host, direct):
    monkeypatch.setenv("https_proxy", "http://proxy.example")
    monkeypatch.setenv("no_proxy", entries)
    assert (Outbound().proxy_for("https", host) is None) is direct


def test_no_proxy_is_honoured(tls_upstream, trusted, upstream, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", upstream.url)
    monkeypatch.setenv("NO_PROXY", "localhost")
    with Proxy(tls_upstream.url) as proxy:
        assert (send(proxy.url).status, upstream.requests) == (200, [])


def test_a_proxy_that_refuses_is_named_without_its_password(tls_upstream, upstream, monkeypatch):
    upstream.script = lambda peer: peer.reply(b"", 407)
    monkeypatch.setenv("HTTPS_PROXY", upstream.url.replace("//", "//me:hunter2@"))
    with Proxy(tls_upstream.url) as proxy:
        body = send(proxy.url).body
    assert b"HTTPS_PROXY answered 407" in body
    assert b"hunter2" not in body


@pytest.mark.parametrize("variable", TRUST_VARIABLES)
def test_each_variable_that_names_a_ca_is_trusted(tls_upstream, authority, monkeypatch, variable):
    monkeypatch.setenv(variable, authority.path)
    with Proxy(tls_upstream.url) as proxy:
        assert send(proxy.url).status == 200


def test_an_extra_ca_adds_to_the_roots_and_a_missing_one_is_only_warned_of(
    tls_upstream, trusted, monkeypatch, tmp_path, caplog
):
    trustme.CA().cert_pem.write_to_path(tmp_path / "extra.pem")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "extra.pem"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "missing.pem"))
    with Proxy(tls_upstream.url) as proxy:
        assert send(proxy.url).status == 200
    assert "REQUESTS_CA_BUNDLE is ignored" in caplog.text


async def test_all_proxy_carries_http_and_websockets(tls_upstream, trusted, upstream, monkeypatch):
    upstream.script = tunnel
    tls_upstream.script = lambda peer: peer.reply(b"", 418, {"Connection": "close"})
    monkeypatch.setenv("ALL_PROXY", upstream.url)
    async with Proxy(tls_upstream.url) as proxy, aiohttp.ClientSession() as session:
        assert send(proxy.url).status == 418
        with pytest.raises(aiohttp.WSServerHandshakeError, match="418"):
            await session.ws_connect(f"{proxy.url}/v1/realtime")
    assert [request.method for request in upstream.requests] == ["CONNECT", "CONNECT"]


@pytest.mark.parametrize(
    ("scheme", "says"), [("socks5h", "is a SOCKS proxy"), ("ftp", "is not an HTTP proxy")]
)
def test_a_proxy_of_another_kind_is_refused_by_name(
    tls_upstream, upstream, monkeypatch, scheme, says
):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:hunter2@127.0.0.1:{upstream.port}")
    with Proxy(tls_upstream.url) as proxy:
        message = send(proxy.url).json()["error"]["message"]
    assert (f"ALL_PROXY {says}" in message, "hunter2" in message) == (True, False)
    assert (upstream.accepted, tls_upstream.accepted) == (0, 0)
    with pytest.raises(TapdeckError, match=says), Proxy(tls_upstream.url, intercept=True):
        pass


def test_the_systems_proxy_is_used_and_is_kept_for_the_agent(upstream, monkeypatch):
    monkeypatch.setattr(urllib.request, "getproxies", lambda: {"https": upstream.url})
    monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: host == "intranet")
    hosts = ("provider", "intranet", "localhost:8443")
    assert [Outbound().proxy_for("https", host) for host in hosts] == [upstream.url, None, None]
    with Proxy("mock") as proxy:
        assert proxy._started.agent_variables({})["HTTPS_PROXY"] == upstream.url
