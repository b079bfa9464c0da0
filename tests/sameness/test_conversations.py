"""Bindings hold for a conversation, decide between recordings, and never come from a guess."""

import json
import re
from datetime import date, timedelta
from unittest.mock import Mock

import pytest

from tapdeck.sources.tape.notes import MatchSettings, notes_to_share, replay_notes
from tapdeck.wire.apis import DIALECTS, write_reply
from tapdeck.wire.model import Message, Reply, ToolCall
from tapdeck.wire.sameness import parts
from tapdeck.wire.sameness.surroundings import Surroundings
from tests.support.replaying import ANN, BOB, THEN, Replayer, call
from tests.support.runs import calls, events, result, says, user

A, B, C, D = "tkt_3f9a01c2b7de", "tkt_77b0e5d41a9c", "tkt_c04e8b6f92a5", "tkt_1d6b3a7e50f8"
RESPONSES, ANTHROPIC, GEMINI = "/v1/responses", "/v1/messages", "/v1/models/m:generateContent"
CREATE = calls("create", id="call_first")


def created(id):
    return [user("Open a ticket and close it."), CREATE, result(CREATE, id)]


def closed(id):
    close = calls("close", {"id": id}, id="call_second")
    return [*created(id), close, result(close, f"closed {id}")]


def ticket_tape(id=A):
    return (
        call(created(id)[:1], CREATE),
        call(created(id), closed(id)[3]),
        call(closed(id), f"{id} is done."),
    )


@pytest.mark.parametrize("mask", [(), (r"tkt_\w+",)])
def test_a_fresh_id_is_handed_back_and_its_echo_matches(mask):
    tape = Replayer(*ticket_tape(), mask=mask)
    assert tape.ask(created(B)[:1])
    assert tape.ask(created(B)).tool_calls[0].parsed == {"id": B}
    assert tape.ask(closed(B)).text == f"{B} is done."
    assert re.fullmatch(rf"bound \w+ \w*{A[4:]} → \w*{B[4:]}", tape.report)


def test_a_mask_binds_an_id_that_the_answer_uses_out_of_its_context():
    def steps(number):
        first, close = created(f"ticket {number}"), calls("close", {"n": number}, id="call_second")
        return first, close, [*first, close, result(close, "ok")]

    (first, close, second), new = steps("1042"), steps("1187")
    tape = Replayer(call(first, close), call(second, "Closed 1042."), mask=(r"(?<=ticket )\d+",))
    assert tape.ask(new[0]).tool_calls[0].parsed == {"n": "1187"}
    assert tape.ask(new[2]).text == "Closed 1187."


@pytest.mark.parametrize(
    ("recorded", "asked"),
    [((A, A), (B, C)), ((A, B), (C, C)), ((A, B), (B, A)), ((A, A), (A, B))],
)
def test_ids_must_pair_one_to_one_and_be_fresh(recorded, asked):
    assert (
        Replayer(call("From {} to {}".format(*recorded))).ask("From {} to {}".format(*asked))
        is None
    )


@pytest.mark.parametrize(("first", "second"), [(B, C), (A, B)])
def test_a_binding_holds_on_the_next_turn(first, second):
    def turn(id, *history):
        return [{"role": "system", "content": f"Run {id}"}, user("Hi"), *history]

    tape = Replayer(call(turn(A), "Hello"), call(turn(A, says("Hello"), user("Bye"))))
    assert tape.ask(turn(first))
    assert tape.ask(turn(second, says("Hello"), user("Bye"))) is None
    assert tape.ask(turn(first, says("Hello"), user("Bye")))


def test_a_task_that_starts_again_binds_afresh():
    tape = Replayer(call(f"Close {A}", A), call(f"Close {A}", A))
    assert [tape.ask(f"Close {id}").text for id in (B, C)] == [B, C]


