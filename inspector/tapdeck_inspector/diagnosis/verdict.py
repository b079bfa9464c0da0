"""What a diagnosis says. These structs are also the JSON of `tapdeck diagnose --json`."""

from typing import Literal

from msgspec import Struct

from tapdeck.text import excerpt

Status = Literal["healthy", "degraded", "failed"]
Layer = Literal["input", "processing", "output", "transport"]
Blame = Literal["provider", "network", "model", "tool", "agent", "injected"]
Risk = Literal["low", "medium", "high"]

HINT = 0.5
"""A confidence below this is a hint, which never changes the status."""
STRONG = 0.7

QUOTE_LENGTH = 160


class Evidence(Struct, frozen=True):
    """A place in the run, with a quote from it."""

    call: int | None
    """The call's id; None in a log from elsewhere."""
    message: int | None
    """The position, from 1, in the call's request or in the log; None for the call's response."""
    quote: str
    """Captured text, shortened to a line. It is untrusted."""


class Fix(Struct, frozen=True):
    """A proposal. tapdeck never applies it."""

    action: str
    risk: Risk
    """How likely the change is to alter what the agent does when nothing is wrong."""
    reproduce: str | None = None
    """A command that brings the problem about again."""


class Finding(Struct, frozen=True):
    """Something that happened. `fatal` says whether it made the run fail."""

    code: str
    confidence: float
    """Accumulated evidence from 0 to 1, not a probability."""
    layer: Layer
    blame: Blame
    summary: str
    fatal: bool
    count: int
    """How many times it happened. `summary` describes the worst, whose evidence comes first."""
    evidence: tuple[Evidence, ...]
    fix: Fix


class Grounding(Struct, frozen=True):
    """How much data the answers had as their sources."""

    sources: int
    """Tool results and retrieved documents."""
    with_data: int
    """Those that were neither empty nor an error."""
    disclosed: tuple[Evidence, ...]
    """Answers that got no data and said so."""


class Diagnosis(Struct, frozen=True):
    """Whether a run failed, why, and everything else that was found in it."""

    status: Status
    root_cause: str | None
    chain: tuple[str, ...]
    """Codes, from the root cause to the visible symptom."""
    findings: tuple[Finding, ...]
    """Those on the chain, in its order, and then the rest, worst first."""
    grounding: Grounding


def quote(call: int | None, message: int | None, text: str, around: int = 0) -> Evidence:
    """Return evidence that quotes one line of the text, including the offset `around`."""
    return Evidence(call, message, excerpt(text, QUOTE_LENGTH, around))
