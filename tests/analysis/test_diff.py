import pytest
from msgspec.structs import replace

from tapdeck.store import Store
from tapdeck.wire.model import Message
from tapdeck_inspector.analysis.diff import diff_calls
from tests.support.staging import MAIN_DIALECTS, Stage


def last_two(change, dialect="openai-chat"):
    """The difference that `change` makes, on top of one more turn."""
    agent = Stage(dialect).agent("Help. It is 10:01.", ["a", "b"])
    agent.hears("q1").says("a1").hears("q2").says("a2").hears("q3")
    change(agent)
    return diff_calls(*agent.says("a3").stage.turns()[-2:])


def brief(changes):
    return [(each.part, each.change, each.name) for each in changes]


@pytest.mark.parametrize("dialect", MAIN_DIALECTS)
def test_a_turn_that_only_adds_messages_keeps_the_cache(dialect):
    diff = last_two(lambda agent: None, dialect)
    assert [(c.change, c.index, c.after) for c in diff.changes] == [
        ("added", 4, "a2"),
        ("added", 5, "q3"),
    ]
    assert (diff.shared_messages, diff.cache_break) == (3, None)


@pytest.mark.parametrize(
    ("name", "value", "spoiler"),
    [
        ("model", "other", ("model", "changed", "")),
        ("tools", ["b", "a"], ("tool", "reordered", "")),
        ("tools", ["a"], ("tool", "dropped", "b")),
        ("tools", ["a", "b", "c"], ("tool", "added", "c")),
        ("parameters", {"tool_choice": {"type": "any"}}, ("parameter", "added", "tool_choice")),
        ("parameters", {"speed": "fast"}, ("parameter", "added", "speed")),
    ],
)
def test_what_comes_before_the_messages_spoils_the_cache(name, value, spoiler):
    diff = last_two(lambda agent: setattr(agent, name, value), "anthropic-messages")
    assert brief([diff.cache_break]) == [spoiler]


@pytest.mark.parametrize(
    "parameters", [{"reasoning": {"effort": "low"}}, {"tools": [{"type": "web_search"}]}]
)
def test_reasoning_effort_and_the_providers_own_tools_spoil_the_cache(parameters):
    a, _ = run()
    a = replace(a, call=replace(a.call, dialect="openai-responses"))
    b = replace(a, prompt=replace(a.prompt, parameters=a.prompt.parameters | parameters))
    assert [diff_calls(a, b).cache_break.name] == list(parameters)


def test_a_sampling_parameter_is_reported_and_spoils_nothing():
    diff = last_two(lambda agent: agent.parameters.update(temperature=0.5))
    assert (brief(diff.changes)[0], diff.cache_break) == (
        ("parameter", "added", "temperature"),
        None,
    )


def test_the_earliest_spoiler_is_named_down_to_the_character():
    def change(agent):
        agent.instructions = "Help. It is 10:02."
        agent.history[1] = Message("assistant", "edited")

    diff = last_two(change)
    assert (diff.cache_break.part, diff.cache_break.offset) == ("instructions", 16)
    assert brief(diff.changes)[1] == ("message", "changed", "assistant")


def test_trimming_shows_as_dropped_messages_and_not_as_every_message_changed():
    diff = last_two(lambda agent: agent.history.__delitem__(slice(2)))
    assert [(c.change, c.index) for c in diff.changes] == [
        ("dropped", 1),
        ("dropped", 2),
        ("added", 2),
        ("added", 3),
    ]
    assert diff.cache_break.before == "q1"


def test_a_change_of_spacing_alone_spoils_the_cache():
    diff = last_two(lambda agent: agent.history.__setitem__(0, Message("user", "q1\n")))
    assert (diff.shared_messages, diff.cache_break.after) == (0, "q1\n")


def test_a_request_that_names_the_previous_response_drops_nothing():
    stage = Stage("openai-responses")
    agent = stage.agent().hears("q1").says("a1")
    agent.history, agent.parameters = (
        [],
        {"previous_response_id": stage.turns()[0].reply.response_id},
    )
    diff = diff_calls(*agent.hears("q2").says("a2").stage.turns())
    assert (brief(diff.changes), diff.cache_break) == ([("message", "added", "user")], None)


def run():
    return Stage().agent().hears("Weather?").calls(weather={}).gets("sun").says("Go.").stage.turns()


def test_the_order_of_keys_in_a_schema_spoils_the_cache():
    a, b = run()
    tool = Stage().agent(tools=["f"]).hears("x").says("y").stage.turns()[0].prompt.tools[0]
    a, b = (
        replace(turn, prompt=replace(turn.prompt, tools=(replace(tool, schema=schema),)))
        for turn, schema in ((a, {"x": 1, "y": 2}), (b, {"y": 2, "x": 1}))
    )
    assert brief([diff_calls(a, b).cache_break]) == [("tool", "changed", "f")]


MARK = {"cache_control": {"type": "ephemeral"}}
HI = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
TOOL = {"name": "f", "input_schema": {"properties": {"cache_control": {"type": "string"}}}}


def between(first, second, path="/v1/messages"):
    stage = Stage()
    for fields in (first, second):
        stage.record(path, {"model": "m", "max_tokens": 9, "messages": [HI]} | fields, 200, b"{}")
    with Store.in_memory() as store:
        store.add("t", stage.recordings)
        return diff_calls(*store.turns(), (store.recording(1).request, store.recording(2).request))


def picture(data, **fields):
    source = {"type": "base64", "media_type": "image/png", "data": data * 300}
    return {"role": "user", "content": [{"type": "image", "source": source, **fields}]}


def test_another_image_spoils_the_cache_even_among_other_changes():
    diff = between({"messages": [HI, picture("A")]}, {"messages": [HI, picture("B"), HI]})
    assert [(c.part, c.index) for c in diff.changes] == [("attachment", 2), ("message", 3)]
    assert (diff.shared_messages, diff.cache_break) == (1, diff.changes[0])
    assert diff.cache_break.after.startswith("content[0].source.data: 302 characters, hash ")


def test_cache_marks_may_move_but_not_vanish():
    marked = {"messages": [picture("A", **MARK)], "tools": [TOOL]}
    moved = between(marked, {"messages": [picture("A"), picture("B", **MARK)], "tools": [TOOL]})
    assert brief(moved.changes) == [("message", "added", "user"), ("cache_marks", "changed", "")]
    assert moved.cache_break is None
    gone = between(marked, {"messages": [picture("A")], "tools": [TOOL]})
    assert brief(gone.changes) == brief([gone.cache_break]) == [("cache_marks", "dropped", "")]


DEFERRED = {"name": "later", "defer_loading": True}


@pytest.mark.parametrize(
    ("tools", "spoils"),
    [
        ([TOOL | {"strict": True}], True),
        ([TOOL | {"defer_loading": True}], True),
        ([DEFERRED, TOOL], False),
        ([TOOL, DEFERRED | {"type": "web_fetch_20250910"}], False),
    ],
)
def test_every_change_to_a_tool_shows_and_a_deferred_one_keeps_the_cache(tools, spoils):
    diff = between({"tools": [TOOL]}, {"tools": tools})
    [change] = diff.changes
    assert diff.cache_break == (change if spoils else None)


def test_a_body_that_no_dialect_reads_is_compared_field_by_field():
    diff = between({"metadata": "a"}, {"metadata": "b"}, "/v1/unknown")
    assert brief(diff.changes) == [("parameter", "changed", "metadata")]
    assert between({}, {}, "/v1/unknown").changes == []
