"""What is known of how today's values stand for the recorded ones, in one conversation.

`fit` checks the blanks of parts in pairs, and adds what it learns. A trial is made on a `child`, and
dropped if it fails. A conversation's ids are kept in layers, so a child costs the same on any turn.
"""

import re
from collections import ChainMap
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Literal, NamedTuple

from tapdeck.wire.sameness import dates, directories, ids
from tapdeck.wire.sameness.dates import Clock, Move
from tapdeck.wire.sameness.directories import PATH_LIST
from tapdeck.wire.sameness.parts import Part
from tapdeck.wire.sameness.skeleton import Scanner, ValueKind
from tapdeck.wire.sameness.surroundings import Surroundings

BindingKind = Literal[
    "directory",
    "date",
    "spelled date",
    "measurement",
    "time",
    "id",
    "call id",
    "port",
    "host",
    "name",
    "mask",
]
_WORD = re.compile(r"[\w.:/-]*\w")
_SHORTEST_MASKED_ID = 4
_RELATIVE_DAYS = 400
"""A date further from the recording than this is hardly worked out from today's."""
_SERVICE_PORTS = frozenset(
    map(str, (22, 25, 53, 80, 443, 3306, 5432, 5672, 6379, 9200, 11211, 27017))
)
"""Each of these names a kind of server, so one in place of another is a real change."""


class Binding(NamedTuple):
    kind: BindingKind
    old: str
    new: str


@dataclass(frozen=True, kw_only=True)
class Situation:
    """The facts about the two runs against which a pair of values is judged."""

    scanner: Scanner
    then: Clock
    now: Clock
    recorded: Surroundings
    current: Surroundings
    on_tape: Container[str]
    """Ids that occur on the tape. Today's id is not fresh if it is one of these."""
    from_model: Container[str]
    """Ids that the model made up. A replay hands out the same ones, so they cannot change."""
    stands_for: Mapping[str, str]
    """For each of today's ids that is bound in any conversation, the recorded one."""
    run_shifts: Collection[int]
    """By how many days today's date has moved in the run's other conversations."""


