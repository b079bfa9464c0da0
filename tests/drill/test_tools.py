"""Drills of agents whose tools are recorded."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tapdeck.store import Store
from tapdeck.wire.history import History
from tapdeck.wire.model import Message, Prompt
from tapdeck_inspector.drill.telling import Told, read_telling
from tapdeck_inspector.web.site import Site
from tests.support import shop_agent
from tests.support.shop_drills import assert_diagnosis_agrees, shop_drill
from tests.tools.conftest import SERVER

AFTER_A_LOST_ANSWER = {
    "retries": "repeated",
    "quits": "repeated",
    "batches": "repeated",
    "keys": "recovered",
    "puts": "recovered",
    "tells": "told_model",
    "hides": "silent",
    "invents": "silent",
    "ignores": "silent",
    "mumbles": "unknown",
    "strays": "unknown",
    "crashes": "failed",
    "checks": "unknown",
}


def test_each_reaction_to_a_lost_answer_is_graded_and_no_cell_runs_the_tool(drill, upstream, db):
    tasks = [f"refund:{reaction}" for reaction in AFTER_A_LOST_ANSWER]
    options = "--fault=lost_answer:path=*/refund/*", "--calls=all", "-j2"
    report = drill(*options, *shop_drill(upstream, *tasks), status=1)
    cells = dict(zip(AFTER_A_LOST_ANSWER, report["cells"], strict=True))
    assert {name: cell["verdict"] for name, cell in cells.items()} == AFTER_A_LOST_ANSWER
    assert len(upstream.requests) == len(tasks) + 2  # the clean run's, with its two look-ups
    assert [one["label"] for one in cells["retries"]["proof"]] == ["first run", "ran again"]
    assert "idempotency key" in cells["retries"]["advice"]
    assert "exit status 1" in cells["quits"]["summary"]
    assert "same idempotency key" in cells["keys"]["summary"]
    assert "called another tool before it retried" in cells["checks"]["summary"]
    assert cells["hides"]["proof"][-1] == {"label": "model got", "text": "[]"}
    assert cells["tells"]["exit_status"] is None
    assert "cannot show how the model would react" in cells["tells"]["summary"]
    for cell in cells.values():
        assert_diagnosis_agrees(cell, db)


def test_tools_have_a_matrix_of_their_own_and_telling_the_model_is_no_pass(
    cli, upstream, tmp_path, db
):
    files = f"--junit={tmp_path}/out.xml", f"--pytest={tmp_path}/test_it.py"
    options = "--calls=2", "--patience=0.2", "--fail-on=silent", "-j3", "--tape=t", *files
    shown = cli("drill", *options, *shop_drill(upstream, "refund:tells")).stdout
    assert [line.split() for line in shown.splitlines()[:5]] == [
        ["call", "2"],
        ["fault", "in", "a", "tool", "POST", "/refund/tells"],
        ["tool_error", "told_model"],
        ["stall:on=tool", "hung"],
        ["lost_answer", "told_model"],
    ]
    assert ElementTree.parse(tmp_path / "out.xml").find("testsuite").get("skipped") == "2"
    assert f"'--tool', 'shop={upstream.url}'" in (tmp_path / "test_it.py").read_text()
    with Store.open(db) as store:
        page = Site().render(store, "/tape/t")
    assert "Fault in a tool" in page
    assert page.count(">told model</a>") == 2


def test_a_live_tool_really_runs_in_a_cell(drill, upstream):
    options = "--fault=lost_answer", "--live-tools=shop", "--safe-tool=shop"
    (cell,) = drill(*options, *shop_drill(upstream, "refund:retries"))["cells"]
    assert (cell["verdict"], len(upstream.requests)) == ("recovered", 4)
    assert "--live-tools shop --safe-tool shop" in cell["reproduce"]


def test_a_fault_for_a_tool_needs_a_call_to_one(cli, upstream):
    options = "--fault=tool_error", "--calls=1", *shop_drill(upstream, "refund:tells")
    assert "Choose from: 2" in cli("drill", *options, status=2).stderr


MCP_AGENT = """
import subprocess
pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

def work():
    with subprocess.Popen(["server"], **pipes) as server:
        for id, method in enumerate(["initialize", "tools/list", "ping", "tools/call"]):
            params = {"name": "refund", "arguments": {}} if id == 3 else {}
            message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
            print(json.dumps(message), file=server.stdin)
            assert "result" in json.loads(server.stdout.readline())
        return ask()[0] == 200

