"""Finds a model's rates in the table that genai-prices bundles.

The library takes as long to price a call as tapdeck does to relay it, and says nothing of a part
that it has no rate for. So its rates are read once into `Rates`, which does the sums. Older
releases, which Python 3.11 gets, have fewer rates and no service tiers.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from tapdeck.prices import names
from tapdeck.prices.rates import Rates
from tapdeck.wire.model import Usage

_QUARTER_HOUR = 900
"""Some prices follow the time of day, and none changes more often than this."""
_PER_MILLION = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "input_audio": "input_audio_mtok",
    "cached_audio": "cache_audio_read_mtok",
    "output_audio": "output_audio_mtok",
    "input_image": "input_image_mtok",
    "cached_image": "cache_image_read_mtok",
    "output_image": "output_image_mtok",
    "input_video": "input_video_mtok",
    "output_video": "output_video_mtok",
    "reasoning": "output_reasoning_mtok",
}
_PER_THOUSAND = {
    "request": "requests_kcount",
    "web_search": "web_searches_kcount",
    "file_search": "storage_searches_kcount",
}
_RESELLERS = ("openrouter",)
"""Providers that charge the makers' own prices."""


def rates_for(model: str, url: str, at: float, usage: Usage) -> Rates | None:
    """Return the model's rates at this host and time, for a prompt of this size on its tier."""
    steps = _steps(model, url, int(at // _QUARTER_HOUR), usage.service_tier, usage.speed)
    return next((rates for above, rates in steps if (usage.input_tokens or 0) > above), None)


def preload() -> None:
    """Load the price table, which takes half a second, so that the first call does not wait."""
    _find("gpt-4o", "")


def context_window(model: str) -> int | None:
    """Return the most tokens that the model takes, or None if the price table does not say."""
    found = _find(model.lower(), "")
    return found.model.context_window if found else None


@lru_cache(maxsize=1024)
def _find(model: str, url: str) -> Any:
    import genai_prices

    for name, where in _guesses(model, url):
        try:
            return genai_prices.calc_price(genai_prices.Usage(), name, **where)
        except LookupError:
            continue
    return None


def _guesses(model: str, url: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield names and providers under which the table may list the model, the best one first."""
    from genai_prices.data_snapshot import get_snapshot

    if names.may_be_local(model, url):
        return
    host = next((p.id for p in get_snapshot().providers if re.match(p.api_pattern, url)), None)
    if host:
        yield model, {"provider_id": host}
    if id := names.bedrock_id(model):
        yield id, {"provider_id": "aws"}
    vendor, _, rest = model.partition("/")
    if not rest:
        yield model, {}
        return
    last = model.rpartition("/")[2]
    if last.endswith(":free"):  # the table would take it for the paid model
        yield model.removeprefix("openrouter/"), {"provider_id": "openrouter"}
        return
    # A host of open models has prices of its own, whoever made the model.
    if host is None or host in _RESELLERS:
        yield rest, {"provider_id": vendor}
        yield model, {}
    if names.is_closed(last):
        yield last, {}


@lru_cache(maxsize=1024)
def _steps(
    model: str, url: str, quarter_hour: int, service_tier: str | None, speed: str | None
) -> list[tuple[int, Rates]]:
    """Return rates, each after the number of input tokens above which it applies, highest first."""
    found = _find(model, url)
    if found is None:
        return []
    when = datetime.fromtimestamp(quarter_hour * _QUARTER_HOUR, UTC)
    context = _listed_tiers(found, when, {"service_tier": service_tier, "speed": speed})
    prices = found.model.get_prices(when, context) if context else found.model.get_prices(when)
    listed = {
        part: price
        for part, key in (_PER_MILLION | _PER_THOUSAND).items()
        if (price := getattr(prices, key, None)) is not None
    }
    if listed and not listed.keys() & {"input", "output", "request"}:
        return []
    listed = {"input": 0, "output": 0} | listed
    if found.provider.id == "google":  # it lists a rate for audio only where that is not text's
        listed.setdefault("input_audio", listed["input"])
    if "tts" in found.model.id:
        listed.setdefault("output_audio", listed["output"])
    starts = {tier.start for price in listed.values() for tier in getattr(price, "tiers", ())}
    tiers = dict.fromkeys(context.values(), 1.0)  # the rates are already those of these tiers
    return [
        (start, Rates(**{part: _rate(part, listed[part], start) for part in listed}, tiers=tiers))
        for start in sorted({-1, *starts}, reverse=True)
    ]


def _listed_tiers(found: Any, when: datetime, wanted: dict[str, str | None]) -> dict[str, str]:
    """Return those of the wanted tiers for which the table has this provider's rates."""
    if not any(model is found.model for model in found.provider.models):
        return {}
    listed = [
        variant.when
        for variant in getattr(found.model, "price_variants", None) or ()
        if variant.constraint is None or variant.constraint.active(when)
    ]
    if wanted["service_tier"] == "batch":
        wanted = {"processing": "batch", "speed": wanted["speed"]}
    return {key: tier for key, tier in wanted.items() if tier and {key: tier} in listed}


def _rate(part: str, price: Any, above: int) -> float:
    if hasattr(price, "tiers"):
        price = [price.base, *(tier.price for tier in price.tiers if tier.start <= above)][-1]
    return float(price) / (1000 if part in _PER_THOUSAND else 1)
