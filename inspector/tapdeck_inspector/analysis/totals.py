"""Sums of requests, tokens and cost that keep what is unknown apart from zero."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct

from tapdeck.records import Call
from tapdeck.sources import describe
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.summaries import is_for_a_tool

_N = TypeVar("_N", int, float)


class Totals(Struct, frozen=True):
    """Each sum is over the calls that gave the figure, and is None if none did."""

    requests: int = 0
    """The calls that are not for a tool."""
    failures: int = 0
    """The calls of any kind that failed."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    unmetered: int = 0
    """Model calls that were answered but reported no usage, so the tokens are a lower bound."""
    unpriced: int = 0
    """Model calls that were answered at an unknown cost, so the cost is a lower bound."""
    tool_runs: int = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.requests + other.requests,
            self.failures + other.failures,
            _sum((self.input_tokens, other.input_tokens)),
            _sum((self.output_tokens, other.output_tokens)),
            _sum((self.cached_tokens, other.cached_tokens)),
            _sum((self.reasoning_tokens, other.reasoning_tokens)),
            _sum((self.cost_usd, other.cost_usd)),
            self.unmetered + other.unmetered,
            self.unpriced + other.unpriced,
            self.tool_runs + other.tool_runs,
        )


def total(calls: Iterable[Call]) -> Totals:
    """Sum the calls. A replayed call costs nothing, and a refetched response adds no tokens."""
    every = list(calls)
    requests = [call for call in every if not is_for_a_tool(call)]
    used = [call for call in requests if not call.refetch]
    answered = [call for call in used if _answered(call)]
    return Totals(
        len(requests),
        sum(call.outcome.failed for call in every),
        _sum(call.input_tokens for call in used),
        _sum(call.output_tokens for call in used),
        _sum(call.cached_tokens for call in used),
        _sum(call.reasoning_tokens for call in used),
        _sum(0.0 if describe(call.source).replayed else call.cost_usd for call in used),
        sum(call.input_tokens is None and call.output_tokens is None for call in answered),
        sum(call.cost_usd is None and not describe(call.source).replayed for call in answered),
        sum(call.kind == "tool" for call in every),
    )


def _answered(call: Call) -> bool:
    metered = call.kind in ("model", "embedding")
    return metered and call.status == 200 and call.outcome is not Outcome.IN_FLIGHT


def _sum(values: Iterable[_N | None]) -> _N | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