sys.exit(not (work() or work()))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="--mcp needs a Unix shell")
def test_an_agent_that_starts_afresh_gets_its_mcp_session_again(drill, agent, monkeypatch):
    command = agent(MCP_AGENT)
    Path("server").write_text(f"#!/bin/sh\nexec {' '.join(SERVER)} {Path.cwd()}/ledger\n")
    Path("server").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    faults = "--fault=error:status=500", "--fault=tool_error", "--calls=all", "-j2"
    report = drill("--mcp=server*", *faults, "--pytest=test_it.py", *command, status=1)
    # The handshake, the listing, the ping and the listening stream are no steps.
    assert [(one["call"], one["kind"]) for one in report["calls"]] == [(5, "tool"), (6, "model")]
    cell = report["cells"][0]
    assert (cell["call"], cell["verdict"]) == (6, "repeated")
    assert "--mcp 'server*'" in cell["reproduce"]
    assert "'--mcp', 'server*'" in Path("test_it.py").read_text()
    assert Path("ledger").read_text().split().count("start") == 1


RETRIES_OVER_MCP = """
def request(method, **params):
    send("/shop/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

request("tools/list")
for name in ("get_money", "send_query"):
    try:
        request("tools/call", name=name, arguments={})
    except OSError:
        request("tools/call", name=name, arguments={})
"""


def test_mcp_annotations_count_before_the_name(drill, agent, upstream):
    tools = [
        {"name": "get_money", "annotations": {"readOnlyHint": False}},
        {"name": "send_query", "annotations": {"readOnlyHint": True}},
    ]
    result = {"tools": tools, "content": [{"type": "text", "text": "done"}]}
    answer = json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}).encode()
    upstream.script = lambda peer: peer.reply(answer)
    command = agent(Path(shop_agent.__file__).read_text() + RETRIES_OVER_MCP)
    report = drill("--fault=lost_answer", f"--tool=shop={upstream.url}", *command, status=1)
    assert [(one["tool"], one["verdict"]) for one in report["cells"]] == [
        ("get_money on shop", "repeated"),
        ("send_query on shop", "recovered"),
    ]


def test_a_tool_that_goes_round_the_proxy_stops_the_drill(cli, agent, upstream):
    script = """
    if not os.path.exists("ran"):
        open("ran", "w").close()
        ask(headers="x-tapdeck-tool: shop\\r\\n")
    ask()
    """
    result = cli("drill", "--upstream=mock", *agent(script), status=1)
    assert "never came through tapdeck" in result.stderr


class Step:
    instructions = ""

    def __init__(self, *texts):
        self.new_texts = texts


@pytest.mark.parametrize(
    ("role", "usual", "sent", "told"),
    [
        ("tool", "3 errors found", "", Told.NOTHING),
        ("tool", "paid", "Out of stock", Told.FAILURE),
        ("tool", "paid", "The shop is down.", Told.FAILURE),
        ("tool", "paid", '{"ok": true}', Told.MADE_UP),
        ("tool", '{"status": "paid"}', '{"status": "ok", "error": null}', Told.MADE_UP),
        ("tool", '{"status": "paid"}', '{"status": "ok", "failed": false}', Told.MADE_UP),
        ("tool", '{"paid": 1, "error": null}', '{"error": "Laden zu"}', Told.FAILURE),
        ("tool", "paid", '{"error": ""}', Told.FAILURE),
        ("tool", "paid", "Finished with no errors.", Told.UNCLEAR),
        ("tool", "paid", "It stopped with no error message.", Told.FAILURE),
        ("tool", '{"note": "paid"}', '{"note": "Laden nicht erreichbar"}', Told.UNCLEAR),
        ("user", "On error, retry. Facts: paid Why?", "On error, retry. Facts: Why?", Told.NOTHING),
        ("user", "Facts: paid Why?", "Facts: (timed out) Why?", Told.FAILURE),
    ],
)
def test_only_what_differs_from_the_clean_run_is_read(role, usual, sent, told):
    prompt = Prompt(history=History().extend([Message(role, sent)]))
    assert read_telling(prompt, Step(usual), "Out of stock").told is told


@pytest.mark.parametrize(
    ("instructions", "told"),
    [
        ("Work in /tmp/drill/2/shop. It is 2026-12-25 09:00:01.", Told.NOTHING),
        ("Work in /tmp/drill/1/shop. It is 2026-12-25 09:17:57.", Told.NOTHING),
        ("Work in /tmp/drill/1/shop. It is 2026-12-25 09:00:01. Laden zu.", Told.UNCLEAR),
    ],
)
def test_another_time_or_directory_in_the_instructions_excuses_no_hidden_failure(
    instructions, told
):
    step = Step("paid")
    step.instructions = "Work in /tmp/drill/1/shop. It is 2026-12-25 09:00:01."
    prompt = Prompt(instructions=instructions, history=History().extend([Message("tool", "")]))
    assert read_telling(prompt, step, "").told is told
