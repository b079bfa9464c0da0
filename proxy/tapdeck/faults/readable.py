r"""A held call as text that a person can edit, and the release that the edited text stands for.

A request is a numbered section for each piece of text, each tool call and each result in it:

    === 1 user ===
    What is the weather in Oslo?

    === 2 assistant calls get_weather ===
    {"city":"Oslo"}

Each section stands for one field of the request's JSON. An edited section sets that field and no
other, so images, signatures and parameters survive although they are not shown. An answer is a
section for its text and one for each tool call, and there sections can be added and removed.

Captured text cannot pass for a heading: a line of it that begins like one gets a backslash in
front. Control characters are spelled out, as `\x1b`, and come back if their line is not edited.
"""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from tapdeck.errors import SettingError
from tapdeck.faults.holding import HeldCall
from tapdeck.text import escape_controls, excerpt
from tapdeck.wire.apis import DIALECTS, Slot, read_prompt
from tapdeck.wire.lenient import Object, as_objects, as_text, dumps
from tapdeck.wire.model import Message

_LIKE_A_HEADING = re.compile(r"\s*\\*===(?!=)")
_HEADING = re.compile(r"\s*===(?!=)\s*(.*)")
_TOOL_CALL = re.compile(r"calls (.+)", re.IGNORECASE)
_TEXT_FIELDS = {
    *("content", "text", "output", "result", "data"),
    *("system", "instructions", "system_instruction", "prompt", "input"),
}
_ARGUMENT_FIELDS = ("arguments", "args", "input")
_REQUEST_HELP = """\
# Edit the text under the headings, and keep every heading as it is. What is not shown,
# such as images, tools and parameters, stays as it was.
"""
_ANSWER_HELP = """\
# What the model says. For each tool call, have a heading such as
#   === calls get_weather ===
# with its arguments under it, as JSON.
"""


class Section(NamedTuple):
    heading: str
    content: str


class _Field(NamedTuple):
    label: str
    slot: Slot


def request_sections(call: HeldCall) -> list[Section]:
    return _sections(_fields(call, call.request or {}))


def answer_sections(answer: Object) -> list[Section]:
    calls = [answer] if "tool" in answer else as_objects(answer.get("tool_calls"))
    return [
        Section("says", as_text(answer.get("text"))),
        *(Section(f"calls {_name(one['tool'])}", _as_text(one["arguments"])) for one in calls),
    ]


def write_sections(sections: Sequence[Section]) -> str:
    return "\n".join(
        f"=== {one.heading} ===\n" + "".join(f"{line}\n" for line, _ in _lines(one.content))
        for one in sections
    )


def request_text(call: HeldCall) -> str:
    """Return the request as a file to edit. Raise SettingError if it has no messages to show."""
    if not (sections := request_sections(call)):
        raise SettingError("This request has no messages to show. Edit its JSON instead.")
    return f"{_REQUEST_HELP}\n{write_sections(sections)}"


def answer_text(call: HeldCall) -> str:
    """Return the answer as a file to edit. It is blank if the call has no answer yet."""
    return f"{_ANSWER_HELP}\n{write_sections(answer_sections(call.answer or {}))}"


def read_request_text(call: HeldCall, text: str) -> Object:
    """Return the release for an edited `request_text`: `{}` if it changes nothing."""
    body = copy.deepcopy(call.request or {})
    fields = _fields(call, body)
    before, after = _sections(fields), _read_sections(text)
    _check_headings(before, after)
    changed = False
    for field, old, new in zip(fields, before, after, strict=True):
        if (content := _restored(new.content, old.content)) != old.content:
            is_text = type(field.slot.get()) is str
            field.slot.set(content if is_text else _read_json(old.heading, content))
            changed = True
    return {"request": body} if changed else {}


def read_answer_text(call: HeldCall, text: str) -> Object:
    """Return the release for an edited `answer_text`: `{}` if it changes nothing."""
    before, sections = answer_sections(call.answer or {}), _read_sections(text)
    unmatched, after = list(before), []
    for heading, content in sections:
        old = next((one for one in unmatched if _same(one.heading, heading)), None)
        if old:
            unmatched.remove(old)
        after.append(Section(heading, _restored(content, old.content if old else "")))
    if call.answer is not None and after == before:
        return {}
    said, calls = [], []
    for heading, content in after:
        if _same(heading, "says"):
            said.append(content)
        elif found := _TOOL_CALL.fullmatch(heading):
            calls.append({"tool": found[1], "arguments": _read_json(heading, content or "{}")})
        else:
            raise SettingError(
                f"`=== {excerpt(heading, 60)} ===` is no heading of an answer. "
                "Write `=== says ===` or `=== calls TOOL ===`."
            )
    if not (calls or any(said)):
        raise SettingError("The answer is empty. Write some text or a tool call.")
    return {"answer": {"text": "\n\n".join(said), "tool_calls": calls}}


