"""The drill and the diagnosis of a cell's tape agree on whether a tool ran once too often."""

import json

import pytest

from tapdeck_inspector import diagnose
from tests.support.shop_drills import shop_drill


@pytest.mark.parametrize(
    ("tasks", "options", "verdicts"),
    [
        (
            ["refund:restarts", "refund_here:restarts", "get_here:restarts", "odd_here:restarts"],
            ["--fault=error:status=500", "--calls=3,5,7,9"],
            ["repeated", "repeated", "recovered", "unknown"],
        ),
        (
            # The model never gets these results, so only the recorded tool can be counted.
            ["refund:returns", "refund_here:returns"],
            ["--fault=error:status=500", "--calls=3,5"],
            ["repeated", "unknown"],
        ),
        (
            ["refund:retries", "refund:keys", "refund:tells"],
            ["--fault=lost_answer"],
            ["repeated", "recovered", "told_model"],
        ),
    ],
)
def test_a_cell_has_the_finding_only_if_it_is_repeated(cli, db, upstream, tasks, options, verdicts):
    report = cli.process(
        "drill", "--json", "-j2", *options, *shop_drill(upstream, *tasks), status=1
    )
    cells = json.loads(report.stdout)["cells"]
    assert [cell["verdict"] for cell in cells] == verdicts
    for cell in cells:
        codes = [finding.code for finding in diagnose(cell["tape"], db=db).findings]
        assert ("repeated_effect" in codes) == (cell["verdict"] == "repeated"), cell
