"""After a prune inside a conversation, what remains is linked, listed and found, in less room."""

import json
import random

import pytest

from tapdeck.store import Filter, Store, chains
from tapdeck.store.messages import parts
from tapdeck.store.prune import prune
from tests.support.client import chat
from tests.support.recordings import START, recorded
from tests.support.upstream import chat_body


@pytest.fixture
def store():
    with Store.in_memory() as store:
        yield store


def tool_loop(statuses):
    """An agent's calls, with these statuses. It retries each call that fails."""
    messages, step = [{"role": "system", "content": "rules"}, {"role": "user", "content": "go"}], 0
    for number, status in enumerate(statuses):
        asked = {"id": f"c{step}", "function": {"name": "look", "arguments": f'{{"n":{step}}}'}}
        answer = {"role": "assistant", "content": f"thought{step}", "tool_calls": [asked]}
        said = {"choices": [{"message": answer, "finish_reason": "tool_calls"}]}
        request, body = (json.dumps(one).encode() for one in ({"messages": messages}, said))
        yield recorded(
            request, [body] if status == 200 else [b"{}"], status=status, started_at=START + number
        )
        if status == 200:
            messages += [
                answer,
                {"role": "tool", "tool_call_id": f"c{step}", "content": f"saw{step}"},
            ]
            step += 1


def rows(store, query):
    return store.connection.execute(query).fetchall()


def links(store):
    return {call.id: (call.parent, call.retry_of) for call in store.calls()}


def test_pruning_failed_attempts_leaves_the_store_as_if_they_had_not_happened(store):
    store.add("t", tool_loop([429, 200, 500, 500, 200, 200, 429, 200]))
    prune(store, Filter(outcome="failed"))
    assert links(store) == {2: (None, None), 5: (2, None), 6: (5, None), 8: (6, None)}
    with Store.in_memory() as clean:
        clean.add("t", tool_loop([200] * 4))
        for query in (
            "select side, position, role, text from messages order by call_id, side, position",
            "select id, result from tool_calls order by call_id",
        ):
            assert rows(store, query) == rows(clean, query)


def test_calls_are_linked_to_the_remaining_attempt_and_ancestor(store):
    store.add("t", tool_loop([200, 200, 500, 500, 200]))
    prune(store, Filter(ids=(2, 4)))
    assert links(store) == {1: (None, None), 3: (1, None), 5: (1, 3)}
    assert rows(store, "select call_id, result from tool_calls") == [(1, "saw0"), (5, None)]


def test_a_call_that_no_longer_sends_its_ancestors_answer_is_not_linked_to_it(store):
    first, second = "a long first answer " * 5, "a long second answer " * 5
    store.add(
        "t",
        [
            recorded(chat("one"), [chat_body(first)]),
            recorded(chat("one", first, "zebras"), [chat_body(second)], started_at=START + 1),
            recorded(chat("one", second, "three"), started_at=START + 2),
        ],
    )
    assert store.call(3).parent == 2
    prune(store, Filter(ids=(2,)))
    assert (store.call(3).parent, store.search("zebras")) == (None, [])
    assert [hit.call for hit in store.search("second")] == [3]


def test_a_request_that_a_fault_changed_outlives_the_calls_that_shared_it(store):
    changed = [recorded(chat(str(n)), forwarded=chat("changed")) for n in range(2)]
    store.add("t", changed)
    prune(store, Filter(ids=(1,)))
    assert list(store.recordings()) == changed[1:]


@pytest.mark.parametrize("seed", range(4, 10))
def test_any_prune_lists_just_what_the_remaining_calls_said_and_takes_no_more_room(store, seed):
    rng = random.Random(seed)
    ids = store.add("t", tool_loop(rng.choices([200, 200, 429], k=40)))
    for count in (1, 10, 20):
        (before,) = rows(store, "pragma page_count")
        prune(store, Filter(ids=tuple(rng.sample(ids, count))))
        assert rows(store, "pragma page_count")[0] <= before
        turns = store.turns()
        said = {
            row.text for turn in turns for row in parts([*turn.prompt.history, turn.reply.message])
        }
        assert sorted(text for (text,) in rows(store, "select text from messages")) == sorted(
            said | {"rules"}
        )
        assert {hit.excerpt for hit in store.search("saw*")} == {
            text for text in said if "saw" in text
        }
        for id, result in rows(store, "select id, result from tool_calls"):
            assert result == (f"saw{id[1:]}" if f"saw{id[1:]}" in said else None)
        assert {link for pair in links(store).values() for link in pair} <= {None, *links(store)}


def test_a_prune_reads_each_message_of_a_conversation_once(store, monkeypatch):
    store.add("t", tool_loop([429, 200] * 40))
    unpack, read = chains.unpack, []
    monkeypatch.setattr(chains, "unpack", lambda data: read.append(data) or unpack(data))
    prune(store, Filter(outcome="failed"))
    assert len(read) == len(set(read)) > 40
