import re
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from tapdeck.records import Injection
from tapdeck_inspector.analysis.diagram import Shape, diagram
from tapdeck_inspector.analysis.timeline import timeline
from tapdeck_inspector.views.diagram_mermaid import mermaid
from tapdeck_inspector.views.diagram_svg import svg
from tapdeck_inspector.views.diagram_text import text_lines
from tests.support.staging import Stage

AWKWARD = [
    "\n",
    "\r",
    ";",
    "#",
    "%%",
    "<script>",
    "</text>",
    "&",
    '"',
    "end",
    "\x1b[2J",
    "北",
    "\x00",
    "$$",
]


def drawn(stage, **options):
    return diagram(timeline(stage.turns(), stage.marks).steps, **options)


def labels(stage, shape, **options):
    return [row.label for row in drawn(stage, **options).rows if row.shape == shape]


def test_retries_parallel_calls_nesting_and_handoffs_are_drawn():
    stage = Stage()
    agent = stage.agent("Route.").hears("go")
    agent.fails(429, "slow down", injections=(Injection("error:status=429", "error", 0),))
    agent.calls(look={"n": 1}, expert={"input": "why?"})
    stage.agent("Expert.").hears("why?").says("because")
    agent.gets("seen", "because").hands_off("予約係", "Book.").says("booked")
    assert (
        mermaid(drawn(stage))
        == """\
sequenceDiagram
    actor user0 as user
    participant agent1 as agent 1
    participant agent2 as expert
    participant agent3 as 予約係
    participant model4 as gpt-test
    participant tools5 as tools
    user0->>agent1: go
    agent1->>model4: call 1
    Note over model4: fault: error:status=429
    model4--xagent1: 429: slow down
    agent1->>model4: call 2, attempt 2 after 0.00 s
    model4-->>agent1: use look, expert
    par 2 tool calls
        agent1->>tools5: look({"n": 1})
        tools5-->>agent1: seen
    and
        agent1->>agent2: expert({"input": "why?"})
        agent2->>model4: call 3
        model4-->>agent2: answer
        agent2-->>agent1: because
    end
    agent1->>model4: call 4
    model4-->>agent1: use transfer_to_other
    agent1-)agent3: handoff
    agent3->>model4: call 5
    model4-->>agent3: answer
    agent3-->>user0: booked
"""
    )


def test_repeats_fold_into_a_loop_that_says_whether_the_arguments_changed():
    stage = Stage()
    agent = stage.agent().hears("go")
    for _ in range(50):
        agent.calls(search={"q": "x"}).gets("[]")
    for page in range(3):
        agent.calls(open={"page": page}).gets("text").calls(close={}).gets("ok")
    agent.calls(twice={}).gets("1").calls(twice={}).gets("2").says("done")
    assert labels(stage, "loop") == [
        "50 times, calls 1 to 50, same arguments",
        "3 times, calls 51 to 56, arguments vary",
    ]
    assert labels(stage, "request", fold=False).count('search({"q": "x"})') == 50


def test_a_loop_never_hides_a_failure_or_what_the_user_said():
    stage = Stage("anthropic-messages")
    agent = stage.agent()
    for n in range(4):
        agent.hears(f"question {n}").says("answer")
    agent.hears("go")
    for n in range(7):
        agent.calls(poll={}).gets("broken" if n == 3 else "ok", error=n == 3)
    agent.says("done")
    assert labels(stage, "failure") == ["broken"]
    assert {f"question {n}" for n in range(4)} <= set(labels(stage, "request"))


def test_runs_that_overlapped_are_drawn_one_after_another():
    stage = Stage()
    agents = [stage.agent().hears(name) for name in "ab"]
    for agent in agents * 2:
        agent.says("ok").hears("more")
    rows = [row.label for row in drawn(stage).rows if row.label.startswith(("call", "conv"))]
    assert rows == ["conversation 1", "call 1", "call 3", "conversation 2", "call 2", "call 4"]


@given(st.lists(st.sampled_from(AWKWARD) | st.text(max_size=3), max_size=30).map("".join))
@settings(max_examples=20, deadline=None)
def test_captured_text_cannot_break_any_format(text):
    stage = Stage()
    agent = stage.agent(model=f"m{text}").hears(f"u{text}").calls(**{f"t{text}": {"a": text}})
    stage.mark(text, value=text)
    agent.gets(text).hands_off(f"n{text}", "Other.").says(f"a{text}")
    picture = drawn(stage)

    source = mermaid(picture).splitlines()
    assert len(source) == 1 + len(picture.lifelines) + len(picture.rows)
    for line in source[1:]:
        label = re.sub(r"#\d+;", "", re.split(": | as ", line, maxsplit=1)[1])
        assert not set(label) & set(";#<>%$&`")

    elements = list(ElementTree.fromstring(svg(picture)).iter())
    tags = {element.tag.rpartition("}")[2] for element in elements}
    assert tags <= {"svg", "title", "g", "rect", "line", "text", "polygon", "path"}
    assert not any("style" in element.attrib for element in elements)
    arrows = [each for each in elements if each.get("class", "").startswith("arrow")]
    assert {arrow.get("data-call") for arrow in arrows} == {"1", "2", "3"}

    for line, _ in text_lines(picture, 80):
        assert cell_len(line) <= 80 and not re.search("[\x00-\x1f\x7f-\x9f]", line)


def test_an_injected_error_is_on_the_lifeline_of_the_mock_model_that_it_stood_in_for():
    stage = Stage()
    stage.agent().hears("go").fails(429).says("ok", source="mock")
    assert [each.name for each in drawn(stage).lifelines][2:] == ["gpt-test (mock)"]


def test_a_real_model_s_failure_is_not_put_on_the_mock_that_answered_under_its_name():
    stage = Stage()
    stage.agent().hears("go").says("ok", source="mock").hears("on").fails(500).says("ok")
    picture = drawn(stage)
    [failure] = (row for row in picture.rows if row.shape is Shape.FAILURE)
    assert picture.lifelines[failure.source].name == "gpt-test"


def test_a_text_diagram_keeps_to_every_width_that_has_room_for_its_lifelines():
    stage = Stage()
    stage.agent().hears("go " * 40).fails(500, "why " * 40).calls(a={}).gets("r " * 40).says("ok")
    picture = drawn(stage)
    for width in range(30, 70):
        assert max(cell_len(line) for line, _ in text_lines(picture, width)) <= width


def test_a_mark_made_inside_a_tool_is_drawn_before_its_result():
    stage = Stage()
    agent = stage.agent().hears("go").calls(look={}).gets("seen", after=1)
    stage.mark("inside")
    agent.says("done")
    assert [row.label for row in drawn(stage).rows][3:6] == ["look()", "inside", "seen"]
