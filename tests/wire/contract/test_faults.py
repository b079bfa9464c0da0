"""Every kind of fault does what it says, in every dialect."""

import asyncio
import json

import pytest

from tapdeck.faults import readable as forms
from tapdeck.faults.kinds import KINDS
from tapdeck.wire.codecs.framing import Framing, frame
from tapdeck.wire.http import header
from tests.support.fault_bench import play, play_held, rules, start, unreachable
from tests.wire.contract.samples import each_sample, model_named_by, readable

CHECKS = {}


def check(*kinds):
    """Register the function as what must hold of these kinds of fault."""

    def register(function):
        CHECKS.update(dict.fromkeys(kinds, function))
        return function

    return register


@each_sample()
@pytest.mark.parametrize("kind", [name for name, one in KINDS.items() if "model" in one.targets])
async def test_a_fault_does_what_it_says(kind, sample):
    await CHECKS[kind](kind, sample)


@check("drop", "truncate", "stream_error")
async def leaves_the_answer_unfinished(kind, sample):
    request = sample.request()
    whole = (await play(rules(), request)).reply.message.text
    early, late = await play(kind, request), await play(f"{kind}:at=end", request)
    truncated = "truncated" if sample.stream else "malformed"
    outcome = {"drop": "dropped", "truncate": truncated, "stream_error": "stream_error"}[kind]
    assert early.outcome == late.outcome == outcome
    if sample.stream:
        assert (early.reply.message.text, late.reply.message.text) == (whole.split()[0], whole)


@check("corrupt")
async def breaks_one_event_and_no_other(kind, sample):
    clean = await play(rules(), sample.request())
    call = await play("corrupt:at=2" if sample.stream else kind, sample.request())
    pairs = zip(frame(clean.raw), frame(call.raw), strict=True)
    assert [n for n, (was, now) in enumerate(pairs) if was != now] == [2 if sample.stream else 0]
    assert call.outcome == "malformed"


@check("latency", "slow", "stall", "split")
async def changes_no_byte(kind, sample):
    keys = {"latency": "delay=1ms", "slow": "gap=2ms", "stall": "delay=1ms", "split": "bytes=64"}
    clean = await play(rules(), sample.request())
    call = await play(f"{kind}:{keys[kind]}", sample.request())
    assert (call.raw, call.fired) == (clean.raw, [kind])


@check("error")
async def answers_in_the_providers_words(kind, sample):
    call = await play("error:type=overloaded", sample.request(), unreachable)
    wording = sample.dialect.errors.kinds["overloaded"]
    assert (call.status, call.reply.failure.message) == (wording.status, wording.message)
    call = await play("error:status=400,message=No, thanks", sample.request(), unreachable)
    assert (call.status, call.reply.failure.message) == (400, "No, thanks")


@check("rate_limit")
async def refuses_the_second_call(kind, sample):
    faults = rules("rate_limit:rpm=1")
    first, second = await play(faults, sample.request()), await play(faults, sample.request())
    assert (first.outcome, second.status) == ("ok", 429)
    assert 0 < int(header(second.headers, "retry-after")) <= 60
    assert "1 requests a minute" in second.reply.failure.message
    assert all(value == "0" for name, value in first.headers if "remaining" in name)


@check("max_connections")
async def refuses_a_call_while_another_is_open(kind, sample):
    faults = rules(kind, "stall:at=start")
    first, task = start(faults, sample.request())
    await first.held()
    second = await play(faults, sample.request(), unreachable)
    faults.clear()
    await asyncio.wait_for(task, 10)
    assert (first.outcome, second.reply.failure.message) == ("ok", "Too many connections.")


@check("empty")
async def finishes_and_says_nothing(kind, sample):
    call = await play(kind, sample.request(), unreachable)
    if sample.dialect.writer:
        assert (call.outcome, call.reply.message.text) == ("ok", "")
        assert call.reply.model == model_named_by(sample.dialect)
    else:
        assert (call.status, call.raw) == (200, b"")


@check("answer")
async def says_the_text_and_calls_the_tools(kind, sample):
    if not sample.dialect.writer:
        await without_tools_nothing_fires("answer:text=Hi", sample)
        return
    call = await play("answer:text=Já, at once.", sample.request(), unreachable)
    assert (call.outcome, call.reply.message.text) == ("ok", "Já, at once.")
    assert (call.reply.streamed, call.fired) == (sample.stream, [kind])
    rule = 'answer:text=Wait.,tool_calls=[{"tool":"a","arguments":{"n":[1,2]}},{"tool":"b"}]'
    call = await play(rule, sample.request(), unreachable)
    if sample.dialect.editor:
        said = call.reply.message
        assert (call.outcome, call.reply.stop, said.text) == ("ok", "tool_calls", "Wait.")
        assert [(one.name, one.parsed) for one in said.tool_calls] == [
            ("a", {"n": [1, 2]}),
            ("b", {}),
        ]
    else:
        assert (call.status, call.fired) == (400, [])
        assert "has no tool calls" in call.reply.failure.message