def test_bindings_hold_where_the_provider_keeps_the_history():
    def reply(id, text):
        return write_reply(
            DIALECTS["openai-responses"], Reply(Message("assistant", text), response_id=id)
        )[1]

    later = {"previous_response_id": "resp_1", "input": "And?"}
    tape = Replayer(
        call({"input": A}, reply("resp_1", "Yes"), target=RESPONSES),
        call(later, reply("resp_2", f"Close {A}"), target=RESPONSES),
    )
    assert tape.ask({"input": B}, RESPONSES)
    assert tape.ask(later, RESPONSES).text == f"Close {B}"


def test_an_id_that_the_model_made_up_cannot_change():
    asked = calls("f", id="call_9xQ2mVb7LpRt4KzW")
    history = [user("Go"), asked, result(asked, "ok")]
    tape = Replayer(call(history[:1], asked), call(history))
    assert tape.ask([*history[:2], history[2] | {"tool_call_id": "call_T5nH8cYw3JdF6sGa"}]) is None


def test_ids_that_a_framework_makes_up_for_calls_match_in_any_shape():
    def history(id):
        return [user("Go"), asked := calls("f", id=id), result(asked, "ok")]

    assert Replayer(call(history("call_7"))).ask(history("call_118"))


@pytest.mark.parametrize(
    "name", [name for name, one in DIALECTS.items() if one.editor and one.writer]
)
@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_is_rewritten_in_every_dialect(name, stream):
    def message(id):
        return Message(
            "assistant",
            f"Closing {id} now.",
            tool_calls=(ToolCall("c", "f", json.dumps({"id": id})),),
        )

    dialect = DIALECTS[name]
    target = f"/v1/models/m{dialect.endpoints[0].ending}"
    chunks = write_reply(dialect, Reply(message(A)), stream=stream)[1]
    old, new = ({"messages": [], "anthropic_version": "1", "note": id} for id in (A, B))
    served = Replayer(call(old, chunks, target=target)).ask(new, target)
    assert (served.text, served.tool_calls[0].parsed) == (message(B).text, {"id": B})


def test_a_value_split_over_events_is_rewritten_and_signed_thinking_is_not():
    def delta(index, **fields):
        event = {"type": "content_block_delta", "index": index, "delta": fields}
        return b"data: %s\n\n" % json.dumps(event).encode()

    chunks = [delta(0, thinking=f"It is {A}"), *(delta(1, text=letter) for letter in f"Close {A}.")]
    tape = Replayer(call(A, chunks, target=ANTHROPIC))
    served = tape.ask(B, ANTHROPIC)
    assert (served.reasoning, served.text) == (f"It is {A}", f"Close {B}.")


def test_an_exact_match_wins_and_is_served_byte_for_byte():
    chunks = [events("Fo", "r ", B), events(finish="stop")]
    tape = Replayer(call(f"Job {A}", f"For {A}!"), call(f"Job {B}", chunks))
    assert tape.send(f"Job {B}") == (200, chunks)
    assert tape.ask(f"Job {B}") is None  # and the other job's answer is not for it


def test_recordings_that_fit_alike_and_answer_differently_are_a_miss():
    tape = Replayer(call(f"Read {A}", "Apples"), call(f"Read {B}", "Bananas"))
    assert tape.ask(f"Read {C}") is None
    assert "fits calls 1, 2 of t" in tape.miss


def test_recordings_whose_answers_differ_only_in_the_id_serve_anyone():
    tape = Replayer(call(f"Read {A}", f"Got {A}"), call(f"Read {B}", f"Got {B}"))
    assert [tape.ask(f"Read {id}").text for id in (D, C)] == [f"Got {D}", f"Got {C}"]


def test_an_id_that_another_conversation_bound_decides():
    tape = Replayer(
        call(f"List {A} {B}"), call(f"Read {A}", "Apples"), call(f"Read {B}", "Bananas")
    )
    assert tape.ask(f"List {C} {D}")
    assert [tape.ask(f"Read {id}").text for id in (D, C)] == ["Bananas", "Apples"]


