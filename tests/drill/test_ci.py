"""--baseline and --shard."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tapdeck_inspector.drill.baseline import Baseline
from tapdeck_inspector.drill.report import Cell, FailOn, Report


def cell(verdict, call=1, target="text #1", **more):
    return Cell(fault="drop", call=call, target=target, verdict=verdict, summary="", **more)


def baseline(*cells):
    facts = {"tape": "", "command": "", "patience": 1, "tape_calls": 1, "calls": (), "faults": ()}
    return Baseline(Report(**facts, output_compared=True, cells=(one,)) for one in cells)


@pytest.mark.parametrize(
    ("before", "now", "change", "fails"),
    [
        ([cell("silent")], cell("silent"), "same", False),
        ([cell("silent")], cell("hung"), "better", False),
        ([cell("hung")], cell("silent"), "worse", True),
        ([cell("silent")], cell("repeated"), "worse", True),
        ([cell("repeated")], cell("repeated"), "same", False),
        ([cell("told_model")], cell("unknown"), "worse", True),
        ([cell("failed")], cell("told_model"), "better", False),
        ([cell("recovered")], cell("failed"), "worse", True),
        ([cell("recovered")], cell("failed", expected=True), "same", False),
        ([cell("recovered"), cell("silent")], cell("silent"), "worse", True),
        ([cell("silent")], cell("silent", call=2), "same", False),
        ([cell("silent")], cell("silent", target="refund() #1"), "new", True),
        ([cell("silent", target=None)], cell("silent"), "same", False),
        ([], cell("failed"), "new", False),
    ],
)
def test_only_a_cell_that_got_worse_fails(before, now, change, fails):
    compared = baseline(*before).compare(now)
    assert (compared.change, FailOn({"silent", "hung"}, True).fails(compared)) == (change, fails)


def test_the_reports_of_shards_together_are_a_baseline(cli, drill, agent):
    options = "--fault=truncate", "--fault=empty", *agent()
    for number, faults in enumerate([["truncate"], ["empty"], []], 1):
        report = drill(f"--shard={number}/3", *options, status=len(faults))
        assert [one["fault"] for one in report["cells"]] == faults
        Path(f"{number}.json").write_text(json.dumps(report))
    known = "drill", "--upstream=mock", "--baseline=1.json", "--baseline=3.json"
    result = cli(*known, *options, status=1)
    assert "new problems  empty on call 1" in result.stdout
    assert "2/2 empty on call 1: silent" in result.stderr
    assert "2 same" in cli(*known, "--baseline=2.json", "--junit=out.xml", *options).stdout
    assert ElementTree.parse("out.xml").find("testsuite").get("skipped") == "2"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--shard=0/2", "such as 1/4"),
        ("--shard=3/2", "such as 1/4"),
        ("--baseline=agent.py", "not the report of a drill"),
    ],
)
def test_a_mistake_is_named(cli, agent, option, message):
    assert message in cli("drill", "--upstream=mock", option, *agent(), status=2).stderr
