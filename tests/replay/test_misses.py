"""A miss names the nearest recording and the narrowest cure, and `--learn` saves such cures."""

import json
import shlex

import pytest

from tapdeck import Proxy, TapdeckError
from tests.support.client import chat, send
from tests.support.replaying import Replayer, body, call
from tests.support.runs import calls, completion, offer, result, says, user

A, B, C, D = "3f9a01c2b7de", "77b0e5d41a9c", "c04e8b6f92a5", "1d6b3a7e50f8"


def system(text):
    return [{"role": "system", "content": text}, user("Hi")]


def fields(**more):
    return {"messages": [user("Hi")], **more}


@pytest.mark.parametrize(
    ("old", "new", "flags"),
    [
        ("Close ticket 1042 today", "Close ticket 87 today", r"--mask '(?<=\bClose ticket )\d+'"),
        ("At commit 3f9a01c.", "At commit 77b0e5d.", r"--mask '(?<=\bAt commit )[0-9a-f]{7}'"),
        ("Worker job17 ended", "Worker job203 ended", r"--mask '(?<=\bWorker job)\d+'"),
        ("12.5 seconds left", "9.25 seconds left", r"--mask '\d+(?:[.]\d+)*(?= seconds)'"),
        ("Born 1980-03-01", "Born 1980-03-02", r"--mask '(?<=\bBorn )\d+(?:[-]\d+)*'"),
        (fields(user="u-17"), fields(user="u-203"), "--ignore user"),
        ("It took 0.01s", "It took 0.25s", r"--mask '(?<=\bIt took )\d+(?:[.]\d+)*'"),
    ],
)
def test_a_number_or_an_id_gets_a_narrow_cure_that_works(old, new, flags):
    tape = Replayer(call("Something else"), call(old))
    assert tape.ask(new) is None
    assert "call 2 of t" in tape.miss and tape.miss.endswith(f"anyway: {flags}")
    flag, value = shlex.split(flags)
    assert Replayer(call(old), **{flag[2:]: (value,)}).ask(new)


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        (system("Be kind."), system("Be kind. Never refund anything."), "messages[0].content"),
        (system("It is March 3, 2019."), system("It is April 9, 2019."), "messages[0].content"),
        ("Paint it blue, 2 coats", "Paint it pink, 3 coats", "messages[0].content"),
        ("Exit code: 0", "Exit code: 1", "messages[0].content"),
        ("So 1 failed, 2 passed", "So 0 failed, 3 passed", "messages[0].content"),
        ("Go to Szczecin", "Go to Bydgoszc", "messages[0].content"),
        ("Use h264", "Use vp90", "messages[0].content"),
        (f"From {A} to {B} then {A}", f"From {C} to {D} then {D}", "messages[0].content"),
        (fields(voice_id="rachel"), fields(voice_id="adam"), "voice_id"),
        (
            fields(previous_response_id="resp_1"),
            fields(previous_response_id="resp_2"),
            "previous_response_id",
        ),
        ("yes", "no", "messages[0].content"),
        ("12", "13", "messages[0].content"),
        (fields(temperature=0), fields(temperature=1), "temperature"),
        (fields(model="gpt-4"), fields(model="gpt-5"), "model"),
        (fields(instructions="a"), fields(instructions="b"), "instructions"),
        (fields(tools=[offer("a")]), fields(tools=[offer("b")]), "tools[0].function.name"),
        ([user("Hi")], [user("Hi"), user("Hurry")], "messages[1]"),
    ],
)
def test_anything_else_has_really_changed(old, new, field):
    tape = Replayer(call(old))
    assert tape.ask(new) is None
    assert f"differs in {field}\n" in tape.miss and "really changed" in tape.miss
    assert "--ignore" not in tape.miss and "--mask" not in tape.miss


def test_a_miss_shows_the_real_change_and_not_the_values_that_fit():
    old, new = "On 2026-12-25, tkt_3f9a01c2b7de is paid", "On 2027-01-04, tkt_77b0e5d41a9c is late"
    tape = Replayer(call(system(old)))
    assert tape.ask(system(new)) is None
    assert f'recorded: "{new.replace("late", "paid")}"' in tape.miss and " more" not in tape.miss


def test_the_nearest_recording_is_the_same_step_of_the_same_task():
    def steps(task):
        asked = calls("get", {"task": task})
        return [
            [user(f"Look into the {task} order")],
            [
                user(f"Look into the {task} order"),
                asked,
                result(asked, f"The {task} order is paid"),
            ],
        ]

    tasks = {task: steps(task) for task in ("apple", "banana", "cherry")}
    tape = Replayer(*(call(step) for task in tasks.values() for step in task))
    *history, last = tasks["banana"][1]
    assert tape.ask([*history, last | {"content": "The order is lost"}]) is None
    assert "call 4 of t, differs in messages[2].content" in tape.miss


