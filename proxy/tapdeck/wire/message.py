"""One message of a conversation, in the same form for every dialect."""

from typing import Any, Literal

from msgspec import Struct

from tapdeck.wire.lenient import loads

Role = Literal["system", "user", "assistant", "tool"]


class ToolCall(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """A call of a function that the client runs. Tools that the provider runs are not these."""

    id: str
    name: str
    arguments: str
    """JSON text as the model wrote it, so it may be broken or unfinished."""
    type: str = ""
    """Empty for a function. Otherwise `custom`, or the built-in tool's type, such as `shell`."""
    namespace: str = ""
    """The namespace or the provider's toolset that the tool is in."""

    @property
    def parsed(self) -> Any:
        """The arguments as a value, or their text where that is not JSON."""
        try:
            return loads(self.arguments or "{}")
        except ValueError:
            return self.arguments


class Message(Struct, frozen=True):
    """One message. A tool's result is always a message of its own, with the role `tool`."""

    role: Role
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    tool_name: str = ""
    is_error: bool = False
    attachments: tuple[str, ...] = ()
    """A short label for each part that is not text, such as `image/png` or `file`."""
