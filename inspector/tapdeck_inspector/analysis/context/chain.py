"""Sequences of pieces that share their beginnings, so that a call costs only what is new in it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from tapdeck_inspector.analysis.context.pieces import Piece


@dataclass(eq=False, slots=True)
class Link:
    """A piece at its place, which also stands for the whole chain that ends there."""

    piece: Piece | None = None
    """None for the empty chain."""
    parent: Link | None = None
    key: Hashable = None
    """What the piece was made from."""
    depth: int = 0
    jump: Link | None = None
    """An earlier link, chosen as in a skew-binary list so that a search takes logarithmic time."""
    children: dict[Hashable, Link] = field(default_factory=dict)
    end: float | None = 0
    """The size of the chain up to and with this piece; None until its pieces have sizes."""

    def append(self, key: Hashable, piece: Piece) -> Link:
        jump, far = self, self.jump
        if far and far.jump and self.depth - far.depth == far.depth - far.jump.depth:
            jump = far.jump
        link = self.children[key] = Link(piece, self, key, self.depth + 1, jump, end=None)
        return link

    def backwards(self) -> Iterator[tuple[Link, Piece]]:
        link = self
        while link.parent and link.piece:
            yield link, link.piece
            link = link.parent

    def first(self, holds: Callable[[Link], bool]) -> Link:
        """Return the earliest link of which something holds that then holds up to this one."""
        link = self
        while link.parent and holds(link.parent):
            link = link.jump if link.jump and holds(link.jump) else link.parent
        return link

    def includes(self, other: Link) -> bool:
        return self.first(lambda link: link.depth >= other.depth) is other

    def unsummed(self) -> list[tuple[Link, Piece]]:
        """Return the links at the end that have no `end` yet, earliest first."""
        found = []
        for link, piece in self.backwards():
            if link.end is not None:
                break
            found.append((link, piece))
        return found[::-1]

    def size(self) -> float:
        """Return the sum of the pieces' sizes. Call it only once they all have one."""
        for link, piece in self.unsummed():
            assert link.parent
            link.end = (link.parent.end or 0) + (piece.size or 0)
        return self.end or 0
