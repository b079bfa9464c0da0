"""What a dialect is: all that tapdeck knows about one API, as one value.

A field has a default only where leaving it out is safe for any API.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from tapdeck.wire.apis.editor import Editor
from tapdeck.wire.apis.errors import ErrorFormat
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.apis.writer import EmbeddingsWriter, ReplyWriter
from tapdeck.wire.codecs.framing import Framing
from tapdeck.wire.http import Headers, Request
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import CallKind, Message, Prompt
from tapdeck.wire.providers import Provider


class Endpoint(NamedTuple):
    """How to recognise a request. Where several fit, the longest ending wins, then most `needs`."""

    ending: str
    """How the path ends, from a `/` or a `:` on. `/ID` is any one segment, at the end of a GET
    or before `/cancel`."""
    needs: tuple[str, ...] = ()
    """The top-level fields that the body must have, where other APIs' paths end alike."""
    lacks: tuple[str, ...] = ()
    """The fields that it must not have."""
    method: str = "POST"
    """A turn on a WebSocket has the method `WS`."""


class TurnProtocol(NamedTuple):
    """How an API makes calls over a WebSocket. All but the last take the text of a frame."""

    starts_turn: Callable[[str | None], bool]
    ends_turn: Callable[[str | None], bool]
    lane_of: Callable[[str | None], str | None]
    """Return the lane that a frame names. Turns in different lanes run at the same time."""
    in_lane: Callable[[str, str | None], str]
    """Return the frame as it would be in this lane."""
    error_frame: Callable[[int, Headers, bytes], str]
    """Return the frame that stands for an HTTP error with this status, headers and body."""


class HeldHistory(NamedTuple):
    """The edits for an API whose requests can name an earlier response in place of a history."""

    turn: Callable[[Object, Message], Object]
    """Return what a request's body and its answer would add to the provider's history."""
    inline_turn: Callable[[Object, Object], Object]
    """Given such a turn and a request that continues it, return a request that holds both."""


class TokenCounting(NamedTuple):
    """An API's endpoint that counts the tokens of a request and does not answer it."""

    endings: tuple[str, ...]
    write: Callable[[int], Object]
    """Return the body that reports this count."""
    unwrap: Callable[[Object], Object] = lambda body: body
    """Return the part of the endpoint's body that is the request to be counted."""


class Dialect(Struct, frozen=True, kw_only=True, eq=False):
    """One API's way of writing requests, replies and errors."""

    name: str
    provider: Provider
    """Who defined the API. A call is taken to be theirs unless its host says otherwise."""
    endpoints: tuple[Endpoint, ...]
    kind: CallKind = "model"
    operation: str
    """OpenTelemetry's name for what a call does."""
    cache_parameters: tuple[str, ...] = ()
    """The parameters that the provider's cache of the messages depends on."""

    history_field: str | None
    """The top-level field of a request that holds the array of messages, if there is one."""
    read_item: Callable[[Any], tuple[Message, ...]] = lambda item: ()
    """Return the messages in one decoded item of that array, without regard to the others."""
    read_request: Callable[[str, Object], Prompt]
    """Return the prompt in a target and a decoded body. It removes the fields that it reads."""
    reader: type[Reader]

    writer: ReplyWriter | None
    """None if the API's answers are not messages."""
    embeddings_writer: EmbeddingsWriter | None = None
    streams: StreamFormat
    errors: ErrorFormat
    editor: Editor | None
    """None if the API has no tool calls."""
    held_history: HeldHistory | None = None
    resumes_by: tuple[str, str] | None = None
    """The query parameter with which a stream is resumed, and the events' field that it names."""
    turns: TurnProtocol | None = None
    token_counting: TokenCounting | None = None

    def framing_for(self, request: Request) -> Framing:
        """Return how the provider frames a stream in answer to this request."""
        if request.method == "WS":  # inside tapdeck, each frame of a turn is a line
            return Framing.NDJSON
        choose = self.streams.framing_for_target
        return choose(request.target) if choose else self.streams.framing

    def __repr__(self) -> str:
        return f"<Dialect {self.name}>"
