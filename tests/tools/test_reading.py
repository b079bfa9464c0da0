"""What tapdeck reads in a tool's request and answer, and which model call it ties them to."""

import json
import random

import pytest

from tapdeck.records import Recording
from tapdeck.store import Filter, Store
from tapdeck.wire.calls import Callee
from tapdeck.wire.http import TOOL_HEADER, Ending, Request, Response
from tapdeck.wire.model import ToolCall
from tapdeck.wire.threads.causes import Causes
from tapdeck.wire.tools import MCP, PROTOCOLS
from tests.support.shared import shared
from tests.support.staging import Stage
from tests.support.tool_recordings import function_call, http_call, mcp, mcp_call


def rpc(method, **fields):
    return json.dumps({"jsonrpc": "2.0", "method": method, **fields}).encode()


def post(body, path="/x", headers=(), method="POST"):
    return Request(method, path, f"http://tool.test{path}", headers, body)


def test_real_mcp_traffic_is_read_as_the_sdk_reads_it():
    checked = 0
    for path in sorted((shared("wire-more") / "mcp").glob("*.json")):
        exchanges, recordings = json.loads(path.read_text())["exchanges"], []
        for at, one in enumerate(exchanges):
            asked, got = one["request"], one["response"]
            target, body = "/" + asked["url"].split("/", 3)[3], (got.get("body") or "").encode()
            headers, data = tuple(asked["headers"].items()), (asked.get("body") or "").encode()
            request = Request(asked["method"], target, asked["url"], headers, data)
            response = Response(got["status"], "", (), body, 0, ((0, len(body)),))
            recordings.append(Recording(at + 1e9, "upstream", request, response, Ending.COMPLETE))
        with Store.in_memory() as store:
            store.add("t", recordings)
            turns = store.turns(Filter())
        for turn, one in zip(turns, exchanges, strict=True):
            expect = one.get("expect")
            if expect is None:
                assert (turn.call.housekeeping, turn.call.outcome) == (True, "ok")
            elif facts := expect.get("mcp"):
                checked += 1
                assert (turn.tool.method, turn.tool.id) == (facts["method"], facts["id"])
                assert turn.reply.message.text == expect["text"]
                assert turn.call.outcome == ("tool_error" if facts["is_error"] else "ok")
                assert [tool.name for tool in turn.reply.listed_tools] == facts.get("tools", [])
                for call in expect["tool_calls"]:
                    assert (turn.call.tool, turn.tool.call.parsed) == (
                        call["name"],
                        call["arguments"],
                    )
                    assert turn.call.caused_by or "progress" in path.name
    assert checked > 20


@pytest.mark.parametrize(
    ("asked", "kind", "name"),
    [
        (post(rpc("tools/call", id=0, params={"name": "add"})), "tool", "mcp"),
        (post(rpc("resources/read", id="a")), "tool", "mcp"),
        (post(rpc("tools/list", id=1)), "other", "mcp"),
        (post(rpc("notifications/cancelled")), "other", "mcp"),
        (post(b"", "/mcp", method="GET"), "other", "mcp"),
        (post(b"", "/x/mcp", ((TOOL_HEADER, "x"),), "GET"), "tool", "http"),
        (post(b"", "/x/mcp", ((TOOL_HEADER, "x"),), "DELETE"), "tool", "http"),
        (
            post(b"", "/mcp", ((TOOL_HEADER, "x"), ("Accept", "text/event-stream")), "GET"),
            "other",
            "mcp",
        ),
        (post(rpc("eth_call", id=1)), "other", None),
        (post(rpc("eth_call", id=1), headers=((TOOL_HEADER, "chain"),)), "tool", "http"),
        (post(b'{"messages": []}', "/chat/completions", ((TOOL_HEADER, "x"),)), "tool", "http"),
        (post(b'{"messages": [], "jsonrpc": 1}', "/chat/completions"), "model", "openai-chat"),
    ],
)
def test_a_request_is_told_from_its_content_and_its_route(asked, kind, name):
    callee = Callee.of(asked)
    assert (callee.kind, callee.name) == (kind, name)


