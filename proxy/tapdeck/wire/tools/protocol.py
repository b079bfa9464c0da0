"""What a request to a tool says, and what tapdeck must know of each protocol."""

from abc import ABC, abstractmethod
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from tapdeck.wire.http import Ending, Headers, Request, Response
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply, ToolCall
from tapdeck.wire.outcome import Outcome, outcome_of

JSON: Headers = (("Content-Type", "application/json"),)


class Purpose(StrEnum):
    """What a request is for. All but `RUN` are MCP's housekeeping, which views fold away."""

    RUN = "run"
    """It runs a tool, or reads a resource or a prompt."""
    HANDSHAKE = "handshake"
    """It opens or sets up a session."""
    LIST = "list"
    """It asks which tools, resources or prompts there are."""
    LISTEN = "listen"
    """It stays open, for whatever the server wants to say unasked."""
    ANSWER = "answer"
    """It answers a request that the server made."""
    SIGNAL = "signal"
    """A ping, a notification or the end of a session. Its answer says nothing."""


class ToolRequest(Struct, frozen=True):
    protocol_name: str
    server: str
    """The name of the MCP server or of the HTTP tool. For a function, its own name."""
    purpose: Purpose
    method: str
    """MCP's method, such as `tools/call`, or else HTTP's."""
    call: ToolCall | None = None
    """The tool and its arguments, if one is run. Its id is that of the model's tool call, where the
    client passed that on, and otherwise empty."""
    id: Any = None
    """The JSON-RPC id."""

    @property
    def protocol(self) -> "ToolProtocol":
        return ToolProtocol.BY_NAME[self.protocol_name]

    @property
    def title(self) -> str:
        """Such as `refund on shop`, or `tools/list on shop`."""
        name = self.call.name if self.call else self.method
        return name if name == self.server else f"{name} on {self.server}"


class MadeAnswer(NamedTuple):
    """An answer that tapdeck makes up. The headers have no Content-Length."""

    status: int
    headers: Headers
    body: bytes


class ToolProtocol(ABC):
    BY_NAME: ClassVar[dict[str, "ToolProtocol"]] = {}

    name: ClassVar[str]
    unstable_fields: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """The fields of a request that differ from run to run, and that a replay does not compare."""
    is_for_a_model: ClassVar[bool] = True
    """Its results are written for a model to read, so they are redacted as a conversation is."""
    streams_messages: ClassVar[bool] = False
    """A response is a series of messages, of which only one is the result."""

    def __init__(self) -> None:
        self.BY_NAME[self.name] = self

    @abstractmethod
    def read_request(self, request: Request) -> ToolRequest | None:
        """Return what the request asks, or None if it is not in this protocol."""

    @abstractmethod
    def read_reply(self, status: int, body: bytes) -> Reply:
        """Return what a response says, as far as it got. Its message has the role `tool`."""

    @abstractmethod
    def write_error(self, tool: ToolRequest, status: int | None, message: str) -> MadeAnswer:
        """Return an error of the protocol itself. With no status, it has the protocol's usual one."""

    def write_failure(self, tool: ToolRequest, message: str, exception: str) -> MadeAnswer:
        """Return the answer of a tool that failed. `exception` is the type that a function raises."""
        return self.write_error(tool, None, message)

    def write_timeout(self, tool: ToolRequest) -> MadeAnswer:
        """Return what a caller gets when something on the way has given up waiting for the tool."""
        return self.write_error(tool, 504, "Gateway Timeout")

    @abstractmethod
    def write_empty(self, tool: ToolRequest, schema: Object | None) -> MadeAnswer:
        """Return a success that says nothing, in the shape that the tool has promised, if any."""

    @abstractmethod
    def garble(self, answer: bytes) -> bytes | None:
        """Return a body or event with a damaged result that still reaches the tool's caller.

        Return None if it holds no result.
        """

    def result_schemas(self, listing: bytes) -> dict[str, Object]:
        """Return the JSON schema of each tool's result, from the body of a list of tools."""
        return {}

    def is_result(self, data: bytes) -> bool:
        """Return whether an event's data is the result or an error, and not news of progress."""
        return bool(data)

    def is_final(self, data: bytes) -> bool:
        """Return whether an event's data shows that the tool has run to its end."""
        return self.is_result(data)

    def is_started_by_client(self, request: Request) -> bool:
        """Return whether the server is a process of the client's, which it can start again."""
        return False

    def is_incidental(self, tool: ToolRequest, body: bytes) -> bool:
        """Return whether two runs are the same however often they make this request."""
        return False

    def essence(self, events: list[Any]) -> list[Any]:
        """Return the JSON values of a response's events, without what differs from run to run."""
        return events

    def span_attributes(self, tool: ToolRequest) -> dict[str, str | None]:
        """Return what OpenTelemetry's conventions for this protocol say of a request."""
        return {}

    def outcome(
        self, tool: ToolRequest, ending: Ending | None, status: int | None, reply: Reply
    ) -> Outcome:
        return outcome_of(ending, status, reply)

    def readdress(self, response: Response, recorded: Request, request: Request) -> Response:
        """Return a recorded response with the ids that today's request has chosen."""
        return response
