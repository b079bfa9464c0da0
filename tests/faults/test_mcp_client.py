"""What the real MCP client makes of faults on a server that it reaches over HTTP."""

import json

import pytest
from aiohttp import web

from tapdeck import Proxy
from tapdeck.store import Filter, Store

SCHEMA = {"type": "object", "properties": {"result": {"type": "string"}}, "required": ["result"]}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "shop", "version": "1"},
    },
    "tools/list": {
        "tools": [{"name": "refund", "inputSchema": {"type": "object"}, "outputSchema": SCHEMA}]
    },
    "tools/call": {
        "content": [{"type": "text", "text": "refunded"}],
        "structuredContent": {"result": "refunded"},
    },
}


async def test_the_client_takes_each_fault_for_the_real_thing(aiohttp_raw_server, tmp_path):
    mcp = pytest.importorskip("mcp")
    from mcp.client.streamable_http import streamable_http_client

    methods = []

    async def serve(request):
        asked = await request.json()
        if "id" not in asked:
            return web.Response(status=202)
        methods.append(asked["method"])
        answer = {"jsonrpc": "2.0", "id": asked["id"], "result": RESULTS[asked["method"]]}
        progress = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
        events = "".join(f"data: {json.dumps(one)}\n\n" for one in (progress, answer))
        return web.Response(text=events, content_type="text/event-stream")

    url = str((await aiohttp_raw_server(serve)).make_url(""))
    kinds = ("tool_error:message=No stock", "empty:", "corrupt:", "error:", "lost_answer:how=error")
    faults = [f"{kind},tool=refund,call={n}" for n, kind in enumerate(kinds, 1)]
    async with (
        Proxy(upstream=url, db=tmp_path / "db", faults=faults) as proxy,
        streamable_http_client(f"{proxy.url}/mcp") as (read, write, *_),
        mcp.ClientSession(read, write) as session,
    ):

        async def refund():
            return (await session.call_tool("refund", {})).model_dump(by_alias=True)

        await session.initialize()
        await session.list_tools()
        failed, empty, corrupt = await refund(), await refund(), await refund()
        for message in ("Internal Server Error", "Gateway Timeout"):
            with pytest.raises(Exception, match=message):
                await refund()
        sound = await refund()
    assert (failed["isError"], failed["content"][0]["text"]) == (True, "No stock")
    assert (empty["content"], empty["structuredContent"]) == ([], {"result": ""})
    assert corrupt["structuredContent"] == {"result": "refu\ufffd\ufffd\ufffd"}
    assert sound["structuredContent"] == {"result": "refunded"}
    assert methods.count("tools/call") == 3
    with Store.open(tmp_path / "db") as store:
        runs = store.calls(Filter(kind="tool"))
        kept = [store.recording(run.id).original is not None for run in runs]
    assert kept == [False, False, True, False, True, False]
