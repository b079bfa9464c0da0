"""What differs between two requests, and which difference first spoils the prompt cache."""

from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from itertools import compress, count, islice, zip_longest
from operator import ne
from typing import Any, Literal

from msgspec import Struct

from tapdeck.records import Turn
from tapdeck.wire.apis import DIALECTS
from tapdeck.wire.history import History
from tapdeck.wire.http import Request
from tapdeck.wire.lenient import dumps
from tapdeck.wire.model import Message, Prompt, Tool
from tapdeck.wire.sameness import ABSENT, Normalizer, differences
from tapdeck_inspector.analysis.additions import provider_holds_history
from tapdeck_inspector.analysis.conversations import readable

Part = Literal[
    "model", "tool", "output_schema", "instructions", "parameter", "message", "answer", "call"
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


def diff_calls(a: Turn, b: Turn) -> CallDiff:
    first, second = a.prompt, b.prompt
    setup = list(setup_changes(first, second))
    # Where the provider holds the past, a request that continues another repeats none of it.
    related = a.call.conversation == b.call.conversation and a.call.parent != b.call.parent
    continues = provider_holds_history(second) and related
    shared = 0 if continues else _shared(first.history, second.history)
    before = [] if continues else first.history.after(shared)
    after = second.history.after(shared)
    messages = list(message_changes(before, after, shared))
    # The parameter `tools` holds those that the provider runs.
    dialect = DIALECTS.get(b.call.dialect or "")
    cache_parameters = ("tools", *(dialect.cache_parameters if dialect else ()))
    breaks = [each for each in setup if each.part != "parameter" or each.name in cache_parameters]
    if before and after:  # a history that only grew, or only lost its end, keeps its prefix
        breaks += messages[:1]
    return CallDiff(
        a.call.id,
        b.call.id,
        setup + messages,
        shared,
        breaks[0] if breaks else None,
        b.call.cached_tokens,
    )


def field_changes(a: Request, b: Request) -> list[Change]:
    """Compare two requests field by field, for what a prompt leaves out, such as an image's bytes."""
    normalizer = Normalizer()
    old, new = ({"@path": one.path, **normalizer.normalize(one)} for one in (a, b))
    changes: list[Change] = []
    for found in differences(old, new):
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
    return {t.name: dumps({"description": t.description, "schema": t.schema}) for t in tools}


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
