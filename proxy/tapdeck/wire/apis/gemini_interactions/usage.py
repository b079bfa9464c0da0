"""What an interaction is billed for."""

from collections import Counter
from typing import Any

from tapdeck.wire.apis.billing import as_tier
from tapdeck.wire.lenient import Object, as_count, as_objects, as_text
from tapdeck.wire.model import Usage


def read_usage(usage: Object, tier: Any) -> Usage:
    """Google counts thoughts beside the output, and what its own tools add beside the input."""
    sent, cached, made = (
        _tally(usage.get(f"{side}_tokens_by_modality"), "modality", "tokens")
        for side in ("input", "cached", "output")
    )
    return Usage(
        input_tokens=_sum(usage, "total_input_tokens", "total_tool_use_tokens"),
        output_tokens=_sum(usage, "total_output_tokens", "total_thought_tokens"),
        cached_tokens=as_count(usage.get("total_cached_tokens")),
        reasoning_tokens=as_count(usage.get("total_thought_tokens")),
        input_audio_tokens=sent["audio"],
        cached_audio_tokens=cached["audio"],
        output_audio_tokens=made["audio"],
        input_image_tokens=sent["image"],
        cached_image_tokens=cached["image"],
        output_image_tokens=made["image"],
        input_video_tokens=sent["video"],
        output_video_tokens=made["video"],
        web_searches=_tally(usage.get("grounding_tool_count"), "type", "count")["google_search"],
        service_tier=as_tier(tier),
    )


def _tally(entries: Any, name: str, count: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for entry in as_objects(entries):
        counts[as_text(entry.get(name))] += as_count(entry.get(count)) or 0
    return counts


def _sum(usage: Object, *names: str) -> int | None:
    counts = [count for name in names if (count := as_count(usage.get(name))) is not None]
    return sum(counts) if counts else None
