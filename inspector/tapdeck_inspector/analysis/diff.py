"""What differs between two requests, and which difference first spoils the prompt cache."""

from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from itertools import compress, count, islice, zip_longest
from operator import ne
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.records import Turn
from tapdeck.wire.apis import DIALECTS, Dialect
from tapdeck.wire.calls import Callee
from tapdeck.wire.history import History
from tapdeck.wire.http import Request
from tapdeck.wire.lenient import Object, as_objects, dumps, load_object
from tapdeck.wire.model import Message, Prompt, Tool
from tapdeck.wire.sameness import ABSENT, Normalizer, differences
from tapdeck_inspector.analysis.additions import provider_holds_history
from tapdeck_inspector.analysis.body_diff import (
    CacheMark,
    media_changes,
    split_marks,
    stops_caching,
)
from tapdeck_inspector.analysis.conversations import readable

Part = Literal[
    "model",
    "tool",
    "output_schema",
    "instructions",
    "parameter",
    "message",
    "answer",
    "call",
    "cache_marks",
    "attachment",
]

_ALIGNABLE = 4_000_000  # pairs of messages; past it they are compared in order


class Change(Struct, frozen=True):
    """One difference. `before` is None for what was added, and `after` for what was dropped."""

    part: Part
    change: Literal["added", "dropped", "changed", "reordered"]
    name: str = ""
    """The tool's or the parameter's name, or the message's role."""
    before: str | None = None
    after: str | None = None
    index: int | None = None
    """A message's place in its history, from 1: in the second request unless it was dropped."""

    @property
    def offset(self) -> int:
        """Return the index of the first character that differs."""
        before, after = self.before or "", self.after or ""
        differing = compress(count(), map(ne, before, after))
        return next(differing, min(len(before), len(after)))


class CallDiff(Struct, frozen=True):
    a: int
    b: int
    changes: list[Change]
    """In the order in which a provider reads a prompt."""
    shared_messages: int
    """How many leading messages are the same in both."""
    cache_break: Change | None
    """The first change that stops the second call from using what the first one cached."""
    cached_tokens: int | None
    """What the provider says that the second call did read from its cache."""


def diff_calls(a: Turn, b: Turn, requests: tuple[Request, Request] | None = None) -> CallDiff:
    """Compare two calls' prompts and, given their `requests`, what a prompt leaves out."""
    first, second = a.prompt, b.prompt
    setup = list(setup_changes(first, second))
    # Where the provider holds the past, a request that continues another repeats none of it.
    related = a.call.conversation == b.call.conversation and a.call.parent != b.call.parent
    continues = provider_holds_history(second) and related
    shared = 0 if continues else _shared(first.history, second.history)
    before = [] if continues else first.history.after(shared)
    after = second.history.after(shared)
    messages = list(message_changes(before, after, shared))
    dialect = DIALECTS.get(b.call.dialect or "")
    breaks = _setup_breaks(setup, first, second, dialect) if setup else []
    # A history that only grew, or only lost its end, keeps its prefix.
    edits = messages[:1] if before and after else []
    marks: list[Change] = []
    if requests and dialect:
        (old, old_marks), (new, new_marks) = (split_marks(load_object(r.body)) for r in requests)
        marks += _changed("cache_marks", "", _listed(old_marks), _listed(new_marks))
        if stops_caching(old_marks, new_marks):
            breaks += marks
        if not continues and (media := _media_changes(dialect, old, new, len(second.history))):
            messages = sorted(messages + media, key=_index)
            edits = sorted(edits + media, key=_index)
            shared = min(shared, _index(media[0]) - 1)
    changes = setup + messages
    if requests and not changes:
        changes = _field_changes(*requests, ignore_marks=bool(marks))
    cache_break = next(iter(breaks + edits), None)
    return CallDiff(
        a.call.id, b.call.id, changes + marks, shared, cache_break, b.call.cached_tokens
    )


def _setup_breaks(
    setup: list[Change], a: Prompt, b: Prompt, dialect: Dialect | None
) -> list[Change]:
    """Return those of the changes before the messages that spoil the cache."""
    # The parameter `tools` holds those that the provider runs.
    parameters = ("tools", *(dialect.cache_parameters if dialect else ()))
    changes = setup_changes(_without_deferred(a), _without_deferred(b))
    cached = {
        (one.part, one.name) for one in changes if one.part != "parameter" or one.name in parameters
    }
    return [each for each in setup if (each.part, each.name) in cached]


def _without_deferred(prompt: Prompt) -> Prompt:
    """Leave out the tools that wait for a search to find them. They are not in the cached prefix."""
    if any(tool.deferred for tool in prompt.tools):
        prompt = replace(prompt, tools=tuple(tool for tool in prompt.tools if not tool.deferred))
    hosted = [
        one for one in as_objects(prompt.parameters.get("tools")) if not one.get("defer_loading")
    ]
    return replace(prompt, parameters=prompt.parameters | {"tools": hosted or None})


