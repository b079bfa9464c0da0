"""Token counts as OpenAI's APIs report them, and as the hosts that imitate those APIs do."""

from tapdeck.wire.lenient import Object, as_count, as_object
from tapdeck.wire.model import Usage


def read_usage(usage: Object) -> Usage:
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
    if reasoning and outputs is not None:
        if get("total_tokens") == (inputs or 0) + outputs + reasoning:
            outputs += reasoning  # xAI counts reasoning beside the completion
        reasoning = min(reasoning, outputs)
    if cached and inputs is not None and cached > inputs:
        inputs += cached  # this host counts the cache beside the prompt
    return Usage(inputs, outputs, cached, written, reasoning)
