"""The drill and the diagnosis of a cell's tape agree on whether a tool ran once too often.

tests/drill/test_tools.py checks the same for each reaction to a tool's lost answer.
"""

import json
from itertools import accumulate

from tests.support.shop_drills import assert_diagnosis_agrees, shop_drill

AFTER_A_500 = {
    "refund:restarts": "repeated",
    "refund_here:restarts": "repeated",
    "get_here:restarts": "recovered",
    "odd_here:restarts": "unknown",
    "named_here:restarts": "repeated",
    "send_here:restarts": "recovered",
    # The model never gets these results, so only the recorded tool can be counted.
    "pay:returns": "repeated",
    "pay_here:returns": "unknown",
    "odd_here:returns": "unknown",
    # These start the task again too: with one key, with the tool call's id as key, in other words.
    "buy:keeps_key": "recovered",
    "buy:uses_id": "repeated",
    "buy_here:rewords": "unknown",
}


def test_a_cell_has_the_finding_only_if_it_is_repeated(cli, db, upstream):
    names = "--unsafe-tool=named_*", "--safe-tool=send_*"
    last_calls = accumulate(2 if "_here" in task else 3 for task in AFTER_A_500)
    calls = f"--calls={','.join(map(str, last_calls))}"
    options = "--json", "-j2", "--fault=error:status=500", calls, *names
    done = cli.process("drill", *options, *shop_drill(upstream, *AFTER_A_500), status=1)
    cells = dict(zip(AFTER_A_500, json.loads(done.stdout)["cells"], strict=True))
    assert {task: cell["verdict"] for task, cell in cells.items()} == AFTER_A_500
    assert [one["text"] for one in cells["refund_here:restarts"]["proof"]] == [
        "refund_here({}) → done"
    ] * 2
    assert "key in your own code" in cells["buy:uses_id"]["advice"]
    for cell in cells.values():
        assert_diagnosis_agrees(cell, db)