@pytest.mark.parametrize(
    ("asked", "ending", "status", "body", "outcome"),
    [
        (post(b"", "/mcp", method="GET"), Ending.COMPLETE, 405, b"", "ok"),
        (post(b"", "/mcp", method="GET"), Ending.CLIENT_LEFT, 200, b": ping\n\n", "ok"),
        (post(b"", "/mcp", method="GET"), Ending.COMPLETE, 401, b"", "http_error"),
        (post(rpc("server/discover", id=1)), Ending.COMPLETE, 400, b"{}", "ok"),
        (post(rpc("initialize", id=1)), Ending.COMPLETE, 200, b'{"error":{}}', "tool_error"),
        (post(rpc("tools/call", id=1)), Ending.COMPLETE, 200, b'{"id":1,"res', "malformed"),
        (post(rpc("tools/call", id=1)), Ending.COMPLETE, 200, b": ping\n\n", "truncated"),
        (post(rpc("tools/call", id=1)), Ending.CLIENT_LEFT, 200, b"", "client_dropped"),
    ],
)
def test_only_what_hurts_the_client_is_a_failure(asked, ending, status, body, outcome):
    callee = Callee.of(asked)
    assert callee.outcome(ending, status, callee.read_reply(status, body)) == outcome


def test_reading_never_raises():
    rng = random.Random(1)
    names = ["jsonrpc", "id", "method", "params", "result", "error", "content", "_meta", "tools"]
    names += ["exception", "types", "text", "resource", "messages", "name", "progressToken"]

    def value(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice([None, 1, "tools/call", True, [], "\ud800"])
        fields = {name: value(depth - 1) for name in rng.sample(names, 5)}
        return fields if rng.random() < 0.8 else [fields]

    for _ in range(300):
        body, other = (json.dumps(value(3)).encode() for _ in range(2))
        request = Request("POST", "/x", "stdio://x", ((TOOL_HEADER, "x"),), body)
        assert Callee.of(request).name == "mcp"
        assert MCP.readdress(Response(200, "", (), body), request, post(other)).status == 200
        for protocol in PROTOCOLS.values():
            assert protocol.read_reply(200, body).message.role == "tool"


def ties(stage):
    return [(t.call.caused_by, t.call.caused_by_position) for t in stage.turns() if t.call.tool]


def test_each_run_is_tied_to_the_tool_call_that_asked_for_it():
    stage = Stage()
    mcp(stage, "initialize")
    agent = stage.agent().hears("Go").calls(mcp__shop__refund={"n": 1}, track={"id": "A7"}, add={})
    http_call(stage, "GET", "/parcels/A7")
    function_call(stage, "add", {})
    mcp_call(stage, "refund", {"n": 1})
    mcp_call(stage, "refund", {"n": 1})
    agent.gets("a", "b", "c").says("Done")
    mcp_call(stage, "refund", {"n": 1})
    assert ties(stage) == [(2, 1), (2, 2), (2, 0), (2, 0), (None, None)]


def test_a_run_that_fits_two_calls_alike_waits_for_the_other_to_be_taken():
    stage = Stage()
    stage.agent().hears("Go").calls(first={}, second={})
    http_call(stage, "GET", "/")
    assert ties(stage) == [(None, None)]
    function_call(stage, "first", {})
    assert ties(stage) == [(1, 1), (1, 0)]


def test_a_tool_that_began_while_its_answer_was_streaming_is_tied_by_its_id():
    causes = Causes()
    causes.asked(1, 10, ())
    assert causes.ran(2, 11, ToolCall("b", "read", "{}")) == []
    assert causes.answered(1, [ToolCall(id, "read", "{}") for id in "ab"]) == [(2, 1, 1)]


def test_sql_and_search_know_the_runs():
    stage = Stage()
    stage.agent().hears("Go").calls(other={}, refund={"order": 7})
    mcp(stage, "tools/list")
    mcp_call(stage, "refund", {"order": 7}, "teapot refunded", seconds=3)
    with Store.in_memory() as store:
        store.add("t", stage.recordings)
        query = "select name, server, duration_ms, tool_call_id, arguments, result from tool_runs"
        assert store.connection.execute(query).fetchall() == [
            ("refund", "shop", 3000, "call_2", '{"order":7}', "teapot refunded")
        ]
        assert [(hit.call, hit.tool_name) for hit in store.search("teapot")] == [(3, "refund")]
        assert [call.id for call in store.calls(Filter(housekeeping=False))] == [1, 3]
        assert [call.id for call in store.calls(Filter(kind="tool"))] == [3]
