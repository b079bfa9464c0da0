"""How an API writes a reply, and the steps that its writers have in common."""

import re
from collections.abc import Callable, Iterable, Mapping
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.wire.lenient import Object, load_object
from tapdeck.wire.model import NOT_AN_ANSWER, Prompt, Reply, Stop, Tool, ToolCall

CREATED = 1_735_689_600
"""A fixed time of creation, so that the same reply is always the same bytes."""

_WORD = re.compile(r"\s*\S{1,24}|\s+")
_FRAGMENT = 8

Embed = Callable[[str, int | None], tuple[list[float], int]]
"""Takes a text and the number of dimensions asked for. Returns its vector and its token count."""
EmbeddingsWriter = Callable[[str, Prompt, Embed], Object]
"""Takes a request's path and prompt, and returns the body of the answer."""


class ReplyWriter(Struct, frozen=True, kw_only=True):
    body: Callable[[Reply], Object]
    """Return the reply as one JSON document."""
    events: Callable[[Reply], Iterable[Object]]
    """Return the reply as the events of a stream."""
    response_id_prefix: str
    call_id_prefix: str | None
    """How the id of a tool call begins. None if the provider gives them no ids."""
    adapt: Callable[[Object, str], Object] = lambda value, path: value
    """Return a body or event with what a client that called this path needs to accept it."""
    reports_usage: Callable[[Prompt], bool] = lambda prompt: True
    """Return whether the provider would give token counts in answer to this prompt."""
    callable_tools: Callable[[Prompt, bytes], tuple[Tool, ...]] = lambda prompt, body: prompt.tools
    """Return those of a request's tools whose calls this writer can write."""


def with_defaults(reply: Reply) -> Reply:
    """Return the reply with what clients insist on: an id, a model and a reason for stopping."""
    stop = reply.stop or Stop.END
    if stop in (Stop.END, Stop.TOOL_CALLS):
        stop = Stop.TOOL_CALLS if reply.message.tool_calls else Stop.END
    response_id = reply.response_id or digest(repr(reply.message))
    return replace(reply, stop=stop, response_id=response_id, model=reply.model or "unknown")


def digest(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()


def calls_with_ids(reply: Reply, prefix: str) -> list[ToolCall]:
    """Return the tool calls, with an id made up for any that has none."""
    return [
        call if call.id else replace(call, id=prefix + digest(f"{reply.response_id}/{position}"))
        for position, call in enumerate(reply.message.tool_calls)
    ]


def finish_reason(reply: Reply, meanings: Mapping[str, Stop]) -> str:
    """Return the dialect's word for why the reply stopped, keeping the reply's own if it fits.

    A reply that paused or failed never gets the word for a normal end, even in another dialect.
    """
    if reply.finish_reason and meanings.get(reply.finish_reason, Stop.OTHER) is reply.stop:
        return reply.finish_reason
    if reply.stop in NOT_AN_ANSWER:
        own = reply.finish_reason
        if not own or own.lower() in map(str.lower, meanings):  # here it means something else
            own = str(reply.stop)
        return next((word for word in meanings if meanings[word] is reply.stop), own)
    fallback = Stop.REFUSAL if reply.stop is Stop.FILTER else Stop.END
    fitting = [
        w for stop in (reply.stop, fallback, Stop.END) for w in meanings if meanings[w] is stop
    ]
    return fitting[0]


def arguments_object(call: ToolCall) -> Object:
    """Return the arguments as an object, or an empty one if their JSON is broken."""
    return load_object(call.arguments)


def text_with_refusal(reply: Reply) -> str:
    """Return the text and the refusal as one, for a dialect that has no field for a refusal."""
    return reply.message.text + reply.refusal


def words(text: str) -> list[str]:
    return _WORD.findall(text)


def fragments(arguments: str) -> list[str]:
    return [arguments[at : at + _FRAGMENT] for at in range(0, len(arguments), _FRAGMENT)]


def has_usage(reply: Reply) -> bool:
    return reply.usage.input_tokens is not None or reply.usage.output_tokens is not None
