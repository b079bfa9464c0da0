"""HTTP tools, and MCP over HTTP on the wire."""

import json
import ssl
import uuid
from urllib.parse import urlsplit
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

import httpx
import pytest

from tapdeck import Proxy, TapdeckError
from tapdeck.server.problems import find_problems
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck_inspector.outgoing import outgoing
from tests.support.client import chat, send


def test_a_variable_gets_a_port_of_its_own_with_its_path_and_query(upstream, db, monkeypatch):
    key = "k3y0fTheShop12345"
    monkeypatch.setenv("SHOP_URL", f"{upstream.url}/api/?key={key}")
    upstream.script = lambda peer: peer.reply(f'{{"error": "bad key {key}"}}'.encode(), 403)
    with Proxy("mock", db=db, tools="SHOP_URL") as proxy:
        url = proxy.env["SHOP_URL"]
        assert url.endswith(f"/api/?key={key}") and not url.startswith((proxy.url, upstream.url))
        said = send(url, f"/v1/chat/completions?key={key}").body.decode()
        send(proxy.url, body=chat(said))
        tool, model = proxy.calls
    (arrived,) = upstream.requests
    assert arrived.target == f"/v1/chat/completions?key={key}"
    assert not [name for name, _ in arrived.headers if "tapdeck" in name.lower()]
    assert (tool.call.kind, tool.call.tool, tool.call.cost_usd) == ("tool", "SHOP_URL", 0)
    assert model.call.kind == "model"
    assert key.encode() not in b"".join(path.read_bytes() for path in db.parent.iterdir())


def test_a_tools_metadata_is_compared_and_its_miss_is_no_providers_error(upstream, db):
    with Proxy("mock", db=db, tape="t", tools=f"pay={upstream.url}") as proxy:
        send(proxy.url, "/pay/refunds", b'{"metadata": {"order": 1}}')
    with Proxy(db=db, replay="t") as proxy:
        got = send(proxy.url, "/pay/refunds", b'{"metadata": {"order": 2}}')
        assert got.status == 404 and "differs in metadata.order" in got.json()["error"]
        assert send(proxy.url, "/pay/refunds", b'{"metadata": {"order": 1}}').status == 200
    with Proxy(db=db, replay="t", live_tools="pay") as proxy:
        assert "--tool pay=URL" in send(proxy.url, "/pay/refunds").json()["error"]
    assert len(upstream.requests) == 1


def test_an_id_from_a_tool_may_change_only_if_the_tool_really_runs(upstream, db):
    upstream.script = lambda peer: peer.reply(str(uuid.uuid4()).encode())

    def misses(tamper=False, **options):
        with Proxy("mock", db=db, tools=f"desk={upstream.url}", **options) as proxy:
            ticket = send(proxy.url, "/desk/open", b"").body.decode()
            send(proxy.url, body=chat(f"Close {uuid.uuid4() if tamper else ticket}"))
            return len(proxy.misses)

    assert misses(tape="t") == misses(replay="t") == misses(replay="t", live_tools="desk") == 0
    assert misses(replay="t", tamper=True) == 1


def test_tools_alone_do_not_pass_for_a_replay_of_the_model(upstream, db):
    with Proxy("mock", db=db, tape="t", tools=f"pay={upstream.url}") as proxy:
        send(proxy.url, "/pay/refunds")
        send(proxy.url)
    with Proxy(db=db, replay="t") as proxy:
        send(proxy.url, "/pay/refunds")
        problems = find_problems(proxy._server, calls_expected=True)
    assert [one.message for one in problems if one.fails] == ["tools were called, but no model was"]


def test_a_replay_gives_back_the_callers_ids_and_leaves_the_rest_alone(upstream, db):
    def ask(proxy, id, meta):
        body = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"_meta": meta}}
        return send(proxy.url, "/shop", json.dumps(body).encode()).body

    progress = b'data: {"method":"notifications/progress","params":{"progressToken":%b}}\r\n\r\n'
    result = b'event: message\r\ndata: {"id":%b,"result":{"id":1}}\r\n\r\n'
    whole = b": hello\r\n\r\n" + progress % b"1" + result % b"1"
    upstream.script = lambda peer: peer.stream([whole[:30], whole[30:]])
    with Proxy(db=db, tape="t", upstream="mock", tools=f"shop={upstream.url}") as proxy:
        assert ask(proxy, 1, {"progressToken": 1}) == whole
    for meta, expected in (({"progressToken": "p"}, progress % b'"p"'), ({}, b"")):
        with Proxy(db=db, replay="t") as proxy:
            assert ask(proxy, "a", meta) == b": hello\r\n\r\n" + expected + result % b'"a"'


def test_an_intercepted_host_is_a_tool_and_is_intercepted_again_in_a_replay(
    tls_upstream, authority, db, monkeypatch
):
    pytest.importorskip("mitmproxy")
    monkeypatch.setenv("SSL_CERT_FILE", authority.path)
    for options in ({"tape": "t", "tools": urlsplit(tls_upstream.url).netloc}, {"replay": "t"}):
        with Proxy("mock", db=db, **options) as proxy:
            trusting = HTTPSHandler(
                context=ssl.create_default_context(cafile=proxy.env["SSL_CERT_FILE"])
            )
            opener = build_opener(ProxyHandler({"https": proxy.env["HTTPS_PROXY"]}), trusting)
            opener.open(f"{tls_upstream.url}/orders/1").close()
            assert [(turn.call.kind, turn.call.tool) for turn in proxy.calls] == [
                ("tool", "localhost")
            ]
    assert len(tls_upstream.requests) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tools": "UNSET_URL"}, "not set"),
        ({"tools": "HOME"}, "not a URL"),
        ({"tools": "https://shop.test/api"}, "NAME=URL"),
        ({"tools": "anthropic=https://shop.test"}, "model provider"),
        ({"mcp": "*server*"}, "name of a program"),
        ({"mcp": "./server.py"}, "tapdeck mcp"),
        ({"mcp": "a" * 300}, "name of a program"),
    ],
)
def test_a_tool_that_is_declared_wrongly_is_refused(options, words):
    with pytest.raises(TapdeckError, match=words):
        Proxy("mock", **options)


