"""What a response is billed for: its tokens, and the calls of the provider's own tools."""

from collections import Counter

from msgspec.structs import replace

from tapdeck.wire.apis.openai_chat import usage as chat
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text
from tapdeck.wire.model import Usage


def read_usage(response: Object) -> Usage:
    usage = chat.read_usage(as_object(response.get("usage")), response.get("service_tier"))
    billed = Counter(
        as_text(item.get("type")) for item in as_objects(response.get("output")) if _has_fee(item)
    )
    return replace(
        usage,
        web_searches=billed["web_search_call"],
        file_searches=billed["file_search_call"],
        generated_images=billed["image_generation_call"],
    )


def _has_fee(item: Object) -> bool:
    """Opening a page and finding words in it are also `web_search_call`s, but have no fee."""
    action = as_object(item.get("action")).get("type", "search")
    return item.get("status") != "failed" and action == "search"
