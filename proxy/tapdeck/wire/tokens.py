"""Estimates how many tokens a text has, without a tokenizer.

The mock model and `rate_limit` do not estimate. Each has a documented rule, on which tests rely.
"""

import re
from threading import Lock

from cachetools import LRUCache, cached

CACHEABLE_TOKENS = 1024
"""Providers cache no prompt that is shorter."""

_PIECE = re.compile(
    r" ?[A-Z]?[a-z]{1,9}"  # a word, with the space before it
    r"| ?[A-Z]{1,3}"
    r"|[0-9]{1,3}"
    r"| ?([!-/:-@\[-`{-~])\1{2,15}"  # a ruled line
    r"| ?[!-/:-@\[-`{-~]{1,3}\n?"
    r"|\s{1,16}"
    r"| ?[\x80-\u07ff]{1,3}"  # Greek, Cyrillic, Arabic and other scripts with few letters
    r"|."  # Chinese, Japanese, Korean and symbols take about a token each
)
_LONG = 16_000
_SAMPLES = 16


# An agent sends the same messages on every turn. The key is a hash, so that no text is kept.
@cached(LRUCache(2**14), key=hash, lock=Lock())
def estimate_tokens(text: str) -> int:
    """Count the pieces into which a usual tokenizer would cut the text.

    `Total: 12500` is `Total`, `:`, a space, `125` and `00`. A long text is sampled at even steps.
    """
    if len(text) <= _LONG:
        return len(_PIECE.findall(text))
    step, length = len(text) // _SAMPLES, _LONG // _SAMPLES
    counted = sum(len(_PIECE.findall(text, n * step, n * step + length)) for n in range(_SAMPLES))
    return round(counted * len(text) / _LONG)
