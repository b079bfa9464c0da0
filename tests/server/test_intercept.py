"""HTTPS_PROXY mode, against TLS upstreams on loopback that have a CA of their own."""

import hashlib
import hmac
import http.client
import inspect
import json
import re
import socket
import ssl
import stat
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import pytest
import trustme
from aiohttp import web

from tapdeck.server.intercept import hosts
from tapdeck.wire.providers import PROVIDERS
from tests.support.cli import Cli, eventually
from tests.support.client import CHAT, chat, finish, leave_after
from tests.support.tunnel import tunnel
from tests.support.upstream import Upstream, chat_body, chat_event, chat_stream

pytest.importorskip("mitmproxy", reason="the extra `mitm` is not installed")

HOSTS = hosts.Hosts(["mine"], ["http://127.0.0.1:11434"], own_port=4141)


class Intercepting:
    """`tapdeck serve --intercept`, and a client that is set up as its banner says."""

    def __init__(self, cli, folder, trusted, *args, fresh=False, **env):
        self.cli, self.db = cli, folder / "intercept.db"
        env |= {"TAPDECK_CA_DIR": str(folder / "ca"), "SSL_CERT_FILE": trusted}
        options = (
            "--intercept-host",
            "localhost",
            "--upstream",
            "https://localhost:9",
            "--db",
            self.db,
        )
        self.process = cli.serve(*options, *args, env=env, fresh=fresh)
        self.env = {}
        while "NODE_USE_ENV_PROXY" not in self.env:
            self.env.update(re.findall(r"export (\w+)=(.*)", self.process.stdout.readline()))
        self.address = urlsplit(self.env["HTTPS_PROXY"]).netloc
        self.context = ssl.create_default_context(cafile=self.env["SSL_CERT_FILE"])

    def begin(self, upstream, target=CHAT, body=None, headers=None, host="localhost"):
        connection = http.client.HTTPSConnection(self.address, context=self.context, timeout=20)
        connection.set_tunnel(host, upstream.port)
        connection.request(
            "POST", target, chat(stream=True) if body is None else body, headers or {}
        )
        return connection

    def send(self, *args, **options):
        return finish(self.begin(*args, **options))

    def calls(self, tape):
        def ended():
            calls = [c for c in self.cli.json("calls", "--db", self.db) if c["tape"] == tape]
            return calls if all(call["outcome"] != "in_flight" for call in calls) else None

        return eventually(ended)


@pytest.fixture(scope="module")
def intercepting(tmp_path_factory, authority):
    with Cli() as cli:
        yield Intercepting(cli, tmp_path_factory.mktemp("intercept"), authority.path, fresh=True)


def test_a_stream_passes_at_once_and_is_recorded(intercepting, tls_upstream):
    seen, (first, *rest) = threading.Event(), chat_stream("Hel", "lo")
    tls_upstream.script = lambda peer: (
        peer.head(),
        peer.chunk(first),
        seen.wait(20),
        peer.chunk(*rest),
        peer.end(),
    )
    connection = intercepting.begin(tls_upstream, headers={"x-tapdeck-tape": "stream"})
    with connection.getresponse() as response:
        assert response.read(len(first)) == first
        seen.set()
        assert response.read() == b"".join(rest)
    connection.close()
    assert [(call["dialect"], call["outcome"]) for call in intercepting.calls("stream")] == [
        ("openai-chat", "ok")
    ]


def test_a_signature_over_host_target_headers_and_body_still_holds(intercepting, tls_upstream):
    def signature(target, headers, body):
        signed = json.dumps(
            [target, sorted(pair for pair in headers if pair[0] != "Authorization")]
        )
        return (
            "AWS4-HMAC-SHA256 Signature="
            + hmac.new(b"k", signed.encode() + body, hashlib.sha256).hexdigest()
        )

    def verify(peer):
        got = peer.request
        peer.reply(
            b"{}",
            200
            if got.header("authorization") == signature(got.target, got.headers, got.body)
            else 403,
        )

    tls_upstream.script = verify
    target, body = "/anthropic/t/model/arn%3Aaws%2Fm/invoke?b=%7E&a=1", b'{ "a": 1.0 }'
    headers = {
        "Host": f"LocalHost:{tls_upstream.port}",
        "X-Amz-Date": "20260101T000000Z",
        "Accept-Encoding": "identity",
        "Content-Length": str(len(body)),
    }
    headers["Authorization"] = signature(target, headers.items(), body)
    assert intercepting.send(tls_upstream, target, body, headers).status == 200


