"""Finds the recording that answers a request in one run, and adapts its answer to that run.

An exact match wins. Otherwise each recording with the same skeleton is tried, starting from the
bindings of its parent, and those that agree best with what is already bound are kept. If their
answers still differ, nothing is served: a guess could hand one task another's answer.
"""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from tapdeck.sources.tape.index import IndexedCall, RecordedTape, RecordingIndex, Repeats
from tapdeck.wire.history import History, meaning
from tapdeck.wire.http import Request
from tapdeck.wire.model import Message
from tapdeck.wire.sameness.aligning import align, fit_leniently
from tapdeck.wire.sameness.bindings import Binding, Bindings
from tapdeck.wire.sameness.dates import Clock
from tapdeck.wire.sameness.parts import Part, PartRole
from tapdeck.wire.sameness.reading import RequestReader
from tapdeck.wire.sameness.requests import Link, ReadRequest
from tapdeck.wire.sameness.restoring import Restorer
from tapdeck.wire.sameness.rewriting import Rewriter
from tapdeck.wire.sameness.situation import Situation

Available = Callable[[list[IndexedCall]], Iterator[IndexedCall]]
"""Yields those of a list of recordings that may still be served, in order."""
_MASKED_CANDIDATES = 64
"""How many recordings that differ only in masked text are compared with one request."""


@dataclass(eq=False)
class Match:
    entry: IndexedCall
    bindings: Bindings
    checked: ChainMap[tuple[object, object], None]
    """The pairs of links and of envelopes that have been found to fit in this conversation."""
    continues: bool
    """It begins a conversation, or its parent has been replayed."""
    drift: list[tuple[Part, Part]] = field(default_factory=list)
    """The tool results that differ, which only `--match turns` allows."""
    through_redaction: bool = False
    guessed: bool = False
    """Other recordings fitted as well, with the same answer."""
    rewritten: dict[str, str] = field(default_factory=dict)
    """For each text of the answer that was served with today's values, the recorded one."""

    @property
    def rank(self) -> tuple[int, ...]:
        bindings = self.bindings
        depth = sum(old.count("/") for old in bindings.directories)  # a shorter prefix assumes less
        return len(self.drift), bindings.conflicts, not self.continues, -bindings.agreements, depth


class Ambiguous(Exception):
    def __init__(self, entries: list[IndexedCall]) -> None:
        self.entries = entries


