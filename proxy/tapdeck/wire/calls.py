"""Reads a call, whether it goes to a model, to a tool or to something unknown."""

from typing import NamedTuple

from tapdeck.wire.apis import Dialect, Fetch, dialect_of, read_fetch, read_reply, read_response
from tapdeck.wire.http import Ending, Request, Response
from tapdeck.wire.model import CallKind, Reply
from tapdeck.wire.outcome import Outcome, outcome_of
from tapdeck.wire.tools import ToolRequest, read_tool_request


class Callee(NamedTuple):
    """Whom a request is for. It has a dialect or a tool, or neither."""

    dialect: Dialect | None = None
    tool: ToolRequest | None = None
    fetch: Fetch | None = None
    """Set if it asks a model's provider about an earlier response, and not for a new one."""

    @classmethod
    def of(cls, request: Request) -> "Callee":
        dialect = dialect_of(request)
        if dialect is None:
            return cls(tool=read_tool_request(request))
        return cls(dialect, fetch=read_fetch(request.method, request.path))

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
