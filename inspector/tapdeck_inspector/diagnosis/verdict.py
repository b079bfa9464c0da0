"""What a diagnosis says. These structs are also the JSON of `tapdeck diagnose --json`."""

from typing import Literal

from msgspec import Struct

from tapdeck_inspector.summaries import readable_excerpt

Status = Literal["healthy", "degraded", "failed", "running"]
Layer = Literal["input", "processing", "output", "transport"]
Blame = Literal["provider", "network", "model", "tool", "agent", "injected", "user", "nobody"]
Risk = Literal["low", "medium", "high"]

NOT_PASSED: tuple[Status, ...] = ("failed", "running")
"""The statuses that fail `--check`. A run that has not ended has not passed."""

HINT = 0.5
"""A confidence below this is a hint, which never changes the status."""
STRONG = 0.7

QUOTE_LENGTH = 160

JUDGE_CODES: dict[str, Layer] = {
    "broken_rule": "processing",
    "wrong_action": "processing",
    "missed_request": "processing",
    "unsupported_facts": "output",
    "unfinished_task": "output",
    "task_failed": "output",
}
"""The kinds of failure that a judge chooses from. The last is for an answer that names none."""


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
    """Accumulated evidence from 0 to 1, not a probability. A judge's is its own probability."""
    layer: Layer
    blame: Blame
    summary: str
    fatal: bool
    count: int
    """How many times it happened. `summary` describes the worst, whose evidence comes first."""
    evidence: tuple[Evidence, ...]
    fix: Fix
    source: Literal["rules", "judge"] = "rules"


class Grounding(Struct, frozen=True):
    """How much data the answers had as their sources."""

    sources: int
    """Tool results and retrieved documents."""
    with_data: int
    """Those that were neither empty nor an error."""
    disclosed: tuple[Evidence, ...]
    """Answers that got no data and said so."""


class Judgement(Struct, frozen=True):
    """Who judged the run, what they said of it as a whole, and what asking took."""

    judge: str
    failed: float
    """The probability that the judge gave."""
    summary: str
    expect: str | None
    parts: int
    """How many prompts the run was split into, to fit the judge's window."""
    shortened: int
    """How many messages lost their middle, for the same reason."""
    tape: str
    """The tape that holds the judge's calls."""
    calls: int
    """The calls that were made for this diagnosis, which the next three sum. 0 if all were kept."""
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    warning: str | None = None


class Diagnosis(Struct, frozen=True):
    """Whether a run failed, why, and everything else that was found in it."""

    status: Status
    root_cause: str | None
    chain: tuple[str, ...]
    """Codes, from the root cause to the visible symptom."""
    findings: tuple[Finding, ...]
    """Those on the chain, in its order, and then the rest, worst first."""
    grounding: Grounding
    muted: tuple[str, ...] = ()
    """The codes of the findings that were left out on request."""
    judge: Judgement | None = None


def quote(call: int | None, message: int | None, text: str, around: int = 0) -> Evidence:
    """Return evidence that quotes one line of the text, including the offset `around`."""
    return Evidence(call, message, readable_excerpt(text, QUOTE_LENGTH, around))
