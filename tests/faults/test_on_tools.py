"""Faults on calls to tools, in each protocol: what the caller gets, and whether the tool ran."""

import asyncio
import json

import pytest

from tapdeck.errors import SettingError
from tapdeck.faults import HEADER, parse_rule
from tapdeck.pipeline import Exchange
from tapdeck.wire.http import TOOL_HEADER, Ending, Request, header
from tapdeck.wire.tools.damage import blank
from tests.support.fault_bench import ask, fixed, play, rules, start, unreachable

TEXT = "refunded 12 euros"
RESULT = {"jsonrpc": "2.0", "id": 7, "result": {"content": [{"type": "text", "text": TEXT}]}}
PROGRESS = {"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": 1}}


def mcp(method="tools/call", name="refund", *, url="http://tool.test/mcp", server="shop", more=()):
    body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": {"name": name}}
    headers = ((TOOL_HEADER, server), *more) if server else more
    return Request("POST", "/tools/mcp", url, headers, json.dumps(body).encode())


def plain(url):
    return Request("POST", "/refund", url, ((TOOL_HEADER, "refund"),), b"{}")


def sse(*messages):
    return fixed(*(f"event: message\ndata: {json.dumps(one)}\n\n".encode() for one in messages))


def document(value, **more):
    return fixed(json.dumps(value).encode(), content_type="application/json", **more)


STDIO = mcp(url="stdio://shop")
LINES = fixed(json.dumps(RESULT).encode() + b"\n", content_type="application/x-ndjson")
TOOLS = {
    "mcp-sse": (mcp(), sse(RESULT)),
    "mcp-progress": (mcp(), sse(PROGRESS, RESULT)),
    "mcp-json": (mcp(), document(RESULT)),
    "stdio": (STDIO, LINES),
    "http": (plain("http://tool.test/"), document({"said": TEXT})),
    "function": (plain("function://refund"), document({"result": TEXT})),
}
each_tool = pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)


def ran(call):
    return call.exchange.original is not None and (
        TEXT in call.exchange.reply(original=True).message.text
    )


@pytest.mark.parametrize(
    ("keys", "selected"),
    [
        ("", ["model"]),
        ("on=tool", ["run", "unnamed", "function"]),
        ("tool=*", ["run", "unnamed", "function"]),
        ("tool=SH?P", ["run"]),
        ("tool=Refund", ["run", "function"]),
        ("tool=tools/list", ["list"]),
        ("tool=tools/l*", []),
        ("path=/tools/*", ["unnamed", "unnamed list"]),
    ],
)
async def test_a_rule_selects_and_counts_only_what_it_is_aimed_at(keys, selected):
    requests = {
        "model": ask(),
        "list": mcp("tools/list"),
        "run": mcp(),
        "unnamed": mcp(name="search", server=None),
        "unnamed list": mcp("prompts/list", server=None),
        "function": plain("function://refund"),
    }
    faults = rules(f"error:{keys}")
    calls = {name: await play(faults, one, sse(RESULT)) for name, one in requests.items()}
    assert [name for name, call in calls.items() if call.fired] == selected
    assert faults.list()[0].matched == len(selected)


