"""The reader that each dialect extends to turn events into a reply.

`feed` decodes an event and passes it to the dialect's `read`, which reports what it finds through
`_add_text`, `_start_call`, `_finish` and the like. A body that is not streamed is just one event.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any, ClassVar

import msgspec

from tapdeck.wire.apis.failures import failure_in, failure_in_frame
from tapdeck.wire.apis.parts import CUSTOM, freeform_arguments
from tapdeck.wire.codecs.framing import DONE, Event, Framing
from tapdeck.wire.lenient import Object, as_text, join_surrogates, loads_verbatim
from tapdeck.wire.model import Failure, Message, Reply, Stop, ToolCall, Usage


class Carries(IntFlag):
    """What an event holds. One event can hold several things, and a whole body usually does."""

    NOTHING = 0
    TEXT = 1
    """Some of the answer, or of a refusal."""
    REASONING = 2
    TOOL_CALL = 4
    """The start of a call that the client is to run."""
    TOOL_ARGS = 8
    """Some of such a call's arguments."""
    FINISH = 16
    """The end of the answer, or anything after it: usage, `[DONE]`, `message_stop`."""


# Arithmetic on flags costs more than parsing an event, so readers work in plain integers.
_TEXT, _REASONING, _TOOL_CALL, _TOOL_ARGS, _FINISH = 1, 2, 4, 8, 16
_CARRIES = [Carries(bits) for bits in range(2 * _FINISH)]
_STREAMS = (Framing.SSE, Framing.ARRAY, Framing.AWS)
_NO_USAGE = Usage()
_decode = msgspec.json.Decoder().decode


@dataclass(slots=True)
class _PartialToolCall:
    id: str
    name: str
    type: str
    namespace: str
    arguments: list[str] = field(default_factory=list)
    freeform: bool = False
    """The arguments are a custom tool's plain text."""

    def so_far(self) -> ToolCall:
        text = "".join(self.arguments)
        arguments = freeform_arguments(text) if self.freeform else text
        return ToolCall(self.id, self.name, arguments, self.type, self.namespace)