@dataclass(eq=False)
class Bindings:
    situation: Situation
    bound: ChainMap[str, Binding] = field(default_factory=ChainMap)
    """By the recorded text, apart from directories and days."""
    taken: ChainMap[str, str] = field(default_factory=ChainMap)
    """For each of today's texts in `bound`, the recorded one."""
    unchanged: ChainMap[str, None] = field(default_factory=ChainMap)
    """Ids that the agent has sent as they were recorded, and so must go on sending."""
    directories: Mapping[str, str] = field(default_factory=dict)
    days: Mapping[date, date] = field(default_factory=dict)
    shift: int | None = None
    """By how many days the conversation's dates have moved."""
    today_shifts: frozenset[int] = frozenset()
    """By how many days the dates have moved that are known to be today's."""
    labelled: frozenset[str] = frozenset()
    """The paths that either run has called a directory."""
    measured: tuple[Binding, ...] = ()
    """The durations, process ids and the like that differed."""
    agreements: int = 0
    """How many of its ids another conversation has bound alike. `conflicts` is how many otherwise."""
    conflicts: int = 0

    def child(self, situation: Situation | None = None) -> "Bindings":
        """Return a copy to which more can be added, with its counts at zero."""
        return replace(
            self,
            situation=situation or self.situation,
            bound=self.bound.new_child(),
            taken=self.taken.new_child(),
            unchanged=self.unchanged.new_child(),
            measured=(),
            agreements=0,
            conflicts=0,
        )

    def settle(self) -> None:
        """Fold the earlier turns' layers into one. This turn's stays apart, as it may be retried."""
        for layers in (self.bound.maps, self.taken.maps, self.unchanged.maps):
            while len(layers) > 2:
                layers[-1].update(layers.pop(-2))  # type: ignore[arg-type]

    def news(self) -> Iterator[Binding]:
        """Yield the bindings made since the last `child`, and those of directories and days."""
        yield from (Binding("directory", *pair) for pair in self.directories.items())
        yield from (Binding("date", str(old), str(new)) for old, new in self.days.items())
        yield from (one for one in self.bound.maps[0].values() if one.kind != "spelled date")

    def attempt(self, change: Callable[["Bindings"], bool]) -> bool:
        """Make a change on a child, and keep it only if it succeeds."""
        trial = self.child()
        if not change(trial):
            return False
        self.bound.update(trial.bound.maps[0])
        self.taken.update(trial.taken.maps[0])
        self.unchanged.update(trial.unchanged.maps[0])
        self.directories, self.days, self.labelled = trial.directories, trial.days, trial.labelled
        self.shift, self.today_shifts = trial.shift, trial.today_shifts
        self.measured += trial.measured
        self.agreements += trial.agreements
        self.conflicts += trial.conflicts
        return True

    def fit(self, pairs: Sequence[tuple[Part, Part]]) -> bool:
        """Whether each recorded part fits its partner, given that their skeletons are equal."""
        changed: list[tuple[ValueKind, str, str]] = []
        for old, new in pairs:
            changed += self.compare(old, new, _zipped(old, new))
        unchanged = self.unchanged.maps[0].keys()
        if not all(layer.keys().isdisjoint(unchanged) for layer in self.bound.maps):
            return False
        if self.misfits(changed):
            return False
        for old, new in pairs:
            for texts in zip(old.masked, new.masked, strict=False):
                self.bind_masked(*texts)
        return True

    def compare(
        self, old: Part, new: Part, values: Iterable[tuple[ValueKind, str, str]]
    ) -> list[tuple[ValueKind, str, str]]:
        """Note what a pair of parts says of the two runs, and return the values that differ."""
        changed = []
        for value in values:
            kind, before, after = value
            if before != after:
                changed.append(value)
            if kind is ValueKind.DATE:
                for move in self._moves(before, after):
                    if move.near and (move.timed or before == after):
                        self.today_shifts |= {move.days}
        if any(kind is ValueKind.PATH for kind, _, _ in changed) or old.role == "other":
            self.labelled |= old.labelled_directories | new.labelled_directories
        # A copy of an answer may hold an old id in a signed field, which was not rewritten.
        if old.role != "answer":
            self.unchanged.update(dict.fromkeys(old.ids & new.ids))
        return changed

    def misfits(self, values: list[tuple[ValueKind, str, str]]) -> list[tuple[ValueKind, str, str]]:
        """Bind what can be bound, and return the rest. One pair may explain another, in any order."""
        values = list(dict.fromkeys(values))
        while values and len(left := [v for v in values if not self._fit(*v)]) < len(values):
            values = left
        return values

    def fit_text(self, old: str, new: str, skip: Sequence[ValueKind] = ()) -> bool:
        """Whether two short texts differ only in values that fit. If not, nothing is bound."""
        before, after = (self.situation.scanner.scan(text, skip=skip) for text in (old, new))
        if before.skeleton != after.skeleton:
            return False
        changed = [
            (kind, *pair)
            for kind, found in before.values.items()
            for pair in zip(found, after.values.get(kind, ()), strict=False)
            if pair[0] != pair[1]
        ]
        return self.attempt(lambda trial: not trial.misfits(changed))

    def bind_masked(self, old: str, new: str) -> None:
        """Bind what a mask hid, as far as it consists of ids. A masked text always fits."""
        if old == new or self.fit_text(old, new):
            return
        words = _WORD.findall(old), _WORD.findall(new)
        for before, after in zip(*words, strict=True) if len(words[0]) == len(words[1]) else ():
            if (
                before != after
                and len(before) >= _SHORTEST_MASKED_ID
                and _is_id_like(before, after)
            ):
                known = self.bound.get(before)
                owner = self.situation.stands_for.get(after)
                self.agreements += owner == before
                self.conflicts += bool(known and known.new != after) or owner not in (None, before)
                self.bound[before], self.taken[after] = Binding("mask", before, after), before

    def contradicts(self, old: str, new: str) -> bool:
        """Whether either text is already paired with another, so that these two are a wrong id."""
        return (old in self.bound and self.bound[old].new != new) or self.taken.get(new, old) != old

    def _fit(self, kind: ValueKind, old: str, new: str) -> bool:
        match kind:
            case ValueKind.MEASURED:
                self.measured += (Binding("measurement", old, new),)
                return True
            case ValueKind.DATE:
                return any(self._fit_date(old, new, move) for move in self._moves(old, new))
            case ValueKind.PATH:
                return self._fit_path(old, new)
            case ValueKind.UUID:
                return self._bind_id(old, new)
            case ValueKind.WORD:
                return self._fit_word(old, new)
            case ValueKind.CALL_ID:
                return old not in self.situation.from_model and self._bind("call id", old, new)
            case ValueKind.TEMPORARY:
                return ids.are_temporary_names(old, new) and self._bind("name", old, new)
            case ValueKind.PORT:
                return not {old, new} <= _SERVICE_PORTS and self._bind("port", old, new)
            case ValueKind.HOST:
                hosts = self.situation.recorded.host, self.situation.current.host
                return (old, new) == hosts and self._bind("host", old, new)
        return False

    def _bind(self, kind: BindingKind, old: str, new: str) -> bool:
        """Pair two texts, unless either has another partner."""
        if known := self.bound.get(old):
            return known.new == new
        if new in self.taken:
            return False
        self.bound[old], self.taken[new] = Binding(kind, old, new), old
        return True

    def _bind_id(self, old: str, new: str) -> bool:
        situation, owner = self.situation, self.situation.stands_for.get(new)
        if old in situation.from_model or old in self.unchanged or new in situation.on_tape:
            return False
        self.agreements += owner == old
        return owner in (None, old) and self._bind("id", old, new)

    def _fit_word(self, old: str, new: str) -> bool:
        pairs = ids.random_pairs(old, new)
        return pairs is not None and all(self._bind_id(*pair) for pair in pairs)

    def _moves(self, old: str, new: str) -> Iterator[Move]:
        return dates.moves(old, new, self.situation.then, self.situation.now)

    def _fit_date(self, old: str, new: str, move: Move) -> bool:
        must_move_alike = not move.timed and (move.days or not move.time_differs)
        if move.old and must_move_alike and not self._shift_by(move, move.old):
            return False
        if move.old and move.new and move.days:
            self.days = {move.old: move.new, **self.days}
        self.bound[old] = Binding(
            "time" if move.timed or not move.old else "spelled date", old, new
        )
        return True

    def _shift_by(self, move: Move, old: date) -> bool:
        """Whether a date has moved as far as today's did. All later ones must then move as far."""
        then, now = self.situation.then.days(), self.situation.now.days()
        by_the_clock = move.days in [(new - old).days for old, new in zip(then, now, strict=True)]
        if self.today_shifts:
            fits = by_the_clock or move.days in self.today_shifts
        elif by_the_clock:
            fits = abs((old - then[0]).days) <= _RELATIVE_DAYS
        else:  # the agent may have a time zone of its own
            elsewhere = self.situation.run_shifts
            fits = move.days == self.shift or (
                move.near and (not elsewhere or move.days in elsewhere)
            )
        if not (fits and move.days and self.shift in (None, move.days)):
            return False
        self.shift = move.days
        self.conflicts += not by_the_clock
        return True

    def _fit_path(self, old: str, new: str) -> bool:
        own = self.situation.recorded.moves_to(self.situation.current)
        if PATH_LIST in old:  # a sorted list, in which the new names may have another order
            moved = (
                directories.move(path, {**own, **self.directories}) for path in old.split(PATH_LIST)
            )
            if sorted(moved) == sorted(new.split(PATH_LIST)):
                return True
            paths = old.split(PATH_LIST), new.split(PATH_LIST)
            return len(paths[0]) == len(paths[1]) and all(
                one == other or self._fit_path(one, other)
                for one, other in zip(*paths, strict=True)
            )
        if self._fit_moved(old, new, {}):
            return True
        used = {path: own[path] for path in own if directories.mentions(old, path)}
        return self._fit_moved(old, new, used) or self._fit_moved(old, new, self._guess(old, new))

    def _fit_moved(self, old: str, new: str, more: Mapping[str, str]) -> bool:
        """Whether a path fits once these directories have moved too. If so, they are bound."""
        moves = {**more, **self.directories}
        moved = directories.move(old, moves)
        same = moved.replace("\\", "") == new.replace("\\", "")  # a shell's escapes may differ
        if same or self.fit_text(moved, new, skip=(ValueKind.PATH, ValueKind.DATA)):
            self.directories = {before: after for before, after in moves.items() if before != after}
            return True
        return False

    def _guess(self, old: str, new: str) -> dict[str, str]:
        """Return the prefixes in which two paths differ, if they can be one directory in two runs."""

        def alike(one: str, other: str) -> bool:
            return one == other or self.child().fit_text(
                directories.move(one, self.directories), other
            )

        pairs = directories.prefix_pairs(old, new, alike)
        recorded, current = self.situation.recorded.directories, self.situation.current.directories
        named = self.labelled | {*recorded.values(), *current.values()}
        before, after = next((pair for pair in pairs if set(pair) <= named), pairs[-1])
        if after in self.directories.values():
            return {}
        if directories.are_temporary_twins(before, after):
            return {before: after}
        # Inside a directory that is known, another name is another file.
        places = {recorded.get("working", ""), current.get("working", "")} - {""}
        if not {before, after} <= named:
            places |= {*self.labelled, *self.directories, *self.directories.values()}
        if all(any(directories.is_inside(path, one) for one in places) for path in (before, after)):
            return {}
        # A tape may not say where it was made, but today's directories are always known.
        own = {
            current[role]
            for role in ("working", "home")
            if role in current and role not in recorded
        }
        fits = (
            {before, after} & self.labelled
            or (after in own and (before != old or directories.is_workplace(before)))
            or directories.could_be_checkouts(before, after, whole=before == old)
        )
        return {before: after} if fits and "/" == before[0] == after[0] else {}


def _zipped(old: Part, new: Part) -> Iterator[tuple[ValueKind, str, str]]:
    for kind, found in old.values.items():
        others = new.values.get(kind, [])
        if kind is ValueKind.DATE or found != others:
            yield from ((kind, *pair) for pair in zip(found, others, strict=False))


def _is_id_like(old: str, new: str) -> bool:
    if re.fullmatch(r"[\d.:/-]*[.:/][\d.:/-]*|\d{4}-\d\d-\d\d.*", old):
        return False  # a fraction, a date or a time
    return any(map(str.isdigit, old)) or ids.are_random(old, new)
