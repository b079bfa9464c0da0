"""Answers one question for replay, fault seeds, `diff` and the drill: is this the same request?

How it works. A real agent never sends the same request twice, so there are three steps.

1. `Normalizer` leaves out how a request was spelled: its headers, key order, spacing, escapes and
   credentials, the fields that SDKs fill afresh on each run, and what the user ignores or masks.
2. `Scanner` blanks whatever is shaped like a date, a path or an id. What is left is the skeleton.
   Requests whose skeletons differ are different, so a replay can find its candidates by hash.
3. `Bindings` goes through the blanks in pairs, the recorded value with today's. Each pair must be
   equal, or be explained by the passing of time, another directory or a fresh random id. What it
   learns holds for the rest of the conversation, and is applied to the recorded answers.

    recorded   "Today is 2026-12-25."   ...   tool: {"id": "tkt_3f9a01c2b7de", "price": 12}
    today      "Today is 2027-01-04."   ...   tool: {"id": "tkt_77b0e5d41a9c", "price": 12}
    skeleton   "Today is <date>."       ...   tool: {"id": "<word>", "price": 12}
    answer     close("tkt_3f9a01c2b7de") is served as close("tkt_77b0e5d41a9c")

A price of 13 would change the skeleton, and so miss. `--match exact` stops after the first step, and
so do fault seeds. `RequestReader` takes each distinct message through the first two steps only once,
so that a turn costs what it adds.
"""

from tapdeck.wire.sameness.differences import ABSENT, Difference, differences
from tapdeck.wire.sameness.normalizer import (
    IGNORED,
    MASKS,
    NormalizedRequest,
    Normalizer,
)

__all__ = [
    "ABSENT",
    "IGNORED",
    "MASKS",
    "Difference",
    "NormalizedRequest",
    "Normalizer",
    "differences",
]