@pytest.mark.parametrize(("at", "status", "events"), [("text", 200, 1), ("start", None, 0)])
def test_a_drop_reaches_the_client_as_a_cut(intercepting, tls_upstream, at, status, events):
    chunks = chat_stream("Hel", "lo")
    tls_upstream.script = lambda peer: peer.stream(chunks)
    got = intercepting.send(tls_upstream, headers={"x-tapdeck-fault": f"drop:at={at}"})
    assert (got.status, got.body, got.ending != "complete") == (
        status,
        b"".join(chunks[:events]),
        True,
    )


def test_a_stall_lasts_until_the_client_leaves(intercepting, tls_upstream):
    chunks = chat_stream("Hel", "lo")
    tls_upstream.script = lambda peer: peer.stream(chunks)
    headers = {"x-tapdeck-fault": "stall", "x-tapdeck-tape": "stall"}
    leave_after(intercepting.begin(tls_upstream, headers=headers), chunks[:1])
    assert [(call["outcome"], call["faults"]) for call in intercepting.calls("stall")] == [
        ("client_dropped", ["stall"])
    ]


def test_the_tail_of_a_large_event_survives_an_immediate_close(intercepting, tls_upstream):
    event = chat_event("x" * 1_500_000, finish="stop")
    tls_upstream.script = lambda peer: (
        peer.stream([event], headers={"Connection": "close"}),
        peer.cut(),
    )
    for _ in range(10):
        got = intercepting.send(tls_upstream)
        assert (got.ending, got.body == event) == ("complete", True)


def other_ca(name):
    ca, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert(name).configure_cert(context)
    return ca, context


def test_an_upstream_whose_certificate_is_not_trusted_gets_nothing(intercepting):
    with Upstream(other_ca("localhost")[1]) as impostor:
        got = intercepting.send(impostor)
    assert (got.status, impostor.requests) == (502, [])
    assert "certificate" in got.json()["error"]["message"]


def tunnelled(intercepting):
    """Whether a host that is not intercepted shows the client its own certificate."""
    ca, context = other_ca("127.0.0.1")
    ca.configure_trust(intercepting.context)
    with Upstream(context) as other:
        connection = intercepting.begin(
            other, headers={"x-tapdeck-fault": "drop"}, host="127.0.0.1"
        )
        issuer = connection.sock.getpeercert()["issuer"]
        return finish(connection).body == chat_body() and "trustme" in str(issuer)


def test_other_hosts_are_tunnelled_untouched(intercepting):
    assert tunnelled(intercepting)


def test_a_client_cannot_name_its_destination(intercepting, tls_upstream, upstream):
    got = intercepting.send(tls_upstream, headers={"x-tapdeck-handover": f"guess {upstream.url}"})
    assert (got.status, len(tls_upstream.requests), upstream.requests) == (200, 1, [])


async def test_a_websocket_is_intercepted_too(intercepting, aiohttp_server, authority):
    async def echo(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_str(await socket.receive_str())
        return socket

    app = web.Application()
    app.router.add_get("/live", echo)
    server = await aiohttp_server(app, ssl=authority.context)
    route = {"proxy": intercepting.env["HTTPS_PROXY"], "ssl": intercepting.context}
    async with aiohttp.ClientSession(headers={"x-tapdeck-tape": "socket"}) as session:
        socket = await session.ws_connect(f"wss://localhost:{server.port}/live", **route)
        await socket.send_str("hello")
        assert [message.data async for message in socket] == ["hello"]
    assert intercepting.calls("socket")[0]["status"] == 101


def test_the_key_is_owner_only_and_the_bundle_keeps_the_users_roots(intercepting, authority, cli):
    folder = intercepting.db.parent / "ca"
    certificate = Path(cli("ca", env={"TAPDECK_CA_DIR": str(folder)}).stdout.strip())
    assert stat.S_IMODE((folder / "mitmproxy-ca.pem").stat().st_mode) == 0o600
    bundle = Path(intercepting.env["SSL_CERT_FILE"]).read_text()
    assert certificate.read_text() in bundle
    assert Path(authority.path).read_text() in bundle
    assert "PRIVATE" not in bundle


def test_a_companys_proxy_carries_both_kinds_of_traffic_and_the_front_end_dies_with_the_proxy(
    cli, tmp_path, authority, upstream, tls_upstream
):
    upstream.script = tunnel
    behind = Intercepting(cli, tmp_path, authority.path, ALL_PROXY=upstream.url)
    assert (behind.send(tls_upstream).body, tunnelled(behind)) == (chat_body(), True)
    assert [request.target.partition(":")[0] for request in upstream.requests] == [
        "localhost",
        "127.0.0.1",
    ]
    behind.process.kill()

    def refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(behind.address.partition(":")[2])))

    eventually(refused)


