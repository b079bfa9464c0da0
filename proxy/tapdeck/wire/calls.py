"""Reads a call, whether it goes to a model, to a tool or to something unknown."""

from typing import NamedTuple

from tapdeck.wire.apis import Dialect, dialect_of, read_reply, read_response
from tapdeck.wire.http import Ending, Request, Response
from tapdeck.wire.model import CallKind, Reply
from tapdeck.wire.outcome import Outcome, outcome_of
from tapdeck.wire.tools import ToolRequest, read_tool_request


class Callee(NamedTuple):
    """Whom a request is for. At most one of the fields is set."""

    dialect: Dialect | None = None
    tool: ToolRequest | None = None

    @classmethod
    def of(cls, request: Request) -> "Callee":
        dialect = dialect_of(request)
        return cls(dialect, None if dialect else read_tool_request(request))

    @property
    def kind(self) -> CallKind:
        """MCP's handshakes, listings and pings are of the kind `other`, as no tool runs."""
        if self.dialect:
            return self.dialect.kind
        return "tool" if self.tool and self.tool.call else "other"

    @property
    def is_housekeeping(self) -> bool:
        return self.tool is not None and self.tool.call is None

    @property
    def name(self) -> str | None:
        """The name of the dialect, or of the tool's protocol."""
        if self.tool:
            return self.tool.protocol_name
        return self.dialect.name if self.dialect else None

    @property
    def answers_in_conversation(self) -> bool:
        """Whether its answers are part of a conversation, which decides how they are redacted."""
        return bool(self.dialect or (self.tool and self.tool.protocol.is_for_a_model))

    def read_reply(self, status: int, body: bytes) -> Reply:
        if self.tool:
            return self.tool.protocol.read_reply(status, body)
        return read_reply(self.dialect, status, body)

    def read_response(self, response: Response | None) -> Reply:
        if self.tool and response:
            return self.read_reply(response.status, response.body)
        return read_response(self.dialect, response)

    def outcome(self, ending: Ending | None, status: int | None, reply: Reply) -> Outcome:
        if self.tool:
            return self.tool.protocol.outcome(self.tool, ending, status, reply)
        return outcome_of(ending, status, reply if self.dialect or reply.failure else None)
