"""Cuts a conversation's request into its history's items, without reading its old part again.

Each turn's body starts with most of the last one. Comparing bytes is far quicker than parsing them,
so the start of each recent long body is kept, with its cuts and whatever the caller made of it.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

from tapdeck.wire.pieces import history_cuts

T = TypeVar("T")

UNSETTLED_ITEMS = 8
"""How many items at the end of a history the next turn may change. SDKs edit the last few."""
_LONG = 32 * 1024
"""A shorter body is quick enough to read whole."""
_MOST_BODIES, _MOST_BYTES = 8, 24 * 1024 * 1024


@dataclass(frozen=True, eq=False)
class Start(Generic[T]):
    """A body as far as one item of its history."""

    scope: object
    data: memoryview
    cuts: list[int]
    state: T


class RecentBodies(Generic[T]):
    def __init__(self) -> None:
        self._starts: list[Start[T]] = []

    def cut(
        self, scope: object, body: bytes, field: str | None
    ) -> tuple[list[int], Start[T] | None]:
        """Return the body's `history_cuts`, and the kept start that it begins with, if any."""
        for start in self._starts:
            if start.scope == scope and body.startswith(start.data):
                first, skipped = start.cuts[1], len(start.data) - start.cuts[1]
                cuts = history_cuts(body[:first] + body[first + skipped :], field)
                if cuts[:2] == start.cuts[:2]:
                    self._starts.remove(start)
                    return start.cuts + [cut + skipped for cut in cuts[2:]], start
        return history_cuts(body, field), None

    def keep(self, scope: object, body: bytes, cuts: list[int], state: T) -> None:
        """Keep a body as far as the last of `cuts`, for a later one of the same scope."""
        if len(cuts) > 1 and _LONG < cuts[-1] <= _MOST_BYTES:
            self._starts.append(Start(scope, memoryview(body)[: cuts[-1]], cuts, state))
            del self._starts[:-_MOST_BODIES]
            while sum(len(start.data) for start in self._starts) > _MOST_BYTES:
                del self._starts[0]
