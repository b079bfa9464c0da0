import json
import socket

import pytest

from tapdeck.wire.model import Message
from tapdeck_inspector.diagnosis.results import ResultKind, assess
from tests.support.runs import Reel, calls, chat, codes, found, offer, result, says, user, uses

ASK = user("Where is my parcel?")
ANSWER = says("Your parcel is in Leeds.")
TRACK = offer("track", type="object", properties={"id": {"type": "integer"}}, required=["id"])


def repeat(times, *rounds):
    """Rounds of (tool, result), with a new call id each time."""
    return [m for _ in range(times) for name, text in rounds for m in uses(name, text, id=7)]


@pytest.mark.parametrize(
    ("question", "answer", "correction"),
    [
        ("Change my flight to tomorrow morning", "I found several hotels near the airport.",
         "I asked about flights, not hotels."),
        ("明日の朝のフライトに変更してください", "空港の近くのホテルをいくつか見つけました。",
         "ホテルではなく、フライトについて聞いています。"),
        ("请把我的航班改到明天早上", "我为您找到了机场附近的几家酒店。", "我问的是航班，不是酒店。"),
        ("I need to rebook my flight", "The Grand Hotel has rooms.", "Hotels? I need a flight."),
        ("Reschedule my flight", "Top hotels are listed below.", "No, my FLIGHT."),
        ("航空券の日付を変えたい", "周辺のホテルをご案内します。", "ホテルじゃなくて飛行機です"),
    ],
)  # fmt: skip
def test_a_loop_is_the_root_of_the_wrong_answer_after_it(question, answer, correction):
    searches = repeat(3, ("search_flights", "[]"))
    diagnosis = chat(user(question), *searches, says(answer), user(correction))
    assert (diagnosis.status, diagnosis.root_cause) == ("failed", "tool_loop")
    assert diagnosis.chain[-2:] == ("off_topic_answer", "corrected_answer")
    assert [e.message for e in found(diagnosis, "tool_loop").evidence] == [2, 4, 6, 7]


def test_the_same_story_is_told_from_a_tape():
    history = [
        user("Change my flight to Friday"), *repeat(3, ("search_flights", "[]")),
        says("Here are some hotels."), user("That's not what I asked."), says("Sorry."),
    ]  # fmt: skip
    reel = Reel()
    for at in range(1, len(history), 2):
        reel.add(history[:at], history[at])
    diagnosis = reel.diagnose()
    assert diagnosis.chain == ("tool_loop", "empty_results", "off_topic_answer", "corrected_answer")
    assert [e.call for e in diagnosis.findings[0].evidence] == [1, 2, 3, 4]


def test_spacing_and_the_order_of_keys_do_not_hide_a_loop():
    spellings = ['{"a":1,"b":2}', '{"b": 2, "a": 1}', '{ "a": 1, "b": 2 }']
    asked = [calls("track", text) for text in spellings]
    diagnosis = chat(ASK, *(m for call in asked for m in (call, result(call, "Leeds"))), ANSWER)
    assert (diagnosis.status, diagnosis.root_cause) == ("degraded", "tool_loop")


def test_fifty_identical_calls_are_a_failure_even_with_an_answer():
    assert chat(ASK, *repeat(50, ("track", "Leeds")), ANSWER).status == "failed"


def test_handing_on_through_one_tool_to_different_agents_is_no_loop():
    hops = [uses("transfer_to_agent", "ok", agent_name=name) for name in "abcd"]
    assert chat(ASK, *(message for hop in hops for message in hop), ANSWER).findings == ()


def test_a_cycle_is_one_loop():
    diagnosis = chat(ASK, *repeat(3, ("open", "a page"), ("back", "a list")), ANSWER)
    assert found(diagnosis, "tool_loop").count == 1
    assert "open → back" in found(diagnosis, "tool_loop").summary


def test_handoffs_loop_whatever_reason_they_give():
    hops = [uses(f"transfer_to_{to}", to, reason=n) for n, to in enumerate(["sales", "help"] * 3)]
    diagnosis = chat(ASK, *(message for hop in hops for message in hop))
    assert (diagnosis.status, diagnosis.root_cause) == ("failed", "tool_loop")
    assert "back and forth" in diagnosis.findings[0].summary


@pytest.mark.parametrize(
    "work",
    [
        repeat(2, ("track", "Leeds")),
        [m for n in range(5) for m in uses("poll", f"{n}0% done")],
        [*repeat(5, ("poll", "pending")), *repeat(1, ("poll", "Leeds"))],
        [m for n in range(4) for m in uses("track", "Leeds", id=n)],
        [m for n in range(4) for m in (*uses("status", "clean"), *uses("read", f"file {n}", n=n))],
        [m for _ in range(3) for m in (*uses("track", "Leeds"), ANSWER, user("And now?"))],
    ],
    ids=["twice", "progress", "polling", "other arguments", "between real work", "asked again"],
)
def test_repetition_with_a_reason_is_no_loop(work):
    assert chat(ASK, *work, ANSWER).status == "healthy"


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("track", '{"id": 7}', set()),
        ("trace", '{"id": 7}', {"unknown_tool"}),
        ("track", '{"id": 7', {"bad_arguments"}),
        ("track", '{"id": "seven"}', {"bad_arguments"}),
        ("track", "", {"bad_arguments"}),
    ],
)
def test_calls_are_checked_against_the_tools_on_offer(name, arguments, expected):
    call = calls(name, arguments)
    assert codes(chat(ASK, call, result(call, "Leeds"), ANSWER, tools=[TRACK])) == expected