def _media_changes(dialect: Dialect, old: Object, new: Object, length: int) -> list[Change]:
    return [
        Change(
            "attachment", "changed", one.role, one.before, one.after, max(length - one.from_end, 1)
        )
        for one in media_changes(dialect, old, new)
    ]


def _index(change: Change) -> int:
    return change.index or 0


def _listed(marks: list[CacheMark]) -> str | None:
    return ", ".join(map(str, marks)) or None


def _field_changes(a: Request, b: Request, *, ignore_marks: bool) -> list[Change]:
    """Compare two requests field by field, which also works for a body that no dialect reads."""
    normalizer = Normalizer()

    def fields(request: Request) -> Object:
        # Only a tool's protocol has fields, such as MCP's ids, that mean nothing here.
        read = normalizer.normalize if Callee.of(request).tool else normalizer.decode
        value = {"@path": request.path, **read(request)}
        return split_marks(value)[0] if ignore_marks else value

    changes: list[Change] = []
    for found in differences(fields(a), fields(b)):
        before, after = (
            None if one is ABSENT else dumps(one) for one in (found.recorded, found.asked)
        )
        changes += _changed("parameter", found.field, before, after)
    return changes


def setup_changes(a: Prompt, b: Prompt) -> Iterator[Change]:
    """Yield the differences in everything but the messages."""
    yield from _changed("model", "", a.model, b.model)
    if a.tools is not b.tools:  # compared as text, for the order of a schema's keys counts too
        before, after = _definitions(a.tools), _definitions(b.tools)
        yield from _keyed("tool", before, after)
        kept = [name for name in before if name in after], [n for n in after if n in before]
        if kept[0] != kept[1]:
            yield Change("tool", "reordered", "", ", ".join(kept[0]), ", ".join(kept[1]))
    yield from _changed("output_schema", "", _json(a.output_schema), _json(b.output_schema))
    yield from _changed("instructions", "", a.instructions or None, b.instructions or None)
    old, new = ({**prompt.parameters, "stream": prompt.stream} for prompt in (a, b))
    differing = [name for name in old | new if old.get(name) != new.get(name)]
    for name in differing:
        yield from _changed("parameter", name, _json(old.get(name)), _json(new.get(name)))


def message_changes(a: list[Message], b: list[Message], start: int = 0) -> Iterator[Change]:
    """Yield the messages added, dropped and changed. `start` is how many come before both lists."""
    blocks = [("replace", 0, len(a), 0, len(b))]
    if len(a) * len(b) <= _ALIGNABLE:
        blocks = list(SequenceMatcher(None, a, b).get_opcodes())
    for _, i, i_end, j, j_end in blocks:
        for old, new in zip_longest(range(i, i_end), range(j, j_end)):
            if old is not None and new is not None and a[old].role == b[new].role:
                if a[old] != b[new]:
                    before, after = _contrasting_texts(a[old], b[new])
                    yield Change("message", "changed", b[new].role, before, after, start + new + 1)
                continue
            if old is not None:
                yield Change("message", "dropped", a[old].role, show(a[old]), None, start + old + 1)
            if new is not None:
                yield Change("message", "added", b[new].role, None, show(b[new]), start + new + 1)


def show(message: Message) -> str:
    """Return a message's text and tool calls as one text."""
    calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
    return "\n".join(filter(None, [readable(message), *calls]))


def _contrasting_texts(a: Message, b: Message) -> tuple[str, str]:
    """Return both messages as text, or as JSON if they differ only in ids, reasoning and the like."""
    before, after = show(a), show(b)
    return (before, after) if before != after else (dumps(a), dumps(b))


def _shared(a: History, b: History) -> int:
    """Count the leading messages that are exactly equal, which is what a prompt cache requires."""
    shared = length = min(len(a), len(b))
    mine, theirs = (islice(each.prefixes(), len(each) - length, None) for each in (a, b))
    for one, other in zip(mine, theirs, strict=False):
        if one is other:
            break
        if one.last != other.last:
            shared = len(one) - 1
    return shared


def _definitions(tools: tuple[Tool, ...]) -> dict[str, str]:
    return {tool.name: _definition(tool) for tool in tools}


def _definition(tool: Tool) -> str:
    flags = {"strict": tool.strict, "defer_loading": tool.deferred}
    fields = {"description": tool.description, "schema": tool.schema}
    return dumps(fields | {name: True for name, is_set in flags.items() if is_set})


def _json(value: Any) -> str | None:
    return None if value is None else dumps(value)


def _keyed(part: Part, a: Mapping[str, str], b: Mapping[str, str]) -> Iterator[Change]:
    for name in {**a, **b}:
        yield from _changed(part, name, a.get(name), b.get(name))


def _changed(part: Part, name: str, before: str | None, after: str | None) -> Iterator[Change]:
    if before is None and after is not None:
        yield Change(part, "added", name, None, after)
    elif before != after:
        yield Change(part, "dropped" if after is None else "changed", name, before, after)
