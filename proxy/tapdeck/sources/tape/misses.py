"""Explains a request that is not on the tape: what is nearest, how it differs, and what to do."""

import os.path
import re
import shlex
from collections.abc import Container, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tapdeck.sources.tape.cures import Cure, cures_for
from tapdeck.sources.tape.index import IndexedCall, RecordingIndex
from tapdeck.sources.tape.matching import Match, Matcher
from tapdeck.sources.tape.notes import Departure, MatchMode
from tapdeck.text import excerpt
from tapdeck.wire.http import Request
from tapdeck.wire.sameness import ABSENT, Difference
from tapdeck.wire.sameness.aligning import align, distance, part_distance, real_differences
from tapdeck.wire.sameness.bindings import Bindings
from tapdeck.wire.sameness.parts import Part, PartRole

_SHOWN = 90
_MOST_FLAGS = 4
"""A request that needs more is better served by `--learn`."""

GO_LIVE = "--on-miss live"
NEVER_LIVE = ("--on-miss", "error")
"""For a command that tapdeck suggests. It is the default, but a config file may say otherwise."""
_ASK_THE_MODEL = f"send it to the real model: {GO_LIVE}"
_RECORD_AGAIN = f"Record the tape again, or {_ASK_THE_MODEL}"
REALLY_CHANGED = f"The request has really changed. {_RECORD_AGAIN}"
AFTER_A_FAULT = (
    f"A fault changed the run, so the tape has no answer to this. You can {_ASK_THE_MODEL}"
)
AFTER_AN_EDIT = (
    "An earlier answer is not the one after which this call was recorded. If you edited the tape, "
    f"use the real model from here: {GO_LIVE}. Otherwise record it again."
)
_KEYWORDS = {
    GO_LIVE: "on_miss='live'",
    "--learn": "learn=True",
    "--match order": "match='order'",
    "--match exact": "match='exact'",
    "Use `tapdeck run`": "Run pytest",
}


class Mismatch(Struct, frozen=True):
    """A difference from a recording that no binding explains."""

    field: str
    recorded: str
    asked: str
    """Both are short excerpts, around the place where they part."""
    role: PartRole
    cures: tuple[Cure, ...] | None
    """None if it is a real change, such as another word."""

    def lines(self) -> list[str]:
        return [f"  recorded: {self.recorded}", f"  asked:    {self.asked}"]


class Miss(Struct, frozen=True):
    request: str
    reason: str
    advice: str = _RECORD_AGAIN
    changes: tuple[Mismatch, ...] = ()
    flags: tuple[str, ...] = ()
    """Options with which the request would have matched."""

    def __str__(self) -> str:
        shown = self.changes[0].lines() if self.changes else []
        return "\n".join(
            [f"replay miss for {self.request}: {self.reason}", *shown, f"  {self.advice}"]
        )


def nearest(
    index: RecordingIndex,
    request: Request,
    entries: Sequence[IndexedCall],
    used: Container[IndexedCall] = (),
) -> IndexedCall | None:
    """Return the recording most like the request. Of two that are alike, an unused one is nearer."""
    read, routes = index.reader.read(request), index.routes(request, imported=True)

    def rank(entry: IndexedCall) -> float:
        route = min(part_distance(old, new) for old in entry.routes for new in routes)
        return distance(entry.read, read) + 2 * route + 0.02 * (entry in used)

    return min(entries, key=rank, default=None)


def compare(
    matcher: Matcher, entry: IndexedCall, request: Request, at: float
) -> tuple[Match, list[Mismatch]]:
    """Return a request's real differences from a recording, and the bindings that explain the rest."""
    index, match = matcher.index, matcher.begin(entry, at)
    pairs = align(entry.read, index.reader.read(request))
    found: list[tuple[Difference, Part | None]] = list(real_differences(match.bindings, pairs))
    if index.mode == "turns":
        found = [
            pair
            for pair in found
            if (pair[1] and pair[1].role != "result") or ABSENT in (pair[0].recorded, pair[0].asked)
        ]
    routes = [(old, new) for old in entry.routes for new in index.routes(request, imported=True)]
    if not any(
        old.key == new.key and match.bindings.child().fit([(old, new)]) for old, new in routes
    ):
        found.insert(0, (Difference(("@path",), entry.title.partition(" ")[2], request.path), None))
    return match, [describe_change(*pair, match.bindings) for pair in found]


def describe_change(difference: Difference, part: Part | None, bindings: Bindings) -> Mismatch:
    old, new = _text(difference.recorded), _text(difference.asked)
    parting = len(os.path.commonprefix([old, new])) if max(len(old), len(new)) > _SHOWN else 0
    cures, role = cures_for(difference, part, bindings), part.role if part else "route"
    excerpts = excerpt(old, _SHOWN, parting), excerpt(new, _SHOWN, parting)
    return Mismatch(difference.field, *excerpts, role, None if cures is None else tuple(cures))


def recording_named(message: str, tape: str) -> int | None:
    """Return the call of this tape with which the message of a miss compares its request."""
    pattern = rf"(?:nearest recording,|the same as) call (\d{{1,18}}) of {re.escape(tape)}, "
    found = re.search(pattern, message.partition("\n")[0])
    return int(found[1]) if found else None