def test_a_bad_call_that_was_thrown_away_is_found_but_no_failure():
    reel = Reel().add([ASK], calls("track", "{"), tools=[TRACK]).add([ASK], ANSWER, tools=[TRACK])
    diagnosis = reel.diagnose()
    assert (diagnosis.status, diagnosis.chain) == ("degraded", ("bad_arguments",))


@pytest.mark.parametrize(
    "schema",
    [
        {"type": 5},
        {"$ref": "#"},
        {"properties": {"id": {"pattern": "^(a+)+$"}}},
        {"type": "OBJECT", "properties": {"note": {"type": "STRING", "nullable": True}}},
    ],
)
def test_an_odd_schema_is_not_held_against_the_model(schema):
    work = uses("track", "Leeds", id="a" * 60 + "!", note=None)
    assert chat(ASK, *work, ANSWER, tools=[offer("track", **schema)]).findings == ()


def test_a_reference_in_a_schema_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        tool = offer("track", **{"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/s.json"})
        assert chat(ASK, *uses("track", "Leeds"), ANSWER, tools=[tool]).findings == ()
        with pytest.raises(BlockingIOError):
            server.accept()


def mcp(text, failed=False):
    return json.dumps({"content": [{"type": "text", "text": text}], "isError": failed})


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        (ResultKind.ERROR,
                      ["Error: down", "ValueError: bad id", "Traceback (most recent call last):",
                       "An error occurred while running the tool.", "Request timed out.",
                       "503 Service Unavailable", '{"error": {"code": 5}}', '{"success": false}',
                       '{"status": 500, "message": "Oops"}', '{"errors": ["x"], "data": null}',
                       "Invalid API key", "Request failed with status code 404",
                       mcp("Nope", True), mcp("Failed to connect"),
                       "エラー: 接続できません", "查询失败",
                       f"content=[TextContent(type='text', text={mcp('Nope', True)!r})]"]),
        (ResultKind.EMPTY,
                      ["[]", "{}", "null", "None", "No results found.", "User not found", mcp("[]"),
                       '{"status": "ok", "data": {"hits": [], "total_count": 0}}',
                       '{"query": "x", "hits": [], "total": 0}', "見つかりませんでした", "未找到结果"]),
        (ResultKind.DATA,
                     ["0", "false", '{"ok": true}', '{"error": null, "city": "Leeds"}', mcp("Leeds"),
                      "Error handling in Rust is explicit. " * 20 + "\n", "[1] Smith et al.",
                      '{"build": 7, "status": "failed"}', '{"data": {"seats": 0}}',
                      "Two builds passed and one failed.", "No smoking on board."]),
        (ResultKind.BLANK, ["", " \n"]),
    ],
)  # fmt: skip
def test_results_are_told_apart_however_they_are_spelt(kind, texts):
    assert {text: assess(Message("tool", text))[0] for text in texts} == dict.fromkeys(texts, kind)


@pytest.mark.parametrize("nothing", ["[]", "Error: parcel not found"])
@pytest.mark.parametrize(
    "answer",
    ["I couldn’t find that parcel.", "該当する荷物は見つかりませんでした。", "没有找到该包裹。"],
)
def test_saying_that_there_is_no_data_is_grounding_and_no_failure(nothing, answer):
    diagnosis = chat(ASK, *uses("track", nothing), says(answer))
    assert (diagnosis.status, diagnosis.findings) == ("healthy", ())
    assert (diagnosis.grounding.with_data, diagnosis.grounding.disclosed[0].quote) == (0, answer)


@pytest.mark.parametrize("ending", [[calls("track")], uses("track", "Leeds")])
def test_a_run_that_stops_among_its_tools_has_no_answer(ending):
    diagnosis = chat(ASK, *ending)
    assert (diagnosis.status, diagnosis.chain) == ("failed", ("no_answer",))
    assert chat(user("Hi"), says("Hello"), ASK, *ending).status == "failed"


def test_a_call_that_is_itself_the_answer_may_end_a_run():
    assert chat(ASK, calls("final_answer")).status == "healthy"
    assert chat(ASK, ANSWER, user("Bye"), *uses("end_call", "ok")).status == "healthy"
    assert chat(ASK, calls("submit_order")).status == "failed"
    assert Reel().add([ASK], calls("track"), tool_choice="required").diagnose().status == "healthy"
    assert Reel().add([ASK], calls("track"), tool_choice="auto").diagnose().status == "failed"


def test_the_same_run_twice_on_one_tape_is_healthy():
    reel, work = Reel(), uses("track", "Leeds")
    for _ in range(2):
        reel.add([ASK], work[0]).add([ASK, *work], ANSWER)
    assert reel.diagnose().findings == ()


def test_a_side_branch_does_not_cut_the_main_line_short():
    reel, history = Reel(), [ASK]
    for message in repeat(3, ("track", "[]")):
        if message["role"] == "assistant":
            reel.add(history, message)
        history = [*history, message]
        if message["role"] == "tool":
            reel.add([*history, user("Give this chat a title.")], says("A parcel"))
    diagnosis = reel.add(history, says("Try our pizza.")).diagnose()
    assert diagnosis.root_cause == "tool_loop"
    assert not codes(diagnosis) & {"orphan_tool_result", "missing_tool_result", "no_answer"}
