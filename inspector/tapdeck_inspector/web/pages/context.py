"""What fills the context window, call by call, with the waste beside it."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import Any

from msgspec import Struct

from tapdeck.records import Call, Tape
from tapdeck_inspector.analysis.context import CallWindow, ContextReport, Part, RunContext
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.views import context as wording
from tapdeck_inspector.web.axes import Axis, amount, axis
from tapdeck_inspector.web.context import ViewContext
from tapdeck_inspector.web.destinations import message_link

_COLOURS = 7
"""How many groups of parts are told apart. The others are drawn as one."""
_MOST_BARS, _FEWEST_SLOTS = 48, 8
_SETUP = ("instructions", "tool_schema")
_PARTS_LISTED = 20
_WASTE_PER_PAGE = 20


class PartGroup(Struct, frozen=True):
    """Parts of one kind, such as the results of one tool."""

    label: str
    names: set[str]
    """Its parts' `group_of`. The group that takes the rest has several."""
    carried: int
    cost: str


class Stack(Struct, frozen=True):
    """One call's window, as the tokens of each group."""

    call: int
    estimated: bool
    tokens: list[int]


class Picture(Struct, frozen=True):
    groups: list[PartGroup]
    colours: list[int]
    """For each of the report's parts, the index of its group."""
    layers: list[int]
    """The groups from the bottom up. Those that every call has come first, so they stay level."""
    stacks: list[Stack]
    each: int
    """How many calls a stack stands for. It is that of the largest."""
    axis: Axis
    width: float


def values(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = ctx.analyses.of(ctx.store, tape, ctx.number("conversation"))

    def analyse() -> tuple[RunContext, ContextReport, Picture]:
        run, store = Run(analysis.turns), ctx.store
        context = RunContext(run, ctx.analyses.prices, lambda id: store.recording(id).request)
        report = context.report()
        return context, report, _picture(context, report)

    context, report, picture = analysis.once("context", analyse)
    window = context.window(ctx.number("at")) if "at" in ctx.query else report.window
    return {
        "analysis": analysis,
        "report": report,
        "picture": picture,
        "at": window,
        "chosen": window and _stack(window, picture.colours, len(picture.groups)),
        "largest": [each for each in enumerate(report.parts) if each[1].calls][:_PARTS_LISTED],
        "page": ctx.page(report.waste, _WASTE_PER_PAGE),
        "wording": wording,
        "in_transcript": partial(message_link, ctx, analysis),
    }


def _picture(context: RunContext, report: ContextReport) -> Picture:
    groups = _groups(report)
    index = {name: number for number, group in enumerate(groups) for name in group.names}
    colours = [index[wording.group_of(part)] for part in report.parts]
    calls = context.calls
    each = max(1, ceil(len(calls) / _MOST_BARS))
    picked = (_largest(calls[start : start + each]) for start in range(0, len(calls), each))
    windows = filter(None, (context.window(call.id) for call in picked))
    stacks = [_stack(window, colours, len(groups)) for window in windows]
    scale = axis(max((sum(stack.tokens) for stack in stacks), default=0), amount)
    fixed = {
        index for part, index in zip(report.parts, colours, strict=True) if part.kind in _SETUP
    }
    layers = sorted(range(len(groups)), key=lambda index: index not in fixed or index == _COLOURS)
    width = 100 / max(len(stacks), _FEWEST_SLOTS)
    return Picture(groups, colours, layers, stacks, each, scale, width)


def _groups(report: ContextReport) -> list[PartGroup]:
    # A part that only a refused call had was never carried, but it fills that call's window.
    sized = ((part, part.all_tokens or 1) for part in report.parts)
    return [
        _group(report, label, [part for part, _ in members])
        for label, members in wording.grouped(sized, _COLOURS)
    ]


def _group(report: ContextReport, label: str, parts: Sequence[Part]) -> PartGroup:
    carried = sum(part.all_tokens for part in parts)
    cost = wording.cost_of(report, (part.cost_usd for part in parts))
    return PartGroup(label, set(map(wording.group_of, parts)), carried, cost)


def _largest(calls: Sequence[Call]) -> Call:
    return max(reversed(calls), key=lambda call: call.input_tokens or 0)


def _stack(window: CallWindow, colours: Sequence[int], groups: int) -> Stack:
    tokens = Counter[int]()
    for share in window.shares:
        tokens[colours[share.part]] += share.tokens
    return Stack(window.call, window.estimated, [tokens[group] for group in range(groups)])
