"""`diagnose()`, `tapdeck diagnose`, and what holds of the diagnosis as a whole."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from scripts.score_traces import main as score
from tapdeck.errors import TapdeckError
from tapdeck.faults import parse_rule
from tapdeck.store import Store
from tapdeck.tapefile import write_tape
from tapdeck.wire.http import Request
from tapdeck_inspector import diagnose
from tapdeck_inspector.diagnosis.catalog import CATALOG
from tapdeck_inspector.diagnosis.causes import CAUSES
from tests.support.runs import Reel, error, says, user, uses
from tests.support.shared import shared


@pytest.fixture
def store(db):
    with Store.open(db, write=True) as store:
        store.add("good", Reel().add([user("Hi")], says("Hello")).recordings)
        store.add("bad", Reel().add([user("Hi")], error("overloaded"), 500).recordings)
        yield store


def test_a_tape_is_named_or_else_the_last_one(store):
    assert (diagnose("good").status, diagnose().status) == ("healthy", "failed")
    with pytest.raises(TapdeckError, match="Did you mean 'good'"):
        diagnose("goood")


def test_a_tape_file_is_read(store, tmp_path):
    write_tape(path := tmp_path / "bad.tape", store.tape("bad"), [store.recording(2)], [])
    assert diagnose(path).chain == diagnose(str(path)).chain == ("server_error", "no_retry")


def test_no_calls_is_an_error_and_never_healthy():
    with pytest.raises(TapdeckError, match="no calls"):
        diagnose([])


@pytest.mark.parametrize(
    ("path", "beside_a_chat", "status", "codes"),
    [
        ("/model/meta.llama3/invoke", False, "degraded", ["not_read"]),
        ("/a/new/api", False, "degraded", ["not_read"]),
        ("/v1/images/generations", True, "healthy", ["not_read"]),
        ("/v1/files", True, "healthy", []),
    ],
)
def test_a_tape_of_which_nothing_was_read_is_not_healthy(store, path, beside_a_chat, status, codes):
    chat = store.recording(1)
    unread = replace(chat, request=Request("POST", path, f"https://a.test{path}", (), b"{}"))
    store.add("t", [unread, chat] if beside_a_chat else [unread])
    found = diagnose("t")
    assert (found.status, [finding.code for finding in found.findings]) == (status, codes)


def test_the_json_has_the_promised_fields(store, cli):
    verdict = cli.json("diagnose", "bad")
    assert list(verdict)[:5] == ["status", "root_cause", "chain", "findings", "grounding"]
    finding = verdict["findings"][0]
    assert [finding[key] for key in ("code", "layer", "blame")] == [
        "server_error",
        "transport",
        "provider",
    ]
    assert finding["evidence"] == [{"call": 2, "message": None, "quote": "HTTP 500: overloaded"}]
    assert list(finding["fix"]) == ["action", "risk", "reproduce"]


def test_only_check_turns_a_failed_run_into_an_exit_status(store, cli):
    assert cli("diagnose", "bad").stdout.startswith("failed: server_error → no_retry")
    assert cli("diagnose", "bad", "--check", status=1).stdout.startswith("failed")
    assert cli("diagnose", "good", "--check").stdout == "healthy: no rule found a problem\n"


def test_captured_text_is_printed_harmlessly_and_within_the_width(cli, tmp_path):
    hostile = uses("[red]go\x1b]0;x\x07", "Error: \x1b[2J\u202e" + "東京" * 200)
    (path := tmp_path / "log.json").write_text(json.dumps([user("Hi"), *hostile]))
    printed = cli("diagnose", path, env={"COLUMNS": "80"}).stdout
    assert "[red]go\ufffd" in printed and not re.search("[\x1b\x07\u202e]", printed)
    assert (
        max(len(line) + line.count("東") + line.count("京") for line in printed.splitlines()) <= 80
    )


def test_a_log_that_is_missing_or_in_another_format_is_a_plain_error(cli, tmp_path):
    assert "cannot read" in cli("diagnose", tmp_path / "none.json", status=1).stderr
    (path := tmp_path / "log.json").write_text(json.dumps([user("Hi"), says("Hello")]))
    assert "no steps" in cli("diagnose", path, "--adapter", "crewai", status=1).stderr


def test_importing_the_package_loads_nothing():
    code = "import sys, tapdeck_inspector; print([m for m in sys.modules if 'tapdeck' in m])"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"['tapdeck_inspector']"


def test_the_tables_and_the_manual_agree():
    assert {code for effect, causes in CAUSES.items() for code in (effect, *causes)} <= set(CATALOG)
    assert all(parse_rule(rule) for _, entry in CATALOG.values() for rule in entry.faults)
    manual = (Path(__file__).parents[2] / "docs" / "diagnose.md").read_text(encoding="utf-8")
    assert [code for code in CATALOG if f"`{code}`" not in manual] == []


def test_real_failures_are_caught_and_real_successes_left_alone():
    totals = CliRunner().invoke(score, [str(shared("traces"))]).stdout.splitlines()[-1]
    caught, failures, wrong, successes, *_ = map(int, re.findall(r"\d+(?=/)|(?<=/)\d+", totals))
    assert caught >= 0.2 * failures and wrong <= 0.04 * successes