class Matcher:
    def __init__(
        self, index: RecordingIndex, began_at: float, *, beside_agent: bool = False
    ) -> None:
        """`beside_agent` says that the agent runs in the index's current directories."""
        self.index, self._began_at, self._beside_agent = index, began_at, beside_agent
        self._played: dict[IndexedCall | None, Match] = {}
        self._made_up = set(index.from_model)
        self._stands_for: dict[str, str] = {}
        self._shifts: defaultdict[RecordedTape, set[int]] = defaultdict(set)
        self._restorer = Restorer()
        self._restoring = RequestReader(index.normalizer, index.scanner, self._restorer.restore)
        self.bindings: dict[Binding, None] = {}
        """Every binding so far, in order."""

    def find(self, request: Request, at: float, available: Available) -> Match | None:
        """Return the recording to serve for a request that arrived at this time."""
        if self.index.mode != "order":
            return self.find_by_content(request, at, available)
        read = self.index.reader.read(request)
        same_kind = (e for e in available(self.index.entries) if is_same_callee(e.read, read))
        same_kind = (e for e in same_kind if e.read.callee.fetch == read.callee.fetch)
        return next((self.force(entry, request, at) for entry in same_kind), None)

    def find_by_content(self, request: Request, at: float, available: Available) -> Match | None:
        """Like `find`, but `--match order` compares as `auto` does."""
        read = self.index.reader.read(request)
        match = self._find(read, request, at, available)
        if match is None and not self._restorer.is_empty:
            match = self._find(self._restoring.read(request), request, at, available)
        return match

    def fitting(self, request: Request, at: float) -> list[IndexedCall]:
        """Return every recording that could answer the request, used or not, in recorded order."""
        read, found = self.index.reader.read(request), set[IndexedCall]()
        for requests, route in self.index.candidates(read, request):
            if repeats := requests.get((read.digest, route.text)):
                return repeats.calls
            for repeats in requests.values():
                # A task that starts again binds afresh, so its old bindings are not asked.
                if self._try(self._begin(repeats.calls[0], at, None), read, (repeats.route, route)):
                    found.update(repeats.calls)
        return sorted(found, key=lambda entry: entry.number)

    def begin(self, entry: IndexedCall, at: float) -> Match:
        """Return a match with nothing compared yet, which has the bindings of the entry's parent."""
        return self._begin(entry, at, self._played.get(entry.fetches or entry.parent))

    def again(self, entry: IndexedCall, at: float) -> Match:
        """Return the match with which a recording was served, or a new one if it has not been."""
        return self._played.get(entry) or self.begin(entry, at)

    def force(self, entry: IndexedCall, request: Request, at: float) -> Match:
        """Pair a request with a recording whatever their differences, and bind what can be bound."""
        match = self.begin(entry, at)
        if self.index.mode != "exact":
            pairs = align(entry.read, self.index.reader.read(request))
            fit_leniently(
                match.bindings, [(old.part, new.part) for old, new in pairs if old and new]
            )
        return match

    def has_messages_of(self, entry: IndexedCall, history: History, at: float) -> bool:
        """Whether a history says what the recording's does, in whichever dialect it was sent."""
        recorded = entry.read.prompt().history
        if (
            recorded.key == history.key
            or len(recorded) != len(history)
            or self.index.mode == "exact"
        ):
            return recorded.key == history.key
        pairs = [
            (self._as_part(old), self._as_part(new))
            for old, new in zip(recorded, history, strict=True)
        ]
        return all(old.key == new.key for old, new in pairs) and self._begin(
            entry, at, None
        ).bindings.fit(pairs)

    def commit(self, match: Match) -> None:
        """Note that a recording is being served, so that its bindings hold for what follows it."""
        self._played[match.entry] = match
        self._made_up.update(match.entry.handed_out)
        self._restorer.add_rewritten(match.rewritten)
        for binding in match.bindings.news():
            self.bindings[binding] = None
            if binding.kind == "mask":
                self._restorer.add_masked_id(binding.old, binding.new)
            if binding.kind in ("id", "mask") and not match.guessed:
                self._stands_for[binding.new] = binding.old
        self._shifts[match.entry.tape] |= match.bindings.dates.shifts
        match.bindings.settle()
        while len(layers := match.checked.maps) > 2:
            layers[-1].update(layers.pop(-2))

    def _as_part(self, message: Message) -> Part:
        role: PartRole = "result" if message.role == "tool" else "answer"
        return Part(b"".join(meaning(message)).decode(), role, self.index.scanner)

    def _find(
        self, read: ReadRequest, request: Request, at: float, available: Available
    ) -> Match | None:
        candidates = list(self.index.candidates(read, request))
        exact = self.index.mode == "exact"
        for requests, route in candidates:
            if repeats := requests.get((read.digest, route.text)):
                same = (
                    repeats.calls if exact else repeats.by_masked_text.get(read.masked_digest, [])
                )
                for entry in available(same):
                    return self._exact(entry, read, at)
        matches: dict[IndexedCall, Match] = {}
        for requests, route in candidates:
            for repeats in requests.values():
                for entry in self._distinct(repeats, available):
                    if entry not in matches and (
                        match := self._try(self.begin(entry, at), read, (repeats.route, route))
                    ):
                        matches[entry] = match
        return _choose(list(matches.values()))

    def _distinct(self, repeats: Repeats, available: Available) -> Iterable[IndexedCall]:
        """Return the next recording of a request, and of each other value of its masked text."""
        if len(repeats.by_masked_text) == 1:
            return islice(available(repeats.calls), 1)
        first: dict[bytes, IndexedCall] = {}
        for entry in islice(available(repeats.calls), _MASKED_CANDIDATES):
            first.setdefault(entry.read.masked_digest, entry)
        return first.values()

    def _exact(self, entry: IndexedCall, read: ReadRequest, at: float) -> Match:
        # A request that names an earlier response is exact, and its conversation still has bindings.
        if self.index.mode != "exact" and (match := self._try(self.begin(entry, at), read, None)):
            return match
        return self._begin(entry, at, None)

    def _try(
        self, match: Match, read: ReadRequest, routes: tuple[Part, Part] | None
    ) -> Match | None:
        """Compare what the conversation has not compared yet, and return the match if it fits."""
        pairs = _unchecked_parts(match.entry.read, read, match.checked)
        strict, results = list[tuple[Part, Part]](), list[tuple[Part, Part]]()
        for old, new in (*pairs, *([routes] if routes else [])):
            if old.key != new.key and old.is_redacted and (redacted := new.through_redaction(old)):
                new, match.through_redaction = redacted, True
            loose = self.index.mode == "turns" and old.role == "result"
            (results if loose else strict).append((old, new))
        if not match.bindings.fit(strict):
            return None
        for old, new in results:
            if old.key != new.key or not match.bindings.attempt(
                partial(Bindings.fit, pairs=[(old, new)])
            ):
                fit_leniently(match.bindings, [(old, new)])
                match.drift.append((old, new))
        return match

    def _begin(self, entry: IndexedCall, at: float, parent: Match | None) -> Match:
        index, recorded = self.index, entry.tape.surroundings
        offset = index.current.utc_offset or 0
        situation = Situation(
            scanner=index.scanner,
            then=Clock(
                entry.tape.began_at,
                entry.started_at,
                offset if recorded.utc_offset is None else recorded.utc_offset,
            ),
            now=Clock(self._began_at, at, offset),
            recorded=recorded,
            current=index.current,
            beside_agent=self._beside_agent,
            on_tape=index.on_tape,
            from_model=self._made_up,
            stands_for=self._stands_for,
            run_shifts=self._shifts[entry.tape],
        )
        if parent is None:
            return Match(entry, Bindings(situation).child(), ChainMap({}, {}), entry.parent is None)
        return Match(entry, parent.bindings.child(situation), parent.checked.new_child(), True)


