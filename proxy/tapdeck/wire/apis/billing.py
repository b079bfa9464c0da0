"""What the dialects' readers of usage share: service tiers, and costs that a response states."""

from typing import Any

from tapdeck.wire.lenient import as_text

_STANDARD_TIERS = frozenset(("", "auto", "default", "standard", "on_demand", "unspecified"))
_LONGEST_TIER = 32
_LARGEST_COST = 1e6


def as_tier(value: Any) -> str | None:
    """Return a service tier or a speed in lower case, or None for the standard one."""
    tier = as_text(value).lower()[:_LONGEST_TIER]
    return None if tier in _STANDARD_TIERS else tier


def as_dollars(value: Any) -> float | None:
    """Return a cost that is given as a number or as text, or None for what cannot be one."""
    if type(value) not in (int, float, str):
        return None
    try:
        dollars = float(value)
    except (ValueError, OverflowError):
        return None
    return dollars if 0 <= dollars <= _LARGEST_COST else None
