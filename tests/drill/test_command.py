"""`tapdeck drill` with small scripted agents: its care, its refusals and what it writes."""

import json
import os
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from filelock import FileLock

from tapdeck import Proxy
from tapdeck.store import Store
from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck_inspector.drill.commands import Secrets
from tapdeck_inspector.drill.pytest_file import check_place
from tests.support import preloaded
from tests.support.cli import eventually

posix = pytest.mark.skipif(sys.platform == "win32", reason="it uses process groups")


def test_the_report_has_a_matrix_and_then_the_problems_worst_first(cli, agent):
    faults = "--fault=error:status=500", "--fault=truncate", "--fault=error:status=401"
    result = cli("drill", "--upstream=mock", *faults, *agent(), status=1, env={"COLUMNS": "80"})
    assert "not recorded really run" in result.stderr
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[2:5] == [
        "error:status=500 failed",
        "truncate silent",
        "error:status=401 failed (ok)",
    ]
    assert [line for line in lines if " on call 1" in line] == [
        "silent truncate on call 1",
        "failed error:status=500 on call 1",
    ]
    assert lines[-1] == "3 cells: 1 silent, 1 failed, 1 rightly failed"
    assert all(len(line) <= 80 or "reproduce" in line for line in result.stdout.splitlines())


@pytest.mark.parametrize(
    ("fault", "options", "status"),
    [
        ("error", [], 0),
        ("error", ["--fail-on", "Failed, hung"], 1),
        ("error:status=401", ["--fail-on=failed"], 0),
        ("truncate", ["--fail-on=none"], 0),
        ("bad_arguments", ["--fail-on=none"], 1),  # nothing was tested
    ],
)
def test_fail_on_sets_the_exit_status(drill, agent, fault, options, status):
    assert len(drill("--fault", fault, *options, *agent(), status=status)["cells"]) == 1


def test_cells_are_filed_under_the_drill_and_the_replayed_tape_is_untouched(cli, drill, agent, db):
    command = agent('print(ask(headers="x-tapdeck-tape: its-own\\r\\n"))')
    drill("--tape=mine", "--fault=split", *command)
    before = cli.json("calls", "--tape", "mine")
    report = drill("--replay=last", "--tape=again", "--fault=truncate", *command, status=1)
    assert cli.json("calls", "--tape", "mine") == before
    assert [tape["name"] for tape in cli.json("tapes")] == ["mine", "again"]
    (cell,) = report["cells"]
    assert "--replay mine" in cell["reproduce"]
    assert [call["outcome"] for call in cli.json("calls", "--tape", cell["tape"])] == ["truncated"]
    with Store.open(db) as store:
        assert store.tape("again").about["drill"]["cells"][0]["verdict"] == "silent"


def test_the_upstream_is_called_for_the_clean_run_alone(cli, agent):
    with Proxy("mock") as provider:
        command = agent("print(ask()[1] or ask('Once more, please')[1] and ask('And again')[1])")
        cli("drill", "--upstream", provider.base_url, "--fault=empty", *command, status=1)
        assert len(provider.calls) == 1


def test_reproduce_brings_the_damage_about_again(cli, drill, agent):
    Path("question.txt").write_text("Hello")
    command = agent("print(ask(input() + os.urandom(2).hex())[1])")
    options = "--input=question.txt", "--mask=(?<=Hello)[0-9a-f]{4}", "--fault=truncate"
    (cell,) = drill(*options, *command, status=1)["cells"]
    line = cell["reproduce"].replace("tapdeck", shlex.join(preloaded.command()), 1)
    assert subprocess.check_output(line, shell=True, text=True) == "This\n"


def test_a_fault_finds_its_call_in_any_order_of_arrival(drill, agent):
    command = agent("""
        with open("runs", "a") as runs:
            turn = -1 if runs.tell() >= 2 else 1
            runs.write(".")
        for question in ["Careful", "Careless"][::turn]:
            print(ask(question)[1] or question == "Careful" and ask(question)[1])
    """)
    cells = drill("--fault=error", *command, status=1)["cells"]
    assert [(cell["call"], cell["verdict"]) for cell in cells] == [(1, "recovered"), (2, "silent")]
    assert all(cell["reproduce"].startswith("tapdeck drill") for cell in cells)


def test_a_fault_spares_the_attempts_that_failed_in_the_clean_run(cli, agent):
    with Proxy("mock", faults=["error:times=1"]) as provider:
        command = agent("print(ask()[1] or ask()[1])")
        options = "--upstream", provider.base_url, "--fault=truncate"
        report = cli("drill", "--json", *options, *command, status=1)
    (cell,) = json.loads(report.stdout)["cells"]
    assert (cell["call"], cell["verdict"]) == (2, "silent")


