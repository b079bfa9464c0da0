"""What is known of how today's values stand for the recorded ones, in one conversation.

`fit` checks the blanks of parts in pairs, and adds what it learns. A trial is made on a `child`, and
dropped if it fails. A conversation's ids are kept in layers, so a child costs the same on any turn.
"""

import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

from tapdeck.wire.sameness import ids
from tapdeck.wire.sameness.dates import Move, moves
from tapdeck.wire.sameness.moved_days import MovedDays
from tapdeck.wire.sameness.moved_paths import PathFitter
from tapdeck.wire.sameness.parts import Part
from tapdeck.wire.sameness.situation import Situation
from tapdeck.wire.sameness.skeleton import ValueKind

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
_SERVICE_PORTS = frozenset(
    map(str, (22, 25, 53, 80, 443, 3306, 5432, 5672, 6379, 9200, 11211, 27017))
)
"""Each of these names a kind of server, so one in place of another is a real change."""


class Binding(NamedTuple):
    kind: BindingKind
    old: str
    new: str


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
    dates: MovedDays = field(default_factory=MovedDays)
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
        yield from (Binding("date", str(old), str(new)) for old, new in self.dates.days.items())
        yield from (one for one in self.bound.maps[0].values() if one.kind != "spelled date")

    def attempt(self, change: Callable[["Bindings"], bool]) -> bool:
        """Make a change on a child, and keep it only if it succeeds."""
        trial = self.child()
        if not change(trial):
            return False
        self.bound.update(trial.bound.maps[0])
        self.taken.update(trial.taken.maps[0])
        self.unchanged.update(trial.unchanged.maps[0])
        self.directories, self.labelled, self.dates = trial.directories, trial.labelled, trial.dates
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
                        self.dates = self.dates.with_today(move)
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
        return moves(old, new, self.situation.then, self.situation.now)

    def _fit_date(self, old: str, new: str, move: Move) -> bool:
        if (moved := self.dates.after(move, self.situation)) is None:
            return False
        self.dates = moved
        self.conflicts += move.is_shift and move.days not in self.situation.days_passed
        kind: BindingKind = "time" if move.timed or not move.old else "spelled date"
        self.bound[old] = Binding(kind, old, new)
        return True

    def _fit_path(self, old: str, new: str) -> bool:
        fitter = PathFitter(
            self.situation,
            self.directories,
            self.labelled,
            bind_values=partial(self.fit_text, skip=(ValueKind.PATH, ValueKind.DATA)),
            values_fit=lambda one, other: self.child().fit_text(one, other),
        )
        fits = fitter.fit(old, new)
        self.directories = fitter.moved
        return fits


def _zipped(old: Part, new: Part) -> Iterator[tuple[ValueKind, str, str]]:
    for kind, found in old.values.items():
        others = new.values.get(kind, [])
        if kind is ValueKind.DATE or found != others:
            yield from ((kind, *pair) for pair in zip(found, others, strict=False))


def _is_id_like(old: str, new: str) -> bool:
    if re.fullmatch(r"[\d.:/-]*[.:/][\d.:/-]*|\d{4}-\d\d-\d\d.*", old):
        return False  # a fraction, a date or a time
    return any(map(str.isdigit, old)) or ids.are_random(old, new)
