"""Real agent runs, played through the proxy all at once."""

import asyncio
import random

import aiohttp
from aiohttp import web

from tapdeck import Proxy
from tapdeck.wire.http import header
from tapdeck_inspector.analysis.conversations import conversations
from tests.support.shared import traces


async def test_interleaved_runs_come_back_as_one_conversation_each(aiohttp_server):
    runs = {name: trace["messages"] for name, trace in traces()}
    jitter = random.Random(1)

    async def model(request):
        await request.read()
        message = runs[request.headers["x-run"]][int(request.headers["x-step"])]
        await asyncio.sleep(jitter.random() / 100)
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    async def play(session, name, messages):
        for step, message in enumerate(messages):
            if message["role"] == "assistant":
                body = {"model": "gpt-4o", "messages": messages[:step]}
                headers = {"x-run": name, "x-step": str(step)}
                async with session.post(
                    "/v1/chat/completions", json=body, headers=headers
                ) as reply:
                    await reply.read()

    app = web.Application()
    app.router.add_post("/v1/chat/completions", model)
    upstream = await aiohttp_server(app)
    async with Proxy(str(upstream.make_url("/v1"))) as proxy:
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(proxy.url, connector=connector) as session:
            await asyncio.gather(*(play(session, *run) for run in runs.items()))

    found = conversations(proxy.calls)
    senders = [[header(t.turn.request_headers, "x-run") for t in each.turns] for each in found]
    assert sorted(names[-1] for names in senders) == sorted(runs)
    for conversation, names in zip(found, senders, strict=True):
        messages = runs[names[-1]]
        answers = [step for step, each in enumerate(messages) if each["role"] == "assistant"]
        calls = [turn.call for turn in conversation.turns]
        for name, step in zip(names, answers, strict=True):
            # Two runs may swap calls only while they are the same, answer included.
            assert runs[name][: step + 1] == messages[: step + 1]
        assert [call.parent for call in calls] == [None, *(call.id for call in calls[:-1])]
        results = [use for turn in conversation.turns for use in turn.tools if use.result]
        assert len(results) == sum(each["role"] == "tool" for each in messages[: answers[-1]])
        assert conversation.caller is None and not conversation.handoffs