def test_a_retry_with_a_fresh_id_gets_the_failure_and_then_the_answer():
    tape = Replayer(call(A, [b"{}"], status=500), call(B))
    assert [tape.send(id)[0] for id in (C, D)] == [500, 200]


@pytest.mark.parametrize(("gap", "answers"), [(1, ["Apples", "Bananas"]), (0, [None, None])])
def test_masked_ids_go_in_recorded_order_only_if_there_was_one(gap, answers):
    tape = Replayer(call(A, "Apples"), call(B, "Bananas"), mask=(r"tkt_\w+",), gap=gap)
    assert [(said := tape.ask(id)) and said.text for id in (C, D)] == answers


def chat_results(pairs):
    asked = [calls("get", {"at": name}, id=name)["tool_calls"][0] for name in "ab"]
    results = [{"role": "tool", "tool_call_id": id, "content": text} for id, text in pairs]
    return [user("Go"), says(None) | {"tool_calls": asked}, *results]


def anthropic_results(pairs):
    asked = [{"type": "tool_use", "id": id, "name": "get", "input": {"at": id}} for id in "ab"]
    results = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in pairs]
    return [user("Go"), says(asked), user([*results, {"type": "text", "text": "Hurry."}])]


def gemini_results(pairs):
    asked = [{"functionCall": {"name": name, "args": {}}} for name in "ab"]
    results = [
        {"functionResponse": {"name": name, "response": {"r": text}}} for name, text in pairs
    ]
    return {"contents": [{"role": "model", "parts": asked}, {"role": "user", "parts": results}]}


def held_results(pairs):
    results = [
        {"type": "function_call_output", "call_id": id, "output": text} for id, text in pairs
    ]
    return {"previous_response_id": "resp_1", "input": results}


SHAPES = [
    (chat_results, "/v1/chat/completions"),
    (anthropic_results, ANTHROPIC),
    (gemini_results, GEMINI),
    (held_results, RESPONSES),
]


@pytest.mark.parametrize(("shape", "target"), SHAPES)
def test_parallel_results_match_by_their_call(shape, target):
    tape = Replayer(call(shape([("a", "snow"), ("b", "sun")]), target=target))
    assert tape.send(shape([("b", "snow"), ("a", "sun")]), target)[0] == 404
    assert tape.send(shape([("b", "sun"), ("a", "snow")]), target)[0] == 200


@pytest.mark.parametrize(("shape", "target"), SHAPES)
def test_turns_lets_a_result_differ_and_reports_the_drift(shape, target):
    tape = Replayer(call(shape([("a", "snow"), ("b", "sun")]), target=target), match="turns")
    assert tape.send(shape([("a", "snow")]), target)[0] == 404
    assert tape.send(shape([("a", "snow"), ("b", "hail")]), target)[0] == 200
    assert tape.report.splitlines()[-2:] == ['  recorded: "sun"', '  asked:    "hail"']


def test_turns_still_binds_the_ids_in_a_result_that_drifts_and_compares_the_rest():
    tape = Replayer(call(created(f"Made {A}"), f"Close {A}"), match="turns")
    assert tape.ask([user("Never close it."), *created(f"Made {B}")[1:]]) is None
    assert tape.ask(created(f"Created {B}, with a warning")).text == f"Close {B}"


def test_order_answers_in_order_and_in_the_form_that_was_asked_for():
    tape = Replayer(call("One", "First"), call("Two", "Second"), match="order")
    assert tape.send("", "/v1/models", "GET")[0] == 404
    assert tape.ask("Anything").text == "First"
    assert tape.ask({"messages": [user("Else")], "stream": True}, ANTHROPIC).text == "Second"
    assert tape.ask("More") is None


def test_redacted_text_and_a_fresh_id_in_one_message_match():
    tape = Replayer(call(f"Mail [REDACTED:tapdeck] about {A}.", A))
    assert tape.ask(f"Mail ann.longfamilyname@example.com on {B}.") is None
    assert tape.ask(f"Mail ann.longfamilyname@example.com about {B}.").text == B


