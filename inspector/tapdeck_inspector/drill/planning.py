"""Which faults to try on which calls."""

import re
from collections.abc import Callable, Container, Iterator, Sequence

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.faults import Rule, parse_rule
from tapdeck.faults.selection import RequestView
from tapdeck.pipeline import Exchange
from tapdeck.sources.tape.index import IndexedCall
from tapdeck.text import excerpt
from tapdeck_inspector.drill.steps import CleanStep

MOST_CALLS = 5
"""How many calls to the model, and how many runs of tools, are picked when none are named."""
_WHOLE_RUN = ("rate_limit", "max_connections")
"""Kinds that act on the calls together, and so mean nothing on just one."""
_SPAN = re.compile(r"(\d{1,9})(?:\s*([-–])\s*(\d{0,9}))?")


def _always(step: CleanStep) -> bool:
    return True


def _calls_a_tool(step: CleanStep) -> bool:
    return bool(step.reply.message.tool_calls)


def _runs_elsewhere(step: CleanStep) -> bool:
    """A function's own timeouts are inside it, where a replay never goes, so it cannot be stalled."""
    return not step.is_function


def _has_text(step: CleanStep) -> bool:
    """Return whether `at=text` applies: to text, and to an answer with no parts, like an embedding."""
    return bool(step.reply.message.text) or not _calls_a_tool(step)


DEFAULT_FAULTS: dict[str, Callable[[CleanStep], bool]] = {
    "drop:at=start": _always,
    "drop:at=text": _has_text,
    "drop:at=tool_args": _calls_a_tool,
    "truncate": _always,
    "stall": _always,
    "stream_error": _always,
    "corrupt": _always,
    "empty": _always,
    "error:status=429,retry_after=1s": _always,
    "error:status=500": _always,
    "error:status=401": _always,
    "bad_arguments": _calls_a_tool,
    "tool_error": _always,
    "stall:on=tool": _runs_elsewhere,
    "lost_answer": _always,
}
"""Each default rule, and a test for the steps that it applies to, of those that it is aimed at."""


class PlannedCell(Struct, frozen=True):
    """A cell that is yet to be run."""

    fault: Rule
    call: int | None
    rule: Rule
    """The fault, narrowed to that call."""


class CallSelection(Struct, frozen=True):
    """What `--calls` says."""

    spans: tuple[range, ...]
    last: bool

    @classmethod
    def parse(cls, text: str) -> "CallSelection":
        words = [word.strip() for word in text.lower().split(",") if word.strip()]
        spans = [_span("1-" if word == "all" else word) for word in words if word != "last"]
        if not words or not all(spans):
            raise SettingError(
                f"--calls {text!r} names no calls. They count from 1, as in 2, 1-3, 2-,last or all."
            )
        return cls(tuple(spans), "last" in words)


def _span(word: str) -> range:
    if not (found := _SPAN.fullmatch(word)) or not int(found[1]):
        return range(0)
    return range(int(found[1]), int(found[3] or (10**9 if found[2] else found[1])) + 1)


def check_faults(faults: Sequence[Rule]) -> None:
    for rule in faults:
        if rule.kind == "tool_result":
            raise SettingError(
                "tool_result changes what the model is told, and a tape cannot say how the model "
                "would answer that. Try it live: tapdeck run --fault RULE -- COMMAND"
            )
        if rule.kind == "hold":
            raise SettingError(
                "hold waits for a person, and a drill runs unattended. "
                "Try it with: tapdeck run --fault hold -- COMMAND"
            )


def pick(
    steps: Sequence[CleanStep], choice: CallSelection | None, changing: Container[int] = ()
) -> list[CleanStep]:
    """Return the steps that `--calls` names, or else a few that differ as much as possible.

    `changing` has the ids of the calls that ran a tool which changes things.
    """
    if choice is not None:
        named = [
            step
            for step in steps
            if any(step.number in span for span in choice.spans)
            or (choice.last and step is steps[-1])
        ]
        if not named:
            last = steps[-1].number
            raise SettingError(
                f"--calls names no call that got an answer. The last is call {last}."
            )
        return named
    to_model, to_tools = [s for s in steps if not s.tool], [s for s in steps if s.tool]
    return sorted([*_pick_model_calls(to_model), *_pick_runs(to_tools, changing)], key=_number)