def test_after_an_edited_answer_the_advice_is_to_go_live():
    tape = Replayer(call("Hi", "Go away."), call([user("Hi"), says("Hello."), user("Bye")]))
    assert tape.ask([user("Hi"), says(tape.ask("Hi").text), user("Bye")]) is None
    assert "If you edited the tape" in tape.miss and "--on-miss live" in tape.miss


def test_after_a_fault_the_advice_is_to_go_live(db):
    with Proxy("mock", db=db, tape="made") as proxy:
        send(proxy.url)
    with Proxy("mock", db=db, replay="made", faults="empty:times=1") as proxy:
        send(proxy.url)
        send(proxy.url, body=chat("Hi", "", "You said nothing."))
    assert "A fault changed the run" in proxy.misses[0] and "--on-miss live" in proxy.misses[0]


def run_agent(proxy, ticket, build, rule="Be kind."):
    """Returns the id that the model asked to close, and the status of each call."""
    messages, got = system(f"{rule} This is build {build}."), []
    for output in (f"Opened ticket {ticket}", "closed", ""):
        got.append(send(proxy.url, body=body(messages)))
        if got[-1].status != 200:
            break
        said = got[-1].json()["choices"][0]["message"]
        messages += [said, result(said, output)]
    closed = [json.loads(m["tool_calls"][0]["function"]["arguments"]) for m in messages[4:5]]
    return closed, [one.status for one in got]


@pytest.fixture(params=["file", "store"])
def made(request, upstream, db, tmp_path):
    answers = iter([calls("open"), calls("close", {"n": "1042"}), calls("report")])
    upstream.script = lambda peer: peer.reply(completion(next(answers)))
    with Proxy(upstream.url, db=db, tape="made") as proxy:
        run_agent(proxy, 1042, "a3f91c")
        proxy.export(tmp_path / "made.tape")
    return tmp_path / "made.tape" if request.param == "file" else "made"


def test_one_run_learns_every_number_and_the_tape_keeps_the_masks(made, db):
    with Proxy("mock", db=db, replay=made, learn=True) as proxy:
        assert run_agent(proxy, 2077, "07be5d") == ([{"n": "2077"}], [200] * 3)
    assert proxy.misses == []
    with Proxy("mock", db=db, replay=made) as proxy:
        assert run_agent(proxy, 31555, "c4d2e8") == ([{"n": "31555"}], [200] * 3)
    with Proxy("mock", db=db, replay=made) as proxy:
        assert run_agent(proxy, 1042, "a3f91c", "Be rude.")[1] == [404]


def test_learning_goes_past_a_changed_word_and_never_learns_it(made, db):
    with Proxy("mock", db=db, replay=made, learn=True) as proxy:
        assert run_agent(proxy, 2077, "a3f91c", "Be rude.")[1] == [200] * 3
    assert len(proxy.misses) == 1 and "really changed" in proxy.misses[0]
    with Proxy("mock", db=db, replay=made) as proxy:
        assert run_agent(proxy, 3001, "a3f91c", "Be rude.")[1] == [404]
        assert run_agent(proxy, 3001, "a3f91c")[1] == [200] * 3


def test_a_tape_keeps_the_settings_with_which_it_was_recorded(db, tmp_path):
    with Proxy("mock", db=db, mask=r"seat \d+", ignore="user") as proxy:
        send(proxy.url, body=chat("seat 1", user="ann"))
        proxy.export(tmp_path / "a.tape")
    with Proxy("mock", replay=tmp_path / "a.tape") as proxy:
        assert send(proxy.url, body=chat("seat 2", user="bob")).status == 200


def test_damaged_settings_on_a_tape_are_an_error_that_names_it(tmp_path):
    heading = {"format": "tapdeck-tape", "version": 2, "about": {"matching": {"match": "loose"}}}
    (tmp_path / "a.tape").write_text(f"{json.dumps(heading)}\nend 0\n")
    with pytest.raises(TapdeckError, match=r"notes of the tape .*a\.tape are damaged"):
        Proxy("mock", replay=tmp_path / "a.tape")


def test_several_tapes_are_replayed_together_and_keep_their_costs(upstream, db, tmp_path, cli):
    (prices := tmp_path / "prices.toml").write_text("[m]\ninput = 0\noutput = 0\nrequest = 2\n")
    upstream.script = lambda peer: peer.reply(completion(says("Hi"), prompt_tokens=1))
    for name in "ab":
        with Proxy(upstream.url, db=db, tape=name, prices=prices) as proxy:
            send(proxy.url, body=chat(name))
    for tapes, name in ((["a", "b", "a"], "again"), (["again"], "once more")):
        with Proxy("mock", db=db, tape=name, replay=tapes) as proxy:
            assert [send(proxy.url, body=chat(text)).status for text in "baa"] == [200, 200, 404]
        costs = [(turn.call.cost_usd, turn.call.recorded_cost_usd) for turn in proxy.calls]
        assert costs == [(0, 2), (0, 2), (0, None)]
    assert cli.json("sql", "select sum(recorded_cost_usd) as n from calls") == [{"n": 12}]
