"""Says whether a recorded path and today's are the same file, once some directories have moved.

Three explanations are tried, from the surest: the directories that are already bound, the two runs'
own directories, and a guess from the prefixes in which the paths differ.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from tapdeck.wire.sameness import directories
from tapdeck.wire.sameness.directories import PATH_LIST, is_inside
from tapdeck.wire.sameness.situation import Situation


@dataclass
class PathFitter:
    situation: Situation
    moved: Mapping[str, str]
    """Today's directory for each recorded one. `fit` replaces this with a mapping that has more."""
    labelled: frozenset[str]
    """The paths that either run has called a directory."""
    bind_values: Callable[[str, str], bool]
    """Binds the ids and dates in which two paths differ, if that is all in which they do."""
    values_fit: Callable[[str, str], bool]
    """The same question for two steps of a path, with nothing bound."""

    def fit(self, old: str, new: str) -> bool:
        if PATH_LIST in old:
            return self._fit_list(old.split(PATH_LIST), new.split(PATH_LIST))
        if self._fit_moved(old, new, {}):
            return True
        own = self.situation.own_moves
        used = {path: own[path] for path in own if directories.mentions(old, path)}
        return self._fit_moved(old, new, used) or self._fit_moved(old, new, self._guess(old, new))

    def _fit_list(self, old: list[str], new: list[str]) -> bool:
        """The list is sorted, so the new names may have another order."""
        moves = {**self.situation.own_moves, **self.moved}
        if sorted(directories.move(path, moves) for path in old) == sorted(new):
            return True
        return len(old) == len(new) and all(
            one == other or self.fit(one, other) for one, other in zip(old, new, strict=True)
        )

    def _fit_moved(self, old: str, new: str, more: Mapping[str, str]) -> bool:
        """Whether a path fits once these directories have moved too. If so, they are bound."""
        moves = {**more, **self.moved} if more else self.moved
        # In a `file://` URL, today's directory may need escapes where the recorded one had none.
        expected, new = unquote(directories.move(old, moves)), unquote(new)
        same = expected.replace("\\", "") == new.replace("\\", "")  # a shell's escapes may differ
        if not (same or self.bind_values(expected, new)):
            return False
        if more:
            self.moved = {before: after for before, after in moves.items() if before != after}
        return True

    def _guess(self, old: str, new: str) -> dict[str, str]:
        """Return the prefixes in which two paths differ, if they can be one directory in two runs."""

        def alike(one: str, other: str) -> bool:
            return one == other or self.values_fit(directories.move(one, self.moved), other)

        pairs = directories.prefix_pairs(old, new, alike)
        recorded, current = self.situation.recorded.directories, self.situation.current.directories
        named = self.labelled | {*recorded.values(), *current.values()}
        before, after = next((pair for pair in pairs if set(pair) <= named), pairs[-1])
        if after in self.moved.values():
            return {}
        if directories.are_temporary_twins(before, after):
            return {before: after}
        # Inside a directory that is known, another name is another file.
        places = {recorded.get("working", ""), current.get("working", "")} - {""}
        the_agents = {*self.labelled, *self.moved, *self.moved.values()}
        if not {before, after} <= named:
            places |= the_agents
        elif not self.situation.beside_agent:  # `serve` may have been started above both checkouts
            places &= the_agents
        if all(any(is_inside(path, one) for one in places) for path in (before, after)):
            return {}
        fits = {before, after} & self.labelled or self._fit_unlabelled(old, before, after)
        return {before: after} if fits and "/" == before[0] == after[0] else {}

    def _fit_unlabelled(self, old: str, before: str, after: str) -> bool:
        """Judge two prefixes that no text calls a directory. `old` is the whole recorded path."""
        recorded, current = self.situation.recorded.directories, self.situation.current.directories
        working = recorded.get("working")
        in_checkout = working and not directories.is_shared(working) and is_inside(old, working)
        if in_checkout and self.situation.beside_agent:
            return False  # it is known where that checkout is today, and the file is not there
        # A tape may not say where it was made, but today's directories are always known.
        own = {current.get(role) for role in ("working", "home") if role not in recorded}
        if after in own and (before != old or directories.is_workplace(before)):
            return True
        return directories.could_be_checkouts(before, after, whole=before == old)
