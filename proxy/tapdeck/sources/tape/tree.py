"""A tree of skeletons: each path from the root is the sequence of parts of a recorded request."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck.wire.sameness.parts import Part

T = TypeVar("T")
_HEAD, _TAIL = 4096, 256
"""By how many characters at each end a redacted part is looked up."""
_ANY_RESULT = b"any result"


class SkeletonTree(Generic[T]):
    __slots__ = ("_children", "_loose_results", "_redacted", "leaf")

    def __init__(self, *, loose_results: bool = False) -> None:
        """With `loose_results`, any tool result stands for any other."""
        self._loose_results = loose_results
        self._children: dict[bytes, SkeletonTree[T]] = {}
        self._redacted: dict[tuple[int, int], dict[tuple[str, str], list[Part]]] | None = None
        """The parts with redacted text, by the text before the first placeholder and after the last."""
        self.leaf: T | None = None

    def grow(self, part: Part) -> "SkeletonTree[T]":
        """Return the branch for a recorded part, which is added if need be."""
        key = self._key(part)
        if key not in self._children:
            self._children[key] = SkeletonTree(loose_results=self._loose_results)
            if part.is_redacted and key != _ANY_RESULT:
                first, *_, last = part.scan().skeleton.split(PLACEHOLDER)
                # Without the quotes beside a placeholder, since it may stand for a number.
                ends = first.removesuffix('"')[:_HEAD], last.removeprefix('"')[-_TAIL:]
                self._redacted = self._redacted or {}
                by_text = self._redacted.setdefault((len(ends[0]), len(ends[1])), {})
                by_text.setdefault(ends, []).append(part)
        return self._children[key]

    def follow(self, part: Part) -> Iterator["SkeletonTree[T]"]:
        """Yield the branches whose recorded part has this one's skeleton, redacted text aside."""
        if branch := self._children.get(self._key(part)):
            yield branch
        if self._redacted:
            text = part.scan().skeleton
            for (head, tail), by_text in self._redacted.items():
                for recorded in by_text.get((text[:head], text[len(text) - tail :]), ()):
                    if recorded.key != part.key and part.through_redaction(recorded):
                        yield self._children[recorded.key]

    def _key(self, part: Part) -> bytes:
        return _ANY_RESULT if self._loose_results and part.role == "result" else part.key