def _fields(call: HeldCall, body: Object) -> list[_Field]:
    """Return the fields of a request that hold its instructions and then its messages."""
    if (dialect := DIALECTS.get(call.dialect or "")) is None:
        return []
    editor, history = dialect.editor, dialect.history_field or ""
    prompt = read_prompt(dialect, call.path, dumps(body).encode())
    request = editor.request(body) if editor else body
    items = as_objects(request.get(history))
    outside = [Message("system", prompt.instructions), *(() if items else prompt.history)]
    fields = [
        field
        for key in request
        if key != "tools" and not (items and key == history)
        for field in _fields_at(Slot(request, key), outside, ())
    ]
    fields.sort(key=lambda field: field.label != "system")
    for item in items:
        results = [site.content for site in editor.results(item)] if editor else []
        fields += _fields_in(item, dialect.read_item(item), results)
    return fields


def _fields_in(value: Any, messages: Sequence[Message], results: Sequence[Slot]) -> list[_Field]:
    slots = (Slot(owner, key) for owner in as_objects(value) for key in owner)
    return [field for slot in slots for field in _fields_at(slot, messages, results)]


def _fields_at(slot: Slot, messages: Sequence[Message], results: Sequence[Slot]) -> list[_Field]:
    """Return the fields at or under a slot. Text counts only if the reader put it in a message."""
    value, name = slot.get(), as_text(slot.owner.get("name"))
    if any(one.owner is slot.owner and one.key == slot.key for one in results):
        answers = [one for one in messages if one.role == "tool"]
        if type(value) is list:
            return _fields_in(value, answers, ())
        return [] if value is None else [_Field("tool result", slot)]
    called = (call.name for message in messages for call in message.tool_calls)
    if slot.key in _ARGUMENT_FIELDS and value is not None and name in called:
        return [_Field(f"assistant calls {_name(name)}", slot)]
    in_result = {one.role for one in messages} == {"tool"}
    if in_result and slot.key in ("json", "data") and type(value) in (dict, list):
        return [_Field("tool result", slot)]
    if type(value) is not str:
        return _fields_in(value, messages, results)
    if slot.key not in _TEXT_FIELDS or not value.strip():
        return []
    # Results were dealt with above, so other roles are the likelier.
    roles = sorted((one.role for one in messages if value.strip() in one.text), key="tool".__eq__)
    return [_Field("tool result" if role == "tool" else role, slot) for role in roles[:1]]


def _sections(fields: Sequence[_Field]) -> list[Section]:
    return [
        Section(f"{number} {field.label}", _as_text(field.slot.get()))
        for number, field in enumerate(fields, 1)
    ]


def _name(name: object) -> str:
    return excerpt(as_text(name), 200)


def _as_text(value: Any) -> str:
    return value if type(value) is str else json.dumps(value, ensure_ascii=False, indent=2)


def _lines(content: str) -> Iterator[tuple[str, str]]:
    """Yield each line as it is shown, and as it is."""
    for line in content.split("\n"):
        shown = escape_controls(line.removesuffix("\r"))
        yield shown.replace("===", "\\===", 1) if _LIKE_A_HEADING.match(shown) else shown, line


def _restored(edited: str, original: str) -> str:
    """Return the content that an edited section stands for.

    Editors trim spaces and blank lines by themselves, so that alone is no change, and the space
    around the content stays as it was.
    """

    def trimmed(lines: Sequence[str]) -> str:
        return "\n".join(line.rstrip() for line in lines).strip("\n")

    shown, lines = list(_lines(original)), edited.split("\n")
    if trimmed(lines) == trimmed([line for line, _ in shown]):
        return original
    real = dict(shown)
    content = "\n".join(real.get(line, _unescaped(line)) for line in lines)
    start, end = len(original) - len(original.lstrip("\r\n")), len(original.rstrip())
    return original[:start] + content.rstrip() + original[end:] if end else content


def _unescaped(line: str) -> str:
    return line.replace("\\===", "===", 1) if _LIKE_A_HEADING.match(line) else line


def _read_sections(text: str) -> list[Section]:
    found: list[tuple[str, list[str]]] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1):
        if heading := _HEADING.fullmatch(line):
            found.append((" ".join(heading[1].rstrip().rstrip("=").split()), []))
        elif found:
            found[-1][1].append(line)
        elif line.strip() and not line.lstrip().startswith("#"):
            raise SettingError(f"Line {number} is above the first heading, so it is in no message.")
    if not found:
        raise SettingError("The file has no headings left.")
    return [Section(heading, "\n".join(lines).rstrip().lstrip("\n")) for heading, lines in found]


def _same(heading: str, other: str) -> bool:
    return heading.casefold() == other.casefold()


def _check_headings(before: Sequence[Section], after: Sequence[Section]) -> None:
    advice = "Keep the headings as they were. To add or remove a message, edit the JSON instead."
    for index, old in enumerate(before):
        if index == len(after) or not _same(old.heading, after[index].heading):
            raise SettingError(f"`=== {old.heading} ===` is missing or out of place. {advice}")
    if len(after) > len(before):
        raise SettingError(f"`=== {excerpt(after[len(before)].heading, 60)} ===` is new. {advice}")


def _read_json(heading: str, content: str) -> Any:
    try:
        return msgspec.json.decode(content)
    except (ValueError, RecursionError) as error:
        raise SettingError(f"What is under `=== {heading} ===` must be JSON: {error}") from None
