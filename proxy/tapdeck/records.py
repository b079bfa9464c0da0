"""What is known of a call: the bytes as they were observed, and the summary drawn from them."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from tapdeck.wire.apis import DIALECTS, Dialect, Fetch, dialect_of, read_fetch, read_response
from tapdeck.wire.calls import Callee
from tapdeck.wire.http import Ending, Headers, Request, Response
from tapdeck.wire.model import CallKind, Prompt, Reply
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.tools import PROTOCOLS, ToolRequest

SourceName = Literal["upstream", "replay", "mock", "import", "rebuilt"]
ToolPart = Literal["not_reached", "ran", "declined"]
"""A tool has declined if it answered with an error, or asked for more input."""


class Injection(Struct, frozen=True):
    """A fault that fired on a call."""

    rule: str
    kind: str
    at_ms: float
    """When, since the call began."""
    event: int | None = None
    """How many events the client had been sent by then; None before the headers."""
    delay_ms: float = 0
    """The waiting that this fault added."""
    spoils: bool = True
    """The client did not get the source's answer. False for a fault that only changes timing."""
    detail: str = ""
    tool: ToolPart | UnsetType = UNSET
    """For a call to a tool that has ended, what the tool itself did behind the fault. Others
    do not have this field."""


class Recording(Struct, frozen=True):
    """Everything observed of one call. It is what is stored, exported, imported and replayed."""

    started_at: float
    """Seconds since the epoch."""
    source: SourceName
    request: Request
    response: Response | None
    """What the client got; None if it got no headers."""
    ending: Ending | None
    """None while the call is in flight."""
    duration_us: int | None = None
    error: str | None = None
    """What the proxy knows of a bad ending. Errors that a body reports are read from the body."""
    injections: tuple[Injection, ...] = ()
    original: Response | None = None
    """What the source really sent, where a fault came between it and the client."""
    cost_usd: float | None = None
    """The cost as it was worked out at the time, since prices change."""
    forwarded: bytes | None = None
    """The body that the source was sent in place of the request's, where a fault changed it."""
    recorded_cost_usd: float | None = None
    """For a replayed call, what its answer cost when it was recorded."""
    unpriced_parts: tuple[str, ...] = ()
    """The rates that `cost_usd` lacks."""
    replays_mock: bool = False
    """It is a replay of what the mock model once answered."""

    @property
    def dialect(self) -> Dialect | None:
        return dialect_of(self.request)

    @property
    def callee(self) -> Callee:
        return Callee.of(self.request)

    def reply(self) -> Reply:
        """Read what the client was told, as far as the response got."""
        return self.callee.read_response(self.response)


class Call(Struct, frozen=True):
    """The summary of a call: a row of `tapdeck calls`. None is unknown."""

    id: int
    tape: str
    conversation: int | None
    """The id of the conversation's first call; None for a call that has no messages."""
    parent: int | None
    """The call whose answer this one continues."""
    retry_of: int | None
    """The previous attempt at the same step."""
    started_at: str
    """ISO 8601, in UTC, to the microsecond."""
    method: str
    path: str
    dialect: str | None
    model: str | None
    source: SourceName
    stream: bool
    status: int | None
    outcome: Outcome
    ttft_ms: float | None
    duration_ms: float | None
    longest_gap_ms: float | None
    chunks: int
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    refetch: bool
    """Another call has this response's usage, so totals must leave this one's out."""
    finish_reason: str | None
    error: str | None
    faults: tuple[str, ...]
    """The rule of each injection."""
    injections: tuple[Injection, ...]
    kind: CallKind = "other"
    """What was called: a model, an embedding model, a tool, or anything else."""
    recorded_cost_usd: float | None = None
    """For a replayed call, what its answer cost when it was recorded. Otherwise `cost_usd`."""
    tool: str | None = None
    """For a call of the kind `tool`, the tool's name."""
    server: str | None = None
    """The name of the MCP server or the HTTP tool. For a function, its own name."""
    caused_by: int | None = None
    """For a call of the kind `tool`, the model call whose answer asked for it. For a fetch of a
    response by its id, the call that asked for that response."""
    caused_by_position: int | None = None
    """Which of that answer's tool calls it was, from 0."""
    cache_write_tokens: int | None = None
    unpriced_parts: tuple[str, ...] = ()
    """The rates that the cost lacks, such as `web_search`. With any, it is a lower bound."""
    replays_mock: bool = False
    """It is a replay of what the mock model once answered, so its token counts are made up."""

    @property
    def fetch(self) -> Fetch | None:
        """Set if it polls, resumes or cancels an earlier response."""
        return read_fetch(self.method, self.path) if self.kind == "model" else None

    @property
    def housekeeping(self) -> bool:
        """It is MCP's own traffic, such as a handshake, a listing or a ping, and runs no tool."""
        return self.server is not None and self.tool is None


def reply_of(call: Call, response: Response | None) -> Reply:
    """Read one of a stored call's responses: the one that the client got, or the original."""
    if response and (protocol := PROTOCOLS.get(call.dialect or "")):
        return protocol.read_reply(response.status, response.body)
    return read_response(DIALECTS.get(call.dialect or ""), response)


class Turn(Struct, frozen=True):
    """A call together with its prompt and its reply."""

    call: Call
    prompt: Prompt
    reply: Reply
    request_headers: Headers = ()
    response_headers: Headers = ()
    url: str = ""
    """Where the request was bound for."""
    forwarded: Prompt | None = None
    """What the model was asked in place of `prompt`, where a fault changed the request."""
    tool: ToolRequest | None = None
    """What a request to a tool asked. The result is then the text of the reply's message."""


REPLAY_NOTE = "tapdeck.replay_note"
"""The name of the marks in which a replay keeps what it let pass. They stay in the store."""


class Mark(Struct, frozen=True):
    """A piece of its own state that an agent added to the timeline."""

    at: float
    """Seconds since the epoch."""
    name: str
    data: dict[str, Any] = {}


class Tape(Struct, frozen=True):
    """A named recording, with totals over its calls."""

    name: str
    created_at: str
    calls: int
    failures: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    """The sum of the known costs; `unpriced` counts the calls with an unknown or incomplete one."""
    unpriced: int
    lost: int
    """Calls that were relayed but could not be recorded."""
    mock: bool
    """Some of the calls were answered by the mock model."""
    owner: str | None
    """The tape that this one belongs to, such as a drill's. It is then not listed by default."""
    about: dict[str, Any]
    """How the tape was made: `seed`, `faults`, `command` and the like."""
    tool_runs: int = 0
    """How many of the `calls` ran a tool."""
    housekeeping: int = 0
    """How many of the `calls` are MCP's handshakes, listings and pings."""
    mock_requests: int = 0
    """How many requests the mock model has answered. Their tokens count only if all are such."""
    real_requests: int = 0
    """How many other requests have ended."""
    unmetered: int = 0
    """Model calls that were answered but reported no usage, so the tokens are a lower bound."""

    @property
    def requests(self) -> int:
        """The number of calls that are not for a tool."""
        return self.calls - self.tool_runs - self.housekeeping
