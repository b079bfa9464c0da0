"""Each kind of fault in a real SDK's tool loop: injected, and coming from a bad upstream."""

import json
from contextlib import suppress
from urllib.request import Request, urlopen

import anthropic
import openai
import pytest

import tapdeck
from tapdeck.faults.kinds import KINDS
from tapdeck_inspector import diagnose
from tests.support.runs import codes, found, offer

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
QUESTION = {"role": "user", "content": "What is the weather in Reykjavik?"}
FORECAST = '{"sky": "overcast", "celsius": 4}'


@pytest.fixture(scope="module")
def client():
    with openai.OpenAI(api_key="test", base_url="http://127.0.0.1", max_retries=0) as client:
        yield client


def agent(client, proxy, patience=10):
    """A naive agent: it streams, trusts whatever arrives, and gives up after five steps."""
    client = client.with_options(base_url=proxy.base_url, timeout=10)
    messages = [QUESTION]
    with suppress(Exception):  # how it dies is the diagnosis's business
        for _ in range(5):
            call = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
            with client.chat.completions.create(
                model="m", messages=messages, tools=[offer("get_weather", **CITY)], stream=True
            ) as stream:
                deltas = [choice.delta for chunk in stream for choice in chunk.choices]
            for piece in (piece for delta in deltas for piece in delta.tool_calls or ()):
                call["id"] += piece.id or ""
                call["function"]["name"] += piece.function.name or ""
                call["function"]["arguments"] += piece.function.arguments or ""
            if not call["id"]:
                return
            client = client.with_options(timeout=patience)
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": FORECAST})


# The rule, the finding, the call that it points at, and who is blamed when it is not injected.
CASES = [
    ("drop:call=2", "stream_cut", 2, "network"),
    ("drop:at=start,how=close,call=2", "stream_cut", 2, "network"),
    ("truncate:call=2", "stream_truncated", 2, "provider"),
    ("stall:call=2", "stream_stalled", 2, "provider"),
    ("stream_error:call=2", "stream_error", 2, "provider"),
    ("corrupt:call=2", "malformed_response", 2, "provider"),
    ("error:status=500,call=2", "server_error", 2, "provider"),
    ("error:status=429,call=2", "rate_limited", 2, "provider"),
    ("error:type=auth,call=2", "bad_key", 2, "agent"),
    ("error:type=quota,call=2", "quota_exhausted", 2, "provider"),
    ("error:type=context_length,call=2", "context_overflow", 2, "agent"),
    ("rate_limit:rpm=1", "rate_limited", 2, "provider"),
    ("empty:call=2", "empty_answer", 2, "provider"),
    ("bad_arguments:call=1", "bad_arguments", 1, "model"),
    ("unknown_tool:call=1", "unknown_tool", 1, "model"),
    ("repeat_tool_call", "tool_loop", 1, "model"),
    ("tool_result", "tool_error", 2, None),
    ("tool_result:text=sunny", "injected_fault", 2, None),
    ("answer:text=It rains.,call=2", "injected_fault", 2, None),
    ("latency:delay=50ms,call=2", "slow_response", 2, None),
    ("slow:gap=10ms,call=2", "slow_response", 2, None),
    ("stall:delay=50ms,call=2", "stream_stalled", 2, None),
    ("split:bytes=64,call=2", "injected_fault", 2, None),
]
TOOL_CASES = [
    ("tool_error", "tool_error"),
    ("error:on=tool", "tool_error"),
    ("rate_limit:on=tool,rpm=1", "tool_error"),
    ("lost_answer", "tool_answer_broken"),
    ("lost_answer:how=error", "tool_error"),
    ("lost_answer:how=hang,call=2", "tool_hung"),
    ("crash", "tool_server_down"),
    ("error:tool=tools/list", "tool_server_down"),
    ("drop:on=tool", "tool_answer_broken"),
    ("truncate:on=tool", "tool_answer_broken"),
    ("stall:on=tool,call=2", "tool_hung"),
    ("empty:on=tool", "injected_fault"),
]


def patience(rule):
    return 0.5 if rule == "stall:call=2" else 10


def test_every_kind_of_fault_has_a_case():
    tried = {rule.partition(":")[0] for rule, *_ in CASES + TOOL_CASES}
    assert tried | {"max_connections", "hold"} == set(KINDS)


