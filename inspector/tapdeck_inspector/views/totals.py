"""Totals in words. A `+` marks a sum that leaves out calls whose figure is unknown."""

from tapdeck.text import plural
from tapdeck_inspector.analysis.totals import Totals
from tapdeck_inspector.terminal import UNKNOWN, dollars, tokens


def cost(totals: Totals) -> str:
    if totals.unpriced and not totals.cost_usd:
        return UNKNOWN
    return dollars(totals.cost_usd) + ("+" if totals.unpriced else "")


def usage(totals: Totals) -> str:
    if totals.input_tokens is None and totals.output_tokens is None:
        return UNKNOWN
    floor = "+" if totals.unmetered else ""
    return f"{tokens(totals.input_tokens)}→{tokens(totals.output_tokens)}{floor}"


def in_words(totals: Totals) -> str:
    parts = [plural(totals.requests, "request")]
    if totals.tool_runs:
        parts.append(plural(totals.tool_runs, "tool run"))
    if totals.failures:
        parts.append(f"{totals.failures:,} failed")
    if totals.tool_runs and not totals.requests:
        return ", ".join(parts[1:])
    parts.append("tokens unknown" if usage(totals) == UNKNOWN else f"{usage(totals)} tokens")
    if totals.cached_tokens:
        parts.append(f"{tokens(totals.cached_tokens)} cached")
    if totals.reasoning_tokens:
        parts.append(f"{tokens(totals.reasoning_tokens)} reasoning")
    parts.append("cost unknown" if cost(totals) == UNKNOWN else cost(totals))
    return ", ".join(parts)
