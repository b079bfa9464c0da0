"""The waterfall, the charts, the totals and a call's views show only what happened."""

import json
import os
import re
import subprocess
import time

import pytest
from msgspec.structs import replace

from tapdeck.records import Injection
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import UNMETERED
from tapdeck_inspector.analysis.timeline import timeline
from tapdeck_inspector.analysis.totals import total
from tapdeck_inspector.curl import curl_command
from tapdeck_inspector.summaries import readable_excerpt
from tapdeck_inspector.web import waterfall
from tapdeck_inspector.web.pages import waterfall as waterfall_page
from tapdeck_inspector.web.site import Site
from tests.support.scenes import recovered, stuck_in_a_loop, team
from tests.support.staging import Stage
from tests.support.upstream import chat_event
from tests.web.test_views import exported, words


@pytest.fixture
def store(db):
    with Store.open(db, write=True) as store:
        yield store


def read(store, address):
    return words(Site().render(store, address))


def bars(stage):
    turns = stage.turns()
    return waterfall.bars(timeline(turns).steps, {turn.call.id: turn.call for turn in turns})


def test_the_wait_for_a_tool_is_not_the_users_too():
    stage = Stage()
    agent = stage.agent(tools=["read"]).hears("Go.").calls(read={}).gets("Text.", after=4)
    agent.hears("Be brief.").says("Done.")
    stage.wait(7)
    agent.hears("Thanks.").says("Welcome.")
    assert [bar.duration_ms for bar in bars(stage) if bar.kind == "idle"] == [7000]
    assert timeline(stage.turns()).time.idle_ms == 7000
    steps = timeline(stage.turns()).steps
    assert {step.duration_ms for step in steps if step.kind == "user"} == {None}


def test_agents_that_run_side_by_side_each_come_under_their_own_tool(db, cli):
    tools = [(bar.depth, bar.name) for bar in bars(team(1)) if bar.kind == "tool"]
    topics = ("flights", "hotels", "museums")
    assert tools == [row for one in topics for row in ((0, f"ask_{one}"), (1, one))]
    team(1).save(db, "team")
    assert "in ask_flights, tool 1 of call 1" in cli("timeline", "team").output


def test_the_waterfall_has_one_scale_and_links_to_its_longest_step(store, monkeypatch):
    monkeypatch.setattr(waterfall_page, "_ROWS_PER_PAGE", 2)
    stage = Stage()
    agent = stage.agent(tools=["a", "b"]).hears("Go.").calls(a={}).gets("A.", after=1)
    agent.calls(b={}).gets("B.", after=30).says("Done.")
    store.add("slow", stage.recordings)
    first, second = (Site().render(store, f"/tape/slow/waterfall?page={n}") for n in (1, 2))
    assert re.findall('class="tick".*?</text>', first) == re.findall(
        'class="tick".*?</text>', second
    )
    assert "The longest step is b, asked for by call 2 , at 30" in words(first)
    assert 'href="#/tape/slow/waterfall?page=2#step3"' in first
    assert 'id="step3"' in second


def test_sources_are_told_apart_and_can_be_picked(store, cli):
    stage = Stage()
    for source in ("upstream", "mock", "replay"):
        stage.agent().hears(source).says("Hi.", source=source)
    store.add("mixed", stage.recordings)
    charts = read(store, "/charts")
    assert "gpt-test 1 replayed 2 " in charts
    assert "gpt-test mock:gpt-test" in charts
    assert "replay:" not in charts
    assert "latency leaves out 1 replayed call" in charts
    assert "mock" not in read(store, "/charts?source=upstream").partition("Latency")[2]
    assert [
        one["source"] for one in json.loads(cli("calls", "--source", "Mock", "--json").stdout)
    ] == ["mock"]
    diagram = read(store, "/tape/mixed/diagram")
    assert "gpt-test gpt-test (mock)" in diagram


@pytest.mark.parametrize("source", ["upstream", "replay", "mock"])
def test_an_incomplete_count_of_tokens_has_its_plus_in_every_view(store, cli, source):
    stage = Stage()
    stage.agent().hears("One.").says("Yes.").hears("Two.").says("No.", source=source, cost_usd=None)
    last = stage.recordings[-1]
    body = json.dumps(json.loads(last.response.body) | {"usage": None}).encode()
    response = replace(last.response, body=body, timing=((1, len(body)),))
    store.add("part", [stage.recordings[0], replace(last, response=response)])
    summed, tape = total(store.calls(Filter())), store.tape("part")
    assert (tape.unmetered, tape.unpriced) == (summed.unmetered, summed.unpriced)
    plus = "" if source == "mock" else "+"  # the mock's tokens are left out in any case
    for address in ("/", "/tape/part/charts", "/tape/part/conversations"):
        assert f"100 → 10{plus} " in read(store, address)
    for command in ("tapes", "conversations"):
        assert f"100→10{plus} " in cli(command).output