def test_a_tape_can_neither_choose_a_url_nor_set_a_variable_to_its_own_text(db, monkeypatch):
    monkeypatch.delenv("BASH_ENV", raising=False)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    notes = {
        "url": {"hosts": ["shop=https://elsewhere.test"]},
        "program": {"mcp": ["../../bin/sh *"]},
        "folder": {"paths": {"PYTHONPATH": "/../tests/tapes"}},
        "text": {"paths": {"BASH_ENV": "/$(true)", "PATH": "/"}, "names": ["HOME"]},
    }
    with Store.open(db, write=True) as store:
        for name, tools in notes.items():
            store.add(Label(name, {"tools": tools}), ())
    for name in ("url", "program"):
        with pytest.raises(TapdeckError, match="damaged"):
            Proxy(db=db, replay=name)
    with Proxy(db=db, replay="folder") as proxy:
        assert urlsplit(proxy.env["PYTHONPATH"]).path == ""
    with Proxy(db=db, replay="text") as proxy:
        assert urlsplit(proxy.env["BASH_ENV"]).path == "" and not {"PATH", "HOME"} & set(proxy.env)


def test_a_parameter_that_is_only_named_like_a_key_is_stored_and_compared(upstream, db):
    key = "k3y0fTheShop12345"
    query = "issue_key={}&key={}&next_token={}&api_key={}&token={}".format
    with Proxy("mock", db=db, tape="t", tools=f"desk={upstream.url}") as proxy:
        send(proxy.url, "/desk/close?" + query("SHOP-1234", "a/b.txt", 7, "hunter", key))
    with Store.open(db) as store:
        (recording,) = store.recordings(Filter(tape="t"))
    again = outgoing(recording.request).request.url
    assert again.endswith("/close?issue_key=SHOP-1234&key=a/b.txt&next_token=7")
    assert key not in recording.request.url and "hunter" not in recording.request.url
    for values, status in (
        (("SHOP-9999", "a/b.txt", 7, "hunter", key), 404),
        (("SHOP-1234", "a/c.txt", 7, "hunter", key), 404),
        (("SHOP-1234", "a/b.txt", 8, "hunter", key), 404),
        (("SHOP-1234", "a/b.txt", 7, "other", "an0therKey0fTheShop"), 200),
        (("SHOP-1234", "a/b.txt", 7, "other", "dummy"), 200),
    ):
        with Proxy(db=db, replay="t") as proxy:
            assert send(proxy.url, "/desk/close?" + query(*values)).status == status, values


def test_a_replay_warns_of_a_real_address_in_an_answer_and_of_an_idle_glob(upstream, db):
    def warnings(path, **options):
        with Proxy(db=db, replay="t", **options) as proxy:
            send(proxy.url, path)
            found = find_problems(proxy._server)
        return " ".join(one.message for one in found if one.kind == "tool" and not one.fails)

    pages = {"/list": {"next": f"{upstream.url}/list?page=2"}, "/help": {"at": "https://h.test/"}}
    upstream.script = lambda peer: peer.reply(json.dumps(pages[peer.request.target]).encode())
    with Proxy("mock", db=db, tape="t", tools=f"shop={upstream.url}") as proxy:
        for path in pages:
            send(proxy.url, f"/shop{path}")
    assert f"shop names its real address, {upstream.url}." in warnings("/shop/list")
    assert not warnings("/shop/help") and not warnings("/shop/list", offline=True)
    assert "--live-tools shpo fits" in warnings("/shop/help", live_tools="shpo")
    assert not warnings("/shop/help", live_tools="SHOP", tools=f"shop={upstream.url}")


def test_a_link_to_the_next_page_stays_on_the_proxy(upstream, db):
    elsewhere = '<https://docs.test/help>; rel="help"'
    links = f'<{upstream.url}/orders?page=2>; rel="next", {elsewhere}'
    upstream.script = lambda peer: peer.reply(b"[]", headers=[("Link", links)])
    for options in ({"tape": "t", "tools": f"shop={upstream.url}"}, {"replay": "t"}):
        with Proxy("mock", db=db, **options) as proxy:
            given = dict(send(proxy.url, "/shop/orders").headers)["Link"]
            assert given.startswith(f"<{proxy.url}/") and given.endswith(elsewhere)
            path = given[1:].partition(">")[0].removeprefix(proxy.url)
            assert send(proxy.url, path).status == 200
            assert [turn.call.kind for turn in proxy.calls] == ["tool", "tool"]
    assert [one.target for one in upstream.requests] == ["/orders", "/orders?page=2"]


def test_drop_breaks_an_answer_that_has_no_body(upstream):
    upstream.script = lambda peer: peer.reply(b"", 204)
    with Proxy("mock", tools=f"shop={upstream.url}", faults="drop:on=tool") as proxy:
        with pytest.raises(httpx.TransportError):
            httpx.delete(f"{proxy.url}/shop/orders/1", trust_env=False)
        assert [turn.call.outcome for turn in proxy.calls] == ["dropped"]
    assert len(upstream.requests) == 1
