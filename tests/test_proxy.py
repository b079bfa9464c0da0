"""`tapdeck.Proxy`, as a program uses it."""

import threading

import pytest

from tapdeck import Message, Prompt, Proxy, Reply, TapdeckError, ToolCall
from tests.support.client import chat, send


async def test_it_works_in_async_with_even_for_a_blocking_client():
    async with Proxy("mock") as proxy:
        assert send(proxy.url).status == 200
        assert proxy.env["OPENAI_BASE_URL"] == proxy.base_url == f"{proxy.url}/v1"
    assert "mock" in proxy.calls[0].reply.message.text


def test_faults_can_be_added_and_removed():
    with Proxy("mock") as proxy:
        rule = proxy.add_fault("error:status=503")
        statuses = [send(proxy.url).status]
        proxy.remove_fault(rule)
        statuses.append(send(proxy.url).status)
        proxy.add_fault("error:status=429")
        proxy.clear_faults()
        assert [*statuses, send(proxy.url).status] == [503, 200, 200]


def test_it_leaves_no_thread_and_without_db_no_store(db):
    with Proxy("mock") as proxy:
        send(proxy.url)
    assert [one for one in threading.enumerate() if one.name.startswith("tapdeck")] == []
    assert not db.exists()


@pytest.mark.parametrize(
    "options",
    [
        {"faults": "dorp"},
        {"replay": "nothing"},
        {"on_miss": "maybe"},
        {"redact": "("},
        {"tape": "last"},
    ],
)
def test_a_bad_argument_is_refused_before_it_starts(options):
    with pytest.raises(TapdeckError):
        Proxy("mock", **options)


def test_what_a_turn_holds_has_public_types():
    tools = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
    with Proxy("mock") as proxy:
        send(proxy.url, body=chat("Hi", tools=tools))
    (turn,) = proxy.calls
    held = turn.prompt, turn.reply, turn.reply.message, turn.reply.message.tool_calls[0]
    assert tuple(map(type, held)) == (Prompt, Reply, Message, ToolCall)


def test_it_says_so_when_it_is_not_running():
    with pytest.raises(TapdeckError, match="with"):
        _ = Proxy("mock").url


def test_removing_an_unknown_fault_names_no_command():
    with Proxy(upstream="mock") as proxy, pytest.raises(TapdeckError, match="`add_fault` returned"):
        proxy.remove_fault(9)
