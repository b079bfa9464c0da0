"""What a call cost: from the user's own price file, or else genai-prices' bundled table."""

import math
import re
import tomllib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.wire.model import Usage

_MILLION = 1_000_000
_QUARTER_HOUR = 900
"""Some prices follow the time of day, and none changes more often than this."""
_LOCAL_NAME = re.compile(r"[^:]+:(?!\d+$)[^:]+")
"""Ollama's `name:tag`, which the table would take for a provider's model of the same name."""

Tariff = Callable[[int, int, int, int], float]
"""Takes the counts of fresh input, cached input, cache-write and output tokens. Returns dollars."""


class Rates(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. The cache's rates default to the input's."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    request: float = 0
    """Dollars per call."""

    def __post_init__(self) -> None:
        if not all(0 <= (rate or 0) < math.inf for rate in msgspec.structs.astuple(self)):
            raise ValueError("a price must be a number that is not negative")

    def __call__(self, fresh: int, cached: int, written: int, output: int) -> float:
        tokens = (
            fresh * self.input
            + cached * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + output * self.output
        )
        return self.request + tokens / _MILLION


class Prices:
    def __init__(self, own: Mapping[str, Rates] | None = None) -> None:
        self._own = dict(own or {})

    @classmethod
    def load(cls, path: Path) -> "Prices":
        """Read a TOML file with one table of `Rates` for each model name or glob."""
        try:
            tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise SettingError(f"cannot read the price file {path}: {error}") from error
        own = {}
        for model, table in tables.items():
            try:
                if isinstance(table, dict):
                    table = {key.lower(): value for key, value in table.items()}
                own[model.strip().lower()] = msgspec.convert(table, Rates, strict=False)
            except msgspec.ValidationError as error:
                raise SettingError(
                    f"{path}, [{model}]: {error}. Give each model `input` and `output` in dollars "
                    'per million tokens, and quote a name with a dot: ["gpt-4.1"]'
                ) from error
        return cls(own)

    def cost(
        self, model: str | None, url: str, usage: Usage, at: float, answered_by: str | None = None
    ) -> float | None:
        """Return a call's cost in dollars, or None if the price or the usage is unknown.

        `answered_by`, the model that the response names, is looked up first, because `model`, the
        one that the request names, may be an alias or a deployment.
        """
        if usage.input_tokens is None:
            return None
        names = [name for name in (answered_by, model) if name]
        tariff = self._tariff(names, url.partition("?")[0], at)
        if tariff is None:
            return None
        cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
        # Some providers report more cached tokens than input tokens.
        fresh = max(usage.input_tokens - cached - written, 0)
        return round(tariff(fresh, cached, written, usage.output_tokens or 0), 10)

    def _tariff(self, names: list[str], url: str, at: float) -> Tariff | None:
        for name in map(str.lower, names if self._own else ()):
            globs = (rates for glob, rates in self._own.items() if fnmatchcase(name, glob))
            if rates := self._own.get(name) or next(globs, None):
                return rates
        bundled = (_bundled_tariff(name, url, int(at // _QUARTER_HOUR)) for name in names)
        return next(filter(None, bundled), None)


def preload() -> None:
    """Load the price table, which takes half a second, so that the first call does not wait."""
    _bundled_tariff("gpt-4o", "", 0)


def context_window(model: str) -> int | None:
    """Return the most tokens that the model takes, or None if the price table does not say."""
    found = _look_up(model, "")
    return found.model.context_window if found else None


@lru_cache(maxsize=1024)
def _look_up(model: str, url: str) -> Any:
    import genai_prices

    if url.startswith("http://") and _LOCAL_NAME.fullmatch(model):
        return None
    if url.startswith("https://"):
        try:
            return genai_prices.calc_price(genai_prices.Usage(), model, provider_api_url=url)
        except LookupError:
            pass  # a gateway or a private host: go by the model's name alone
    try:
        return genai_prices.calc_price(genai_prices.Usage(), model)
    except LookupError:
        return None


@lru_cache(maxsize=1024)
def _bundled_tariff(model: str, url: str, quarter_hour: int) -> Tariff | None:
    """Return the model's prices in genai-prices' table, at this host and time, or None."""
    import genai_prices

    found = _look_up(model, url)
    if found is None:
        return None
    when = datetime.fromtimestamp(quarter_hour * _QUARTER_HOUR, UTC)

    def exact(fresh: int, cached: int, written: int, output: int) -> float:
        usage = genai_prices.Usage(
            input_tokens=fresh + cached + written,
            cache_read_tokens=cached,
            cache_write_tokens=written,
            output_tokens=output,
        )
        price = found.model.calc_price(usage, found.provider, genai_request_timestamp=when)
        return float(price.total_price)

    if "TieredPrices" in repr(found.model.get_prices(when)):
        return exact
    # The library takes as long to price a call as tapdeck does to relay it. So where the prices
    # have no tiers, ask it once for each rate.
    request = exact(0, 0, 0, 0)
    return Rates(
        input=exact(_MILLION, 0, 0, 0) - request,
        cached=exact(0, _MILLION, 0, 0) - request,
        cache_write=exact(0, 0, _MILLION, 0) - request,
        output=exact(0, 0, 0, _MILLION) - request,
        request=request,
    )