def _pick_runs(steps: Sequence[CleanStep], changing: Container[int]) -> list[CleanStep]:
    """Return the first run of each tool. Those that change things have the most to lose."""
    firsts: dict[object, CleanStep] = {}
    for step in sorted(steps, key=lambda step: step.entry.call not in changing):
        firsts.setdefault((step.tool and step.tool.server, step.label), step)
    return list(firsts.values())[:MOST_CALLS]


def _pick_model_calls(steps: Sequence[CleanStep]) -> list[CleanStep]:
    if not steps:
        return []
    posts = [step for step in steps if _asks_or_gets_an_answer(step)] or list(steps)
    firsts = {_call_shape(step): step for step in reversed(posts)}
    spread = (posts[len(posts) * n // MOST_CALLS] for n in (2, 1, 3, 4))
    wanted = dict.fromkeys([posts[0], posts[-1], *sorted(firsts.values(), key=_number), *spread])
    return list(wanted)[:MOST_CALLS]


def _asks_or_gets_an_answer(step: CleanStep) -> bool:
    return step.entry.fetches is not None or not step.entry.title.startswith("GET ")


def _call_shape(step: CleanStep) -> object:
    """Return what makes two calls likely to be handled by different code in the agent."""
    route = "fetch" if step.entry.fetches else step.entry.title  # a fetch's path has an id in it
    return route, step.model, step.stream, _calls_a_tool(step), step.instructions[:200]


def _number(step: CleanStep) -> int:
    return step.number


def default_faults(*, tools: bool) -> list[Rule]:
    rules = map(parse_rule, DEFAULT_FAULTS)
    return [rule for rule in rules if tools or rule.selector.on != "tool"]


def _is_aimed_at(rule: Rule, entry: IndexedCall) -> bool:
    return (rule.selector.on == "tool") == (entry.read.callee.tool is not None)


def plan(
    faults: Sequence[Rule], steps: Sequence[CleanStep], entries: Sequence[IndexedCall]
) -> list[PlannedCell]:
    """Return the cells to run. With no faults named, each default one goes where it applies."""
    if faults:
        cells = [one for rule in dict.fromkeys(faults) for one in _cells_for(rule, steps, entries)]
        if not cells:
            side = faults[0].selector.on
            numbers = (
                str(entry.number)
                for entry in entries
                if _is_aimed_at(faults[0], entry) and not entry.read.callee.is_housekeeping
            )
            raise SettingError(
                f"{faults[0]} is for a {side}, and --calls names no call to one. Choose from: "
                f"{excerpt(', '.join(numbers), 80)}"
            )
        return cells
    return [
        planned
        for rule, applies in zip(default_faults(tools=True), DEFAULT_FAULTS.values(), strict=True)
        if (places := [s for s in steps if _is_aimed_at(rule, s.entry) and applies(s)])
        for planned in _cells_for(rule, places, entries)
    ]


def _cells_for(
    fault: Rule, steps: Sequence[CleanStep], entries: Sequence[IndexedCall]
) -> list[PlannedCell]:
    if fault.selector.call is not None or fault.kind in _WHOLE_RUN:
        return [PlannedCell(fault, None, fault)]
    if not any(_is_aimed_at(fault, step.entry) for step in steps) and any(
        _is_aimed_at(fault, entry) and not entry.read.callee.is_housekeeping for entry in entries
    ):
        return []  # --calls has left out all that it is for
    places = dict(zip(_matching(fault, entries), range(1, len(entries) + 1), strict=False))
    times = fault.selector.times or 1
    planned_cells = [
        # `call` counts retries, so `times=3` is this call and the next two attempts at it.
        PlannedCell(fault, step.number, fault.replace(call=f"{place}-{place + times - 1}"))
        for step in steps
        if (place := places.get(step.entry))
    ]
    return planned_cells or [PlannedCell(fault, None, fault)]


def _matching(fault: Rule, entries: Sequence[IndexedCall]) -> Iterator[IndexedCall]:
    """Yield the calls that a rule's other keys match, as its `call` key counts only those."""
    selector = fault.selector
    keys = selector.on, selector.model, selector.path, selector.contains
    for entry in entries:
        if keys == ("model", None, None, None):
            if entry.read.callee.tool is None:
                yield entry
        elif selector.matches(RequestView(Exchange("", entry.request(), b""))):
            yield entry
