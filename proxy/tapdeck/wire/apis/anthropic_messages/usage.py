"""What a message is billed for, as Anthropic's Messages API reports it."""

from msgspec.structs import replace

from tapdeck.wire.apis.billing import as_dollars, as_tier
from tapdeck.wire.lenient import Object, as_count, as_object, as_objects, as_text
from tapdeck.wire.model import SideUsage, Usage

# The tokens of these iterations are billed, and are not in the counts of the message.
_SIDE_ITERATIONS = ("compaction", "advisor_message")
_ANY_REGION = ("global", "not_available")


def read_usage(usage: Object) -> Usage:
    get = usage.get
    tier, speed = as_tier(get("service_tier")), as_tier(get("speed"))
    region, side = as_tier(get("inference_geo")), []
    for iteration in as_objects(get("iterations")):
        if iteration.get("type") in _SIDE_ITERATIONS:
            model, tokens = as_text(iteration.get("model")) or None, _read_tokens(iteration)
            side.append(SideUsage(model, tokens if model else replace(tokens, speed=speed)))
    return replace(
        _read_tokens(usage),
        web_searches=as_count(as_object(get("server_tool_use")).get("web_search_requests")) or 0,
        service_tier=tier,
        speed=speed,
        stated_cost_usd=None if get("is_byok") else as_dollars(get("cost")),
        side=tuple(side),
        region=None if region in _ANY_REGION else region,
    )


def _read_tokens(usage: Object) -> Usage:
    get = usage.get
    fresh = as_count(get("input_tokens"))
    cached = as_count(get("cache_read_input_tokens"))
    written = as_count(get("cache_creation_input_tokens"))
    for_an_hour = as_count(as_object(get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return Usage(
        None if fresh is None else fresh + (cached or 0) + (written or 0),
        as_count(get("output_tokens")),
        cached,
        written,
        as_count(as_object(get("output_tokens_details")).get("thinking_tokens")),
        cache_write_1h_tokens=for_an_hour or 0,
    )