class Reader:
    """Builds a reply from events of any framing. A dialect supplies `read`."""

    stops: ClassVar[Mapping[str, Stop]] = {}
    """The meaning of each of the dialect's finish reasons. Any other is `Stop.OTHER`."""

    def __init__(self) -> None:
        self.streamed = False
        """The events fed so far are pieces of a stream, not a whole answer in one body."""
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._refusal: list[str] = []
        self._attachments: list[str] = []
        self._calls: dict[Hashable, _PartialToolCall] = {}
        self._finish_reason: str | None = None
        self._usage = _NO_USAGE
        self._model = self._id = ""
        self._failure: Failure | None = None
        self._choices = self._offset = self._carried = 0
        self._finished = self._malformed = self._has_surrogates = self._document = False
        self._first_token: int | None = None
        self._pending = False

    def feed(self, event: Event) -> Carries:
        """Take the next event and return what it carries. This never raises."""
        self._offset += len(event.raw)
        self._carried = 0
        if not self.streamed:
            self.streamed = event.framing in _STREAMS
            self._document = event.framing is Framing.DOCUMENT
        if event.exception:
            self._failure = self._failure or failure_in_frame(event)
        elif data := event.data:
            try:
                value = _decode(data)
            except (ValueError, RecursionError):
                value = self._decode_leniently(data)
            if type(value) is dict and "error" not in value and event.name != "error":
                self.read(value)
            else:
                self._read_unusual(event, value)
        if self._first_token is None and self._carried and self.streamed:
            self._first_token = self._offset
        return _CARRIES[self._carried | _FINISH if self._finished else self._carried]

    def reply(self) -> Reply:
        """Return the reply so far."""
        reply = Reply(
            message=Message(
                "assistant",
                "".join(self._text),
                "".join(self._reasoning),
                tuple([call.so_far() for call in self._calls.values()]),
                attachments=tuple(self._attachments),
            ),
            refusal="".join(self._refusal),
            finish_reason=self._finish_reason,
            stop=self._stop(),
            usage=self._usage,
            model=self._model or None,
            response_id=self._id or None,
            failure=self._failure,
            choices=self._choices,
            finished=self._finished and self._failure is None,
            malformed=self._malformed,
            streamed=self.streamed,
            first_token=self._first_token,
            pending=self._pending,
        )
        # The halves of an emoji can come in two events, so they are joined only now.
        return (
            msgspec.convert(join_surrogates(msgspec.to_builtins(reply)), Reply)
            if self._has_surrogates
            else reply
        )

    def read(self, value: Object) -> None:
        """Read one JSON object: an event of a stream, or a whole body."""
        raise NotImplementedError

    def read_done(self) -> None:
        """Handle `[DONE]`, which means nothing in most dialects."""

    def _decode_leniently(self, data: bytes) -> Any:
        if data == DONE:
            return None
        try:
            value = loads_verbatim(data)
        except ValueError:
            return None
        self._has_surrogates = True
        return value

    def _read_unusual(self, event: Event, value: Any) -> None:
        if event.done:
            self.read_done()
        elif type(value) is dict:
            if value.get("error") or event.name == "error":
                self._fail(value)
            self.read(value)
        elif event.name == "error":
            self._fail((event.data or b"").decode(errors="replace"))
        elif not event.partial and event.name != "ping":
            self._malformed = True

    @classmethod
    def stop_for(cls, reason: str) -> Stop:
        """Return what a finish reason means. A gateway may pass on another provider's `STOP`."""
        return cls.stops.get(reason) or cls.stops.get(reason.lower(), Stop.OTHER)

    def _stop(self) -> Stop | None:
        if self._finish_reason is None:
            return None
        stop = self.stop_for(self._finish_reason)
        if stop is Stop.END and self._calls:
            return Stop.TOOL_CALLS
        return Stop.REFUSAL if stop is Stop.END and self._refusal else stop

    # What follows is for `read`. Each method takes a value straight from the JSON, of any type.

    def _identify(self, response_id: Any, model: Any) -> None:
        self._id = self._id or as_text(response_id)
        self._model = self._model or as_text(model)

    def _add_text(self, text: Any) -> None:
        if text and type(text) is str:
            self._text.append(text)
            self._carried |= _TEXT

    def _add_refusal(self, text: Any) -> None:
        if text and type(text) is str:
            self._refusal.append(text)
            self._carried |= _TEXT

    def _add_reasoning(self, text: Any) -> None:
        if text and type(text) is str:
            self._reasoning.append(text)
            self._carried |= _REASONING

    def _add_attachment(self, label: str) -> None:
        """Note something other than text that comes in many pieces, such as speech."""
        if label not in self._attachments:
            self._attachments.append(label)

    def _start_call(
        self, key: Hashable, call_id: Any, name: Any, freeform: bool = False, namespace: Any = ""
    ) -> None:
        kind = CUSTOM if freeform else ""
        self._calls[key] = _PartialToolCall(
            as_text(call_id), as_text(name), kind, as_text(namespace), freeform=freeform
        )
        self._carried |= _TOOL_CALL

    def _add_arguments(self, key: Hashable, text: Any) -> None:
        """Add to a call's arguments. An unknown key is a tool that the provider runs: skip it."""
        if text and type(text) is str and key in self._calls:
            self._calls[key].arguments.append(text)
            self._carried |= _TOOL_ARGS

    def _add_messages(self, messages: Iterable[Message]) -> None:
        """Add complete messages to the answer, so that it reads the same when it is sent back."""
        for message in messages:
            if message.role != "assistant":
                continue
            self._add_text(message.text)
            self._add_reasoning(message.reasoning)
            self._attachments += message.attachments
            for call in message.tool_calls:
                key = ("whole", len(self._calls))
                self._start_call(key, call.id, call.name, namespace=call.namespace)
                self._calls[key].type = call.type
                self._add_arguments(key, call.arguments)

    def _take_snapshot(self, messages: list[Message]) -> None:
        """Replace the streamed pieces with a closing snapshot of the whole answer."""
        carried, had_begun = self._carried, bool(self._text or self._calls)
        if had_begun and not any(message.text or message.tool_calls for message in messages):
            return
        streamed_reasoning = self._reasoning
        self._text, self._reasoning, self._attachments, self._calls = [], [], [], {}
        self._add_messages(messages)
        self._reasoning = streamed_reasoning or self._reasoning
        if had_begun:
            self._carried = carried

    def _finish(self, reason: Any = None) -> None:
        self._finish_reason = as_text(reason) or self._finish_reason
        self._finished = True

    def _fail(self, report: Any) -> None:
        self._failure = self._failure or failure_in(report)
