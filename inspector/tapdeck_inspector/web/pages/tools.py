"""A tape's tools with their figures, and each call of one with its arguments and its result."""

from functools import partial
from typing import Any

from tapdeck.records import Tape
from tapdeck_inspector.analysis.run import Run, ToolUse
from tapdeck_inspector.analysis.stats import Group, tool_stats
from tapdeck_inspector.web.context import ViewContext
from tapdeck_inspector.web.destinations import message_link

_USES_PER_PAGE = 50


def values(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = ctx.analyses.of(ctx.store, tape, ctx.number("conversation"))

    def analyse() -> tuple[list[Group], list[tuple[int, ToolUse]]]:
        uses = [each for turn in Run(analysis.turns).turns for each in enumerate(turn.tools)]
        return tool_stats(analysis.turns, prices=ctx.analyses.prices), uses

    groups, uses = analysis.once("tools", analyse)
    tied = {run.call.id for _, use in uses for run in use.runs}
    untied = [
        call for call in analysis.calls.values() if call.kind == "tool" and call.id not in tied
    ]
    if name := ctx.query.get("tool"):
        uses = [(index, use) for index, use in uses if use.request.name.strip() == name]
        untied = [call for call in untied if call.tool == name]
    if "failed" in ctx.query:
        uses = [(index, use) for index, use in uses if use.failed]
        untied = [call for call in untied if call.outcome.failed]
    return {
        "analysis": analysis,
        "groups": groups,
        "picked": len(uses),
        "page": ctx.page(uses, _USES_PER_PAGE),
        "untied": untied,
        "in_transcript": partial(message_link, ctx, analysis),
    }
