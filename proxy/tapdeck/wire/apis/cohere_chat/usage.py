"""Token counts as Cohere reports them."""

from tapdeck.wire.lenient import Object, as_count, as_object
from tapdeck.wire.model import Usage


def read_usage(usage: Object) -> Usage:
    """`tokens` is what the model read and wrote. `billed_units` leaves out Cohere's own prompt."""
    tokens = as_object(usage.get("tokens")) or as_object(usage.get("billed_units"))
    return Usage(
        input_tokens=as_count(tokens.get("input_tokens")),
        output_tokens=as_count(tokens.get("output_tokens")),
        cached_tokens=as_count(usage.get("cached_tokens")),
        reasoning_tokens=as_count(tokens.get("reasoning_tokens")),
    )
