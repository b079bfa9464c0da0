"""How the views show runs of tools: with their true times, and never as calls to a model."""

import csv
import io
import json

import pytest
from msgspec.structs import replace
from rich.console import Console

from tapdeck.records import Injection
from tapdeck.store import Filter, Store
from tapdeck.wire.http import TOOL_HEADER, Ending
from tapdeck_inspector.analysis.diagram import diagram
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.analysis.timeline import timeline
from tapdeck_inspector.views.calls import tape_summary
from tapdeck_inspector.views.timeline import LiveTimeline
from tapdeck_inspector.web.site import Site
from tests.support.browsing import MARKUP
from tests.support.shop_run import shop
from tests.support.staging import Stage
from tests.support.tool_recordings import function_call, http_call, mcp, mcp_call


def test_a_tool_use_has_its_runs_and_their_times():
    run = Run(shop().turns())
    refund, stock = run.by_id[3].tools
    assert [[one.call.id for one in use.runs] for use in (refund, stock)] == [[5, 6], [4]]
    assert (refund.duration_ms, stock.duration_ms) == pytest.approx((3000, 50), abs=0.01)
    assert not refund.failed
    assert [turn.call.id for turn in run.tool_runs] == [4, 5, 6, 8]


def test_the_timeline_has_true_times_retries_and_untied_runs():
    line = timeline(shop().turns())
    of = {
        kind: [s for s in line.steps if s.kind == kind]
        for kind in ("model", "tool_run", "tool_end")
    }
    assert [step.call for step in of["model"]] == [3, 7]
    assert [(step.name, round(step.duration_ms)) for step in of["tool_end"]] == [
        ("stock", 50),
        ("refund", 3000),
    ]
    assert sorted((s.call, s.caused_by, s.attempt, s.failed) for s in of["tool_run"]) == [
        (4, (3, 1), 1, False),
        (5, (3, 0), 1, True),
        (6, (3, 0), 2, False),
        (8, None, 1, True),
    ]
    assert (line.totals.requests, line.totals.tool_runs, line.totals.failures) == (2, 4, 2)
    labels = [row.label for row in diagram(line.steps).rows]
    assert {"0.05 s: 4 left", "1.00 s: tool_error: bank is busy", "0.05 s: 507: full"} < {*labels}


def test_a_gap_is_split_between_the_tool_its_injected_delay_its_retry_and_the_agent():
    stage, slowed = Stage(), (Injection("latency", "latency", 0, delay_ms=1500, spoils=False),)
    agent = stage.agent().hears("Go").calls(refund={})
    mcp_call(stage, "refund", {}, error=True, seconds=2, injections=slowed)
    stage.wait(4)
    mcp_call(stage, "refund", {}, seconds=1)
    agent.gets("ok", after=0.25).says("Done")
    time = timeline(stage.turns()).time
    assert (time.model_ms, time.tool_ms, time.injected_ms) == (2000, 1500, 1500)
    assert (time.retry_wait_ms, time.agent_ms, time.wall_ms) == (4000, 250, 9250)


def test_housekeeping_is_folded_unless_it_failed(cli, db):
    stage = shop()
    mcp(stage, "initialize", server="mail", status=503)
    mcp(stage, "ping")
    stage.save(db, "shop")
    table = cli("calls").stdout
    assert "initialize on mail" in table
    assert "initialize on shop" not in table
    assert "Left out: 3 calls" in table
    assert "initialize on shop" in cli("calls", "--housekeeping").stdout
    assert "initialize on mail" in cli("export", "shop", "--format", "markdown").stdout
    assert len(cli.json("calls")) == 10
    assert cli.json("show", "last")["id"] == 9
    assert [step["name"] for step in cli.json("timeline")["steps"]][-1] == "initialize on mail"
    with Store.open(db) as store:
        assert tape_summary(store.tape("shop")).startswith("2 calls, 4 tool runs, 3 failed")


