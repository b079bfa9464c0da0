"""The run model, and that the timeline, the diagnosis and the web transcript agree with it."""

import pytest

from tapdeck_inspector.analysis.conversations import conversations
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.analysis.timeline import StepKind, timeline
from tapdeck_inspector.diagnosis.tape import read_tape
from tapdeck_inspector.web.transcript import TranscriptLayout
from tests.support.runs import Reel, calls, error, says, user

ASK = user("Weather?")


def answer(*tools):
    """Each tool call is given as an id, a name and a city."""
    each = [calls(name, {"city": city})["tool_calls"][0] | {"id": id} for id, name, city in tools]
    return {"role": "assistant", "content": None, "tool_calls": each}


def result(text, id="", name=""):
    return {"role": "tool", "tool_call_id": id, "name": name, "content": text}


def test_retries_branches_and_the_main_line():
    asked = answer(("a", "weather", "Oslo"))
    snow, rain = ([ASK, asked, result(text, "a")] for text in ("snow", "rain"))
    reel = Reel().add([ASK], asked).add(snow, error(), 500).add(snow, says("It snows."), wait=2)
    reel.add([*snow, says("It snows."), user("And Rome?")], says("Sunny."))
    run = Run(reel.add(rain, says("It rains.")).turns())
    first, failed, retry, _, branch = run.turns
    assert [(use.result.text, use.result_call) for use in first.tools] == [("snow", 2)]
    assert (retry.attempt, retry.new, retry.retry_wait) == (2, (), pytest.approx(2, abs=1e-3))
    assert (run.attempts(retry), run.superseded) == ([failed, retry], {2})
    assert [turn.call.id for turn in run.turns if turn.is_branch] == [5]
    assert branch.result_of == {0: (1, 0)}
    assert (run.main_child[1], run.main_child[3]) == (3, 4)


OSLO, ROME = ("a", "weather", "Oslo"), ("b", "weather", "Rome")
NO_IDS = answer(("", "weather", "Oslo"), ("", "weather", "Rome"), ("", "clock", "Lima"))
# Each round is the model's answer, the client's copy of it if that differs, and the results.
PAIRINGS = {
    "no ids": [
        (NO_IDS, None, [result("Lima", name="clock"), result("Oslo", name="weather"),
                        result("Rome", name="weather")]),
    ],
    "parallel calls of one tool": [
        (answer(OSLO, ROME), None, [result("Rome", "b"), result("Oslo", "a")]),
    ],
    "an id on only one result": [
        (answer(OSLO, ROME), None, [result("Rome", name="weather"), result("Oslo", "a")]),
    ],
    "reused ids": [
        (answer(OSLO), None, [result("Oslo", "a")]),
        (answer(("a", "weather", "Rome")), None, [result("Rome", "a")]),
    ],
    "replaced ids": [
        (answer(OSLO, ROME), answer(("x", "weather", "Oslo"), ("y", "weather", "Rome")),
         [result("Rome", "y"), result("Oslo", "x")]),
    ],
    "a result that comes a turn late": [
        (answer(OSLO, ROME), None, [result("Oslo", "a")]),
        (answer(("c", "clock", "Lima")), None, [result("Lima", "c"), result("Rome", "b")]),
    ],
}  # fmt: skip


@pytest.mark.parametrize("rounds", PAIRINGS.values(), ids=PAIRINGS)
def test_every_view_of_a_run_gives_a_result_to_the_same_call(rounds):
    reel, history = Reel(), [ASK]
    for asked, echo, results in rounds:
        reel.add(history, asked)
        history = [*history, echo or asked, *results]
    turns = reel.add(history, says("Done.")).turns()
    # Each result's text is the city of the call that it belongs to.
    expected = [call.parsed["city"] for turn in turns for call in turn.reply.message.tool_calls]

    ends = [step for step in timeline(turns).steps if step.kind is StepKind.TOOL_END]
    assert [step.text for step in sorted(ends, key=lambda s: (s.call, s.position))] == expected
    (transcript,) = read_tape(turns).transcripts
    assert [use.result.message.text for use in transcript.uses] == expected
    entries = TranscriptLayout(conversations(turns)).entries
    assert [use.result.message.text for entry in entries for use in entry.uses] == expected