def test_the_word_after_a_switch_is_no_secret():
    words = ["--no-auth", "ask", "--auth", "--verbose", "--password", "hunter2"]
    assert Secrets({}, ()).words(words) == [*words[:-1], PLACEHOLDER]


def test_bad_retrying_is_noted(drill, agent):
    command = agent("while (answer := ask())[0] != 200: pass\nprint(answer[1])")
    faults = "error:status=429,retry_after=9s", "error:status=401", "error:times=6", "error:call=1-"
    cells = drill(*(f"--fault={fault}" for fault in faults), *command, status=1)["cells"]
    assert [(c["verdict"], {note.split(":")[0] for note in c["notes"]}) for c in cells] == [
        ("recovered", {"retry_after_ignored"}),
        ("recovered", {"futile_retry"}),
        ("recovered", {"no_backoff", "retry_storm"}),
        ("hung", {"no_backoff", "retry_storm"}),
    ]
    assert "still sending requests" in cells[-1]["summary"]


def test_waiting_for_a_slow_tool_or_as_told_is_not_hanging(drill, agent):
    command = agent("""
        if ask()[0] == 429:
            time.sleep(1.3)
            ask()
        time.sleep(0.35)
    """)
    faults = "--fault=error:status=429,retry_after=2s", "--fault=latency:delay=600ms"
    report = drill("--patience=300ms", "-j2", *faults, *command)
    assert [cell["verdict"] for cell in report["cells"]] == ["recovered", "recovered"]


def test_output_that_varies_is_left_out_of_the_verdict(drill, agent):
    report = drill("--fault=split", *agent("print(ask()[1], os.urandom(8).hex())"))
    assert (report["output_compared"], report["cells"][0]["verdict"]) == (False, "recovered")
    assert "only the requests and the exit status" in report["notes"][0]


def test_an_agent_with_fresh_ids_is_drilled_with_no_flag(drill, agent):
    command = agent("import uuid\nask(f'Ticket {uuid.uuid4()} in {os.getcwd()}')")
    assert drill("--upstream=mock", "--fault=split", *command)["cells"][0]["verdict"] == "recovered"


def test_an_agent_that_does_not_replay_gets_the_field_and_the_mask(cli, drill, agent):
    command = agent("ask(f'Ticket {os.getpid()}')")
    result = cli("drill", "--upstream=mock", "--tape=first", *command, status=1)
    assert "messages[0].content" in result.stderr
    assert not result.stdout
    advice = shlex.split(result.stderr.partition("Drill again with:")[2])
    assert advice == ["--replay", "first", "--mask", r"(?<=\bTicket )\d+"]
    assert drill(*advice, "--fault=split", *command)["cells"][0]["verdict"] == "recovered"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            "ask(); sys.exit('out of tea')",
            "fails even without a fault (exit status 1).\n  out of tea",
        ),
        ("input()", "--input FILE"),
        ("os.path.exists('cache') or ask(); open('cache', 'w')", "did not make call 1"),
    ],
)
def test_an_agent_that_has_no_clean_run_is_not_drilled(cli, agent, script, message):
    assert message in cli("drill", "--upstream=mock", *agent(script), status=1).stderr


def test_a_command_that_makes_no_call_does_not_pass(drill, agent):
    report = drill("--junit=out.xml", *agent("pass"), status=1)
    assert {cell["verdict"] for cell in report["cells"]} == {"not_reached"}
    assert "--intercept" in report["notes"][0]
    assert ElementTree.parse("out.xml").find("testsuite").get("failures") == "12"


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--fault=tool_result:text=x"], 2, "tapdeck run --fault"),
        (["--fault=hold"], 2, "a drill runs unattended"),
        (["--calls=none"], 2, "--calls"),
        (["--fail-on=recovered"], 2, "choose from"),
        (["--patience=0"], 2, "more than 0"),
        (["--patience=soon"], 2, "--patience"),
        (["--jobs=2", "--port=4999"], 2, "share a port"),
        (["--pytest=cases.tape"], 2, "Python file"),
        (["--tape=taken"], 2, "already"),
        (["--replay=absent"], 1, "no tape named"),
        (["--input=absent"], 1, "cannot read"),
        ([], 1, "cannot run 'no-such-program'"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(cli, db, options, status, message):
    with Store.open(db, write=True) as store:
        store.add("taken", ())
    result = cli("drill", "--upstream=mock", *options, "--", "no-such-program", status=status)
    assert message in result.stderr


HOLDS_LOCKS = """
    import fcntl, signal

    def holder(name, own_group):
        lock = open(name, "w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.fork():
            own_group and os.setsid()
            time.sleep(100)
        lock.close()

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    holder("child", False)
    if ask()[0] != 200:
        holder("detached", sys.platform == "linux")
        open("stuck", "w")
        time.sleep(100)
"""
"""The child of each run keeps the next run from starting, unless it has been killed."""


def assert_nothing_is_left():
    for name in ("child", "detached"):
        with FileLock(name, timeout=20):
            pass


@posix
def test_nothing_is_left_running_after_a_time_out(drill, agent):
    (cell,) = drill("--fault=error", "--patience=0.5", *agent(HOLDS_LOCKS), status=1)["cells"]
    assert (cell["verdict"], cell["exit_status"]) == ("hung", None)
    assert Path("stuck").exists()
    assert_nothing_is_left()


@posix
def test_nothing_is_left_running_by_an_agent_that_exits(drill, agent):
    command = agent(HOLDS_LOCKS.replace('"w")\n        time.sleep(100)', '"w"); time.sleep(0.3)'))
    assert drill("--fault=error", *command, status=1)["cells"][0]["exit_status"] == 0
    assert Path("stuck").exists()
    assert_nothing_is_left()


@posix
def test_ctrl_c_leaves_nothing_running_and_reports_what_was_done(cli, agent):
    options = "--upstream=mock", "--fault=split", "--fault=error", "--patience=90", "--json"
    process = cli.start("drill", *options, *agent(HOLDS_LOCKS))
    eventually(Path("stuck").exists)
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors) == (130, False)
    report = json.loads(output)
    assert (report["complete"], [cell["fault"] for cell in report["cells"]]) == (False, ["split"])
    assert_nothing_is_left()