def test_the_live_timeline_prints_a_run_once_although_it_is_tied_later():
    turns, out = shop().turns(), io.StringIO()
    view = LiveTimeline(Console(file=out, width=100))
    view.update([turns[2], replace(turns[3], call=replace(turns[3].call, caused_by=None))], [])
    view.finish(turns, [])
    assert out.getvalue().count("call 4, 50ms, stock") == 1
    assert out.getvalue().count("tool run ") == 4


def test_a_run_and_its_cause_lead_to_each_other(cli, db):
    shop().save(db, "shop")
    run = cli.json("show", 6)
    assert (run["text"], run["caused_by"], run["tool_method"]) == ("refunded 12", 3, "tools/call")
    assert run["tool_calls"] == [{"id": "", "name": "refund", "arguments": {"order": 7}}]
    assert cli.json("show", 3)["tool_runs"] == [4, 5, 6]
    assert "call 5: refund on shop, tool_error in 1.0s" in cli("show", 3).stdout
    assert [call["id"] for call in cli.json("calls", "--kind", "tool")] == [4, 5, 6, 8]
    assert [call["id"] for call in cli.json("calls", "--conversation", 3)] == [3, 4, 5, 6, 7]
    assert cli.json("timeline", "--conversation", 4)["totals"]["tool_runs"] == 3
    assert [row["id"] for row in cli.json("conversations", "--outcome", "failed")] == [3]
    assert cli.json("chunks", 6)[0]["carries"] == ["text", "finish"]


def test_stats_keep_tools_and_models_apart(cli, db):
    shop().save(db, "shop")
    assert [(g["name"], g["totals"]["requests"]) for g in cli.json("stats")] == [("gpt-test", 2)]
    assert cli.json("stats", "--by", "tape")[0]["duration_ms"]["count"] == 2
    tools = {group["name"]: group["tool"] for group in cli.json("stats", "--by", "tool")}
    assert {
        name: (tool["uses"], tool["runs"], tool["failed_runs"], round(tool["duration_ms"]["p50"]))
        for name, tool in tools.items()
    } == {"refund": (1, 2, 1, 3000), "stock": (1, 1, 0, 50), "api": (0, 1, 1, 50)}


@pytest.mark.parametrize("file", ["run.tape", "run.har", "run.flows"])
def test_a_round_trip_keeps_the_tools_and_their_ties(cli, db, tmp_path, file):
    if file == "run.flows":
        pytest.importorskip("mitmproxy")
    stage = shop()
    http_call(stage, "GET", "/api/keys")
    stage.save(db, "shop")
    cli("export", "-o", tmp_path / file)
    cli("import", tmp_path / file, "--tape", "again")

    def runs(tape):
        with Store.open(db) as store:
            turns = store.turns(Filter(tape=tape))
        calls, first = [turn.call for turn in turns], turns[0].call.id
        ties = [(c.caused_by and c.caused_by - first, c.caused_by_position) for c in calls]
        return ties, [(turn.tool, turn.url, turn.call.outcome) for turn in turns]

    assert runs("again") == runs("shop")


def test_text_exports_name_the_tools(cli, db):
    shop().save(db, "shop")
    row = list(csv.DictReader(io.StringIO(cli("export", "--format", "csv").stdout)))[5]
    assert (row["tool"], row["caused_by"], row["text"]) == ("refund", "3", "refunded 12")
    lines = cli("export", "--format", "jsonl").stdout.splitlines()
    assert json.loads(lines[2]) == cli.json("show", 3)
    text = cli("export", "--format", "markdown").stdout
    assert (text.count("### Tool run"), text.count("refunded 12")) == (4, 1)
    assert "housekeeping" not in text


