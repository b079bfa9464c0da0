import io
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from rich.cells import cell_len
from rich.console import Console

from tapdeck.records import Injection
from tapdeck.wire.model import Reply
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.timeline import timeline
from tapdeck_inspector.views.timeline import LiveTimeline, show_timeline
from tests.support.staging import Stage

NARROW = {"COLUMNS": "80"}


def trip(text="Oslo", seat="14A"):
    stage = Stage()
    agent = stage.agent(f"Route {text}.", model=f"m-{text}").hears(text)
    agent.fails(429, text, injections=(Injection("error:status=429", "error", 0),))
    agent.calls(**{f"ask-{text}": {"input": f"Is {text} cold?"}})
    stage.agent("Know.").hears(f"Is {text} cold?").says(text)
    stage.mark(f"step {text}", score=0.5)
    agent.gets(text, after=1).hands_off(f"予約係 {text}", "Book.").says(f"{text}, seat {seat}")
    return stage


@pytest.fixture
def trips(db):
    trip().save(db, "first")
    trip(seat="15C").save(db, "second")


def test_conversations_are_listed_whole_with_nested_agents_under_their_caller(cli, trips):
    rows = cli.json("conversations", "--tape", "first")
    assert [(row["calls"], row["agents"]) for row in rows] == [
        ([1, 2, 4, 5], ["agent 1", "予約係 Oslo"]),
        ([3], ["ask-Oslo"]),
    ]
    assert cli.json("conversations")[2]["agents"] == rows[0]["agents"]
    assert "└ ask-Oslo" in cli("conversations").stdout
    assert [row["calls"][-1] for row in cli.json("conversations", "--status", "429")] == [5, 10]
    assert cli.json("conversations", "--conversation", 3)[0]["caller"]["call"] == 2
    limited = cli("conversations", "--limit", 1)
    assert len(limited.stdout.splitlines()) == 3 and "latest 1" in limited.stderr


def test_the_timeline_shows_the_last_tape_or_the_conversation_of_a_call(cli, trips):
    shown = cli("timeline", env=NARROW).stdout
    for part in ("injected error:status=429", 'step Oslo {"score":0.5}', "agent 1 → 予約係 Oslo"):
        assert part in shown
    assert "Oslo, seat 15C" in shown and "5 requests, 1 failed" in shown
    steps = cli.json("timeline", "--conversation", 3)["steps"]
    assert [step["call"] for step in steps if step["kind"] == "model"] == [3]
    assert "has call 9" in cli("timeline", "first", "--conversation", 9, status=1).stderr


def test_a_diagram_is_mermaid_in_a_pipe_and_follows_the_name_of_its_file(cli, trips, tmp_path):
    assert cli("diagram").stdout.startswith("sequenceDiagram\n")
    assert "═>│" in cli("diagram", "--format", "text").stdout
    cli("diagram", "first", "-o", tmp_path / "run.SVG")
    assert ElementTree.parse(tmp_path / "run.SVG").getroot().tag.endswith("svg")
    assert cli.json("diagram")["lifelines"][0]["role"] == "user"
    cli("diagram", "--json", "--format", "svg", status=2)


def test_diff_takes_two_calls_or_two_tapes(cli, trips):
    assert "spoiled by: instructions changed" in cli("diff", 4, 5).stdout
    parted = cli.json("diff", "first", "last")["b"]
    assert cli.json("timeline")["steps"][parted["step"] - 1]["text"] == "Oslo, seat 15C"
    assert "the same, over 5 calls" in cli("diff", "first", "first").stdout
    assert "no call 99" in cli("diff", 1, 99, status=1).stderr
    assert "one of each" in cli("diff", 1, "first", status=2).stderr
    cli("diff", 0, 10**30, status=2)


def test_stats_take_the_shared_filters(cli, trips):
    groups = cli.json("stats", "--by", "tape", "--outcome", "failed")
    assert [(group["name"], group["outcomes"]) for group in groups] == [
        ("first", {"http_error": 1}),
        ("second", {"http_error": 1}),
    ]
    (tool,) = cli.json("stats", "--by", "tool", "--tool", "ask*", "--tape", "first")
    assert (tool["tool"]["uses"], tool["tool"]["duration_ms"]["p50"]) == (1, 2000)


@pytest.mark.parametrize(
    "command",
    [
        "conversations",
        "timeline",
        "timeline --full",
        "diagram --format text",
        "diff 4 5",
        "diff odd plain",
        "stats",
        "stats --by tool",
    ],
)
def test_captured_text_stays_text_and_fits_80_columns(cli, db, command):
    trip("\x1b[2J[bold]\r\u202e" + "北" * 20).save(db, "odd")
    trip().save(db, "plain")
    extra = ["odd"] if command.startswith(("timeline", "diagram")) else []
    shown = cli(*command.split(), *extra, env=NARROW).stdout
    assert "2J" in shown and not set(shown) & set("\x1b\r\u202e")
    assert max(map(cell_len, shown.splitlines())) <= 80


def test_an_empty_store_gets_a_hint_and_valid_json(cli):
    assert cli.json("conversations") == cli.json("stats") == cli.json("stats", "--by", "tool") == []
    assert "tapdeck run" in cli("timeline", status=1).stderr


def test_the_live_timeline_prints_each_step_once_and_ends_as_the_whole_one_does():
    stage = Stage()
    agent = stage.agent().hears("go").calls(draw={}).gets("7", after=1)
    stage.mark("drawn")
    stage.mark("drawn")
    turns = agent.hands_off("doubler", "Double.").says("14").stage.turns()
    live, whole = (Console(file=io.StringIO(), width=80) for _ in range(2))
    view = LiveTimeline(live)
    for count, turn in enumerate(turns):
        pending = replace(turn.call, outcome=Outcome.IN_FLIGHT, duration_ms=None)
        marks = stage.marks if count else []
        view.update([*turns[:count], replace(turn, call=pending, reply=Reply())], marks)
        assert f"call {turn.call.id}," not in live.file.getvalue()
        view.update(turns[: count + 1], marks)
        assert f"call {turn.call.id}," in live.file.getvalue()
    assert "run end" not in live.file.getvalue()
    view.finish(turns, stage.marks)
    show_timeline(whole, timeline(turns, stage.marks))
    assert live.file.getvalue() == whole.file.getvalue()
