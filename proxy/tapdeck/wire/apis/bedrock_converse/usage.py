"""What a call is billed for, as Converse reports it."""

from tapdeck.wire.apis.billing import as_tier
from tapdeck.wire.lenient import Object, as_count, as_object, as_objects
from tapdeck.wire.model import Usage


def read_usage(report: Object) -> Usage:
    """Read a whole body, or a stream's `metadata` event. `inputTokens` leaves out the cache."""
    get = as_object(report.get("usage")).get
    fresh = as_count(get("inputTokens"))
    cached = as_count(get("cacheReadInputTokens", get("cacheReadInputTokenCount")))
    written = as_count(get("cacheWriteInputTokens", get("cacheWriteInputTokenCount")))
    for_an_hour = (one for one in as_objects(get("cacheDetails")) if one.get("ttl") == "1h")
    return Usage(
        None if fresh is None else fresh + (cached or 0) + (written or 0),
        as_count(get("outputTokens")),
        cached,
        written,
        cache_write_1h_tokens=sum(as_count(one.get("inputTokens")) or 0 for one in for_an_hour),
        service_tier=as_tier(as_object(report.get("serviceTier")).get("type")),
        speed=as_tier(as_object(report.get("performanceConfig")).get("latency")),
    )
