"""What a coding agent's client adds to a session is told apart from the user and the agent."""

import json

import pytest

from tapdeck.store import Store
from tapdeck_inspector import diagnose
from tapdeck_inspector.analysis.client_wording import own_words
from tapdeck_inspector.analysis.conversations import conversations, summarise
from tapdeck_inspector.analysis.diagram import diagram
from tapdeck_inspector.analysis.timeline import timeline
from tapdeck_inspector.web.transcript import TranscriptLayout
from tests.support.background import RESPONSES, in_order, response, start
from tests.support.runs import (
    Reel,
    calls,
    codes,
    completion,
    error,
    offer,
    result,
    says,
    user,
    uses,
)

TASK = "Fix the failing test in the shop."
REMINDER = "<system-reminder>\nThe branch is main.\n</system-reminder>"
SUMMARY = "The discount in prices.py is added, and must be subtracted."
SYSTEM = {"role": "system", "content": "You write code."}
OPENING = [SYSTEM, user(f"{REMINDER}\n\n{TASK}")]
TOOLS = [offer(name) for name in ("shell", "delegate", "StructuredOutput")]


def working(rounds=2):
    """Return a session that has run some tools, and its history."""
    reel, history = Reel(), list(OPENING)
    for n in range(rounds):
        asked, told = uses("shell", f"line {n}", command=f"look {n}")
        reel.add(history, asked, tools=TOOLS)
        history = [*history, asked, told]
    return reel, history


def texts(reel, kind):
    return [step.text for step in timeline(reel.turns()).steps if step.kind == kind]


def sides(reel):
    return {step.call: step.side for step in timeline(reel.turns()).steps if step.side}


@pytest.mark.parametrize(
    "text, words",
    [
        (f"{REMINDER}\n{REMINDER}\nHi\n{REMINDER}", "Hi"),
        ("<environment_context>\n<cwd>/a</cwd>\n</environment_context>", ""),
        ("# AGENTS.md instructions for /a\n\n<INSTRUCTIONS>\nBe brief.\n</INSTRUCTIONS>\nHi", "Hi"),
        (f"What does {REMINDER} mean?", None),
        ("<order>\n7\n</order>\nRefund it.", None),
        ("<system-reminder>\n" * 3 + "never closed", None),
    ],
)
def test_only_whole_blocks_of_known_context_are_left_out(text, words):
    assert own_words(text) == (text if words is None else words)


def test_every_view_has_the_users_own_words():
    reel, history = working()
    reel.add([*history, user(REMINDER)], says("Fixed."), tools=TOOLS)
    [found] = conversations(reel.turns())
    assert texts(reel, "user") == [TASK] and summarise(found).input == TASK
    [shown] = TranscriptLayout([found]).entries[0].new
    assert (shown.message.text, shown.added) == (TASK, REMINDER)


@pytest.mark.parametrize("waits", [True, False], ids=["awaited", "in the background"])
def test_a_sub_agent_is_named_by_its_description(waits):
    task = "Look for the function that computes the total."
    asked = calls("delegate", {"description": "Find the bug", "prompt": task})
    inner = [SYSTEM, user(f"{REMINDER}\n{task}")], says("It is total(), in prices.py.")
    outer = [*OPENING, asked, result(asked, "Started.")], says("Fixed.")
    reel = Reel().add(OPENING, asked, tools=TOOLS)
    for request in (inner, outer) if waits else (outer, inner):
        reel.add(*request, tools=TOOLS)
    main, sub = map(summarise, conversations(reel.turns()))
    assert (main.agents, sub.agents, sub.caller.call) == (("agent 1",), ("Find the bug",), 1)


ASKS = user("Sum up our work in a summary, for whoever takes over.")
RESTART = user(f"{REMINDER}\nWhat happened so far:\n{SUMMARY}\nGo on.")
COMPACTIONS = {
    "afresh": (lambda past: [*past, ASKS], lambda past: [SYSTEM, RESTART]),
    "with the task": (lambda past: [*past, ASKS], lambda past: [*OPENING, RESTART]),
    "keeping a turn": (lambda past: [*past[:-2], ASKS], lambda past: [SYSTEM, RESTART, *past[-2:]]),
    "keeping two": (lambda past: [*past[:-4], ASKS], lambda past: [SYSTEM, RESTART, *past[-4:]]),
    "by another agent": (
        lambda past: [{"role": "system", "content": "You compress chats."}, *past[1:], user("Go")],
        lambda past: [SYSTEM, RESTART],
    ),
}