def test_a_redacted_prompt_that_many_recordings_share_is_compared_once(monkeypatch):
    def asking(address, year):
        return [{"role": "system", "content": f"Write to {address}."}, user(f"Who won in {year}?")]

    years = range(1950, 1970)
    tape = Replayer(*(call(asking("[REDACTED:tapdeck]", year), f"Team {year}") for year in years))
    compare = Mock(wraps=parts.redacted_spans)
    monkeypatch.setattr(parts, "redacted_spans", compare)
    for year in years:
        assert tape.ask(asking("ann@example.com", year)).text == f"Team {year}"
    assert compare.call_count == 1


def test_redacted_text_cannot_stand_for_more_fields():
    tape = Replayer(call({"a": "[REDACTED:tapdeck]"}))
    assert tape.ask({"a": "x", "b": "y"}) is None
    assert tape.ask({"a": 1234})


EDIT = calls("write", {"path": "/home/ann/my_shop/app.py"})


def test_a_directory_that_no_request_names_is_the_runs_own():
    served = Replayer(call("Fix it", EDIT), there=ANN, here=BOB).ask("Fix it")
    assert served.tool_calls[0].parsed == {"path": "/Users/bob/My Work/shop/app.py"}


@pytest.mark.parametrize("options", [{"beside_agent": False}, {"match": "exact"}])
def test_an_answer_that_names_the_recorded_directory_is_not_served_unbound(options):
    tape = Replayer(call("Fix it", EDIT), there=ANN, here=BOB, **options)
    assert tape.ask("Fix it") is None
    assert "names a path under /home/ann/my_shop" in tape.miss


@pytest.mark.parametrize(
    ("directory", "served"), [("/home/ann/my_shop", True), ("/home/bob/shop", False)]
)
def test_a_tape_that_does_not_say_where_it_was_made_protects_its_checkout_too(directory, served):
    def asked(directory):
        return [{"role": "system", "content": f"You are in {directory}."}, user("Fix it")]

    tape = Replayer(call(asked("/home/ann/my_shop"), EDIT), ignore=("messages[0]",))
    assert bool(tape.ask(asked(directory))) == served


def test_an_agent_that_itself_names_the_recorded_directory_gets_it():
    asked = "Fix /home/ann/my_shop"
    served = Replayer(call(asked, EDIT), there=ANN, here=BOB).ask(asked)
    assert served.tool_calls[0].parsed == {"path": "/home/ann/my_shop/app.py"}


def place(working, home="/home/ann"):
    return Surroundings({"working": working, "home": home})


@pytest.mark.parametrize(
    ("there", "here", "asked", "recorded", "served"),
    [
        (
            place("/home/ann/shop/pkg"),
            place("/home/ann/two/pkg"),
            "Go",
            "/home/ann/shop/README",
            "/home/ann/two/README",
        ),
        (
            place("/home/ann/shop/.trees/x"),
            place("/home/ann/shop"),
            "Go",
            "/home/ann/shop/.trees/x/a",
            "/home/ann/shop/a",
        ),
        (
            place("/home/ann/shop"),
            place("/home/ann/two"),
            "Use /home/ann/shop/.venv",
            "/home/ann/shop/.venv/py /home/ann/shop/a",
            "/home/ann/shop/.venv/py /home/ann/two/a",
        ),
        (
            place("/home/ann/shop"),
            place("/home/bob/ci/two", "/home/bob"),
            "Read {home}/.cfg",
            "/home/ann/shop/a",
            "/home/bob/ci/two/a",
        ),
        (
            place("/home/ann/日本"),
            place("/home/ann/two"),
            "Go",
            "/home/ann/日本/a",
            "/home/ann/two/a",
        ),
        (
            place("/home/ann/My Work"),
            place("/home/ann/two"),
            "Go",
            r"cat /home/ann/My\ Work/a",
            "cat /home/ann/two/a",
        ),
        (place("/home/ann/shop"), place("/home/ann/two"), "Go", "cat ~/shop/a", "cat ~/two/a"),
        (
            place("/home/ann/shop"),
            place("/ci/My Work"),
            "Go",
            "rm /home/ann/shop/a '/home/ann/shop/b'",
            r"rm /ci/My\ Work/a '/ci/My Work/b'",
        ),
    ],
)
def test_a_command_acts_on_todays_checkout_and_its_echo_matches(
    there, here, asked, recorded, served
):
    def turn(command, surroundings):
        answer = calls("shell", {"command": command}, id="call_1")
        return [user(asked.format(**surroundings.directories)), answer, result(answer, "ok")]

    old, new = turn(recorded, there), turn(served, here)
    tape = Replayer(call(old[:1], old[1]), call(old), there=there, here=here)
    assert tape.ask(new[:1]).tool_calls[0].parsed == {"command": served}
    assert tape.ask(new), tape.miss


