"""A part is the unit in which requests are compared: one message, one tool result, or the rest."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from hashlib import blake2b
from itertools import pairwise
from typing import Literal

from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck.wire.sameness import directories
from tapdeck.wire.sameness.differences import redacted_spans
from tapdeck.wire.sameness.ids import ids_in, ids_in_text
from tapdeck.wire.sameness.skeleton import Scanned, Scanner, ValueKind

PartRole = Literal["result", "answer", "route", "other"]
"""An `answer` is the client's copy of what the model said. A `route` is the request's path."""

_NOT_SCANNED: dict[PartRole, tuple[ValueKind, ...]] = {
    "result": (),
    "answer": (ValueKind.MEASURED,),
    "route": (ValueKind.MEASURED, ValueKind.PATH, ValueKind.DATA),
    "other": (ValueKind.MEASURED,),
}
_INSIDE_A_STRING = re.compile(r'(?:[^"\\]|\\.)++', re.DOTALL)
_BARE_NUMBER = re.compile(
    r"(?<=[:\[,])-?[\d\x05\x07\x0f][\d.eE+-]*(?=[,\]}])|\"(?:[^\"\\]|\\.)*+\""
)


def digest(*texts: str | bytes) -> bytes:
    data = (text.encode(errors="replace") if isinstance(text, str) else text for text in texts)
    return blake2b(b"\0".join(data), digest_size=16).digest()


@dataclass(eq=False)
class Part:
    text: str
    """Canonical JSON, without what is ignored or masked."""
    role: PartRole
    scanner: Scanner | None
    """None if values are to be compared exactly."""
    masked: tuple[str, ...] = ()
    call_ids: Collection[str] = ()
    fixed: str = ""
    """What must be equal whatever it looks like, such as the model's name."""
    key: bytes = field(init=False)
    """A digest of the skeleton."""
    values: dict[ValueKind, list[str]] = field(init=False)

    def __post_init__(self) -> None:
        skeleton, self.values = scanned = _scan(self)
        self._scanned = scanned if PLACEHOLDER in skeleton else None
        self.key = digest(skeleton, self.fixed)

    def scan(self) -> Scanned:
        """Return the skeleton too. It is as long as the text, so it is kept only if redacted."""
        return self._scanned or _scan(self)

    @cached_property
    def ids(self) -> frozenset[str]:
        """Every value in it that could be a random id."""
        words = self.values.get(ValueKind.WORD, ())
        parts = (part for word in set(words) for part in ids_in(word))
        in_paths = ids_in_text(" ".join(self.values.get(ValueKind.PATH, ())))
        return frozenset([*parts, *in_paths, *self.values.get(ValueKind.UUID, ())])

    @cached_property
    def labelled_directories(self) -> frozenset[str]:
        return directories.labelled_in(self.text) if ValueKind.PATH in self.values else frozenset()

    @property
    def is_redacted(self) -> bool:
        return self._scanned is not None

    # Many recordings share a part, such as the system prompt, and a request is tried against each.
    @lru_cache(maxsize=64)  # noqa: B019 (it keeps only a few parts alive)
    def through_redaction(self, recorded: "Part") -> "Part | None":
        """Return this part redacted wherever the recorded one is, or None if they differ elsewhere."""
        pattern, (skeleton, values) = recorded.scan().skeleton, self.scan()
        # A number that was redacted has become a string.
        pattern, skeleton = (_BARE_NUMBER.sub(_quoted, text) for text in (pattern, skeleton))
        spans = redacted_spans(pattern, skeleton) if self.fixed == recorded.fixed else None
        if spans is None or not all(_INSIDE_A_STRING.fullmatch(skeleton, *span) for span in spans):
            return None
        bounds = list(pairwise([0, *(offset for span in spans for offset in span), len(skeleton)]))
        kept: dict[ValueKind, list[str]] = {}
        for kind, found in values.items():
            left = iter(found)
            runs = [[next(left) for _ in range(skeleton.count(kind.value, *b))] for b in bounds]
            if outside := [value for run in runs[::2] for value in run]:
                kept[kind] = outside
        part = replace(self, text=recorded.text, scanner=None)
        part.key, part.values = recorded.key, kept
        return part


@lru_cache(maxsize=8)
def _scan(part: Part) -> Scanned:
    if part.scanner is None:
        return Scanned(part.text, {})
    return part.scanner.scan(part.text, call_ids=part.call_ids, skip=_NOT_SCANNED[part.role])


def _quoted(match: re.Match[str]) -> str:
    return match[0] if match[0].startswith('"') else f'"{match[0]}"'