@pytest.mark.parametrize("asks, goes_on", COMPACTIONS.values(), ids=COMPACTIONS)
def test_a_compaction_is_a_side_call_inside_one_healthy_conversation(asks, goes_on):
    reel, past = working(4)
    reel.add(asks(past), says(SUMMARY)).add(goes_on(past), says("Fixed."), tools=TOOLS)
    [row] = map(summarise, conversations(reel.turns()))
    assert (row.branches, row.compactions, row.agents, row.output) == (0, 1, ("agent 1",), "Fixed.")
    assert sides(reel) == {5: "compaction"} and texts(reel, "user") == [TASK]
    assert codes(reel.diagnose()) == set()
    line = timeline(reel.turns())
    assert line.time.model_ms + line.time.tool_ms + line.time.idle_ms == pytest.approx(
        line.time.wall_ms
    )
    assert SUMMARY not in [row.label for row in diagram(line.steps).rows]


def test_what_the_user_says_after_a_compaction_is_shown():
    reel, past = working()
    reel.add([*past, ASKS], says(SUMMARY))
    reel.add([SYSTEM, user(f"{SUMMARY}\n{REMINDER}\nNow the docs.")], says("Done."))
    assert texts(reel, "user") == [TASK, "Now the docs."]


def test_a_compaction_is_no_answer_and_is_reported_if_it_is_cut_off():
    reel, past = working()
    asks = user("You are performing a CONTEXT CHECKPOINT COMPACTION. Be brief.")
    reel.add([*past, asks], completion(says(SUMMARY), "length"))
    assert conversations(reel.turns())[0].output is None
    assert codes(reel.diagnose()) == {"length_cutoff", "no_answer"}


def test_a_summary_that_the_user_asked_for_is_an_answer():
    reel, past = working()
    reel.add([*past, ASKS], says(SUMMARY))
    reel.add([SYSTEM, ASKS, says(SUMMARY), user(f"Is it true that {SUMMARY}")], says("Yes."))
    assert sides(reel) == {}


def sealed_compactions(*tasks, then=None):
    """Sessions that are each compacted by the provider, and then go on in the opposite order."""
    sealed = {"type": "compaction", "encrypted_content": "x"}
    first, compacted, last = [], [], []
    for n, task in enumerate(tasks):
        past = [user(task), says(f"Answer {n}")]
        first.append(start(response("completed", f"Answer {n}", f"a{n}"), input=past[:1]))
        answer = response("completed", id=f"b{n}") | {"output": [sealed]}
        compacted.append(start(answer, RESPONSES, input=[*past, {"type": "compaction_trigger"}]))
        last.append(
            start(
                response("completed", "Done.", f"c{n}"),
                input=[user(then or task), sealed, user("On")],
            )
        )
    with Store.in_memory() as store:
        store.add("t", in_order([*first, *compacted, *last[::-1]]))
        return store.turns()


def test_a_sealed_compaction_is_followed_by_the_users_messages():
    turns = sealed_compactions("Fix the shop.", "Write the docs.")
    assert [turn.call.parent for turn in turns] == [None, None, 1, 2, 4, 3]
    assert [summarise(each).compactions for each in conversations(turns)] == [1, 1]
    assert codes(diagnose(turns)) == set()


def test_another_sessions_sealed_history_does_not_continue_a_compaction():
    turns = sealed_compactions("Fix the shop.", then="Write the docs.")
    assert [turn.call.parent for turn in turns] == [None, 1, None]


SCHEMA = {"type": "json_schema", "json_schema": {"schema": {"properties": {"title": {}}}}}


@pytest.mark.parametrize(
    "text, fields, side",
    [
        (f"Write a short title for this:\n{TASK}", {}, "title"),
        (TASK, {"response_format": SCHEMA}, "title"),
        (f"Summarise the progress on: {TASK}", {}, "summary"),
        ("Write a short title for my essay on bees.", {}, None),
        (f"Translate: {TASK}", {}, None),
        (f"Write a short title for this:\n{TASK}", {"tools": TOOLS}, None),
    ],
)
def test_a_lone_call_about_the_users_words_is_a_side_call(text, fields, side):
    reel, past = working()
    reel.add([user(text)], says('{"title": "Shop"}'), **fields).add(
        past, says("Fixed."), tools=TOOLS
    )
    assert sides(reel) == ({3: side} if side else {})
    assert len(texts(reel, "run_end")) == (1 if side else 2)


def test_a_run_has_not_failed_because_its_title_did():
    reel, past = working()
    reel.add(past, says("Fixed."), tools=TOOLS)
    reel.add([user(f"Write a title for: {TASK}")], error(), 500)
    diagnosis = reel.diagnose()
    assert (diagnosis.status, codes(diagnosis)) == ("degraded", {"server_error"})


@pytest.mark.parametrize(
    "tool, choice, answers",
    [
        ("StructuredOutput", "auto", True),
        ("shell", {"type": "function", "function": {"name": "shell"}}, True),
        ("shell", "required", False),
        ("shell", "auto", False),
    ],
)
def test_a_run_may_end_in_a_structured_output(tool, choice, answers):
    reel, past = working()
    reel.add(past, calls(tool, {"fixed": True}), tools=TOOLS, tool_choice=choice)
    assert texts(reel, "run_end") == [json.dumps({"fixed": True}) if answers else None]