def test_a_tape_file_keeps_a_directory_that_only_a_stream_spells_out():
    about = replay_notes(MatchSettings(), ANN)
    kept = notes_to_share(about, [call("Go", [events(*"In /home/ann/my_shop", finish="stop")])])
    assert kept["surroundings"] == {"directories": ANN.directories, "utc_offset": 0}


def test_tasks_for_two_days_never_swap_answers():
    def agenda(day, later):
        recordings = call("Agenda 2026-12-25", "today"), call("Agenda 2026-12-26", "tomorrow")
        tape = Replayer(*recordings, now=THEN + timedelta(later))
        return [(said := tape.ask(f"Agenda {day + timedelta(n)}")) and said.text for n in (0, 1)]

    assert agenda(date(2027, 1, 4), 10) == ["today", "tomorrow"]
    assert None in agenda(
        date(2026, 12, 26), 1
    )  # the first is an exact match, and the second misses


def test_polls_that_differ_only_in_the_time_go_in_order():
    tape = Replayer(
        call("At 2026-12-25T10:31:07Z?", "Wait"), call("At 2026-12-25T10:31:08Z?", "Done")
    )
    assert [tape.ask(f"At 2027-01-04T16:02:4{n}Z?").text for n in (6, 7)] == ["Wait", "Done"]


def test_of_two_files_in_a_moved_checkout_each_gets_its_own_answer():
    tape = Replayer(*(call(f"Review /home/ann/shop/{name}/main.py", name) for name in "ab"))
    assert tape.ask("Review /home/bob/shop/b/main.py").text == "b"


def test_arguments_that_are_an_object_are_rewritten_and_an_amount_is_not():
    def answer(number, id):
        arguments = {"ticket": number, "model_id": id, "note": "Refund $1042.00"}
        return Message("assistant", tool_calls=(ToolCall("c", "f", json.dumps(arguments)),))

    chunks = write_reply(DIALECTS["anthropic-messages"], Reply(answer(1042, A)))[1]
    tape = Replayer(call(f"ticket 1042, {A}", chunks, target=ANTHROPIC), mask=(r"(?<=ticket )\d+",))
    served = tape.ask(f"ticket 2077, {B}", ANTHROPIC)
    assert served.tool_calls[0].parsed == answer(2077, B).tool_calls[0].parsed


def test_a_common_directory_that_no_request_named_is_left_alone():
    tape = Replayer(
        call("Write a Dockerfile", "WORKDIR /app"), there=place("/app", "/root"), here=BOB
    )
    assert tape.ask("Write a Dockerfile").text == "WORKDIR /app"


def test_of_several_tapes_modes_the_strictest_counts():
    modes = [MatchSettings(mode) for mode in ("order", None, "exact")]
    assert [MatchSettings().merged(modes[:n]).match for n in (1, 2, 3)] == ["order", None, "exact"]
