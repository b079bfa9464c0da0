"""What a call cost.

The first of these that applies decides:

1. the user's own `input` and `output` rates for the model;
2. the cost that the response states;
3. nothing, if the model is local;
4. genai-prices' table, with any single rates that the user has added to it.
"""

from collections.abc import Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from tapdeck.prices import names, table
from tapdeck.prices.own import read_price_file
from tapdeck.prices.rates import FREE, MILLION, TIER, Cost, Rates
from tapdeck.prices.table import context_window, preload
from tapdeck.records import Turn
from tapdeck.wire.apis import as_dollars
from tapdeck.wire.http import Headers, header
from tapdeck.wire.model import Reply, Usage

__all__ = [
    "OTHER_MODEL",
    "USAGE",
    "Cost",
    "InputRates",
    "Prices",
    "Rates",
    "context_window",
    "preload",
]

OTHER_MODEL = "model."
"""How the name of a missing rate starts if it is a whole model's that worked for the call."""
USAGE = "unreported_usage"
"""What a cost lacks if the call's usage is not known in full. No rate can make up for that."""
_COST_HEADER = "x-litellm-response-cost"


class InputRates(Struct, frozen=True):
    """What one input token of a call cost, in dollars."""

    uncached: float
    cached: float
    cache_write: float
    complete: bool = True
    """False if a rate is missing, so that these may be too low."""


class Prices:
    def __init__(self, own: Mapping[str, Rates] | None = None) -> None:
        self._own = dict(own or {})

    @classmethod
    def load(cls, path: Path) -> "Prices":
        return cls(read_price_file(path))

    def cost(
        self, model: str | None, url: str, usage: Usage, at: float, answered_by: str | None = None
    ) -> float | None:
        """Return only the dollars of `price`. For the rates of a stored call, see `input_rates`."""
        return self.price(model, url, usage, at, answered_by).usd

    def price(
        self,
        model: str | None,
        url: str,
        usage: Usage,
        at: float,
        answered_by: str | None = None,
        headers: Headers = (),
    ) -> Cost:
        """Return what a call cost. `answered_by` and `headers` are those of its response."""
        models, url = _models(model, answered_by), url.partition("?")[0]
        own = self._own_rates(models)
        if not (own and own.whole and usage.input_tokens is not None):
            # LiteLLM says 0 where it does not know, as at the start of a stream.
            stated = as_dollars(header(headers, _COST_HEADER)) or usage.stated_cost_usd
            if stated is not None:
                return Cost(stated)
        rates = self._rates(models, url, at, usage)
        if rates is FREE:
            return Cost(0.0)
        if rates is None or usage.input_tokens is None:
            return Cost()
        cost = rates.cost(usage.billed or usage)
        for side in usage.side:
            other = side.model and (side.model.lower(),)
            if side_rates := self._rates(other or models, url, at, side.usage):
                more = side_rates.cost(side.usage)
            else:
                more = Cost(None, (f"{OTHER_MODEL}{side.model}",))
            usd = None if cost.usd is None else round(cost.usd + (more.usd or 0), 10)
            cost = Cost(usd, tuple(dict.fromkeys(cost.unpriced + more.unpriced)))
        return cost

    def of_reply(
        self, model: str | None, url: str, reply: Reply, at: float, headers: Headers = ()
    ) -> Cost:
        """Return the `price` of a call that has ended.

        A stream that broke off has only its early counts, such as the one output token of
        Anthropic's first event, though the provider charges for all that it generated.
        """
        cost = self.price(model, url, reply.usage, at, reply.model, headers)
        broke_off = reply.streamed and not (reply.finished or reply.finish_reason)
        if cost.usd and broke_off and reply.usage.stated_cost_usd is None:
            return Cost(cost.usd, (*cost.unpriced, USAGE))
        return cost

    def input_rates(self, turn: Turn) -> InputRates | None:
        """Return what each kind of input token cost in a stored call, or None if that is unknown.

        The rates are scaled to agree with the call's `recorded_cost_usd`, which a gateway may have
        stated. So a replayed call has the rates of its recording, and the mock model's are 0.
        """
        call, usage = turn.call, turn.reply.usage
        if call.recorded_cost_usd == 0:
            return InputRates(0, 0, 0)
        at = datetime.fromisoformat(call.started_at).timestamp()
        models = _models(call.model, turn.reply.model)
        rates = self._rates(models, turn.url.partition("?")[0], at, usage)
        if rates is None or (multiple := rates.multiple(usage)) is None:
            return None
        listed = rates.cost(usage.billed or usage)
        if call.recorded_cost_usd and listed.usd and not (usage.side or call.unpriced_parts):
            multiple *= call.recorded_cost_usd / listed.usd
        if usage.billed and usage.input_tokens:
            multiple *= (usage.billed.input_tokens or 0) / usage.input_tokens
        kinds = "input", "cached", "cache_write"
        uncached, cached, written = (rates.mean(kind, usage) * multiple / MILLION for kind in kinds)
        lacking = any(part.startswith((*kinds, TIER)) for part in listed.unpriced)
        return InputRates(uncached, cached, written, not lacking)

    @property
    def any_own(self) -> bool:
        return bool(self._own)

    def has_own(self, model: str | None, answered_by: str | None = None) -> bool:
        """Return whether the user has given any rate for the model."""
        return self._own_rates(_models(model, answered_by)) is not None

    def _rates(self, models: tuple[str, ...], url: str, at: float, usage: Usage) -> Rates | None:
        own = self._own_rates(models)
        if own and own.whole:
            return own
        if names.is_local(models, url):
            return FREE
        for model in models:
            if listed := table.rates_for(model, url, at, usage):
                return own.over(listed) if own else listed
        return None

    def _own_rates(self, models: tuple[str, ...]) -> Rates | None:
        if not self._own:
            return None
        for name in (*models, *(model.rpartition("/")[2] for model in models)):
            globs = (rates for glob, rates in self._own.items() if fnmatchcase(name, glob))
            if rates := self._own.get(name) or next(globs, None):
                return rates
        return None


@lru_cache(maxsize=256)
def _models(asked_for: str | None, answered_by: str | None) -> tuple[str, ...]:
    """Return the names to look a model up by, the best one first.

    A request may name an alias or a deployment, so the response's name is better. But only a
    request to Bedrock says whether the global or a regional price applies.
    """
    models = tuple(name.lower() for name in (answered_by, asked_for) if name)
    return models[::-1] if asked_for and names.bedrock_id(models[-1]) else models
