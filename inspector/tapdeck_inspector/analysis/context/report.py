"""What `tapdeck context` finds, as plain values. `--json` prints a `ContextReport`."""

from typing import Literal

from msgspec import Struct

from tapdeck_inspector.analysis.context.pieces import Kind

WasteKind = Literal["unused_tools", "repeated_result", "oversized_result", "cache_miss"]


class Part(Struct, frozen=True):
    """A system prompt, a tool's schema, a message or an attachment, over the whole run."""

    kind: Kind
    name: str | None
    """The tool's, for a schema or for what a tool returned."""
    tokens: int
    carried_tokens: int
    """Summed over the calls that sent it and reported their usage."""
    cost_usd: float | None
    """Summed over those of them whose price is known; None if there are none."""
    server: str | None
    """The tool's MCP server."""
    excerpt: str
    first_call: int
    calls: int
    measured: bool
    """Its size is its share of the growth in usage between two calls. Otherwise it is estimated."""
    unreported_tokens: int
    """An estimate of what the calls with no usage carried of it."""

    @property
    def all_tokens(self) -> int:
        """What all calls carried of it, whether or not they reported their usage."""
        return self.carried_tokens + self.unreported_tokens


class Share(Struct, frozen=True):
    """What one part takes of one call's window."""

    part: int
    """Its index in the report's `parts`."""
    tokens: int


class CallWindow(Struct, frozen=True):
    call: int
    model: str | None
    tokens: int
    """The call's input tokens, to which its `shares` add up."""
    estimated: bool
    """The call reported no usage."""
    mock: bool
    limit: int | None
    growth: int | None
    """The mean growth of the latest turns up to this one, since the history was last cut."""
    turns_left: int | None
    """None if the limit is unknown or the window does not grow."""
    shares: list[Share]
    """In the order of the prompt."""


class Waste(Struct, frozen=True):
    kind: WasteKind
    summary: str
    fix: str
    tokens: int
    """The tokens that the fix would not have sent, or would have read from the cache."""
    cost_usd: float | None
    """What the fix would have saved."""
    calls: list[int]
    """Where each of the parts was first sent, or which calls missed the cache."""
    tools: list[str] = []
    server: str | None = None
    cause: str | None = None
    """For a cache miss."""


class ContextReport(Struct, frozen=True):
    calls: int
    """The calls to a model that are counted: those that were answered or reported usage."""
    input_tokens: int
    """What they reported. The parts' `carried_tokens` add up to it."""
    cost_usd: float | None
    """What that input cost. For a replayed call, it is what it cost when it was recorded."""
    unmetered: int
    """Calls that reported no usage."""
    unpriced: int
    """Calls whose input has an unknown or incomplete cost, so that every cost is a lower bound."""
    replayed: int
    mock: bool
    """The counts are the mock model's."""
    mock_left_out: int
    """Calls to the mock model on a tape that also has real ones."""
    window: CallWindow | None
    parts: list[Part]
    """The most carried first."""
    waste: list[Waste]
    """The most costly first. Entries can overlap, so they are not to be added up."""
