"""Faults on providers' recorded answers, with all their quirks."""

from urllib.parse import urlsplit

import pytest

from tapdeck.wire.http import Request
from tests.support.fault_bench import fixed, play, rules
from tests.support.shared import wire_exchanges


@pytest.fixture(scope="module")
def recordings():
    found = []
    for name, exchange in wire_exchanges():
        request, response = exchange["request"], exchange["response"]
        target = urlsplit(request["url"])._replace(scheme="", netloc="").geturl()
        asked = Request(request["method"], target, target, (), (request["body"] or "").encode())
        content_type = response["headers"].get("content-type", "")
        source = fixed(
            response["body"].encode(), content_type=content_type, status=response["status"]
        )
        found.append((name, asked, source))
    return found


async def test_every_streamed_answer_can_be_left_unfinished_or_paused(recordings):
    streams = 0
    for name, request, source in recordings:
        clean = await play(rules(), request, source)
        whole = clean.reply
        if not (clean.exchange.dialect and whole.streamed and clean.outcome == "ok"):
            continue
        streams += 1
        late = await play("truncate:at=end", request, source)
        assert late.outcome == "truncated", name
        if clean.exchange.dialect.editor:  # others lose what shares the finishing event
            assert late.reply.message.text == whole.message.text, name
        if whole.message.text or whole.message.tool_calls:
            assert (await play("truncate", request, source)).outcome == "truncated", name
            assert (await play("stream_error", request, source)).outcome == "stream_error", name
            paused = (await play("stall:delay=0.01ms", request, source)).reply
            assert (paused.message, paused.usage) == (whole.message, whole.usage), name
    assert streams > 50


async def test_the_first_tool_call_is_altered_and_the_rest_is_not(recordings):
    altered = 0
    for name, request, source in recordings:
        clean = await play(rules(), request, source)
        if clean.outcome != "ok" or not (calls := clean.reply.message.tool_calls):
            continue
        altered += 1
        call = await play(rules("unknown_tool", "bad_arguments"), request, source)
        first, *others = call.reply.message.tool_calls
        assert (call.outcome, first.name) == ("ok", calls[0].name + "_v2"), name
        assert (first.parsed != calls[0].parsed, tuple(others)) == (True, calls[1:]), name
    assert altered > 20
