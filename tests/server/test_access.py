"""What the proxy refuses: foreign hosts, foreign pages, and bodies past the limit."""

import asyncio
import gzip
import json
from types import SimpleNamespace

import pytest
from aiohttp import web

from tapdeck import __version__
from tapdeck.options import Options
from tapdeck.server import control
from tapdeck.server.access import Access
from tapdeck.server.app import Server, control_token
from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings
from tapdeck.store.tapes import Label
from tests.support.client import CHAT, chat, send
from tests.support.upstream import JSON

FAULTS = "/_tapdeck/api/faults"
RULE = json.dumps({"rule": "drop"}).encode()


@pytest.mark.parametrize("target", [CHAT, FAULTS, "/_tapdeck/"])
def test_a_foreign_host_is_refused(proxy, upstream, target):
    got = send(proxy.url, target, headers={"Host": "rebound.example:4141"})
    assert (got.status, upstream.requests) == (403, [])
    assert "--allow-host 'rebound.example'" in got.json()["error"]


@pytest.mark.parametrize(
    ("host", "known"),
    [
        ("LOCALHOST:1", True),
        ("[::1]:1", True),
        ("127.0.0.2", True),
        ("tapdeck:4141", True),
        ("localhost.example", False),
        ("127.0.0.1.example", False),
    ],
)
def test_loopback_names_bare_addresses_and_allowed_names_are_known(host, known):
    assert Access(["Tapdeck"]).allows_host(host) is known


def test_a_browser_and_a_client_that_takes_it_for_https_proxy_are_shown_the_way(
    proxy, upstream, caplog
):
    got = send(proxy.url, "/", b"", {"Sec-Fetch-Mode": "navigate"}, "GET")
    assert got.header("location") == "/_tapdeck/"
    assert send(proxy.url, f"127.0.0.1:{upstream.port}", b"", method="CONNECT").status == 400
    assert ("--intercept" in caplog.text, upstream.requests) == (True, [])


def test_a_client_cannot_choose_its_destination(proxy, upstream):
    assert send(proxy.url, f"{upstream.url}/absolute").status == 400
    chosen = {"x-tapdeck-handover": "guess http://127.0.0.1:9", "X-Forwarded-Host": "127.0.0.1:9"}
    assert send(proxy.url, headers=chosen).status == 200
    assert [request.target for request in upstream.requests] == [CHAT]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (JSON, 201),
        ({**JSON, "Origin": "http://page.example"}, 403),
        ({**JSON, "Origin": "null"}, 403),
        ({**JSON, "Origin": "http://127.0.0.1:9"}, 403),
        ({**JSON, "Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({}, 415),
    ],
)
def test_the_control_api_refuses_what_a_foreign_page_could_send(proxy, headers, status):
    assert send(proxy.url, FAULTS, RULE, headers).status == status


@pytest.mark.parametrize("target", ["/_tapdeck/nothing", "/t/a/_tapdeck/api/health"])
def test_the_proxys_own_paths_never_go_upstream(proxy, upstream, target):
    assert (send(proxy.url, target).status, upstream.requests) == (404, [])


async def test_a_token_guards_everything_but_health(aiohttp_client):
    async def fine(request):
        return web.Response()

    app = web.Application()
    routes = [web.get(path, fine) for path in (FAULTS, "/_tapdeck/api/health")]
    app.add_routes(map(Access(token="s3cret").guard, routes))
    client = await aiohttp_client(app)
    sent = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer s3cret"}]
    assert [(await client.get(FAULTS, headers=one)).status for one in sent] == [401, 401, 200]
    assert (await client.get("/_tapdeck/api/health")).status == 200


async def test_health_says_when_the_writer_has_died(aiohttp_client):
    writer = SimpleNamespace(recording=True, lost=0, crash=None)
    app = web.Application()
    app.add_routes(control.routes(writer))
    client = await aiohttp_client(app)

    async def health():
        return await (await client.get("/_tapdeck/api/health")).json()

    well = {"status": "ok", "version": __version__, "recording": True, "lost": 0, "crash": None}
    assert await health() == well
    writer.recording, writer.crash = False, "KeyError"
    assert await health() == {**well, "status": "degraded", "recording": False, "crash": "KeyError"}


@pytest.mark.parametrize(("address", "needed"), [("127.0.0.1", False), ("0.0.0.0", True)])
def test_an_address_that_is_not_loopback_gets_a_token(address, needed):
    class Listener:
        def getsockname(self):
            return address, 1

    assert bool(control_token(Listener(), None)) is needed


@pytest.mark.parametrize(
    ("body", "status"),
    [(b'{"name":"step","data":{"k":1}}', 201), (b"{}", 400), (b'{"name":"a","tape":"last"}', 400)],
)
def test_a_mark_is_checked(proxy, body, status):
    assert send(proxy.url, "/_tapdeck/api/marks", body, JSON).status == status


@pytest.fixture
async def small(upstream, db):
    """Sends to a proxy whose limit is 1,000 bytes."""
    settings = Settings(
        db=db, label=Label("t"), router=Router([upstream.url]), options=Options(max_body="1000B")
    )
    async with Server(settings) as server:

        async def ask(**request):
            got = await asyncio.to_thread(send, server.url, **request)
            await server.relay.settle()
            server.writer.flush()
            return got

        yield ask


@pytest.mark.parametrize(
    "sent",
    [
        {"body": b"", "headers": {"Content-Length": str(10**12)}},
        {"body": gzip.compress(b" " * 100_000), "headers": {"Content-Encoding": "gzip"}},
        {"body": chat("x" * 1000)},
    ],
    ids=["declared", "bomb", "sent"],
)
async def test_a_request_past_the_limit_is_refused_and_recorded(small, upstream, cli, sent):
    got = await small(**sent)
    assert (got.status, upstream.requests) == (413, [])
    assert "--max-body" in got.json()["error"]["message"]
    assert cli.json("calls")[0]["outcome"] == "refused"


async def test_a_response_past_the_limit_is_refused_or_cut(small, upstream, cli):
    upstream.script = lambda peer: peer.reply(b"x" * 2000)
    assert (await small()).status == 413
    upstream.script = lambda peer: peer.stream([b"x" * 600] * 3)
    assert (await small()).ending == "closed"
    assert [call["outcome"] for call in cli.json("calls")] == ["refused", "refused"]


async def test_a_response_that_inflates_past_the_limit_is_relayed_and_kept_compressed(
    small, upstream, cli
):
    bomb = gzip.compress(b" " * 100_000)
    upstream.script = lambda peer: peer.reply(bomb, headers={"Content-Encoding": "gzip"})
    assert (await small()).body == bomb
    assert "decompresses to more" in cli.json("calls")[0]["error"]
    assert cli("show", 1, "--raw", "response").stdout_bytes == bomb
