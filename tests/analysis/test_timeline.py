import pytest
from msgspec.structs import replace

from tapdeck.records import Injection
from tapdeck.wire.http import Ending
from tapdeck_inspector.analysis.timeline import StepKind, timeline
from tapdeck_inspector.analysis.timing import TimeSplit
from tests.support.staging import MAIN_DIALECTS, Stage


def told(stage, **options):
    return timeline(stage.turns(), stage.marks, **options)


def outline(line):
    return [(step.kind.value, step.depth) for step in line.steps]


@pytest.mark.parametrize("dialect", MAIN_DIALECTS)
def test_a_run_with_a_tool_and_a_handoff_reads_in_order(dialect):
    stage = Stage(dialect)
    agent = stage.agent("Route.").hears("go").calls(draw={}).gets('{"n":7}', after=1)
    agent.hands_off("倍にする係", "Double.").says("14")
    steps = told(stage).steps
    assert [(s.number, s.kind, s.agent, s.name, s.text) for s in steps] == [
        (1, "user", "agent 1", None, "go"),
        (2, "agent_start", "agent 1", None, "Route."),
        (3, "model", "agent 1", "gpt-test", ""),
        (4, "tool_start", "agent 1", "draw", "{}"),
        (5, "tool_end", "agent 1", "draw", '{"n":7}'),
        (6, "model", "agent 1", "gpt-test", ""),
        (7, "handoff", "agent 1", "倍にする係", None),
        (8, "agent_end", "agent 1", None, None),
        (9, "agent_start", "倍にする係", None, "Double."),
        (10, "model", "倍にする係", "gpt-test", "14"),
        (11, "agent_end", "倍にする係", None, "14"),
        (12, "run_end", "倍にする係", None, "14"),
    ]
    running = [
        (s.totals.requests, s.totals.input_tokens) for s in steps if s.kind is StepKind.MODEL
    ]
    assert running == [(1, 100), (2, 400), (3, 900)]
    assert steps[-1].totals.cost_usd == pytest.approx(0.03)


def test_time_is_split_with_nothing_counted_twice():
    stage = Stage()
    slow = Injection("latency:delay=250ms", "latency", 0, delay_ms=250, spoils=False)
    agent = stage.agent().hears("go").fails(429, injections=(slow,))
    stage.wait(3)
    agent.calls(expert={"input": "why?"})
    stage.agent("Expert.").hears("why?").says("because")
    agent.gets("because", after=2).says("done")
    stage.wait(5)
    agent.hears("thanks").says("bye")
    assert told(stage).time == TimeSplit(
        model_ms=4750,
        tool_ms=2000,
        retry_wait_ms=3000,
        injected_ms=250,
        idle_ms=5000,
        wall_ms=15000,
    )


def test_faults_failures_and_retries_are_in_place():
    stage = Stage()
    agent = stage.agent().hears("go")
    agent.fails(503, "busy", injections=(Injection("error:status=503", "error", 0),))
    stage.wait(0.5)
    agent.fails(503, "still busy")
    *_, first, second, _, end = told(stage).steps
    assert (first.status, first.error, first.faults) == (503, "busy", ("error:status=503",))
    assert (second.attempt, second.wait_ms) == (2, 500)
    assert (end.kind, end.failed, end.text, end.error) == ("run_end", True, None, "call 2 failed")
    assert end.totals.input_tokens is None


def test_a_nested_agent_runs_between_the_start_and_the_end_of_its_tool():
    stage = Stage()
    boss = stage.agent("Lead.").hears("go").calls(expert={"input": "why?"})
    stage.agent("Expert.").hears("why?").says("because")
    boss.gets("because").says("done")
    inner = [("user", 1), ("agent_start", 1), ("model", 1), ("agent_end", 1)]
    assert outline(told(stage))[3:9] == [("tool_start", 0), *inner, ("tool_end", 0)]
    assert [kind for kind, _ in outline(told(stage, conversation=2))][-2:] == [
        "agent_end",
        "run_end",
    ]


def test_a_client_that_is_ahead_of_the_proxy_does_not_end_a_tool_before_it_starts():
    stage = Stage()
    stage.agent().hears("go").calls(a={}).gets("r", after=-0.01).says("done")
    tools = [step for step in told(stage).steps if step.name == "a"]
    assert [(step.kind, step.duration_ms) for step in tools] == [
        ("tool_start", None),
        ("tool_end", 0),
    ]


def test_marks_and_calls_with_no_messages_take_their_place_by_time():
    stage = Stage()
    agent = stage.agent().hears("go").calls(find={})
    stage.wait(0.1)
    stage.record("/v1/embeddings", {"model": "embed", "input": "go"}, 200, b'{"data": []}')
    stage.mark("retrieval", scores=[0.9])
    agent.gets("doc").says("done")
    steps = told(stage).steps[3:7]
    assert [step.name for step in steps] == ["find", "embed", "retrieval", "find"]
    assert steps[2].data == {"scores": [0.9]}


def test_an_unfinished_run_has_no_end_and_no_tool_that_may_yet_be_a_handoff():
    stage = Stage()
    stage.agent().hears("go").calls(transfer_to_tax={})
    assert outline(told(stage, finished=False))[-1] == ("model", 0)
    assert told(stage).steps[-1].error == "stopped at a tool call"


def test_a_tool_call_in_an_answer_that_broke_off_did_not_start():
    stage = Stage()
    stage.agent().hears("go").calls(pay={})
    stage.recordings[0] = replace(stage.recordings[0], ending=Ending.RESET)
    assert StepKind.TOOL_START not in {step.kind for step in told(stage).steps}


def test_an_empty_tape_has_no_steps():
    assert timeline([]).steps == []
