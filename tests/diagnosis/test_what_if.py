"""What a rule or a person did at a breakpoint is not blamed on the provider or the model."""

import openai
import pytest
from msgspec.structs import replace

from tapdeck import Proxy
from tapdeck.records import Injection
from tapdeck.wire.model import Reply
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.diagnosis import diagnose_turns

TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": {}}}]


@pytest.fixture(scope="module")
def turns():
    rules = ["answer:tool=nonesuch,call=1", "answer:text=,call=2"]
    with (
        Proxy("mock", faults=rules) as proxy,
        openai.OpenAI(api_key="test", base_url=proxy.base_url) as client,
    ):
        for number in range(6):
            messages = [{"role": "user", "content": f"Question {number}"}]
            client.chat.completions.create(model="m", messages=messages, tools=TOOLS)
    return proxy.calls


def blames(turns):
    return {finding.code: finding.blame for finding in diagnose_turns(turns).findings}


def test_a_scripted_mistake_is_not_the_models(turns):
    assert blames(turns[:1])["unknown_tool"] == blames(turns[1:2])["empty_answer"] == "injected"


def test_a_client_that_gives_up_at_a_breakpoint_met_no_stall(turns):
    wait = Injection("hold", "hold", 0, delay_ms=600_000)
    call = replace(turns[2].call, duration_ms=600_001, injections=(wait,), faults=("hold",))
    call = replace(call, outcome=Outcome.CLIENT_DROPPED, status=None, chunks=0)
    found = blames([replace(turns[2], call=call, reply=Reply())])
    assert "injected_fault" in found and "provider" not in found.values()
