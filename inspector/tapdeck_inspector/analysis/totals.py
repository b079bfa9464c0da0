"""Sums of requests, tokens and cost that keep what is unknown apart from zero."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct

from tapdeck.records import Call
from tapdeck.sources import describe, is_mock
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.summaries import is_for_a_tool

_N = TypeVar("_N", int, float)


class Totals(Struct, frozen=True):
    """Each sum is over the calls that gave the figure, and is None if none did.

    The mock model makes its counts up, so they are summed only if every request went to it.
    """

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
    """Model calls that were answered at an unknown or incomplete cost, so the cost is a lower bound."""
    tool_runs: int = 0
    cache_write_tokens: int | None = None
    mock_requests: int = 0
    """How many of the `requests` the mock model answered, now or on a replayed tape."""
    mock_replays: int = 0
    """How many of the `mock_requests` came from a tape."""

    @property
    def real_requests(self) -> int:
        return self.requests - self.mock_requests

    def __add__(self, other: "Totals") -> "Totals":
        used = [each for each in (self, other) if each.real_requests] or [self, other]
        return Totals(
            self.requests + other.requests,
            self.failures + other.failures,
            _sum(each.input_tokens for each in used),
            _sum(each.output_tokens for each in used),
            _sum(each.cached_tokens for each in used),
            _sum(each.reasoning_tokens for each in used),
            _sum(each.cost_usd for each in used),
            sum(each.unmetered for each in used),
            sum(each.unpriced for each in used),
            self.tool_runs + other.tool_runs,
            _sum(each.cache_write_tokens for each in used),
            self.mock_requests + other.mock_requests,
            self.mock_replays + other.mock_replays,
        )


def total(calls: Iterable[Call]) -> Totals:
    """Sum the calls. A replayed call costs nothing, and a refetched response adds no tokens."""
    every = list(calls)
    requests = [call for call in every if not is_for_a_tool(call)]
    used = [call for call in real_or_all(requests) if not call.refetch]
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
        sum(map(_lacks_a_price, used)),
        sum(call.kind == "tool" for call in every),
        _sum(call.cache_write_tokens for call in used),
        sum(map(is_mock, requests)),
        sum(call.replays_mock for call in requests),
    )


def real_or_all(calls: list[Call]) -> list[Call]:
    """Return the calls whose figures may be summed: not the mock's, unless there are no others."""
    return [call for call in calls if not is_mock(call)] or calls


def sum_costs(costs: Iterable[float | None]) -> float | None:
    """Return the sum of the known costs without the noise of floats, or None if none is known."""
    known = _sum(costs)
    return None if known is None else round(known, 10)


def _lacks_a_price(call: Call) -> bool:
    unknown = call.cost_usd is None and _answered(call) and not describe(call.source).replayed
    return unknown or bool(call.unpriced_parts)


def _answered(call: Call) -> bool:
    metered = call.kind in ("model", "embedding")
    return metered and call.status == 200 and call.outcome is not Outcome.IN_FLIGHT


def _sum(values: Iterable[_N | None]) -> _N | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
