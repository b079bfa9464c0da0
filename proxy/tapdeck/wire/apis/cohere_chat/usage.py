"""Token counts as Cohere reports them."""

from tapdeck.wire.lenient import Object, as_count, as_object
from tapdeck.wire.model import Usage


def read_usage(usage: Object) -> Usage:
    """`tokens` is what the model read and wrote. `billed_units` leaves out Cohere's own prompt."""
    units = as_object(usage.get("billed_units"))
    tokens = as_object(usage.get("tokens")) or units
    counts = as_count(units.get("input_tokens")), as_count(units.get("output_tokens"))
    read = as_count(tokens.get("input_tokens")), as_count(tokens.get("output_tokens"))
    return Usage(
        *read,
        cached_tokens=as_count(usage.get("cached_tokens")),
        reasoning_tokens=as_count(tokens.get("reasoning_tokens")),
        billed=Usage(*counts) if counts[0] is not None and counts != read else None,
    )
