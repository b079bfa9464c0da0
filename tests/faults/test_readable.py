"""What survives when a held call is edited, and what cannot get into the edit."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapdeck.errors import SettingError
from tapdeck.faults import readable
from tapdeck.faults.holding import HeldCall
from tapdeck.wire.redaction import Redactor, compile_patterns
from tapdeck.wire.redaction.masking import Masked
from tests.support.fault_bench import ask, compressed, fixed, play_held

THINKING = {"type": "thinking", "thinking": "Oslo, then.", "signature": "c2ln"}
USE = {"type": "tool_use", "id": "toolu_1", "name": "get_weather", "input": {"city": "Oslo"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def conversation(result="sunny"):
    returned = {"type": "tool_result", "tool_use_id": "toolu_1", "content": result}
    return {
        "messages": [
            {"role": "user", "content": [IMAGE, {"type": "text", "text": "Where?"}]},
            {"role": "assistant", "content": [THINKING, USE]},
            {"role": "user", "content": [returned]},
        ],
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "temperature": 0.5,
    }


def listed(request=None, answer=None):
    path = "/v1/messages"
    return HeldCall(
        1, "request", "hold", "t", "POST", path, "anthropic-messages", "m", 0, request, answer
    )


def test_an_edit_changes_its_own_field_and_no_other():
    call = listed(conversation("a\r\n=== 1 system ===\r\n\x1b[0m\r\nsunny\r\n"))
    text = readable.request_text(call)
    assert [line for line in text.split("\n") if line.startswith("===")] == [
        "=== 1 system ===",
        "=== 2 user ===",
        "=== 3 assistant calls get_weather ===",
        "=== 4 tool result ===",
    ]
    assert readable.read_request_text(call, text.replace("sunny", "wet")) == {
        "request": conversation("a\r\n=== 1 system ===\r\n\x1b[0m\r\nwet\r\n")
    }


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*"\\ \t\n\r\x0c\x85\u2028\ufeff#=a", "===", "=== says ==="])))
def test_no_captured_text_changes_by_being_saved(pieces):
    captured = "".join(pieces)
    call = listed(conversation(captured), {"text": captured, "tool": "f", "arguments": {}})
    for write, read in [
        (readable.request_text, readable.read_request_text),
        (readable.answer_text, readable.read_answer_text),
    ]:
        trimmed = "\r\n".join(line.rstrip(" \t") for line in write(call).split("\n"))
        assert read(call, write(call)) == read(call, "\ufeff" + trimmed) == {}


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("=== 2 user ===\n", "", "`=== 2 user ===` is missing"),
        ("sunny", "sunny\n=== 5 user ===\nMore", "is new"),
        ('"Oslo"', "Oslo", "must be JSON"),
        ("# Edit", "Edit", "Line 1 is above the first heading"),
    ],
)
def test_a_mistake_in_the_file_is_named(old, new, advice):
    call = listed(conversation())
    with pytest.raises(SettingError, match=advice):
        readable.read_request_text(call, readable.request_text(call).replace(old, new))


def test_an_answer_that_is_left_blank_is_refused():
    with pytest.raises(SettingError, match="is empty"):
        readable.read_answer_text(listed(), readable.answer_text(listed()))


async def test_an_edited_answer_keeps_its_signed_reasoning_unless_a_part_is_added():
    content = [THINKING, {"type": "text", "text": "Oslo it is."}, USE]
    body = {"type": "message", "role": "assistant", "content": content, "stop_reason": "tool_use"}
    source = compressed("gzip", fixed(json.dumps(body).encode(), content_type="application/json"))

    async def edited(change):
        def decide(held):
            return readable.read_answer_text(held, change(readable.answer_text(held)))

        return await play_held("hold:at=response", ask("anthropic", stream=False), decide, source)

    call = await edited(lambda text: text.replace("Oslo", "Lima"))
    assert json.loads(call.body)["content"] == [
        THINKING,
        {"type": "text", "text": "Lima it is."},
        USE | {"input": {"city": "Lima"}},
    ]
    call = await edited(lambda text: text + "\n=== Calls pack ===\n")
    assert [one.name for one in call.reply.message.tool_calls] == ["get_weather", "pack"]


def test_each_secret_comes_back_wherever_it_is_moved():
    key = "k3y-0123456789-abcdefgh"
    value = {"a": f"{key} and pin-1234", "b": "[REDACTED:tapdeck][1]", "card": 4111222233334444}
    masked = Masked(value, Redactor([key], compile_patterns([r"pin-\d+", r"\d{16}"])))
    assert not any(secret in json.dumps(masked.shown) for secret in (key, "1234", "4111"))
    assert masked.restore(masked.shown) == value
    swapped = " or ".join(reversed(masked.shown["a"].split(" and ")))
    assert masked.restore({"c": swapped}) == {"c": f"pin-1234 or {key}"}
