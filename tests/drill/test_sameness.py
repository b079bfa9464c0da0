"""Replay, `diff` and the drill agree on whether two requests are the same."""

import pytest

from tapdeck.faults import parse_rule
from tapdeck.pipeline import Exchange
from tapdeck.sources.mock import mock_model
from tapdeck.sources.tape.index import RecordedTape, RecordingIndex
from tapdeck.sources.tape.source import Replay, TapeSource
from tapdeck.store import Store
from tapdeck.wire.sameness import IGNORED
from tapdeck_inspector.analysis.divergence import diff_tapes
from tapdeck_inspector.drill.following import RequestKind
from tapdeck_inspector.drill.source import CellSource
from tapdeck_inspector.drill.steps import read_steps
from tests.support.runs import Reel, offer, says, user


@pytest.mark.parametrize(
    ("field", "recorded", "asked", "same"),
    [
        *((field, "run 1", "run 2", True) for field in IGNORED if "." not in field),
        (
            "tools",
            [offer("f", type="object", title="F")],
            [offer("f", title="F", type="object")],
            True,
        ),
        ("temperature", 1, 1.0, True),
        ("temperature", 0, 1, False),
        ("user", "ann", "bob", False),
        ("safety_identifier", "ann", "bob", False),
    ],
)
async def test_a_change_counts_for_all_of_them_or_for_none(field, recorded, asked, same):
    old, new = (Reel().add([user("Hi")], says("Hello"), **{field: v}) for v in (recorded, asked))
    index, request = (
        RecordingIndex([RecordedTape("old", old.recordings)]),
        new.recordings[0].request,
    )

    replay = TapeSource(Replay(index), mock_model)
    await replay(Exchange("new", request, request.body))
    cell = CellSource(index, read_steps(index), parse_rule("error:call=9"), seed=1)
    await cell(Exchange("new", request, request.body))

    assert (not replay.misses) == same
    assert (cell.calls()[0].kind is RequestKind.RECORDED) == same
    with Store.in_memory() as store:
        store.add("old", old.recordings)
        store.add("new", new.recordings)
        found = diff_tapes((store, store.tape("old")), (store, store.tape("new")))
    assert (found.reason is None) == same
