"""The neutral model that every dialect is read into: messages, prompts, replies and usage."""

from collections.abc import Iterable
from enum import StrEnum
from itertools import chain
from typing import Any, Literal

from msgspec import Struct, field

from tapdeck.wire.history import History
from tapdeck.wire.message import Message as Message
from tapdeck.wire.message import Role as Role
from tapdeck.wire.message import ToolCall as ToolCall

CallKind = Literal["model", "embedding", "tool", "other"]


class Tool(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """A function that a request offers to the model."""

    name: str
    # JSON always has these two: msgspec does not omit a default that comes from a function.
    description: str = field(default_factory=lambda: "")
    schema: dict[str, Any] | None = field(default_factory=lambda: None)
    deferred: bool = False
    """It has `defer_loading`, so it is outside the prompt and its cache until a search finds it."""
    strict: bool = False
    """The provider is asked to hold the arguments to the schema."""


class ListedTool(Struct, frozen=True):
    """A tool as its MCP server describes it. A hint that the server does not give is None."""

    name: str
    description: str
    schema: dict[str, Any]
    read_only: bool | None
    idempotent: bool | None


class Prompt(Struct, frozen=True):
    """What a request asks."""

    model: str | None = None
    instructions: str = ""
    """The system prompt, wherever the dialect keeps it. It is not part of `history`."""
    history: History = field(default_factory=History)
    tools: tuple[Tool, ...] = ()
    stream: bool = False
    previous_response_id: str | None = None
    server_conversation: str | None = None
    """The id of a conversation whose history the provider keeps."""
    output_schema: dict[str, Any] | None = None
    """The JSON Schema that the answer must fit; `{}` where any JSON will do."""
    parameters: dict[str, Any] = {}
    """Every other top-level field of the body, under the dialect's own names."""
    instructions_held: bool = False
    """The instructions came as input items, so the provider keeps them for the next turn."""
    warm_up: bool = False
    """The request only readies a connection for the next one, and wants no output."""
    compacts: bool = False
    """The request asks the provider to shorten its history, and not to answer it."""
    toolsets: tuple[str, ...] = ()
    """The namespace of each provider's toolset, whose tools the client runs but does not list."""

    @property
    def background(self) -> bool:
        """The provider is asked to work on even if the client leaves, and to keep the answer."""
        return self.parameters.get("background") is True

    def offers(self, call: ToolCall, held: Iterable[Message] = ()) -> bool:
        """Return whether the call's tool is listed, in a toolset, or loaded by the history.

        `held` is the part of the history that the provider keeps.
        """
        if call.namespace in self.toolsets or any(tool.name == call.name for tool in self.tools):
            return True
        labels = {loaded_tool(name) for name in (call.name, call.namespace) if name}
        return any(
            labels.intersection(message.attachments) for message in chain(self.history, held)
        )


COMPACTION = "compaction"
"""The label, among a message's attachments, of a history that the provider has compacted."""


def loaded_tool(name: str) -> str:
    """Return the label, among a message's attachments, of a tool that the message loads."""
    return f"tool {name}"


class Usage(Struct, frozen=True):
    """What a call is billed for. Of the first five counts, None is unknown.

    Input includes the cache's tokens, and output includes reasoning. Each count of audio, image
    or video tokens is a part of the input, the cached or the output tokens, as its name says.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that is kept for an hour."""
    input_audio_tokens: int = 0
    cached_audio_tokens: int = 0
    output_audio_tokens: int = 0
    input_image_tokens: int = 0
    cached_image_tokens: int = 0
    output_image_tokens: int = 0
    input_video_tokens: int = 0
    output_video_tokens: int = 0
    web_searches: int = 0
    file_searches: int = 0
    generated_images: int = 0
    """Images that a provider's tool made, whose tokens are not in the counts."""
    service_tier: str | None = None
    """Such as `flex` or `priority`; None for the standard tier."""
    speed: str | None = None
    """Such as `fast`; None for the standard speed."""
    stated_cost_usd: float | None = None
    """What the response itself says that the call cost."""
    side: tuple["SideUsage", ...] = ()
    billed: "Usage | None" = None
    """The counts that are charged for, where a provider gives those apart from the true ones."""
    region: str | None = None
    """Such as `us`, where the request kept the model to one region, which costs more."""


class SideUsage(Struct, frozen=True):
    """Work that is billed with a call but left out of its counts, such as a compaction."""

    model: str | None
    """None for the call's own model."""
    usage: Usage


class Stop(StrEnum):
    """Why a model stopped, in the same words for every dialect."""

    END = "end"
    TOOL_CALLS = "tool_calls"
    LENGTH = "length"
    FILTER = "filter"
    REFUSAL = "refusal"
    PAUSED = "paused"
    """The turn is not over. It goes on when the client sends another request."""
    OTHER = "other"
    """It failed in some other way, or the reason is unknown. This is never a success."""


NOT_AN_ANSWER = (Stop.PAUSED, Stop.OTHER)
"""After these, a reply's text is not the model's answer, however whole it looks."""


class Failure(Struct, frozen=True):
    """An error that a response reports, by its status or inside a 200."""

    message: str
    type: str = ""
    code: str = ""
    retry_after: float | None = None
    """Seconds, where the body itself says how long to wait."""


class Reply(Struct, frozen=True):
    """What a response says, as far as it got. Of several choices, this is the first."""

    message: Message = Message("assistant")
    refusal: str = ""
    finish_reason: str | None = None
    """The provider's own word; `stop` is its neutral meaning."""
    stop: Stop | None = None
    usage: Usage = Usage()
    model: str | None = None
    response_id: str | None = None
    failure: Failure | None = None
    choices: int = 1
    """How many choices or candidates there were: 0 in a response that has none."""
    finished: bool = False
    """The answer reached its end, whether or not a `[DONE]` followed."""
    malformed: bool = False
    """The body, or a whole event in it, did not parse."""
    streamed: bool = False
    first_token: int | None = None
    """In a stream, the byte offset just past the first event with text, reasoning or a tool call."""
    listed_tools: tuple[ListedTool, ...] = ()
    """What an MCP server answered to `tools/list`."""
    pending: bool = False
    """The provider is still at work in the background. The answer must be fetched by its id."""
