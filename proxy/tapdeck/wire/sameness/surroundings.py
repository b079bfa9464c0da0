"""Where a run took place. A tape keeps this, so that a replay elsewhere needs no flags."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from tapdeck.wire.sameness.directories import is_inside, prefix_pairs, spellings

Directory = Annotated[str, Meta(min_length=2, max_length=4096)]


class Surroundings(Struct, frozen=True, omit_defaults=True):
    directories: dict[str, Directory] = {}
    """By role: `working`, `home` and `temporary`."""
    host: str = ""
    utc_offset: Annotated[int, Meta(gt=-86_400, lt=86_400)] | None = None
    """The time zone, in seconds east of UTC."""

    def names(self) -> dict[str, str]:
        """Return the directories by role, and the working one also as `~/...` where it can be."""
        working, home = self.directories.get("working", ""), self.directories.get("home")
        short = {"~": "~" + working.removeprefix(home)} if home and is_inside(working, home) else {}
        return self.directories | short

    def moves_to(self, other: "Surroundings") -> Mapping[str, str]:
        """Map each of these directories to the other's of that role. The working one wins a tie.

        If `/a/one/pkg` has become `/a/two/pkg`, then `/a/one` has become `/a/two` as well.
        """
        own, theirs, moves = self.names(), other.names(), {}
        if "working" in own and "working" in theirs:
            theirs.setdefault("~", theirs["working"])
            old, new = prefix_pairs(own["working"], theirs["working"], str.__eq__)[-1]
            if old.count("/") > 1:
                moves[old] = new
        roles = [
            role for role in ("temporary", "home", "~", "working") if role in own and role in theirs
        ]
        return moves | {own[role]: theirs[role] for role in roles}

    def mentioned_in(self, bodies: Iterable[bytes]) -> Self:
        """Return only what the traffic gives away itself, since a tape file is for sharing."""
        unseen = {
            name: [text.encode(errors="replace") for text in spellings(name)]
            for name in (*self.directories.values(), self.host)
            if name
        }
        for body in bodies:
            unseen = {
                name: texts
                for name, texts in unseen.items()
                if not any(text in body for text in texts)
            }
        kept = {role: path for role, path in self.directories.items() if path not in unseen}
        return replace(self, directories=kept, host="" if self.host in unseen else self.host)
