"""What a call's input cost, split by how the provider's cache treated it."""

from typing import NamedTuple

from tapdeck.prices import Prices
from tapdeck.records import Turn


class Band(NamedTuple):
    tokens: int
    rate: float
    """Dollars for one token."""


class Bill(NamedTuple):
    """The bands are in the order in which they lie in the prompt."""

    cached: Band
    written: Band
    uncached: Band
    complete: bool
    """False if a rate is missing, so that the cost is a lower bound."""

    @property
    def cost(self) -> float:
        return sum(band.tokens * band.rate for band in (self.cached, self.written, self.uncached))


def input_bill(turn: Turn, prices: Prices) -> Bill | None:
    """Return None if the call reported no usage, or if its model has no known rates."""
    call, total = turn.call, turn.call.input_tokens
    if not total or (rates := prices.input_rates(turn)) is None:
        return None
    cached = min(call.cached_tokens or 0, total)
    written = min(turn.reply.usage.cache_write_tokens or 0, total - cached)
    return Bill(
        Band(cached, rates.cached),
        Band(written, rates.cache_write),
        Band(total - cached - written, rates.uncached),
        rates.complete,
    )
