"""The token count of a call for embeddings, wherever its provider puts it."""

from tapdeck.wire.apis.billing import as_dollars
from tapdeck.wire.lenient import Object, as_count, as_object
from tapdeck.wire.model import Usage


def read_usage(response: Object) -> Usage:
    usage = as_object(response.get("usage"))
    reports = (
        usage.get("prompt_tokens"),
        usage.get("total_tokens"),
        as_object(response.get("usageMetadata")).get("promptTokenCount"),
        response.get("prompt_eval_count"),
    )
    counts = [count for count in map(as_count, reports) if count is not None]
    if not counts:
        return Usage()
    return Usage(counts[0], 0, stated_cost_usd=as_dollars(usage.get("cost")))
