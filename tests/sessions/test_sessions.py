"""Each session has its own tape, replay, faults, guards and verdict."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import pytest

import tapdeck
from tapdeck.store import Store
from tests.support import preloaded
from tests.support.client import CHAT, chat, finish, send
from tests.support.sessions import kinds, serving
from tests.support.upstream import chat_body, chat_event


def said(got):
    return got.json()["choices"][0]["message"]["content"]


def test_sessions_at_once_each_get_their_own_replay_faults_and_verdict(api):
    api.record("shared.tape", "Hi")

    def one_test(n):
        session = api.open(replay="shared.tape", faults=f"error:status={500 + n},times=1")
        statuses = [session.ask(text).status for text in ("Hi", "Hi", *["Other"] * (n % 2))]
        verdict = session.end()
        assert [call["status"] for call in verdict["calls"]] == statuses
        return statuses[:2], kinds(verdict)

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(one_test, range(6)))
    assert results == [([500 + n, 200], ["miss"] * (n % 2)) for n in range(6)]
    assert api.server.faults.list() == []


def test_a_swallowed_miss_is_explained_in_the_verdict_and_readable_afterwards(live):
    live.record("miss.tape", "Hi")
    session = live.open(replay="miss.tape")
    assert session.ask("Bye").status == 404
    verdict = session.end()
    assert kinds(verdict) == ["miss"]
    assert "Bye" in verdict["problems"][0]["message"]
    assert "left unused" in verdict["warnings"][0]
    assert "Bye" in session.get("misses")[0]["changes"][0]["asked"]
    assert len(live.upstream.requests) == 1


def test_no_calls_or_a_fault_that_never_fired_is_not_ok(api):
    assert kinds(api.open().end()) == ["no_calls"]
    session = api.open(faults="drop:call=2", strict=False)
    session.ask()
    assert kinds(session.end()) == ["unfired"]


def test_guards_count_only_the_sessions_own_calls(api):
    statuses = []
    for options in ({"max_calls": 1}, {}):
        session = api.open(**options)
        first = said(session.ask())
        statuses.append(send(api.url, session.prefix + CHAT, chat("Hi", first, "More")).status)
        session.end()
    assert statuses[0] >= 400
    assert statuses[1] == 200


def test_the_variables_bring_real_sdks_and_marks_to_the_session(api, monkeypatch):
    import anthropic
    import openai

    session = api.open(faults={"kind": "answer", "text": 'Yes, "both".'})
    for name, value in session.env.items():
        monkeypatch.setenv(name, value)
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    with openai.OpenAI() as one, anthropic.Anthropic() as other:
        assert one.responses.create(model="m", input="Hi").output_text == 'Yes, "both".'
        assert other.messages.create(**asked, max_tokens=9).content[0].text == 'Yes, "both".'
    tapdeck.mark("step", n=1)
    assert tapdeck.tool(lambda: 7, name="seven")() == 7
    calls = session.end()["calls"]
    assert [call["kind"] for call in calls] == ["model", "model", "tool"]
    with Store.open(api.server.settings.db) as store:
        assert [mark.name for mark in store.marks(session.tape)] == ["step"]
        assert "answer" in store.tape(session.tape).about["faults"][0]


def test_every_base_url_variable_leads_into_the_session(api):
    session = api.open()
    assert set(api.server.variables) <= set(session.env)
    assert all(session.env[name].startswith(session.url) for name in api.server.variables)
    gemini = json.dumps({"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}).encode()
    send(session.url, f"{session.prefix}/gemini/v1beta/models/m:generateContent", gemini)
    send(session.url, f"{session.prefix}/ollama/api/chat", chat())
    send(session.url, f"{session.prefix}/cohere/v2/chat", chat())
    calls = session.end()["calls"]
    assert len({call["dialect"] for call in calls if call["outcome"] == "ok"}) == 3


async def test_a_websocket_has_the_sessions_faults_and_is_closed_at_its_end(api):
    session = api.open(faults="answer:text=Scripted")
    async with (
        aiohttp.ClientSession() as client,
        client.ws_connect(f"{session.base_url}/responses") as socket,
    ):
        await socket.send_json({"type": "response.create", "model": "m", "input": "Hi"})
        async for frame in socket:
            if frame.json()["type"] == "response.completed":
                break
        assert "Scripted" in frame.data
        verdict = session.end()
        assert (await socket.receive(5)).type is not aiohttp.WSMsgType.TEXT
    assert verdict["ok"]
    assert [call["method"] for call in verdict["calls"]] == ["WS"]


def test_a_header_can_name_a_session_but_cannot_leave_one(api):
    session = api.open(faults="error:status=418")
    assert session.ask(headers={"x-tapdeck-tape": "elsewhere"}).status == 418
    assert send(api.url, headers={"x-tapdeck-tape": session.id}).status == 418
    assert len(session.end()["calls"]) == 2


def test_a_follow_up_url_stays_in_the_session(live):
    live.upstream.script = lambda peer: peer.reply(b"{}", 202, {"Location": "/v1/jobs/1"})
    session = live.open(tape="follow")
    assert session.ask().header("location").startswith(f"{session.url}/_follow/")
    session.end()


def test_a_call_to_an_ended_or_unknown_session_never_reaches_the_upstream(live):
    session = live.open()
    session.end()
    refused = session.ask()
    assert (refused.status, "has ended" in refused.json()["error"]["message"]) == (404, True)
    assert send(live.url, f"{session.prefix}0{CHAT}").status == 404
    assert send(live.url, headers={"x-tapdeck-tape": session.id}).status == 404
    assert live("POST", "marks", {"name": "late", "tape": session.id}).status == 404
    assert live("DELETE", f"sessions/{session.id}").status == 404
    assert live("GET", f"sessions/{session.id}0/calls").status == 404
    assert live.upstream.requests == []


def test_a_call_in_flight_at_the_end_is_cut_and_fails_the_session(live):
    begun = threading.Event()

    def stall(peer):
        peer.head()
        peer.chunk(chat_event("Hel"))
        begun.set()
        peer.wait_for_close()

    live.upstream.script = stall
    session = live.open(tape="unfinished.tape")
    connection = session.begin(stream=True)
    assert begun.wait(5)
    verdict = session.end()
    assert kinds(verdict) == ["unfinished"]
    assert [call["outcome"] for call in verdict["calls"]] == ["interrupted"]
    assert finish(connection).ending != "complete"
    assert not (live.tapes / "unfinished.tape").exists()


def test_a_call_that_is_still_held_fails_its_session_and_leaves_the_list(live):
    session = live.open(faults="hold")
    connection = session.begin()
    live.held()
    assert "unfinished" in kinds(session.end())
    assert (finish(connection).status, live("GET", "held").json()) == (None, [])
    assert live.upstream.requests == []


def test_a_held_request_may_be_over_the_control_apis_limit(live):
    session = live.open(faults="hold")
    connection, longer = session.begin(), json.loads(chat("word " * 250_000))
    assert live("POST", f"held/{live.held()[0]['id']}", {"request": longer}).status == 200
    assert finish(connection).status == 200
    assert json.loads(live.upstream.requests[0].body) == longer
    session.end()


def test_a_session_that_is_never_ended_expires_unsaved_and_frees_its_file(tmp_path):
    with serving(tmp_path, "mock", session_timeout="100ms") as api:
        for name in map("{}.tape".format, range(20)):
            session = api.open(tape=name, faults="latency:delay=150ms")
            if (status := session.ask().status) != 404:  # a busy machine may be too late to call
                break
        assert status == 200  # a call that outlasts the timeout is not cut
        for _ in range(200):
            time.sleep(0.05)
            if api("POST", "sessions", {"tape": name}).status == 201:
                break
        assert "expired" in session.ask().json()["error"]["message"]
        assert "expired" in api("DELETE", f"sessions/{session.id}").json()["error"]
    assert not (api.tapes / name).exists()


def test_the_number_of_open_sessions_is_bounded(api, monkeypatch):
    from tapdeck.server.sessions.registry import SessionLimits

    monkeypatch.setattr(api.server.sessions, "_limits", SessionLimits(most_open=1))
    first = api.open()
    assert api("POST", "sessions", {}).status == 429
    first.end()
    api.open().end()


def test_the_routes_give_what_the_commands_give(api, cli):
    session = api.open(tape="same", faults="error:status=500")
    session.ask()
    db = api.server.settings.db
    listed = cli.json("calls", "--tape", "same", "--db", db) if session.get("calls") else None
    assert session.get("calls") == listed == session.end()["calls"]
    assert session.get("calls?full=true") == cli.json(
        "calls", "--tape", "same", "--full", "--db", db
    )
    assert session.get("diagnosis") == cli.json("diagnose", "same", "--db", db)
    again = api.open(tape="same")
    again.ask()
    assert [call["status"] for call in again.end()["calls"]] == [200]
    assert session.get("calls") == listed


def test_the_diagnosis_mutes_as_the_proxy_was_told_and_knows_an_open_session(api, tmp_path, cli):
    def codes(api):
        session = api.open(faults="error:status=500,times=1")
        session.ask(), session.ask(), session.end()
        return {finding["code"] for finding in session.get("diagnosis")["findings"]}

    found = codes(api)
    with serving(tmp_path, "mock", mute=min(found)) as muting:
        assert codes(muting) == found - {min(found)}
    waiting = api.open(faults="answer:tool=refund")
    waiting.ask()
    assert waiting.get("diagnosis")["status"] == "running"
    waiting.end()
    ended = waiting.get("diagnosis")
    assert ended["status"] != "running"
    assert ended == cli.json("diagnose", waiting.tape, "--db", api.server.settings.db)


def test_reading_a_tape_does_not_hold_up_another_session(live, monkeypatch):
    from tapdeck.server import settings

    live.record("slow.tape", "Hi")
    other, reading, done, load = (
        live.open(),
        threading.Event(),
        threading.Event(),
        settings.load_index,
    )
    monkeypatch.setattr(
        settings, "load_index", lambda *a: (reading.set(), done.wait(9), load(*a))[2]
    )
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(live.open, replay="slow.tape")
        assert reading.wait(5)
        assert other.ask().body == chat_body()
        assert other.end()["ok"]
        assert not opening.done()
        done.set()
        opening.result().end()


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="needs curl and jq")
def test_the_manuals_recipe_prints_what_it_says(api):
    page = (Path(__file__).parents[2] / "docs/sessions.md").read_text(encoding="utf-8")
    recipe = page.partition("```sh\n")[2].partition("```")[0]
    env = {"PATH": os.environ["PATH"], "TAPDECK_PROXY": api.url}
    printed = subprocess.check_output(["sh", "-ec", recipe], env=env, text=True, timeout=30)
    assert printed.split() == re.findall(r"# (\[.*)", recipe) != []


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGTERM")
def test_serve_with_json_prints_one_line_and_nothing_else(tmp_path):
    command = ["serve", "--json", "--port", "0", "--upstream", "mock", "--tapes", tmp_path]
    with subprocess.Popen(
        [*preloaded.command(), *command, "--on-miss", "live"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            ready = json.loads(process.stdout.readline())
            assert send(ready["url"]).status == 200
        finally:
            process.terminate()
        rest, log = process.communicate()
    assert (rest, b"200 ok" in log, process.returncode) == (b"", True, 0)
    assert (ready["tapes"], ready["env"]["OPENAI_BASE_URL"]) == (str(tmp_path), ready["base_url"])
