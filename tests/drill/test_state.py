"""Drilling an agent that changes things: --isolate, --reset and --verify."""

import json
import os
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tapdeck import Proxy
from tapdeck.store import Store
from tests.support.cli import eventually

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it uses a POSIX shell")
EDITS = """
    open("ledger", "a").write("paid\\n")
    question = f"In {os.getcwd()}, the ledger says {open('ledger').read()}"
    if ask(question)[0] != 200:
        open("ledger", "a").write("paid\\n")
        ask(question)
    print("Done in", os.getcwd())
"""
"""After an error it pays again, which shows neither in its calls nor in its output."""
PAID_ONCE = "cat ledger; test $(wc -l < ledger) = 1"


def test_an_isolated_agent_is_judged_by_verify_and_leaves_no_trace(drill, agent, db):
    *command, script = agent(EDITS)
    options = (
        "--isolate",
        "--verify",
        f"API_KEY=hunter2; {PAID_ONCE}",
        "--fault=split",
        "--fault=error",
    )
    report = drill(*options, *command, Path(script).resolve(), status=1)
    fine, twice = report["cells"]
    assert (fine["verdict"], twice["verdict"]) == ("recovered", "silent")
    assert (report["output_compared"], report["notes"]) == (True, [])
    assert twice["proof"] == [{"label": "verify said", "text": "paid"}] * 2
    assert not Path("ledger").exists()
    words = shlex.split(twice["reproduce"])
    assert (words[1], "--isolate" in words, "hunter2" in str(report)) == ("drill", True, False)
    assert PAID_ONCE in words[words.index("--verify") + 1]
    with Store.open(db) as store:
        assert "wc -l" not in str(store.tape(report["tape"]).about)


def test_an_answer_that_names_the_directory_names_the_runs_own_copy(cli, drill, agent, db):
    command = agent("assert os.getcwd() in ask(os.getcwd())[1]")
    with Proxy("mock", db=db, tape="here") as proxy:
        subprocess.run(command[1:], env=os.environ | proxy.env, check=True)
    options = "--replay=here", "--isolate", "--fault=split", "--fault=latency:delay=1ms", "-j2"
    assert {cell["verdict"] for cell in drill(*options, *command)["cells"]} == {"recovered"}
    refused = cli("drill", *options, "--match=exact", *command, status=2)
    assert "names the working directory" in refused.stderr


def test_a_fragment_is_found_in_the_output_though_the_answer_names_a_copy(drill, agent):
    command = agent("""
        said = ask(os.getcwd())[1]
        print(said if said.endswith('"') else said + ask(os.getcwd())[1])
    """)
    faults = "--fault=truncate:at=11", "--fault=truncate:at=12"
    cells = drill("--isolate", "-j2", *faults, *command, status=1)["cells"]
    assert ["partial answer joined" in cell["summary"] for cell in cells] == [True, True]


def test_changed_files_are_named_as_the_cause_and_reset_cures_them(cli, drill, agent):
    errors = cli("drill", "--upstream=mock", *agent(EDITS), status=1).stderr
    advice = errors.splitlines()[-1]
    assert all(word in advice for word in ("(ledger)", "--isolate", "--reset"))
    assert "--ignore" not in errors
    report = drill("--reset=rm ledger", "--fault=split", "--pytest=test_it.py", *agent(EDITS))
    assert (report["cells"][0]["verdict"], report["notes"]) == ("recovered", [])
    module = runpy.run_path("test_it.py")
    assert module["CELLS"][0].values[0][-2:] == ["--reset", "rm ledger"]
    assert module["TAKE_TURNS"]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--verify=echo no; false"], 1, "cannot judge a cell (exit status 1).\n  no"),
        (["--reset=exit 3"], 1, "--reset failed (exit status 3)"),
        (["--verify=true", "-j2"], 2, "add --isolate"),
    ],
)
def test_a_shell_command_that_cannot_work_stops_the_drill(cli, agent, options, status, message):
    assert message in cli("drill", "--upstream=mock", *options, *agent(), status=status).stderr


def test_an_agent_that_writes_to_the_original_by_its_full_path_gets_no_cells(cli, agent):
    command = agent(f"ask(); open({str(Path.cwd() / 'notes')!r}, 'a').write('x')")
    result = cli("drill", "--upstream=mock", "--isolate", *command, status=1)
    assert "notes changed during both clean runs" in result.stderr


def test_the_copies_are_removed_when_the_drill_is_terminated(cli, agent, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    command = agent("ask()[0] == 200 or (open('stuck', 'w'), time.sleep(100))")
    options = "--upstream=mock", "--isolate", "--fault=error", "--patience=90", "--json"
    process = cli.start("drill", *options, *command, env={"TMPDIR": str(temporary)})
    eventually(lambda: list(temporary.glob("*/*/*/stuck")))
    process.send_signal(signal.SIGTERM)
    assert json.loads(process.communicate()[0])["complete"] is False
    assert (process.returncode, list(temporary.iterdir())) == (143, [])
