"""An answer that a fault makes up has usage as a real one would, and nobody is billed for it."""

import aiohttp
import pytest

from tapdeck import Proxy
from tapdeck.faults import HEADER
from tapdeck.store import Filter, Store
from tests.support.fault_bench import SHAPES, ask, play, unreachable


@pytest.mark.parametrize("shape", SHAPES)
async def test_usage_comes_where_the_provider_would_send_it(shape):
    for stream in (True, False):
        usage = (await play("empty", ask(shape, stream=stream), unreachable)).reply.usage
        not_asked_for = shape == "chat" and stream
        assert bool(usage.input_tokens and usage.output_tokens) is not not_asked_for


async def test_made_up_usage_is_recorded_as_no_tokens_and_no_cost(tmp_path, aiohttp_raw_server):
    request, db = ask(stream=False, model="gpt-4o"), tmp_path / "db"
    upstream = str((await aiohttp_raw_server(unreachable)).make_url(""))
    async with (
        Proxy(upstream=upstream, db=db) as proxy,
        aiohttp.ClientSession(proxy.url) as http,
    ):
        response = await http.post(request.target, data=request.body, headers={HEADER: "empty"})
        answer = await response.json()
    assert answer["usage"]["prompt_tokens"] > 0 and answer["id"].startswith("chatcmpl-")
    with Store.open(db) as store:
        [call] = store.calls(Filter())
    assert (call.input_tokens, call.output_tokens, call.cost_usd) == (None, None, 0)
