"""What a session may not do: touch other files, choose where calls go, or spoil a good tape."""

import os

import pytest

from tapdeck.options import OPTIONS
from tapdeck.server.sessions.options import ALLOWED
from tests.support.client import send
from tests.support.sessions import API, kinds, serving
from tests.support.upstream import chat_body


def test_only_a_tests_own_options_are_taken(api):
    for name in OPTIONS.keys() - ALLOWED:
        assert f"cannot set {name}" in api.refusal(**{name: "mock"})
    assert not {"upstream", "tools", "mcp", "live_tools", "db", "config", "prices"} & set(ALLOWED)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fault": "drop"}, "faults"),
        ({"faults": "dorp"}, "drop"),
        ({"faults": [7]}, "A rule is text"),
        ({"match": "loose"}, "'exact'"),
        ({"strict": "yes"}, "true or false"),
        ({"tape": ["a"]}, "text"),
        ({"tape": "last"}, "another name"),
        ({"tape": "tapdeck-session-1"}, "proxy's own"),
        ({"tape": "x" * 190 + "\n.tape"}, "printable"),
        ({"replay": "none.tape"}, "Record it"),
        ({"replay": "x" * 5000 + ".tape"}, "replay:"),
        ({"replay": {"a": 1}}, "text"),
        ({"fault_files": [1]}, "as text"),
        ({"fault_files": "a\0.toml"}, "cannot be used"),
        ({"learn": True}, "needs a tape"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(api, options, message):
    assert message in api.refusal(**options)


def test_a_body_that_is_no_object_is_refused(api):
    for body in (b"[]", b"{", b'{"tape": "\xff"}'):
        assert send(api.url, f"{API}sessions", body, api.headers).status == 400


def test_no_body_at_all_opens_a_plain_session(api):
    opened = send(api.url, f"{API}sessions", b"", {})
    assert opened.status == 201
    assert kinds(api("DELETE", f"sessions/{opened.json()['id']}").json()) == ["no_calls"]


def test_no_file_outside_the_folder_is_read_or_written(api, tmp_path, monkeypatch):
    api.record("inside.tape", "Hi")
    outside = tmp_path / "out.tape"
    outside.write_bytes((api.tapes / "inside.tape").read_bytes())
    (tmp_path / "out.toml").write_text('[[fault]]\nkind = "drop"\n')
    (api.tapes / "door").symlink_to(tmp_path)
    (api.tapes / "loop").symlink_to("loop")
    for suffix, keys in {".tape": ("tape", "replay"), ".toml": ("fault_files",)}.items():
        file = outside.with_suffix(suffix)
        (api.tapes / f"link{suffix}").symlink_to(file)
        names = str(file), os.path.relpath(file, api.tapes), f"link{suffix}", f"door/out{suffix}"
        for key in keys:
            for name in (*names, f"loop/../door/out{suffix}"):
                assert "leads out of" in api.refusal(**{key: name})
    for key in ("tape", "replay"):
        assert "leads out of" in api.refusal(**{key: "door/out"})
    # The commands take a name that the store lacks for a file in the current folder.
    monkeypatch.chdir(tmp_path)
    outside.rename("plain")
    assert "no tape named" in api.refusal(replay="plain")
    assert "no preset" in api.refusal(fault_files="plain")
    os.mkfifo(api.tapes / "pipe.tape")
    assert "regular file" in api.refusal(replay="pipe.tape")


def test_a_link_made_during_the_session_does_not_lead_its_tape_out(api, tmp_path):
    session = api.open(tape="later/a.tape")
    session.ask()
    (api.tapes / "later").symlink_to(tmp_path)
    assert kinds(session.end()) == ["unsaved"]
    assert list(tmp_path.glob("*.tape")) == []


def test_rule_files_in_the_folder_and_presets_work(api):
    (api.tapes / "rules.toml").write_text('[[fault]]\nkind = "error"\nstatus = 418\n')
    session = api.open(fault_files="rules.toml")
    assert session.ask().status == 418
    assert session.end()["ok"]
    assert "unfired" in kinds(api.open(fault_files="flaky-network").end())


def test_two_sessions_cannot_write_one_tape(api):
    for name, same in (("one.tape", "sub/../ONE.tape"), ("named", "named"), ("a", "a.tape")):
        first = api.open(tape=name)
        assert api("POST", "sessions", {"tape": same}).status == 409
        first.end()
        api.open(tape=same).end()


def test_a_tape_file_is_saved_only_after_a_test_that_passed(live):
    file = live.tapes / "deep/passed.tape"
    session = live.open(tape="deep/passed.tape")
    session.ask()
    for mistake in ("?pased=false", "?passed=no"):
        assert live("DELETE", f"sessions/{session.id}{mistake}").status == 400
    assert live("DELETE", f"sessions/{session.id}", {"passed": False}).status == 400
    assert session.end("?passed=false")["tape_file"]["state"] == "not saved"
    assert not file.exists()
    states = [live.record("deep/passed.tape", "Hi")["tape_file"]["state"] for _ in range(2)]
    assert states == ["written", "unchanged"]
    assert live.record("deep/passed.tape")["tape_file"]["state"] == "not saved"


def test_a_plain_name_is_a_file_that_holds_the_last_run_that_passed(api):
    for text, passed in (("Old", "true"), ("New", "true"), ("Failed", "false")):
        session = api.open(tape="again", faults=f"answer:text={text}")
        session.ask()
        session.end(f"?passed={passed}")
    for name in ("again", "again.tape"):
        session = api.open(replay=name, strict=True)
        assert b"New" in session.ask().body
        assert session.end()["ok"]


def test_a_tape_file_keeps_the_sessions_match_settings(api):
    session = api.open(tape="masked.tape", mask="[A-Z]{3}")
    session.ask("Order ABC")
    session.end()
    session = api.open(replay="masked.tape")
    session.ask("Order XYZ")
    assert session.end()["ok"]


def test_a_replay_goes_live_only_if_the_owner_permits_and_the_session_asks(live, tmp_path):
    live.record("live.tape", "Hi")
    for asked in ({"on_miss": "live"}, {"fork_at": 0}):
        assert "--on-miss live" in live.refusal(replay="live.tape", **asked)
    with serving(tmp_path, live.upstream.url, tapes=live.tapes, on_miss="live") as api:
        assert api.open(replay="live.tape").ask("Other").status == 404
        assert api.open(replay="live.tape", on_miss="live").ask("Other").body == chat_body()


def test_a_session_keeps_the_owners_offline_replay_and_faults(live, tmp_path):
    live.record("owner.tape", "Hi")
    own = {"replay": live.tapes / "owner.tape", "faults": ("error:times=1", "drop:call=9")}
    with serving(tmp_path, live.upstream.url, **own, tapes=None) as api:
        assert "--tapes DIR" in api.refusal(tape="a.tape")
        for earlier_runs in range(2):
            session = api.open(tape="in the store")
            assert [session.ask().status == 200 for _ in range(2)] == [False, True]
            verdict = session.end()
            assert verdict["ok"]
            assert sum("already had calls" in one for one in verdict["warnings"]) == earlier_runs
    with serving(tmp_path, live.upstream.url, offline=True, token="secret") as api:
        assert "cannot switch off" in api.refusal(offline=False)
        assert send(api.url, f"{API}sessions", b"{}", live.headers).status == 401
        refused, other = api.open(), api.open(faults="answer:text=Hi")
        assert (refused.ask().status, other.ask().status) == (403, 200)
        assert (kinds(refused.end()), kinds(other.end())) == (["refused"], [])
    assert len(live.upstream.requests) == 1


def test_a_declared_tool_is_recorded_and_replayed_in_its_session(tmp_path, upstream, monkeypatch):
    monkeypatch.setenv("SHOP_URL", upstream.url)
    with serving(tmp_path, "mock", tools="SHOP_URL") as api:
        for options in ({"tape": "shop.tape"}, {"replay": "shop.tape"}):
            session = api.open(**options)
            assert send(session.env["SHOP_URL"], "/orders/7", b"", method="GET").status == 200
            verdict = session.end()
            assert (verdict["ok"], [call["kind"] for call in verdict["calls"]]) == (True, ["tool"])
    # The mock stands in for the model, but the tape's notes would let a miss reach the real tool.
    with serving(tmp_path, "mock") as api:
        assert "--on-miss live" in api.refusal(replay="shop.tape", on_miss="live")
    assert len(upstream.requests) == 1
