"""Runs that are still going, muted findings, and many runs at once."""

import json

import pytest

from tapdeck import Proxy
from tapdeck.store import Store
from tapdeck_inspector import diagnose
from tapdeck_inspector.web.site import Site
from tests.support.client import chat, send
from tests.support.runs import Reel, error, says, user


@pytest.fixture
def store(db):
    with Store.open(db, write=True) as store:
        store.add("good", Reel().add([user("Hi")], says("Hello")).recordings)
        for name in ("bad", "worse"):
            store.add(name, Reel().add([user("Hi")], error("overloaded"), 500).recordings)
        yield store


def test_a_run_that_waits_for_its_tool_is_running_until_its_proxy_stops(db, cli):
    def heading():
        with Store.open(db) as store:
            return (
                site.render(store, "/tape/t").partition('id="diagnosis"')[2].partition("</h2>")[0]
            )

    site, tools = Site(), [{"type": "function", "function": {"name": "look"}}]
    with Proxy("mock", db=db, tape="t") as proxy:
        send(proxy.url, body=chat(tools=tools))
        assert diagnose(proxy.calls).status == "failed"
        found = cli.json("diagnose", "--check", status=1)
        assert (found["status"], found["chain"]) == ("running", [])
        assert heading().endswith("Running")
    assert (diagnose("t").status, diagnose("t").chain) == ("failed", ("no_answer",))
    assert heading().endswith("Failed")


def test_a_run_that_has_its_answer_is_judged_while_its_proxy_runs(db):
    with Proxy("mock", db=db, tape="t") as proxy:
        send(proxy.url)
        assert len(proxy.calls) == 1 and diagnose("t").status == "healthy"


def test_the_config_mutes_a_finding_and_the_report_says_so(store, cli, tmp_path):
    (config := tmp_path / "tapdeck.toml").write_text('mute = ["No_Retry", "no_jitter"]')
    found = cli.json("diagnose", "bad", "--config", config)
    assert (found["status"], found["chain"]) == ("failed", ["server_error"])
    assert "muted: no_retry\n" in cli("diagnose", "bad", "--config", config).stdout
    assert "Did you mean no_retry?" in cli("diagnose", "--mute", "noretry", status=2).stderr


def test_many_runs_are_grouped_by_cause_and_one_bad_file_hides_none(store, cli, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (logs / "a.json").write_text(json.dumps([user("Hi"), {"role": "assistant", "content": "Hi"}]))
    (logs / "b.json").write_text("{")
    found = cli.json("diagnose", "good", "bad", "worse", logs, status=1)
    assert found["groups"] == [
        {"status": "failed", "root_cause": "server_error", "runs": ["bad", "worse"]},
        {"status": "healthy", "root_cause": None, "runs": ["good", str(logs / "a.json")]},
    ]
    assert "b.json" in found["runs"][-1]["error"]
    printed = cli("diagnose", "good", "bad", "worse").stdout
    assert printed.startswith("failed: server_error  2 runs\n")
    assert printed.endswith("3 runs: 2 failed, 1 healthy\n")
    cli("diagnose", "good", "bad", "--check", status=1)


def test_a_log_is_diagnosed_without_opening_the_store(tmp_path):
    (broken := tmp_path / "broken.db").write_text("This is no store. " * 50)
    (log := tmp_path / "a.json").write_text(
        json.dumps([user("Hi"), {"role": "assistant", "content": "Hello"}])
    )
    assert diagnose(str(log), db=broken).status == "healthy"