def finished():
    """Return a session whose task is done, and its history."""
    reel, past = working()
    return reel.add(past, says("Fixed."), tools=TOOLS), [*past, says("Fixed.")]


CHECKPOINT = "You are performing a CONTEXT CHECKPOINT COMPACTION. Write a summary."
PULL_REQUEST = {
    "type": "json_schema",
    "json_schema": {"schema": {"properties": {"title": {}, "body": {}}}},
}


@pytest.mark.parametrize(
    "text, answer, fields",
    [
        ("Write a blog post with a catchy title about:", "", {}),
        ("Write a title and an article about:", "", {}),
        ("Give it a title, then go on at length:", "Long text. " * 100, {}),
        ("Open a pull request for:", "", {"response_format": PULL_REQUEST}),
    ],
)
def test_work_that_only_includes_a_title_is_judged_like_any_answer(text, answer, fields):
    reel, _ = finished()
    reel.add([user(f"{text} {TASK}")], completion(says(answer), "length"), **fields)
    assert sides(reel) == {} and reel.diagnose().status == "failed"


def test_a_clients_wording_is_real_work_where_there_is_no_agent():
    system = {
        "role": "system",
        "content": "Your task is to create a detailed summary of the conversation.",
    }
    reel = Reel().add([system, user("A: Hi. B: Bye.")], says(""))
    assert texts(reel, "user") == ["A: Hi. B: Bye."] and reel.diagnose().status == "failed"


def test_a_user_may_quote_a_clients_prompt():
    reel, past = finished()
    reel.add([*past, user(f"Review this prompt:\n{CHECKPOINT}")], says("Fine."), tools=TOOLS)
    assert sides(reel) == {} and texts(reel, "run_end") == ["Fine."]


@pytest.mark.parametrize(
    "asked",
    [[user("Now the docs."), user(CHECKPOINT)], [user(f"Now the docs.\n{CHECKPOINT}")]],
    ids=["two messages", "one message"],
)
def test_a_question_that_sets_off_a_compaction_is_shown(asked):
    reel, past = finished()
    reel.add([*past, *asked], says(SUMMARY), tools=TOOLS)
    reel.add([SYSTEM, RESTART], says("Done."), tools=TOOLS)
    assert sides(reel) == {4: "compaction"} and texts(reel, "user") == [TASK, "Now the docs."]
    shown = TranscriptLayout(conversations(reel.turns())).entries[3].new
    assert (shown[0].message.text, shown[-1].added) == ("Now the docs.", CHECKPOINT)
    assert codes(reel.diagnose()) == set()


def test_a_question_that_gets_only_a_compaction_has_no_answer():
    reel, past = finished()
    reel.add([*past, user("Now the docs."), user(CHECKPOINT)], says(SUMMARY))
    assert texts(reel, "run_end") == [None] and codes(reel.diagnose()) == {"no_answer"}


@pytest.mark.parametrize("advice", ["", "\nIMPORTANT: After completing your current task, do.\n"])
def test_what_the_user_types_during_a_turn_is_shown(advice):
    reel, past = working()
    typed = f"The user sent a new message while you were working:\nKeep the API.\n{advice}"
    reel.add([*past, user(f"<system-reminder>\n{typed}</system-reminder>")], says("Fixed."))
    assert texts(reel, "user") == [TASK, "Keep the API."]


def test_a_task_that_is_all_inside_a_known_tag_is_shown():
    task = "<user_instructions>\nRefund order 7.\n</user_instructions>"
    assert texts(Reel().add([SYSTEM, user(task)], says("Done.")), "user") == [task]


@pytest.mark.parametrize(
    "tool, then, answers",
    [
        ("StructuredOutput", [], True),
        ("StructuredOutput", [user("And?")], False),
        ("shell", [], False),
    ],
)
def test_the_timeline_and_the_diagnosis_agree_on_an_empty_last_reply(tool, then, answers):
    asked, tools = calls(tool, {"fixed": True}), [offer(tool)]
    reel = Reel().add(OPENING, asked, tools=tools, tool_choice="required")
    reel.add([*OPENING, asked, result(asked, "Accepted."), *then], says(""), tools=tools)
    assert bool(conversations(reel.turns())[0].output) == answers
    assert codes(reel.diagnose()) == (set() if answers else {"empty_answer"})


@pytest.mark.parametrize("goes_on, status", [(True, "degraded"), (False, "failed")])
def test_a_failed_compaction_is_fatal_only_if_the_agent_stops(goes_on, status):
    reel, past = working()
    reel.add([*past, user(CHECKPOINT)], error(), 500)
    if goes_on:
        reel.add(past, says("Fixed."), tools=TOOLS)
    assert reel.diagnose().status == status
