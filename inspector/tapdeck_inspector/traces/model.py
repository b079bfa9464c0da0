"""What a trace says, in the same form for every kind of file. None is unknown."""

from typing import Any

from msgspec import Struct

from tapdeck.wire.http import Ending
from tapdeck.wire.model import Message, Prompt, Reply, ToolCall


class Step(Struct, frozen=True, kw_only=True, eq=False):
    started_at: float | None = None
    """Seconds since the epoch."""
    ended_at: float | None = None
    error: str | None = None
    """Set if the step failed."""
    nested: bool = False
    """It ran inside a tool or a search, as the steps of a sub-agent do."""


class ModelCall(Step, frozen=True, kw_only=True, eq=False):
    prompt: Prompt
    reply: Reply
    answered: bool = True
    """False if the trace lacks the answer. `reply` may still have the tokens and the model."""
    library: str = ""
    """The tracing library that noted it."""
    provider: str = ""
    host: str = ""
    status: int | None = None
    """The HTTP status with which it failed."""
    ending: Ending = Ending.CLOSED
    """How it ended, if it failed without a status."""


class ToolRun(Step, frozen=True, kw_only=True, eq=False):
    call: ToolCall
    result: str | None = None


class Retrieval(Step, frozen=True, kw_only=True, eq=False):
    name: str
    query: Any = None
    documents: Any = None


class Embedding(Step, frozen=True, kw_only=True, eq=False):
    """Only counted, since traces seldom have the vectors."""


class Trace(Struct, frozen=True, eq=False):
    """One run of an agent."""

    steps: list[Step]
    question: tuple[Message, ...] = ()
    """What the run as a whole was given."""
    answer: str | None = None
    correction: Any = None
    """The user's feedback on the answer."""
    error: str | None = None
    """The error with which the run ended."""