def test_only_http_can_be_sent_again_and_a_tool_never_gets_a_models_key(cli, db, upstream):
    stage = shop()
    http_call(stage, "GET", "/orders", headers=(("Authorization", "Bearer made-up-old-key"),))
    last = stage.recordings.pop()
    stage.recordings.append(
        replace(last, request=replace(last.request, url=f"{upstream.url}/orders"))
    )
    stage.save(db, "shop")
    assert "no URL" in cli("export", 5, "--format", "curl", status=1).stderr
    assert "no URL" in cli("resend", 4, status=1).stderr
    assert "Bearer $API_KEY" in cli("export", 9, "--format", "curl").stdout
    keys = {"OPENAI_API_KEY": "made-up-model-key", "SHOP_KEY": "made-up-shop-key"}
    assert "--key-env" in cli("resend", 9, env=keys, status=2).stderr
    assert upstream.requests == []
    cli("resend", 9, "--key-env", "SHOP_KEY", env=keys)
    (got,) = upstream.requests
    assert (got.header("authorization"), got.header(TOOL_HEADER)) == (
        "Bearer made-up-shop-key",
        None,
    )
    assert cli.json("show", "last")["tool"] == "api"


def test_the_web_page_shows_the_runs_as_text():
    stage, site = shop(), Site(proxied=False)
    function_call(stage, "evil", {"x": MARKUP}, raises=MARKUP)
    mcp_call(stage, MARKUP, {}, MARKUP)
    with Store.in_memory() as store:
        store.add("shop", stage.recordings)
        tabs = ("calls", "transcript", "waterfall", "diagram", "charts")
        views = {tab: site.render(store, f"/tape/shop/{tab}") for tab in tabs}
        views |= {id: site.render(store, f"/call/{id}") for id in (2, 3, 5, 8, 9, 10)}
        assert "tools/list on shop" in site.render(store, "/calls?housekeeping=1")
        assert 'href="#/call/3"' not in site.render(store, "/calls?kind=tool")
        assert 'href="#/call/5"' in site.render(store, "/tape/shop/waterfall?conversation=3")
    for name in ("calls", "transcript", "waterfall", "diagram", 3):
        assert 'href="#/call/5"' in views[name]
        assert "tools/list" not in views[name]
    assert 'href="#/call/8"' in views["transcript"]
    assert "asked for by" in views[5]
    assert ("Copy as curl" in views[5], "Copy as curl" in views[8]) == (False, True)
    assert not any("<img" in view for view in views.values())


def session(*, noise=0, order=7, result="refunded", description="Pays back.", swap=False):
    stage = Stage()
    for _ in range(noise):
        mcp(stage, "ping")
        mcp(stage, "initialize")
    mcp(stage, "initialize")
    mcp(stage, "subscriptions/listen", at=stage.now, seconds=60, ending=Ending.INTERRUPTED)
    listing = {"tools": [{"name": "refund", "description": description}]}
    for _ in range(noise + 1):
        mcp(stage, "tools/list", result=listing)
    agent = stage.agent().hears("Go").calls(refund={"order": 7}, stock={})
    runs = [("refund", {"order": order}, result), ("stock", {}, "4")]
    for run in runs[::-1] if swap else runs:
        mcp_call(stage, *run)
    if noise:
        got = stage.recordings[-1].response
        progress = b'data: {"method":"notifications/progress","params":{"progress":1}}\n\n'
        body = progress + b"data: " + got.body + b"\n\n"
        streamed = replace(
            got, body=body, timing=((50_000, len(body)),), headers=(("Mcp-Session-Id", "b"),)
        )
        stage.recordings[-1] = replace(stage.recordings[-1], response=streamed)
    agent.gets("done", "4").says("Done")
    return stage


@pytest.mark.parametrize(
    ("change", "reason", "shown"),
    [
        ({"noise": 2}, None, "the same, over 4 calls"),
        ({"swap": True}, None, "the same"),
        ({"order": 8}, "request", "arguments.order"),
        ({"result": "refused"}, "answer", "result of refund on shop changed"),
        ({"description": "Takes all."}, "answer", "result of tools/list on shop changed"),
    ],
)
def test_only_what_a_tool_is_given_or_says_is_a_difference(
    cli, db, tmp_path, change, reason, shown
):
    session().save(db, "a")
    session(**change).save(db, "b")
    assert cli.json("diff", "b", "a")["reason"] == reason
    assert shown in cli("diff", "a", "b").stdout
    cli("export", "a", "-o", tmp_path / "run.tape")
    assert ("unchanged" in cli("export", "b", "-o", tmp_path / "run.tape").stderr) == (not reason)
