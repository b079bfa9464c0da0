"""What a replay let pass, for its summary: each binding, drifting result and learned mask.

The first of each kind are also kept with the new tape, as `ReplayNote`s, for the web page.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from tapdeck.pipeline import Exchange
from tapdeck.sources.tape.departures import AddMark
from tapdeck.sources.tape.index import IndexedCall, RecordedTape
from tapdeck.sources.tape.matching import Match, Matcher
from tapdeck.sources.tape.misses import Mismatch, describe_change
from tapdeck.sources.tape.notes import Departure, MatchSettings
from tapdeck.sources.tape.replay_notes import NoteKeeper, NoteKind, ReplayNote
from tapdeck.text import excerpt, plural
from tapdeck.wire.sameness.aligning import real_differences
from tapdeck.wire.sameness.bindings import Binding
from tapdeck.wire.sameness.requests import Located

_LISTED = 200
_SHOWN = 200
_IDS = ("id", "call id", "name", "mask")


class ReplayReport:
    def __init__(
        self, matcher: Matcher, departures: Sequence[Departure], add_mark: AddMark | None = None
    ) -> None:
        self._matcher, self._departures = matcher, departures
        index = matcher.index
        tapes = [
            ReplayNote("file" if tape.file else "tape", _flags(index.settings), tape=tape.name)
            for tape in index.tapes
        ]
        self._keeper = NoteKeeper(tapes, add_mark, index.normalizer.redact)
        self._redacted, self._served = 0, False
        self._measured: list[Binding] = []
        self._bound: set[Binding] = set()
        self._changes: dict[tuple[str, str], tuple[IndexedCall, Mismatch]] = {}
        """What `--learn` has met, each difference once."""
        self._drift: dict[tuple[str, str], tuple[IndexedCall, Mismatch]] = {}

    def add(self, match: Match) -> None:
        self._served = True
        self._redacted += match.through_redaction
        self._measured += match.bindings.measured
        if match.through_redaction:
            self._note("redacted", match.entry)
        for _, before, after in filter(_is_shown, match.bindings.measured):
            self._note("measured", match.entry, "", before, after)
        if self._keeper.has_room("bound"):
            for binding in match.bindings.news():
                if binding not in self._bound:
                    self._bound.add(binding)
                    self._note("bound", match.entry, *binding)
        for old, new in match.drift:
            pair = Located(old, ()), Located(new, ())
            for difference, part in real_differences(match.bindings.child(), [pair]):
                change = describe_change(difference, part, match.bindings)
                if (key := (change.recorded, change.asked)) not in self._drift:
                    self._drift[key] = match.entry, change
                    self._note("drift", match.entry, change.field, *key)

    def keep(self, exchange: Exchange) -> None:
        """Put what has been added or learned since the last time on this call's tape."""
        self._keeper.write(exchange)

    def _note(
        self, kind: NoteKind, entry: IndexedCall, what: str = "", old: str = "", new: str = ""
    ) -> None:
        self._keeper.add(ReplayNote(kind, what, old, new, entry.tape.name, entry.call))

    def learn(self, entry: IndexedCall, changes: list[Mismatch]) -> list[Mismatch]:
        """Note a request's differences, and return those that no earlier request had."""
        new = [one for one in changes if (one.recorded, one.asked) not in self._changes]
        self._changes.update(((one.recorded, one.asked), (entry, one)) for one in new)
        for one in new:
            self._note("learned", entry, _lesson(one), one.recorded, one.asked)
        return new

    def learned(self) -> dict[RecordedTape, MatchSettings]:
        """Return, for each tape on which something was learned, its settings with that added."""
        settings: dict[RecordedTape, MatchSettings] = {}
        for entry, change in self._changes.values():
            for option, value, _ in change.cures or ():
                cure = (
                    MatchSettings(mask=(value,))
                    if option == "mask"
                    else MatchSettings(ignore=(value,))
                )
                settings[entry.tape] = settings.get(entry.tape, entry.tape.settings).merged([cure])
        return settings

    def with_recorded_ids(self, text: str) -> str:
        """Return a text of today's run with the recorded id in place of each id that was bound."""
        bound = (one for one in self._matcher.bindings if one.kind in _IDS and one.new in text)
        if not (recorded := {one.new: one.old for one in bound}):
            return text
        ids = "|".join(map(re.escape, sorted(recorded, key=len, reverse=True)))
        pattern = rf"(?<![A-Za-z0-9])(?:{ids})(?![A-Za-z0-9])"
        return re.sub(pattern, lambda found: recorded[found[0]], text)

    def lines(self) -> Iterator[str]:
        for tape in self._matcher.index.tapes:
            if flags := _flags(tape.settings):
                yield f"{tape.name} has its own match settings: {excerpt(flags, 20 * _SHOWN)}"
        yield from map(str, self._departures[:_LISTED])
        if self._matcher.index.mode == "order" and self._served:
            yield "the calls were answered in order, so what they asked was not compared"
        bindings = sorted(self._matcher.bindings, key=lambda one: one.kind != "directory")
        for kind, old, new in bindings[:_LISTED]:
            yield f"bound {kind} {excerpt(old, _SHOWN)} → {excerpt(new, _SHOWN)}"
        if rest := Counter(binding.kind for binding in bindings[_LISTED:]):
            yield "bound " + ", ".join(
                plural(count, f"more {kind}") for kind, count in rest.items()
            )
        if measured := list(filter(_is_shown, self._measured)):
            pairs = excerpt(", ".join(f"{old} → {new}" for _, old, new in measured), 2 * _SHOWN)
            yield f"{plural(len(measured), 'measurement')} in tool results differed: {pairs}"
        if count := self._redacted:
            yield (
                plural(count, "request")
                + " had text where the tape is redacted, which was not compared"
            )
        yield from self.difference_lines()

    def difference_lines(self) -> Iterator[str]:
        """Yield the lines about drift and about what was learned."""
        for entry, change in self._drift.values():
            yield f"drift: a tool's result differs from that in call {entry.call}"
            yield from change.lines()
        for entry, change in self._changes.values():
            yield f"call {entry.call} differs in {_lesson(change)}"
            yield from change.lines()
        for tape in self.learned():
            yield f"saved what was learned on {tape.file or tape.name}"


def _is_shown(measured: Binding) -> bool:
    """A rule of `=` signs, whose length follows the figure in it, is not worth showing."""
    return bool(measured.old.strip("="))


def _lesson(change: Mismatch) -> str:
    cures = (f"--{cure.option}={cure.value}" for cure in change.cures or ())
    flags = shlex.join(dict.fromkeys(cures))
    verdict = f"learned {flags}" if flags else "not learned, as it is a real change"
    return f"{excerpt(change.field, _SHOWN)}: {verdict}"


def _flags(settings: MatchSettings) -> str:
    pairs: list[tuple[str, str]] = [("--match", settings.match)] if settings.match else []
    pairs += [
        *(("--ignore", one) for one in settings.ignore),
        *(("--mask", one) for one in settings.mask),
    ]
    return shlex.join(word for pair in pairs for word in pair)