async def test_a_rule_in_a_header_reaches_mcp_only_on_a_plain_upstream():
    more = ((HEADER, "error"),)
    assert (await play(rules(), mcp(server=None, more=more), unreachable)).status == 500
    assert not (await play(rules(), mcp(more=more), sse(RESULT))).fired


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("stream_error:on=tool", "acts only on a model, so it cannot take on=tool"),
        ("stream_error:tool=a", "For a tool, choose from: crash,"),
        ("tool_result:on=tool", "acts only on a model"),
        ("lost_answer:on=model", "acts only on a tool"),
        ("drop:on=model,tool=a", "Keep one"),
        ("drop:on=tool,model=a", "Narrow it with tool="),
        ("drop:on=tool,at=tool_args", "use at=start"),
        ("corrupt:on=tool,at=end", "Leave out at="),
        ("error:on=tool,type=quota", "give status="),
        ("rate_limit:on=tool,tpm=9", "Give rpm"),
        ("tool_error:exception=ReadTimeout", "with its module"),
        ("tool_error:exception=SystemExit", "built-in errors"),
        ("tool_error:exception=os.system()", "not the name of a class"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(rule, advice):
    with pytest.raises(SettingError, match=advice):
        parse_rule(rule)


@each_tool
async def test_a_cut_comes_after_the_tool_ran_and_before_its_result_is_whole(tool):
    for rule in ("drop", "drop:at=end", "truncate", "truncate:at=end", "crash:at=end"):
        call = await play(rules(str(parse_rule(rule).replace(on="tool"))), *tool)
        assert call.fired and ran(call), rule
        assert TEXT.encode() + b'"}' not in call.raw, rule


@each_tool
async def test_at_the_start_the_tool_does_not_run(tool):
    for rule in ("drop:at=start,on=tool", "truncate:at=start,on=tool", "crash"):
        call = await play(rule, tool[0], unreachable)
        assert (call.raw, call.exchange.original, len(call.fired)) == (b"", None, 1)


async def test_a_number_of_events_that_includes_the_result_is_never_reached():
    assert (await play("drop:at=1,on=tool", *TOOLS["mcp-progress"])).fired
    assert not (await play("drop:at=1,on=tool", *TOOLS["mcp-sse"])).fired


@each_tool
async def test_a_delay_changes_no_byte(tool):
    clean = await play(rules(), *tool)
    for rule in ("latency:delay=1ms", "slow:gap=1ms", "stall:delay=1ms", "split:bytes=9"):
        faults = rules(f"{rule},on=tool")
        call = await play(faults, *tool)
        assert call.raw == clean.raw
        assert call.fired or rule.startswith("slow")  # a busy machine may need no slowing


async def test_slow_spreads_out_a_result_that_is_one_event():
    assert len((await play("slow:gap=0,on=tool", *TOOLS["mcp-sse"])).chunks) == 8


@each_tool
async def test_a_lost_answer_is_kept_as_the_original(tool):
    dropped, refused = await play("lost_answer", *tool), await play("lost_answer:how=error", *tool)
    faults = rules("lost_answer:how=hang")
    hung, task = start(faults, *tool)
    await hung.held()
    assert not task.done()
    faults.clear()
    await asyncio.wait_for(task, 10)
    assert dropped.exchange.ending is hung.exchange.ending is Ending.RESET
    failure = refused.exchange.reply().failure
    assert failure.message in ("Gateway Timeout", "TimeoutError: timed out")
    for call in (dropped, refused, hung):
        assert ran(call) and b"refunded" not in call.raw


async def test_an_answer_with_no_body_can_be_lost():
    call = await play("lost_answer", plain("http://tool.test/"), fixed(status=204))
    assert (call.status, call.exchange.original.status) == (None, 204)


async def test_a_servers_question_passes_before_its_answer_is_lost():
    question = {"jsonrpc": "2.0", "id": 7, "method": "elicitation/create"}
    call = await play("lost_answer", mcp(), sse(question, RESULT))
    assert b"elicitation" in call.raw and call.exchange.ending is Ending.RESET


@pytest.mark.parametrize("source", [sse, document])
async def test_no_answer_is_lost_while_the_tool_has_not_run(source):
    asking = RESULT | {"result": {"resultType": "input_required"}}
    unknown = {"jsonrpc": "2.0", "id": 7, "error": {"code": -32602, "message": "no such tool"}}
    for message in (asking, unknown):
        call = await play("lost_answer", mcp(), source(message))
        assert (call.fired, call.exchange.original) == ([], None)


@pytest.mark.parametrize("kind", ["drop", "truncate", "lost_answer", "corrupt"])
async def test_an_error_in_a_200_is_left_alone(kind):
    async def miss(exchange: Exchange):
        return exchange.refuse(Ending.REPLAY_MISS, 404, "not on the tape")

    missed = await play(f"{kind}:on=tool", mcp(), miss)
    assert (missed.fired, missed.exchange.ending) == ([], Ending.REPLAY_MISS)
    assert (await play(rules("error:on=tool", f"{kind}:on=tool"), mcp())).fired == ["error"]


async def test_errors_have_the_protocols_shape():
    rpc = {"jsonrpc": "2.0", "id": 7, "error": {"code": -32603, "message": "Internal Server Error"}}
    call = await play("error:on=tool", mcp(), unreachable)
    assert (call.status, json.loads(call.raw)) == (200, rpc)
    assert (await play("error:on=tool,status=404", mcp())).status == 404
    faults = rules("rate_limit:rpm=1,on=tool")
    first, second = [await play(faults, *TOOLS["http"]) for _ in range(2)]
    assert len(first.headers) == 1
    assert [name for name, _ in second.headers] == ["Content-Type", "Retry-After", "Content-Length"]
    assert (second.status, header(second.headers, "retry-after")) == (429, "60")
    assert json.loads(second.raw)["error"].startswith("Rate limit reached")


@each_tool
async def test_a_tool_error_is_a_failed_result(tool):
    call = await play("tool_error:message=No stock,exception=TimeoutError", tool[0], unreachable)
    expected = {
        "mcp": (200, "isError", "No stock"),
        "http": (500, "", "No stock"),
        "function": (200, "TimeoutError", "TimeoutError: No stock"),
    }
    failure = call.exchange.reply().failure
    assert (call.status, failure.type, failure.message) == expected[call.exchange.callee.name]


@each_tool
async def test_a_corrupt_or_empty_result_still_reaches_the_caller(tool):
    corrupt = await play("corrupt:on=tool", *tool)
    reply = corrupt.exchange.reply()
    assert ran(corrupt) and reply.finished
    assert reply.message.text in ("refunded\ufffd\ufffd\ufffd", f'{{"said"# "{TEXT}"}}')
    reply = (await play("empty:on=tool", tool[0], unreachable)).exchange.reply()
    assert reply.finished and reply.message.text in ("", "{}", "null")


def test_a_blank_value_fits_its_schema_even_if_that_never_ends():
    properties = {"n": {"type": "integer"}, "kind": {"enum": ["a"]}, "s": {"$ref": "#/$defs/S"}}
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    assert blank(schema | {"$defs": {"S": {"type": "string"}}}) == {"n": 0, "kind": "a", "s": ""}
    assert blank({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a", "a"]})


async def test_a_crashed_server_stays_down_on_its_tape_until_the_rule_is_removed():
    faults, source = rules("crash:tool=refund"), sse(RESULT)
    assert (await play(faults, mcp(), unreachable)).exchange.ending is Ending.CLOSED
    for request in (mcp(name="search"), mcp("initialize")):
        call = await play(faults, request, unreachable)
        assert (call.exchange.ending, call.fired) == (Ending.RESET, ["crash"])
    assert not (await play(faults, mcp(server="other"), source)).fired
    assert not (await play(faults, mcp(), source, tape="another")).fired
    assert faults.list()[0].fired == 1
    faults.clear()
    assert not (await play(faults, mcp(), source)).fired


@pytest.mark.parametrize(("rule", "tool"), [("crash:for=0", "mcp-sse"), ("crash", "stdio")])
async def test_a_server_that_is_back_works(rule, tool):
    faults = rules(rule)
    assert [(await play(faults, *TOOLS[tool])).fired for _ in range(2)] == [["crash"], []]
