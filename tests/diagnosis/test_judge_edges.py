"""The judge on awkward runs: odd text, keys in odd places, sub-agents, and many runs at once."""

import json
import shlex
import sys

import pytest

from tapdeck.wire.model import Message
from tapdeck_inspector import diagnose
from tapdeck_inspector.diagnosis.transcript import Line
from tapdeck_inspector.judge.answers import JudgeAnswer
from tapdeck_inspector.judge.findings import gravest
from tapdeck_inspector.judge.passages import Passage, find_quote
from tapdeck_inspector.judge.prompts import Case, write_prompts
from tests.support.runs import says, user, uses

KEY = "madeUpK3y4f9a1c77e2b8d05a6c3e19f7"


def passage(text, number=1, conversation=1, call=None):
    return Passage(number, conversation, "agent", text, Line(Message("assistant", text), call))


def printing(**verdict):
    return f"echo {shlex.quote(json.dumps(verdict))}"


@pytest.mark.parametrize(
    ("text", "words", "found"),
    [
        ("\\n" * 100, "nnnnnnnnnnx", None),
        ("=" * 200_000, "=" * 900 + " 3 failed", None),
        ('{"a": "shipped \\ud83d\\ude00 today"}', "shipped 😀 today", "shipped 😀 today"),
        ("1 \x1b[31mFAILED test_a", "1 \\x1b[31mFAILED", "1 \\x1b[31mFAILED"),
        ("Total" + " " * 300 + "forty dollars.", "total forty", "Total forty"),
        ("Große Straße: Nummer zwölf, links", "nummer ZWÖLF", "Nummer zwölf"),
    ],
    ids=range(6),
)
def test_a_quote_is_found_however_it_is_spelled_and_in_linear_time(text, words, found):
    evidence = find_quote([passage(text)], words, None)
    assert (evidence and evidence.quote) == found


def test_every_part_has_the_runs_last_message_and_not_a_sub_agents():
    main = [passage("Begin.", call=1), passage("The final answer.", 2, call=99)]
    helper = [passage("lorem ipsum " * 30, n, 2, call=n) for n in range(3, 40)]
    parts = write_prompts(Case(main + helper, "", "", ""), 3000).parts
    assert len(parts) > 1 and all("The final answer." in part for part in parts)


def test_a_muted_verdict_on_one_part_does_not_hide_that_on_another():
    muted = JudgeAnswer(0.99, quote="the wrong order", kind="broken_rule")
    other = JudgeAnswer(0.9, quote="the wrong order", kind="wrong_action")
    run = [passage("I cancelled the wrong order.")]
    assert gravest([muted, other], run, {"broken_rule"})[0] is other


def test_no_part_of_a_key_leaves_in_a_shortened_quote_or_a_files_name(monkeypatch, tmp_path, db):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    problem = f"Error: {'no ' * 40}{KEY} was refused"
    log = [user("Find my order."), *uses("find", problem), says("It has shipped.")]
    tool = {"type": "function", "function": {"name": "find", "description": "a " * 188 + KEY}}
    file = tmp_path / f"{KEY}.json"
    file.write_text(json.dumps({"messages": log, "tools": [tool]}))
    diagnose(file, judge_command=f"cat > {tmp_path}/prompt; {printing(failed=0.1)}")
    prompt = (tmp_path / "prompt").read_text()
    assert "Seen in: find" in prompt and KEY[:10] not in prompt
    assert not any(KEY[:10].encode() in one.read_bytes() for one in db.parent.glob(f"{db.name}*"))


def test_a_report_on_many_runs_says_what_makes_healthy_doubtful(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, page in {"long.json": "lorem ipsum " * 2000, "short.json": "Jos\xc3\xa9"}.items():
        log = [user("Jos\xc3\xa9 of M\xc3\xbcnchen here."), *uses("read", page), says("Done.")]
        (tmp_path / name).write_text(json.dumps(log))
    judge = (
        "--judge-command",
        printing(failed=0.95, quote="made up words"),
        "--judge-window",
        "3000",
    )
    done = cli("diagnose", "long.json", "short.json", "--mute", "mojibake", *judge)
    printed = " ".join(done.stdout.split())
    assert "no quote that is in the run: long.json, short.json" in printed
    assert printed.endswith("window: long.json") and "muted: mojibake" in printed


@pytest.mark.parametrize(
    ("code", "status", "words"),
    [(0, 1, "exited with 7"), (3, 3, "exited with 7"), (130, 130, "not sent to the judge")],
)
def test_run_keeps_the_commands_status_when_there_is_no_verdict(cli, code, status, words):
    agent = (
        "import os, urllib.request as u;"
        "u.urlopen(os.environ['OPENAI_BASE_URL'] + '/chat/completions',"
        """b'{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}').read();"""
        f"os._exit({code})"
    )
    flags = "--upstream", "mock", "--judge-command", "exit 7"
    done = cli("run", *flags, "--", sys.executable, "-Sc", agent, status=status)
    assert words in done.stderr


def test_a_typed_judge_wins_over_the_config_files(cli, tmp_path, upstream):
    (config := tmp_path / "own.toml").write_text(f'judge = "m"\njudge-url = "{upstream.url}"')
    (log := tmp_path / "log.json").write_text(json.dumps([user("Hi"), says("Hello.")]))
    done = cli("diagnose", log, "--config", config, "--judge-command", printing(failed=0.1))
    assert "Asked the command" in done.stdout and upstream.requests == []