def explain(
    title: str, entry: IndexedCall, changes: list[Mismatch], *, used: bool, faulted: bool
) -> Miss:
    """`used` says that the recording has been served, and `faulted` that a fault has fired."""
    where = f"call {entry.call} of {entry.tape.name}"
    if not changes:
        problem = (
            "has now been sent more often than it was recorded"
            if used
            else "its ids do not pair up with those that came before it"
        )
        return Miss(
            title,
            f"it is the same as {where}, but {problem}",
            AFTER_A_FAULT if faulted else _RECORD_AGAIN,
        )
    real = [change for change in changes if change.cures is None]
    changes = [*real, *(change for change in changes if change.cures is not None)]
    others = f" and in {len(changes) - 1} more" if len(changes) > 1 else ""
    reason = f"the nearest recording, {where}, differs in {changes[0].field}{others}"
    cures = dict.fromkeys(cure[:2] for change in changes for cure in change.cures or ())
    flags = tuple(word for option, value in cures for word in (f"--{option}", value))
    if any(change.role == "answer" for change in real) and not faulted:
        advice, flags = AFTER_AN_EDIT, ()
    elif real:
        advice, flags = AFTER_A_FAULT if faulted else REALLY_CHANGED, ()
    elif len(cures) > _MOST_FLAGS:
        advice, flags = (
            "If these numbers and ids change on every run, save masks for them: --learn",
            (),
        )
    else:
        lead = "If that changes on every run, add --learn to save this, or match it anyway"
        advice = f"{lead}: {shlex.join(flags)}"
    return Miss(title, reason, advice, tuple(changes), flags)


def departed(title: str, departure: Departure) -> Miss:
    advice = f"The tape has no answer to what follows. To go on, {_ASK_THE_MODEL}"
    return Miss(title, f"the run {departure}", advice)


def after_departure(title: str, departure: Departure) -> Miss:
    """For a call that is not known to continue the conversation that left."""
    advice = f"To go on, {_ASK_THE_MODEL}"
    return Miss(title, f"the run {departure}, and no recording is left for this call", advice)


def rebuilt(title: str, entry: IndexedCall) -> Miss:
    reason = f"{entry.tape.name} was rebuilt from a trace, which does not hold the exact requests"
    return Miss(title, reason, "Answer the calls in the trace's order: --match order")


def unservable(title: str, entry: IndexedCall, why: str) -> Miss:
    reason = f"its recording is call {entry.call} of {entry.tape.name}, but {why}"
    return Miss(title, reason, _RECORD_AGAIN)


def for_tool(miss: Miss, name: str) -> Miss:
    """Return the miss with the advice that suits a call of this tool."""
    advice = f"let it really run: --live-tools {shlex.quote(excerpt(name, _SHOWN))}"
    return replace(miss, advice=miss.advice.replace(_ASK_THE_MODEL, advice))


def with_keywords(miss: Miss) -> Miss:
    """Return the miss with its advice's flags written as arguments of a pytest marker."""
    advice, keywords = miss.advice, ""
    # Flags with captured text in them end the advice. They are kept apart from the replacing below.
    if miss.flags:
        values: dict[str, list[str]] = {}
        for flag, value in zip(miss.flags[::2], miss.flags[1::2], strict=True):
            values.setdefault(flag.removeprefix("--"), []).append(value)
        advice = advice.removesuffix(shlex.join(miss.flags))
        keywords = ", ".join(
            f"{name}={one if one[1:] else one[0]!r}" for name, one in values.items()
        )
    elif tool := re.search(r"--live-tools ((?:'[^']*'|\"'\")+|\S*[^\s.])", advice):
        name = shlex.split(tool[1])[0]
        advice, keywords = advice[: tool.start()], f"live_tools={name!r}{advice[tool.end() :]}"
    for flag, keyword in _KEYWORDS.items():
        advice = advice.replace(flag, keyword)
    return replace(miss, advice=advice + keywords)


def ambiguous(title: str, entries: list[IndexedCall]) -> Miss:
    calls = ", ".join(str(entry.call) for entry in entries[:5]) + (
        " and more" if entries[5:] else ""
    )
    reason = (
        f"it fits calls {calls} of {entries[0].tape.name}, which differ only in values that "
        "change from run to run, and their answers differ"
    )
    advice = (
        "Put something that stays the same in each request, such as its number, and record again."
    )
    return Miss(title, reason, advice)


def _text(value: Any) -> str:
    return "(absent)" if value is ABSENT else msgspec.json.encode(value).decode()


def unbound(title: str, directory: str, mode: MatchMode) -> Miss:
    reason = (
        f"the recorded answer names a path under {excerpt(directory, 200)}, and nothing tells which "
        "directory stands for that now. Serving it could change the files there"
    )
    cure = (
        "Leave out --match exact"
        if mode == "exact"
        else "Use `tapdeck run` in the agent's directory"
    )
    return Miss(
        title, reason, f"{cure}, stop ignoring or masking any text that names it, or record again."
    )
