"""A long run is read and compared a turn at a time, with the same results as when read whole."""

import json

import pytest

from tapdeck.comparison import echoes
from tapdeck.comparison.echoes import Echoes
from tapdeck.store import Store
from tapdeck.store.chains import ChainReader
from tests.support.client import chat
from tests.support.recordings import recorded


def growing(turns, name="a", edit_last=False):
    """Yield a run's requests. With `edit_last`, each marks its last message, as a cache hint does."""
    texts = [f"{name} {n}" for n in range(2 * turns)]
    for end in range(1, len(texts), 2):
        yield chat(*texts[: end - 1], texts[end - 1] + "!" * edit_last)


def results(count, run):
    """Return a long request with `count` results of tools, whose ids name the run."""
    messages = [
        {"role": "tool", "tool_call_id": f"{run}_{n}", "content": "x" * 2000} for n in range(count)
    ]
    ends = {"response_id": f"{run}_0", "system": "s" * 600}, {"tools": "t" * 600, "id": f"{run}_0"}
    return json.dumps({**ends[0], "messages": messages, **ends[1]}).encode()


def test_long_conversations_that_take_turns_and_fork_come_back_exactly():
    a, b = list(growing(90)), list(growing(90, "b", edit_last=True))
    bodies = [body for both in zip(a, b, strict=True) for body in both] + a[::-7]
    with Store.in_memory() as store:
        store.add("t", map(recorded, bodies))
        assert [one.request.body for one in store.recordings()] == bodies


@pytest.mark.parametrize("edit_last", [False, True])
def test_reading_a_run_does_not_follow_each_history_to_its_start(edit_last, monkeypatch):
    followed, follow = [], ChainReader._node
    monkeypatch.setattr(ChainReader, "_node", lambda *a: followed.append(a[1]) or follow(*a))
    with Store.in_memory() as store:
        store.add("t", map(recorded, growing(300, edit_last=edit_last)))
        assert len(list(store.recordings())) == 300
    assert len(followed) < 300 * 30  # to the start, it would be 300 * 300


def test_a_long_request_gets_the_earlier_ids_and_only_its_end_is_read_again(monkeypatch):
    read, pairs, known = [], echoes.pairwise, Echoes()
    monkeypatch.setattr(echoes, "pairwise", lambda cuts: read.extend(cuts) or pairs(cuts))
    for n in range(100):
        known.learn({"id": [f"old_{n}"]}, {"id": [f"later_{n}"]})
        read.clear()
        assert known.restore(recorded(results(n + 1, "later"))).body == results(n + 1, "old")
    assert 0 < len(read) < 30


def test_an_id_that_is_learned_late_is_put_into_a_history_that_was_already_seen():
    known, request = Echoes(), recorded(results(50, "later"))
    assert known.restore(request).body == request.request.body
    known.learn({"id": ["old_3"]}, {"id": ["later_3"]})
    assert known.restore(request).body == request.request.body.replace(b'"later_3"', b'"old_3"')