def test_counting_a_tapes_calls_without_usage_reads_only_their_index(store):
    plan = store.connection.execute(f"explain query plan select {UNMETERED} from tapes")
    assert "calls_without_usage" in str(plan.fetchall())


def test_escaped_japanese_is_shown_as_characters_and_escaped_controls_are_not(store, cli):
    store.add("tokyo", stuck_in_a_loop(json.dumps({"error": "東京\u202e\x9b"})).recordings)
    views = [read(store, f"/tape/tokyo/{tab}") for tab in ("transcript", "diagram")]
    for said in (*views, cli("timeline").output, cli("diagnose").output):
        assert "東京" in said
        assert not re.search(r"u6771|[\u202e\x9b]", said)
    long = json.dumps("あ" * 500 + "needle" + "😀" * 500)
    assert re.fullmatch("…あ+needle😀+…", readable_excerpt(long, 40, long.index("needle")))


def streamed(times, **fields):
    stage = Stage()
    stage.agent().hears("Go").says("")
    whole, chunks = stage.recordings[0], [chat_event("a") for _ in times]
    timing = tuple(zip(times, map(len, chunks), strict=True))
    response = replace(whole.response, body=b"".join(chunks), timing=timing)
    asked = replace(whole.request, body=whole.request.body[:-1] + b', "stream": true}')
    return replace(whole, request=asked, response=response, duration_us=times[-1], **fields)


def test_only_a_real_stall_is_marked_as_one(store):
    times = (100_000, 120_000, 3_000_000)
    fault = Injection("stall:at=2", "stall", 121, 2)
    store.add(
        "stalls", [streamed(times), streamed(times, injections=(fault,)), streamed(times[2:])]
    )
    marks = [re.findall(r"stall at (\w+)", read(store, f"/call/{id}")) for id in (1, 2, 3)]
    assert marks == [["120ms"], ["121ms"], []]


def test_an_export_has_every_page_of_a_streams_events(store):
    store.add("long", [streamed(range(1, 202))])
    assert {"/call/1?page=2", "/call/1?page=last"} <= exported(store, "long").keys()


def test_the_page_names_its_time_zone(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        said = read(store, "/")
    time.tzset()
    assert "Times are in JST (UTC+09:00)." in said


def test_a_call_from_a_log_has_no_time_and_no_status(store):
    stage = Stage()
    stage.agent().hears("Hi.").says("Hello.", source="rebuilt", duration_us=None)
    store.add("log", stage.recordings)
    call = read(store, "/call/1/headers")
    assert "rebuilt from a trace or a log" in call
    assert "200" not in call
    rows = [
        read(store, f"/tape/log/{tab}").partition("Cost")[2] for tab in ("calls", "conversations")
    ]
    assert not re.search(r"\d\d:\d\d ", " ".join([call, *rows]))
    assert "No times to draw" in read(store, "/tape/log/waterfall")


@pytest.mark.parametrize(("typed", "message"), [("x", "not the number of a call"), ("99", "99")])
def test_a_wrong_call_to_compare_with_leaves_the_view_and_the_field(store, typed, message):
    store.add("run", recovered().recordings)
    view = Site().render(store, f"/call/2/diff?against={typed}")
    assert f'name="against" value="{typed}"' in view
    assert message in re.search('role="alert">(.*?)<', view)[1]


@pytest.mark.parametrize(
    ("source", "origin", "variable"),
    [
        ("mock", "mock://model", "MOCK_URL"),
        ("replay", "https://provider.invalid", "REPLAY_URL"),
        ("rebuilt", "https://unknown.invalid", "ORIGIN"),
    ],
)
def test_curl_asks_for_an_address_that_was_not_recorded(upstream, source, origin, variable):
    call = recovered().recordings[-1]
    headers = (("Authorization", "Bearer old"),)
    request = replace(call.request, url=origin + call.request.target, headers=headers)
    command = curl_command(replace(call, source=source, request=request))
    assert not re.search("//|`", command)
    environ = {"PATH": os.environ["PATH"], "OPENAI_API_KEY": "real", "API_KEY": "other"}
    unset = subprocess.run(["sh", "-c", command], env=environ, capture_output=True, text=True)
    assert f"{variable}: set it to" in unset.stderr
    subprocess.check_output(["sh", "-c", command], env=environ | {variable: upstream.url})
    (got,) = upstream.requests
    assert (got.target, got.body) == (request.target, request.body)
    assert got.header("authorization") == ("Bearer other" if source == "rebuilt" else None)