def test_no_proxy_and_plain_http_work_behind_a_companys_proxy(
    cli, tmp_path, authority, upstream, tls_upstream
):
    with Upstream() as company, Upstream() as tool:
        login = company.url.replace("://", "://me:secret@")
        env = {"https_proxy": login, "http_proxy": login, "no_proxy": "localhost,127.0.0.1"}
        gateway = f"--upstream=gateway={upstream.url}"
        behind = Intercepting(cli, tmp_path, authority.path, gateway, **env)
        assert behind.env["NO_PROXY"] == "''"
        assert (behind.send(tls_upstream).body, tunnelled(behind)) == (chat_body(), True)
        for url in (upstream.url, tool.url, "http://far.example"):
            connection = http.client.HTTPConnection(behind.address, timeout=20)
            connection.request("POST", url + CHAT, chat())
            assert finish(connection).status == 200
    assert [request.target for request in company.requests] == [f"http://far.example{CHAT}"]
    assert [request.target for request in (*upstream.requests, *tool.requests)] == [CHAT, CHAT]
    assert "proxy-authorization" not in str(tool.requests[0].headers).lower()


AGENT = """
import os, sys, urllib.request
assert "OPENAI_BASE_URL" not in os.environ
print(urllib.request.urlopen(sys.argv[1], b'{"model":"m","messages":[]}').read().decode())
"""


def test_run_intercepts_a_fixed_url_and_replays_it(cli, authority, tls_upstream, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")  # so the replay's bundle is made from the usual roots
    command = (
        "--upstream",
        tls_upstream.url,
        "--",
        sys.executable,
        "-c",
        AGENT,
        tls_upstream.url + CHAT,
    )
    live = cli.process(
        "run",
        "--intercept",
        *command,
        env={"SSL_CERT_FILE": authority.path, "NO_PROXY": "localhost"},
    )
    replayed = cli.process("run", "--intercept", "--replay", "last", *command)
    assert live.stdout == replayed.stdout == chat_body().decode() + "\n"
    assert [call["source"] for call in cli.json("calls")] == ["upstream", "replay"]
    assert len(tls_upstream.requests) == 1


def test_without_the_extra_the_error_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mitmproxy", None)
    assert "[mitm" in cli("ca", status=1).stderr


@pytest.mark.parametrize(
    ("host", "known"),
    [
        ("api.openai.com:443", True),
        ("mine.openai.azure.com:8443", True),
        ("bedrock-runtime.us-east-1.amazonaws.com:443", True),
        ("aiplatform.eu.rep.googleapis.com:443", True),
        ("bedrock-mantle.us-east-1.api.aws:443", True),
        ("s3.us-east-1.amazonaws.com:443", False),
        ("mine:1", True),
        ("mine:4141", False),
        ("127.0.0.1:11434", True),
        ("127.0.0.1:5432", False),
        ("api.openai.com.example:443", False),
    ],
)
def test_hosts_match_whole_and_an_upstream_only_on_its_own_port(host, known):
    assert bool(re.search(HOSTS.pattern, host)) is known


def test_no_proxy_entries_that_would_hide_a_host_are_told_from_the_others():
    hiding = [
        "*",
        ".googleapis.com",
        "*.azure.com",
        "mine.openai.azure.com",
        "127.0.0.0/8",
        "mine:80",
    ]
    assert list(filter(HOSTS.hidden_by, [*hiding, ".corp.example", "10.0.0.0/8"])) == hiding


def test_every_providers_host_is_intercepted():
    globs = [host for one in PROVIDERS for host in (*one.hosts, *one.login_hosts)]
    names = [glob.replace("*", "mine").replace("?", "x") for glob in globs]
    assert [name for name in names if not re.search(HOSTS.pattern, f"{name}:443")] == []


def test_mitmproxy_still_has_the_timeout_that_the_front_end_raises():
    """Setting a module's global would go on working, to no effect, if it were renamed."""
    from mitmproxy.options import Options
    from mitmproxy.proxy import server

    assert "tcp_timeout" in Options() or "TCP_TIMEOUT" in inspect.getsource(
        server.ConnectionHandler
    )
