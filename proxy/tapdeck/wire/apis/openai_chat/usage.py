"""Token counts as OpenAI's APIs report them, and as the hosts that imitate those APIs do."""

from typing import Any

from tapdeck.wire.apis.billing import as_dollars, as_tier
from tapdeck.wire.lenient import Object, as_count, as_object
from tapdeck.wire.model import Usage

_TICKS_PER_DOLLAR = 10**10


def read_usage(usage: Object, service_tier: Any = None) -> Usage:
    """Read a `usage` object. `service_tier` is the field of that name beside it."""
    get = usage.get
    sent = as_object(get("prompt_tokens_details") or get("input_tokens_details"))
    made = as_object(get("completion_tokens_details") or get("output_tokens_details"))
    inputs = as_count(get("prompt_tokens", get("input_tokens")))
    outputs = as_count(get("completion_tokens", get("output_tokens")))
    cached = as_count(
        sent.get("cached_tokens", get("prompt_cache_hit_tokens", get("cached_tokens")))
    )
    written = as_count(sent.get("cache_write_tokens", get("cache_creation_input_tokens")))
    reasoning = as_count(made.get("reasoning_tokens", get("reasoning_tokens")))
    if outputs is not None:
        unlisted = (as_count(get("total_tokens")) or 0) - (inputs or 0) - outputs
        if reasoning == unlisted:
            outputs += unlisted  # xAI counts reasoning beside the completion
        elif unlisted > 0 and inputs and reasoning is None and unlisted != _cache(cached, written):
            # Gemini's endpoint for OpenAI's clients shows thinking only in the total.
            outputs, reasoning = outputs + unlisted, unlisted
        reasoning = reasoning and min(reasoning, outputs)
    if cached and inputs is not None and cached > inputs:
        inputs += cached  # this host counts the cache beside the prompt
    return Usage(
        inputs,
        outputs,
        cached,
        written,
        reasoning,
        input_audio_tokens=as_count(sent.get("audio_tokens")) or 0,
        output_audio_tokens=as_count(made.get("audio_tokens")) or 0,
        input_image_tokens=as_count(sent.get("image_tokens")) or 0,
        output_image_tokens=as_count(made.get("image_tokens")) or 0,
        service_tier=as_tier(service_tier or get("service_tier")),
        stated_cost_usd=_stated_cost(usage),
    )


def _cache(cached: int | None, written: int | None) -> int:
    return (cached or 0) + (written or 0)


def _stated_cost(usage: Object) -> float | None:
    if ticks := as_count(usage.get("cost_in_usd_ticks")):  # xAI
        return ticks / _TICKS_PER_DOLLAR
    stated = usage.get("cost")
    if type(stated) is dict:  # Perplexity
        return as_dollars(stated.get("total_cost")) or None
    cost = as_dollars(stated)
    if cost is None or usage.get("is_byok") is not True:
        return cost
    # With the user's own key, a gateway states only its fee, and the provider bills the rest.
    upstream = as_dollars(as_object(usage.get("cost_details")).get("upstream_inference_cost"))
    return cost + upstream if upstream else as_dollars(usage.get("market_cost"))
