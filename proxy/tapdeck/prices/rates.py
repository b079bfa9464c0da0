"""One model's prices, and what a call's usage costs at them.

A usage is split into parts that do not overlap, and each is charged at its own rate. A part
that has no rate is named in the result, so the sum is known to be too low. For example, 1,000
input tokens of which 600 were written to the cache for an hour are 400 of `input` and 600 of
`cache_write_1h`. Without that rate the 600 are charged as a `cache_write`, which never costs
more, and the cost lacks `cache_write_1h`.
"""

import math

from msgspec import Struct
from msgspec.structs import asdict, replace

from tapdeck.wire.model import Usage

MILLION = 1_000_000
TIER = "tiers."
"""How the name of a missing rate starts if it is a tier's, as in `tiers.flex`."""

FEES = ("web_search", "file_search", "generated_image")
"""The rates that are in dollars for each use, as `request` is."""
_STAND_INS = {
    "cached": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
    "input_audio": "input",
    "cached_audio": "cached",
    "input_image": "input",
    "cached_image": "cached",
    "input_video": "input",
    "output_audio": "output",
    "output_image": "output",
    "output_video": "output",
    "reasoning": "output",
}
"""The rate at which a part is charged if it has none of its own."""
_DEARER = ("cache_write_1h", "input_audio", "output_audio", "output_image", "output_video", *FEES)
"""The parts that cost more than their stand-ins, as a rule."""
_LEAST_MULTIPLES = {"flex": 0.5, "batch": 0.5, "priority": 1, "fast": 1, "ultrafast": 1}
"""The least that providers charge on a tier, as a multiple of the standard rates."""


class Cost(Struct, frozen=True):
    """What a call cost, in dollars. None is unknown."""

    usd: float | None = None
    unpriced: tuple[str, ...] = ()
    """The rates that were needed and are unknown. With any, `usd` is a lower bound."""

    @property
    def complete(self) -> bool:
        return self.usd is not None and not self.unpriced


class Rates(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens, or for each use. None is a rate that is not given."""

    input: float | None = None
    output: float | None = None
    cached: float | None = None
    cache_write: float | None = None
    request: float | None = None
    cache_write_1h: float | None = None
    input_audio: float | None = None
    cached_audio: float | None = None
    output_audio: float | None = None
    input_image: float | None = None
    cached_image: float | None = None
    output_image: float | None = None
    input_video: float | None = None
    output_video: float | None = None
    reasoning: float | None = None
    web_search: float | None = None
    file_search: float | None = None
    generated_image: float | None = None
    tiers: dict[str, float] = {}
    """For a service tier, a speed or a region, the multiple of the rates for tokens that it costs."""

    def __post_init__(self) -> None:
        if not all(0 <= rate < math.inf for rate in (*self.given.values(), *self.tiers.values())):
            raise ValueError("a price must be a number that is not negative")
        if (self.input is None) != (self.output is None):
            raise ValueError("`input` and `output` go together")

    @property
    def given(self) -> dict[str, float]:
        rates = asdict(self).items()
        return {name: rate for name, rate in rates if rate is not None and name != "tiers"}

    @property
    def whole(self) -> bool:
        """They price a model by themselves, and do not only add to other rates."""
        return self.input is not None

    def over(self, others: "Rates") -> "Rates":
        """Return the other rates, with these in place of theirs."""
        return replace(others, **self.given, tiers=self.tiers | others.tiers)

    def of(self, part: str) -> float:
        """Return the rate at which a part is charged: its own, or its stand-in's."""
        rate: float | None = getattr(self, part)
        if rate is not None:
            return rate
        return self.of(_STAND_INS[part]) if part in _STAND_INS else 0

    def mean(self, kind: str, usage: Usage) -> float:
        """Return the mean rate of a kind of tokens, such as `input` with its audio and images."""
        counts = {part: count for part, count in _parts(usage).items() if part.startswith(kind)}
        cost = sum(self.of(part) * count for part, count in counts.items())
        return cost / sum(counts.values()) if counts else self.of(kind)

    def multiple(self, usage: Usage) -> float | None:
        """Return how many times the standard rates the usage's tiers cost, at the least."""
        multiple = 1.0
        for tier in tiers_of(usage):
            least = 1 if tier == usage.region else _LEAST_MULTIPLES.get(tier)
            factor = self.tiers.get(tier, least)
            if factor is None:
                return None
            multiple *= factor
        return multiple

    def cost(self, usage: Usage) -> Cost:
        fees, tokens, unpriced = self.request or 0.0, 0.0, []
        for part, count in _parts(usage).items():
            if part in FEES:
                fees += self.of(part) * count
            else:
                tokens += self.of(part) * count
            if part in _DEARER and getattr(self, part) is None:
                unpriced.append(part)
        if self.input == self.output == 0:  # a free model has no dearer parts
            return Cost(round(fees + tokens / MILLION, 10))
        unpriced += [TIER + tier for tier in tiers_of(usage) if tier not in self.tiers]
        multiple = self.multiple(usage)
        if multiple is None:
            return Cost(None, tuple(unpriced))
        return Cost(round(fees + tokens * multiple / MILLION, 10), tuple(unpriced))


FREE = Rates(0, 0)


def tiers_of(usage: Usage) -> list[str]:
    tiers = usage.service_tier, usage.speed, usage.region
    return [tier for tier in dict.fromkeys(tiers) if tier] if any(tiers) else []


def _parts(usage: Usage) -> dict[str, int]:
    """Return the count of each part that the usage has any of."""
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    counts = _split(
        "input",
        (usage.input_tokens or 0) - cached - written,
        input_audio=usage.input_audio_tokens - usage.cached_audio_tokens,
        input_image=usage.input_image_tokens - usage.cached_image_tokens,
        input_video=usage.input_video_tokens,
    )
    if cached:
        audio, image = usage.cached_audio_tokens, usage.cached_image_tokens
        counts |= _split("cached", cached, cached_audio=audio, cached_image=image)
    if written:
        counts |= _split("cache_write", written, cache_write_1h=usage.cache_write_1h_tokens)
    counts |= _split(
        "output",
        usage.output_tokens or 0,
        output_audio=usage.output_audio_tokens,
        output_image=usage.output_image_tokens,
        output_video=usage.output_video_tokens,
        reasoning=usage.reasoning_tokens or 0,
    )
    uses = usage.web_searches, usage.file_searches, usage.generated_images
    if any(uses):
        counts |= {part: count for part, count in zip(FEES, uses, strict=True) if count}
    return counts


def _split(rest: str, total: int, **parts: int) -> dict[str, int]:
    """Return the parts of a count, and what is left. Some hosts' parts exceed their whole."""
    counts = {}
    for name, count in parts.items():
        if count > 0 and total > 0:
            counts[name] = min(count, total)
            total -= count
    if total > 0:
        counts[rest] = total
    return counts