def replacing(old, new):
    """Return what edits a held call's readable form, as a person would."""

    def decide(held):
        if held.answer:
            return forms.read_answer_text(held, forms.answer_text(held).replace(old, new))
        return forms.read_request_text(held, forms.request_text(held).replace(old, new))

    return decide


@check("hold")
async def changes_what_is_edited_and_nothing_else(kind, sample):
    request = sample.request()
    clean, call = await play(rules(), request), await play_held(kind, request, lambda held: {})
    assert (call.raw, call.fired, call.exchange.forwarded) == (clean.raw, [kind], None)
    if not sample.dialect.writer:
        return
    call = await play_held(kind, request, replacing("Reykjavik", "Lima"))
    assert json.loads(call.exchange.forwarded.body) == json.loads(
        request.body.replace(b"Reykjavik", b"Lima")
    )
    call = await play_held("hold:at=response", request, replacing("Reykjavik", "Lima"))
    assert call.reply.message.text == clean.reply.message.text.replace("Reykjavik", "Lima")
    assert (call.outcome, call.reply.usage) == ("ok", clean.reply.usage)
    assert b"Reykjavik" not in readable(call.raw)
    assert (call.reply.response_id == clean.reply.response_id) != bool(sample.dialect.held_history)
    if not sample.dialect.editor:
        return
    request = sample.request(result=True)
    for old in ("sunny", "Oslo"):
        call = await play_held(kind, request, replacing(old, "Lima"))
        assert json.loads(call.exchange.forwarded.body) == json.loads(
            request.body.replace(old.encode(), b"Lima")
        )
    request = sample.request(tools=True)
    [real] = (await play(rules(), request)).reply.message.tool_calls
    call = await play_held("hold:at=response", request, replacing("Reykjavik", "Lima"))
    [edited] = call.reply.message.tool_calls
    assert (edited.id, edited.name, edited.parsed) == (real.id, real.name, {"city": "Lima"})


async def without_tools_nothing_fires(kind, sample):
    clean, call = await play(rules(), sample.request()), await play(kind, sample.request())
    assert (call.raw, call.fired) == (clean.raw, [])


@check("unknown_tool")
async def changes_the_name_everywhere_and_nothing_else(kind, sample):
    await without_tools_nothing_fires(kind, sample)
    if sample.dialect.editor:
        request = sample.request(tools=True)
        clean, call = await play(rules(), request), await play(kind, request)
        was, now = readable(clean.raw), readable(call.raw)
        assert now == was.replace(b"get_weather", b"get_weather_v2") != was


@check("bad_arguments")
async def spoils_the_arguments_of_a_sound_answer(kind, sample):
    await without_tools_nothing_fires(kind, sample)
    if sample.dialect.editor:
        call = await play(kind, sample.request(tools=True))
        [tool_call] = call.reply.message.tool_calls
        assert (call.outcome, tool_call.name) == ("ok", "get_weather")
        assert tool_call.parsed in ('{"city":"R', {"city": {"value": "Reykjavik"}})


@check("repeat_tool_call")
async def makes_the_same_call_again(kind, sample):
    await without_tools_nothing_fires(kind, sample)
    if sample.dialect.editor:
        call = await play(
            "repeat_tool_call:tool=get_weather", sample.request(result=True), unreachable
        )
        [again] = call.reply.message.tool_calls
        assert (again.name, again.parsed, call.outcome) == ("get_weather", {"city": "Oslo"}, "ok")


@check("tool_result")
async def reaches_the_model(kind, sample):
    await without_tools_nothing_fires(kind, sample)
    if sample.dialect.editor:
        call = await play(
            "tool_result:tool=get_weather,text=disk full", sample.request(result=True)
        )
        assert "The get_weather tool says: disk full." in call.reply.message.text


@each_sample(lambda sample: sample.stream and sample.dialect.editor)
@pytest.mark.parametrize("at", ["text", "tool_args"])
async def test_a_tool_call_is_cut_inside_its_arguments(sample, at):
    request = sample.request(tools=True)
    clean = await play(rules(), request)
    drop, truncate, error, corrupt = [
        await play(f"{kind}:at={at}", request)
        for kind in ("drop", "truncate", "stream_error", "corrupt")
    ]
    # Half of a first line of JSON cannot be told from a broken document.
    in_first_line = frame(clean.raw)[0].framing is Framing.NDJSON and b"\n" not in truncate.raw
    assert truncate.outcome == ("malformed" if in_first_line else "truncated")
    assert (drop.outcome, error.outcome, corrupt.outcome) == (
        "dropped",
        "stream_error",
        "malformed",
    )
    for call in (drop, truncate, error):
        assert not any(isinstance(one.parsed, dict) for one in call.reply.message.tool_calls)
    for call in (drop, truncate):
        assert clean.raw.startswith(call.raw) and b"city" in readable(call.raw)


@each_sample(lambda sample: sample.stream)
@pytest.mark.parametrize("count", [0, 3])
async def test_a_number_is_that_many_whole_events(sample, count):
    clean = await play(rules(), sample.request())
    call = await play(f"drop:at={count}", sample.request())
    assert (call.status, call.raw) == (200, b"".join(clean.chunks[:count]))
    assert call.exchange.injections[0].event == count
