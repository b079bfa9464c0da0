"""Where two normalised values differ. Text that a recording has redacted stands for any text."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck.wire.sameness.normalizer import canonical

FieldPath = tuple[str | int, ...]
ABSENT = msgspec.UNSET
_DEEPEST = 100


class Difference(Struct, frozen=True):
    path: FieldPath
    recorded: Any
    asked: Any

    @property
    def field(self) -> str:
        """The path as `--ignore` takes it."""
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return "".join(steps).removeprefix(".")


def differences(recorded: Any, asked: Any, path: FieldPath = ()) -> Iterator[Difference]:
    """Yield each difference, in the order of the request."""
    if len(path) > _DEEPEST and ABSENT not in (recorded, asked):
        if canonical(recorded) != canonical(asked):
            yield Difference(path, recorded, asked)
    elif isinstance(recorded, dict) and isinstance(asked, dict):
        for key in asked | recorded:
            yield from differences(recorded.get(key, ABSENT), asked.get(key, ABSENT), (*path, key))
    elif isinstance(recorded, list) and isinstance(asked, list):
        for index in range(max(len(recorded), len(asked))):
            pair = (side[index] if index < len(side) else ABSENT for side in (recorded, asked))
            yield from differences(next(pair), next(pair), (*path, index))
    elif isinstance(recorded, str) and PLACEHOLDER in recorded and type(asked) in (str, int, float):
        if redacted_spans(recorded, str(asked)) is None:
            yield Difference(path, recorded, asked)
    elif type(recorded) is not type(asked) or recorded != asked:
        yield Difference(path, recorded, asked)


def redacted_spans(recorded: str, asked: str) -> list[tuple[int, int]] | None:
    """Return the span of `asked` that each placeholder stands for, or None if the rest differs."""
    first, *middle, last = recorded.split(PLACEHOLDER)
    if not (asked.startswith(first) and asked.endswith(last)):
        return None
    spans, start = [], len(first)
    for text in middle:
        if (end := asked.find(text, start + 1)) < 0:
            return None
        spans.append((start, end))
        start = end + len(text)
    end = len(asked) - len(last)
    return [*spans, (start, end)] if start < end else None
