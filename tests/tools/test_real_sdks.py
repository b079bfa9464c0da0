"""The Agents SDK and the MCP SDK, recorded with real servers and replayed with none."""

import asyncio
import os
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.request import urlopen

import openai
import uvicorn
from agents import Agent, OpenAIResponsesModel, Runner, function_tool
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp

import tapdeck
from tapdeck.server.problems import find_problems
from tests.support.cli import TAPDECK
from tests.tools import sdk_server


async def test_an_agent_with_all_three_kinds_of_tool_replays_while_none_runs(
    cli, db, shop, upstream, tmp_path, monkeypatch
):
    upstream.script = lambda peer: peer.reply(b'{"city": "Leeds"}')
    refunds = []

    @function_tool
    def track_parcel(order_id: str) -> str:
        """Track a parcel."""
        with urlopen(f"{os.environ['PARCELS_URL']}/parcels/{order_id}") as answer:
            return answer.read().decode()

    @function_tool
    @tapdeck.tool
    async def issue_refund(order_id: str) -> dict:
        """Issue a refund."""
        refunds.append(order_id)
        return {"refunded": 12}

    async def run(**options):
        server = [sys.executable, sdk_server.__file__, shop.server[-1]]
        wrapped = {
            "command": TAPDECK[0],
            "args": [*TAPDECK[1:], "mcp", "--name=shop", "--", *server],
        }
        wrapped["env"] = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        async with tapdeck.Proxy("mock", db=db, strict=True, **options) as proxy:
            monkeypatch.setenv("PARCELS_URL", proxy.env["PARCELS_URL"])
            async with (
                MCPServerStdio(wrapped, client_session_timeout_seconds=30) as stdio,
                openai.AsyncOpenAI(base_url=proxy.base_url, api_key="made-up") as client,
            ):
                model, tools = OpenAIResponsesModel("gpt-4.1", client), [track_parcel, issue_refund]
                agent = Agent("support", model=model, tools=tools, mcp_servers=[stdio])
                done = await Runner.run(
                    agent, "Get order A-1042, track its parcel, issue a refund."
                )
            assert find_problems(proxy._server) == []
        monkeypatch.delenv("PARCELS_URL")
        return done.final_output

    monkeypatch.setenv("PARCELS_URL", f"{upstream.url}/api")
    recorded = await run(tape="t", tools="PARCELS_URL")
    assert all(fact in recorded for fact in ("teapot", "Leeds", "12"))
    assert (shop.ran(), refunds) == (["start", "get_order"], ["A-1042"])
    assert [request.target for request in upstream.requests] == ["/api/parcels/A-1042"]

    cli("export", "t", "-o", tmp_path / "t.tape")
    assert await run(replay=Path(tmp_path, "t.tape"), tape="again") == recorded
    assert (shop.ran(), len(refunds), len(upstream.requests)) == ([], 1, 1)
    for tape in ("t", "again"):
        runs = cli.json("calls", "--tape", tape, "--kind", "tool")
        asked = {
            run["tool"]: cli.json("show", run["caused_by"])["tool_calls"][0]["name"] for run in runs
        }
        assert asked == {
            "get_order": "get_order",
            "PARCELS_URL": "track_parcel",
            "issue_refund": "issue_refund",
        }
        assert cli.json("diagnose", tape)["status"] == "healthy"


@asynccontextmanager
async def over_http(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await serving


async def test_mcp_over_http_replays_without_its_server_or_runs_one_tool_on_it(db):
    ran = []

    async def run(**options):
        async with tapdeck.Proxy("mock", db=db, strict=True, **options) as proxy:
            async with MCPServerStreamableHttp({"url": f"{proxy.url}/shop"}) as client:
                names = [tool.name for tool in await client.list_tools()]
                result = await client.call_tool("get_order", {"order_id": "A"})
            assert find_problems(proxy._server) == []
            assert [turn.call for turn in proxy.calls if turn.call.outcome.failed] == []
        return names, result.content[0].text

    async with over_http(sdk_server.shop(ran.append).streamable_http_app()) as url:
        assert await run(tape="t", tools=f"shop={url}") == (["get_order"], "a teapot")
        assert await run(replay="t") == (["get_order"], "a teapot")
        assert ran == ["get_order"]
        await run(replay="t", tools=f"shop={url}", live_tools="get_*")
        assert ran == ["get_order"] * 2
