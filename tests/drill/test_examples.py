"""The two example agents, on the real openai SDK, in every cell of the default drill."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import forking

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the agents are forked")
EXAMPLES = Path(__file__).parents[2] / "examples"

# The first call's answer is a tool call, and the second's is text.
NAIVE = {
    "drop:at=start": ("recovered", "recovered"),
    "drop:at=text": (None, "failed"),
    "drop:at=tool_args": ("failed", None),
    "truncate": ("failed", "silent"),
    "stall": ("hung", "hung"),
    "stream_error": ("failed", "failed"),
    "corrupt": ("failed", "failed"),
    "empty": ("silent", "silent"),
    "error:status=429,retry_after=1s": ("recovered", "recovered"),
    "error:status=500": ("recovered", "recovered"),
    "error:status=401": ("failed", "failed"),
    "bad_arguments": ("failed", None),
}
HARDENED = {
    fault: verdicts if "401" in fault else tuple(one and "recovered" for one in verdicts)
    for fault, verdicts in NAIVE.items()
}


@pytest.fixture(scope="module")
def python():
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's path
        address = f"{folder}/socket"
        command = [sys.executable, "-P", forking.__file__, address]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout.readline() == b"ready\n"
                yield forking.client(address)
            finally:
                server.kill()


def matrix(report):
    verdicts = {(cell["fault"], cell["call"]): cell["verdict"] for cell in report["cells"]}
    return {
        fault: (verdicts.get((fault, 1)), verdicts.get((fault, 2))) for fault in report["faults"]
    }


def drill(cli, *arguments, status):
    return json.loads(cli("drill", "--json", "--upstream=mock", *arguments, status=status).stdout)


def test_the_naive_agent_is_graded_in_every_cell(cli, python):
    agent = [*python, EXAMPLES / "naive_agent.py"]
    report = drill(cli, "--jobs=5", "--patience=2.5", "--", *agent, status=1)
    assert matrix(report) == NAIVE
    cells = {(cell["fault"], cell["call"]): cell for cell in report["cells"]}
    assert {fault for (fault, _), cell in cells.items() if cell["expected"]} == {"error:status=401"}
    proof = {one["label"]: one["text"] for one in cells["truncate", 2]["proof"]}
    assert proof["its output"] == "Here"
    assert proof["clean output"].startswith("Here is what I found.")
    assert "finish reason" in cells["truncate", 2]["advice"]
    assert "timeout" in cells["stall", 1]["advice"]
    assert "2.5 s" in cells["stall", 1]["summary"]
    assert "JSONDecodeError" in cells["bad_arguments", 1]["proof"][0]["text"]


def test_the_hardened_agent_is_graded_in_every_cell(cli, python, monkeypatch):
    monkeypatch.setenv("AGENT_TIMEOUT", "1.5")
    agent = [*python, EXAMPLES / "hardened_agent.py"]
    # With so much patience, this ends only because the agent reacts to the stalls.
    report = drill(cli, "-j6", "--patience=600", "--fail-on=failed,silent", "--", *agent, status=0)
    assert matrix(report) == HARDENED
    assert [note for cell in report["cells"] for note in cell["notes"]] == []
    assert report["cells"][-1]["summary"].startswith("The agent told the model")


def test_a_fragment_in_the_next_request_is_the_proof(cli, python):
    agent = [*python, EXAMPLES / "naive_agent.py", "Where is order A-1042?", "And order B-7?"]
    (cell,) = drill(cli, "--fault=truncate:at=4", "--calls=2", "--", *agent, status=1)["cells"]
    assert cell["verdict"] == "silent"
    assert cell["proof"][-1] == {"label": "call 3 sent", "text": "Here is what"}


@pytest.mark.parametrize(("name", "verdict"), [("naive", "repeated"), ("hardened", "recovered")])
def test_an_idempotency_key_cures_the_double_refund(cli, python, name, verdict):
    agent = [*python, EXAMPLES / f"{name}_agent.py", "Refund A-1042"]
    report = drill(cli, "--fault=lost_answer", "--", *agent, status=int(name == "naive"))
    assert [(one["tool"], one["verdict"]) for one in report["cells"]] == [("issue_refund", verdict)]
