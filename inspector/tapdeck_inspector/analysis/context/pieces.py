"""The pieces that a prompt is made of, each with a first estimate of its size."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from tapdeck.wire.lenient import as_objects, as_text, dumps
from tapdeck.wire.model import Message, Prompt, Tool
from tapdeck.wire.tokens import estimate_tokens

Kind = Literal["instructions", "tool_schema", "tool_result", "user", "assistant", "media"]

_KIND_OF_ROLE: dict[str, Kind] = {
    "system": "instructions",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool_result",
}
_FRAME = 4
"""The tokens that a provider puts around a message, a tool call or a schema."""
_ATTACHMENT = 1000
"""About what an image takes. It only stands until the usage shows the real size."""
_NEXT_TO_NOTHING = 1e-12
"""The size of a piece that may turn out not to be there. It is not 0, so that it can be scaled."""
_TOOL_PREAMBLE = 600
"""The most that providers are known to add to a prompt to explain how tools are called."""


@dataclass(eq=False, slots=True)
class Piece:
    """One thing in the window. Every call that carries it refers to the same object."""

    kind: Kind
    call: int
    """The first call that sent it."""
    estimate: float
    text: str = ""
    name: str | None = None
    unseen: float = 0
    """How many more tokens it may have than the request shows, as an image or reasoning can."""
    last_resort: bool = False
    """It only takes tokens that nothing else can explain."""
    size: float | None = None
    """None until it is worked out from a call's usage."""
    measured: bool = False
    copy_of: "Piece | None" = None
    """An equal result that was still in the window when this one came."""
    calls: int = 0
    unmetered_calls: int = 0
    carried: float = 0
    cost: float = 0
    priced_calls: int = 0

    @property
    def tokens(self) -> float:
        """Its mean size, after scaling, over the calls that reported their usage."""
        metered = self.calls - self.unmetered_calls
        return self.carried / metered if metered else self.size or 0


def tool_piece(call: int, tool: Tool, offered: int) -> Piece:
    """`offered` is how many tools the request has, among which the provider's preamble is shared."""
    size = _FRAME + estimate_tokens(f"{tool.name} {tool.description} {dumps(tool.schema)}")
    return Piece("tool_schema", call, size, tool.description, tool.name, _TOOL_PREAMBLE / offered)


def text_piece(call: int, kind: Kind, text: str, name: str | None = None) -> Piece:
    return Piece(kind, call, _FRAME + estimate_tokens(text), text, name)


def unseen_piece(call: int, kind: Kind, what: str, *, last_resort: bool = False) -> Piece:
    """Return a piece for something that the model reads but that the request does not contain."""
    return Piece(kind, call, _NEXT_TO_NOTHING, f"({what})", unseen=inf, last_resort=last_resort)


def message_pieces(call: int, message: Message, tool: str | None = None) -> list[Piece]:
    """Return a piece for the message, and one for each attachment. `tool` is a result's."""
    asked = [f"{each.name}({each.arguments})" for each in message.tool_calls]
    text = "\n".join(filter(None, [message.text, *asked]))
    piece = text_piece(call, _KIND_OF_ROLE[message.role], text, tool)
    # A call and a result have ids and markup of their own.
    piece.estimate += _FRAME * (2 * len(asked) + (message.role == "tool"))
    piece.estimate += estimate_tokens(message.reasoning)
    media = [Piece("media", call, _ATTACHMENT, label, tool, inf) for label in message.attachments]
    return [piece, *media]


def hosted_tools(prompt: Prompt) -> dict[str, str]:
    """Return the definition of each tool that the provider runs, such as a web search, by name."""
    return {
        as_text(entry.get("name") or entry.get("type")) or next(iter(entry), ""): dumps(entry)
        for entry in as_objects(prompt.parameters.get("tools"))
    }