def is_same_callee(one: ReadRequest, other: ReadRequest) -> bool:
    """Return whether both are calls of one kind and, if that is a tool, of the same tool."""
    if bool(one.callee.fetch) != bool(other.callee.fetch):
        return False
    tools = [read.callee.tool and read.callee.tool.title for read in (one, other)]
    return one.callee.kind == other.callee.kind and tools[0] == tools[1]


def _unchecked_parts(
    recorded: ReadRequest, asked: ReadRequest, checked: ChainMap[tuple[object, object], None]
) -> list[tuple[Part, Part]]:
    """Return the pairs of parts that the conversation has not compared yet, and note that it has."""
    old: list[Part] = []
    new: list[Part] = []
    one: Link | None = recorded.chain
    other: Link | None = asked.chain
    while one and other and (one.size or other.size) and (one, other) not in checked:
        sizes = one.size, other.size
        if sizes[0] == sizes[1]:
            checked[one, other] = None
        if sizes[0] >= sizes[1]:
            old += [part for part, _ in reversed(one.parts)]
            one = one.parent
        if sizes[0] <= sizes[1]:
            new += [part for part, _ in reversed(other.parts)]
            other = other.parent
    if (envelopes := (recorded.envelope.part, asked.envelope.part)) not in checked:
        checked[envelopes] = None
        old.append(envelopes[0])
        new.append(envelopes[1])
    return list(zip(reversed(old), reversed(new), strict=True))


def _choose(matches: list[Match]) -> Match | None:
    """Return the earliest of the best matches, unless it would be a guess between answers."""
    if len(matches) < 2:
        return matches[0] if matches else None
    best = min(match.rank for match in matches)
    first, *others = sorted((m for m in matches if m.rank == best), key=lambda m: m.entry.number)
    # A failed attempt is no one's answer, so it is served in its turn.
    rivals = [
        m for m in (first, *others) if not m.entry.failed and (m is first or _competes(first, m))
    ]
    answers = map(_answer, rivals)
    if (answer := next(answers, None)) and any(other != answer for other in answers):
        raise Ambiguous([match.entry for match in rivals])
    first.guessed = len(rivals) > 1
    return first


def _competes(first: Match, other: Match) -> bool:
    """Whether taking `first` for being the earlier recording would be a guess.

    It is not if the two differ only in the time, as when an agent polls. Nor is it if they differ
    only in masked text, and were not made at once.
    """
    news = [set(match.bindings.news()) for match in (first, other)]
    kinds = {binding.kind for binding in news[0] ^ news[1]}
    if kinds == {"time"} and not first.drift:
        return False
    if first.entry.read.digest == other.entry.read.digest:
        return other.entry.started_at < first.entry.ended_at
    return bool(kinds or first.drift)


def _answer(match: Match) -> tuple[int, str] | None:
    """Return what the recording would say today, apart from the ids of its response and calls."""
    if (response := match.entry.recording().response) is None:
        return None
    reply = match.entry.read.callee.read_response(response)
    said = b"".join(meaning(reply.message)) + reply.refusal.encode(errors="replace")
    text = (said or response.body).decode(errors="replace")
    return response.status, Rewriter(match.bindings, text).text(text)