@pytest.mark.parametrize(("rule", "code"), TOOL_CASES)
def test_a_fault_on_a_tool_is_traced_to_its_rule(upstream, rule, code):
    answer = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "4"}]}}
    upstream.script = lambda peer: peer.reply(json.dumps(answer).encode())
    with tapdeck.Proxy(upstream.url, faults=rule) as proxy:
        for index, method in enumerate(["tools/list", "tools/call", "tools/call"]):
            asked = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"name": "get_sky"}}
            request = Request(f"{proxy.url}/mcp", json.dumps(asked).encode())
            seconds = 0.3 if code == "tool_hung" and index == 2 else 10
            with suppress(Exception), urlopen(request, timeout=seconds) as response:
                response.read()
    (finding,) = diagnose(proxy.calls).findings
    assert (finding.code, finding.blame) == (code, "injected")
    assert f"--fault {rule.partition(':')[0]}" in finding.fix.reproduce


def test_the_clean_run_is_healthy(client):
    with tapdeck.Proxy("mock") as proxy:
        agent(client, proxy)
    diagnosis = diagnose(proxy.calls)
    assert (len(proxy.calls), diagnosis.status, codes(diagnosis)) == (2, "healthy", set())


@pytest.mark.parametrize(("rule", "code", "call", "culprit"), CASES)
def test_a_fault_is_found_at_its_call_and_blamed_on_whoever_made_it(
    client, rule, code, call, culprit
):
    # To the outer proxy, the inner one is simply an upstream that misbehaves.
    with tapdeck.Proxy("mock", faults=rule) as inner, tapdeck.Proxy(inner.base_url) as outer:
        agent(client, outer, patience(rule))
        views = [*([(outer.calls, culprit)] if culprit else []), (inner.calls, "injected")]
    for turns, blame in views:
        diagnosis = diagnose(turns)
        finding = diagnosis.findings[0]
        assert (finding.code, finding.evidence[0].call, finding.blame) == (code, call, blame)
        assert diagnosis.root_cause == (None if rule.startswith("split") else code)


def test_exhausted_connections_are_found(client):
    faults = ["max_connections:limit=1", "stall:call=1"]
    with tapdeck.Proxy("mock", faults=faults) as inner, tapdeck.Proxy(inner.base_url) as outer:
        completions = client.with_options(base_url=outer.base_url).chat.completions
        with completions.create(model="m", messages=[{**QUESTION, "content": "Hi"}], stream=True):
            agent(client, outer)
    findings = [found(diagnose(proxy.calls), "connections_exhausted") for proxy in (inner, outer)]
    assert [(f.evidence[0].call, f.blame) for f in findings] == [(2, "injected"), (2, "provider")]


def test_a_truncated_body_that_is_no_stream_is_blamed_on_its_fault(client):
    with tapdeck.Proxy("mock", faults="truncate") as proxy, suppress(Exception):
        completions = client.with_options(base_url=proxy.base_url).chat.completions
        completions.create(model="m", messages=[QUESTION])
    assert found(diagnose(proxy.calls), "malformed_response").blame == "injected"


def test_broken_arguments_that_were_sent_back_are_proof_of_damage(client):
    with tapdeck.Proxy("mock", faults="truncate:at=tool_args,call=1") as proxy:
        agent(client, proxy)
    diagnosis = diagnose(proxy.calls)
    assert (diagnosis.status, diagnosis.chain) == (
        "failed",
        ("stream_truncated", "damaged_history"),
    )
    assert found(diagnosis, "damaged_history").blame == "agent"


def test_an_sdks_own_retries_are_found_to_be_sound():
    with (
        tapdeck.Proxy(
            "anthropic=mock", faults="error:status=429,retry_after=50ms,times=2"
        ) as proxy,
        anthropic.Anthropic(api_key="test", base_url=f"{proxy.url}/anthropic") as client,
    ):
        ask = {
            "model": "m",
            "max_tokens": 99,
            "tools": [{"name": "weather", "input_schema": CITY}],
        }
        said = json.loads(client.messages.create(messages=[QUESTION], **ask).to_json())["content"]
        result = {"type": "tool_result", "tool_use_id": said[-1]["id"], "content": FORECAST}
        turn = [{"role": "assistant", "content": said}, {"role": "user", "content": [result]}]
        client.messages.create(messages=[QUESTION, *turn], **ask)
    diagnosis = diagnose(proxy.calls)
    assert (diagnosis.status, codes(diagnosis)) == ("degraded", {"rate_limited"})
