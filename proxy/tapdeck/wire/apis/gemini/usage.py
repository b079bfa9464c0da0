"""What an answer is billed for, as Gemini reports it."""

from collections import Counter
from typing import Any

from tapdeck.wire.apis.billing import as_tier
from tapdeck.wire.lenient import Object, as_count, as_object, as_objects, as_text
from tapdeck.wire.model import Usage

# Google's gRPC-style clients ask for enums as numbers.
_MODALITIES = {2: "IMAGE", 3: "VIDEO", 4: "AUDIO"}


def read_usage(response: Object, before: Usage) -> Usage:
    """Return the usage after one more chunk. Google leaves out a count that is zero."""
    usage = as_object(response.get("usageMetadata"))
    prompt = as_count(usage.get("promptTokenCount"))
    answer = as_count(usage.get("candidatesTokenCount"))
    if prompt is None and answer is None:
        return before
    thoughts = as_count(usage.get("thoughtsTokenCount"))
    sent = _by_modality(usage.get("promptTokensDetails"))
    cached = _by_modality(usage.get("cacheTokensDetails"))
    made = _by_modality(usage.get("candidatesTokensDetails"))
    traffic = as_text(usage.get("trafficType")).removeprefix("ON_DEMAND_")  # Vertex AI
    return Usage(
        (prompt or 0) + (as_count(usage.get("toolUsePromptTokenCount")) or 0),
        (answer or 0) + (thoughts or 0),
        as_count(usage.get("cachedContentTokenCount")),
        reasoning_tokens=thoughts,
        input_audio_tokens=sent["AUDIO"],
        cached_audio_tokens=cached["AUDIO"],
        output_audio_tokens=made["AUDIO"],
        input_image_tokens=sent["IMAGE"],
        cached_image_tokens=cached["IMAGE"],
        output_image_tokens=made["IMAGE"],
        input_video_tokens=sent["VIDEO"],
        output_video_tokens=made["VIDEO"],
        web_searches=max(before.web_searches, _searches(response)),
        service_tier=as_tier(usage.get("serviceTier") or traffic.removeprefix("TRAFFIC_TYPE_")),
    )


def _by_modality(details: Any) -> Counter[str]:
    counts: Counter[str] = Counter()
    for detail in as_objects(details):
        modality = detail.get("modality")
        name = _MODALITIES.get(modality, "") if type(modality) is int else as_text(modality)
        counts[name] = as_count(detail.get("tokenCount")) or 0
    return counts


def _searches(response: Object) -> int:
    queries = (
        as_object(candidate.get("groundingMetadata")).get("webSearchQueries")
        for candidate in as_objects(response.get("candidates"))
    )
    count = sum(len(each) for each in queries if type(each) is list)
    # Before Gemini 3, the fee is for a prompt, however many searches it led to.
    once = as_text(response.get("modelVersion")).startswith(("gemini-1", "gemini-2"))
    return min(count, 1) if once else count