def test_captured_text_stays_text_and_keys_stay_off_the_disk(cli, agent, db, monkeypatch):
    keys = "sk-from-the-environment-1", "sk-from-a-settings-file-2", "hunter2", "positional-secret"
    monkeypatch.setenv("OPENAI_API_KEY", keys[0])
    command = agent(f"""
        if ask(headers="Authorization: Bearer {keys[1]}\\r\\n")[0] != 200:
            sys.exit("\\x1b[2J</failure>\\uffff[bold] {keys[0]} {keys[1]}")
    """)
    options = "--upstream=mock", "--fault=error", "--fault=bad_arguments", "--fail-on=failed"
    arguments = "--password", keys[2], f"API_KEY={keys[2]}", keys[3]
    shown = cli("drill", *options, "--junit=out.xml", *command, *arguments, status=1).stdout
    assert "\ufffd[2J</failure>" in shown
    suite = ElementTree.parse("out.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["2", "1", "1"]
    assert "\ufffd[2J</failure>" in suite.find("testcase/failure").text
    written = shown + Path("out.xml").read_text("utf-8")
    assert [key for key in keys[:3] if key in written] == []
    stored = b"".join(file.read_bytes() for file in db.parent.iterdir())
    assert [key for key in keys if key.encode() in stored] == []


@pytest.mark.parametrize("name", ["mine.py", "mine.tape"])
def test_pytest_cases_are_not_written_over_the_users_files(cli, agent, name):
    Path(name).write_text("mine")
    result = cli("drill", "--upstream=mock", "--pytest=mine.py", *agent(), status=2)
    assert f"write over {name}" in result.stderr
    assert Path(name).read_text() == "mine"


def test_a_cell_written_for_pytest_fails_until_the_agent_is_mended(drill, agent):
    drill("--fault=empty", "--pytest=tests/test_cells.py", *agent(), status=1)
    assert f'"{Path.home()}"' not in Path("tests/test_cells.tape").read_text(encoding="utf-8")
    check_place(Path("tests/test_cells.py"), None)  # a later drill may write them again

    module = runpy.run_path("tests/test_cells.py")
    (case,) = module["CELLS"]
    with pytest.raises(AssertionError, match='"verdict": "silent"'):
        module["test_the_agent_copes"](*case.values, Path("before").resolve())
    agent("print(ask()[1] or ask()[1])")
    if preloaded.can_run(os.environ):
        module["test_the_agent_copes"].__globals__["sys"] = preloaded.ForkedPython()
    module["test_the_agent_copes"](*case.values, Path("after").resolve())


@pytest.mark.parametrize(
    ("after_a_retry", "verdict"), [("said", "recovered"), ("said[:9]", "silent")]
)
def test_output_that_differs_only_in_a_bound_id_is_compared(drill, agent, after_a_retry, verdict):
    command = agent(f"""
        import uuid
        question = f"Ticket {{uuid.uuid4()}}"
        status, said = ask(question)
        if status != 200:
            said = ask(question)[1]
            said = {after_a_retry}
        print(question, said)
    """)
    report = drill(
        "--upstream=mock", "--fault=error:status=500", *command, status=int(verdict == "silent")
    )
    assert (report["output_compared"], report["cells"][0]["verdict"]) == (True, verdict)
