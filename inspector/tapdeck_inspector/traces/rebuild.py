"""Turns the steps of traces into recordings, whose source is `rebuilt`.

Every request repeats the history before it, so a log of 2,000 messages has a million in its
requests. Each message is therefore encoded once, and the requests are joined one at a time, as the
store takes them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from urllib.parse import quote

from msgspec import Struct

from tapdeck.errors import TooLarge
from tapdeck.limits import REQUEST_VALUE_LIMIT, check_bodies, check_json
from tapdeck.records import Recording
from tapdeck.sources import REBUILT
from tapdeck.text import CONTROLS
from tapdeck.wire.apis import write_error
from tapdeck.wire.history import History
from tapdeck.wire.http import TOOL_HEADER, Ending, Request, Response
from tapdeck.wire.lenient import Object, dumps
from tapdeck.wire.model import Message, ToolCall
from tapdeck.wire.threads import has_messages
from tapdeck.wire.tools import FUNCTION_ORIGIN
from tapdeck_inspector.outgoing import UNKNOWN_HOST
from tapdeck_inspector.traces.bodies import (
    ANTHROPIC_WRITER,
    CHAT_WRITER,
    RESPONSES_WRITER,
    BodyWriter,
)
from tapdeck_inspector.traces.model import ModelCall, Retrieval, Step, ToolRun, Trace
from tapdeck_inspector.traces.spans import tool_arguments

_NO_CONTENT = "the trace does not have this call's messages"
_NO_ANSWER = "the trace does not have this call's answer"
_HOST = re.compile(r"[\w.-]{1,253}(:\d{1,5})?", re.ASCII)
_EXCEPTION = re.compile(r"(\w{0,60}(?:Error|Exception|Retry))(?:: |$)(.*)", re.DOTALL)
_CONTROL = re.compile(f"[{CONTROLS}]")
_JSON = (("Content-Type", "application/json"),)
_REQUESTS_LIMIT = 4 * 2**30
_TICK = 2e-6
"""The seconds between steps that have no time. It only keeps them in order."""


class _Encoded(Struct, frozen=True):
    """A history as bytes: those of an earlier one, and the items that it adds."""

    before: "_Encoded | None" = None
    added: bytes = b""
    size: int = 0

    def pieces(self) -> list[bytes]:
        node: _Encoded | None = self
        newest_first = []
        while node:
            newest_first.append(node.added)
            node = node.before
        return newest_first[::-1]


class _Planned(Struct, frozen=True):
    step: Step
    started_at: float
    writer: BodyWriter = CHAT_WRITER
    history: _Encoded = _Encoded()


class Rebuilt:
    """The calls of some traces, in the order in which they started.

    `undated` is the time given to the steps of a log that has none.
    """

    def __init__(self, traces: Sequence[Trace], undated: float) -> None:
        self._planned: list[_Planned] = []
        self._ends: dict[Trace, float] = {}
        clock = undated
        for trace in traces:
            steps = [call for step in trace.steps if (call := _as_call(step))]
            requests = dict(_requests([step for step in steps if isinstance(step, ModelCall)]))
            clock = next((step.started_at for step in steps if step.started_at), clock)
            ends = []
            for step in steps:
                clock = step.started_at or clock + _TICK
                self._planned.append(_Planned(step, clock, *requests.get(step, ())))
                if not step.nested:
                    ends.append(clock + (_duration_us(step) or 0) / 1e6)
            self._ends[trace] = max(ends, default=clock)
        size = sum(planned.history.size for planned in self._planned)
        if size > _REQUESTS_LIMIT:
            raise TooLarge(
                f"its requests, each with its whole history, are over the limit of"
                f" {_REQUESTS_LIMIT // 2**30} GB together. Split the log"
            )
        self._planned.sort(key=lambda planned: planned.started_at)

    @property
    def steps(self) -> list[Step]:
        return [planned.step for planned in self._planned]

    def end_of(self, trace: Trace) -> float:
        """Return when the last call ended that the trace's own agent made."""
        return self._ends[trace]

    def recordings(self) -> Iterator[Recording]:
        for planned in self._planned:
            if isinstance(planned.step, ModelCall):
                recording = _model_call(planned.step, planned)
            elif isinstance(planned.step, ToolRun):
                recording = _tool_run(planned.step, planned.started_at)
            check_bodies(None, recording.response)
            yield recording


def _as_call(step: Step) -> Step | None:
    """A tool's span without content is left out, since it would look like an empty result."""
    if isinstance(step, ToolRun):
        return None if step.result is None and step.error is None else step
    if isinstance(step, Retrieval) and step.error:
        call = ToolCall("", step.name, dumps(tool_arguments(step.query)))
        shared = {name: getattr(step, name) for name in Step.__struct_fields__}
        return ToolRun(call=call, **shared)
    return step if isinstance(step, ModelCall) else None


def _requests(calls: list[ModelCall]) -> Iterator[tuple[Step, tuple[BodyWriter, _Encoded]]]:
    """Yield each call with its encoded history. The calls to one provider share a dialect."""
    by_provider: defaultdict[str, list[ModelCall]] = defaultdict(list)
    for call in calls:
        by_provider[call.provider].append(call)
    for group in by_provider.values():
        additions = dict(_additions(group))
        writer, encoded = _writer_for(additions), _Encoded()
        for call in group:
            encoded = _encode(writer, encoded, *additions[call])
            yield call, (writer, encoded)


def _additions(calls: list[ModelCall]) -> Iterator[tuple[ModelCall, tuple[bool, list[Message]]]]:
    """Yield each call, whether its history goes on from the last call's, and its new messages."""
    last = History()
    for call in calls:
        history = call.prompt.history
        grown = len(history) - len(last)
        goes_on = grown >= 0 and next(islice(history.prefixes(), grown, None), None) is last
        yield call, (goes_on, history.after(len(last) if goes_on else 0))
        last = history


def _writer_for(additions: dict[ModelCall, tuple[bool, list[Message]]]) -> BodyWriter:
    """Choose a dialect that can hold the calls whole. Chat Completions cannot mark a failed result."""
    said = [one for call, (_, new) in additions.items() for one in (*new, call.reply.message)]
    if any(call.type or call.namespace for one in said for call in one.tool_calls):
        return RESPONSES_WRITER
    anthropic = ANTHROPIC_WRITER.dialect.provider.name
    ids = (call.id for one in said for call in one.tool_calls)
    theirs = any(call.provider == anthropic for call in additions)
    if theirs or any(one.is_error for one in said) or any(id.startswith("toolu_") for id in ids):
        return ANTHROPIC_WRITER
    return CHAT_WRITER


def _encode(writer: BodyWriter, last: _Encoded, goes_on: bool, new: list[Message]) -> _Encoded:
    before = last if goes_on else _Encoded()
    added = _items(writer, new)
    check_json(added, "a request's body", REQUEST_VALUE_LIMIT)
    return _Encoded(before, added, before.size + len(added))


def _items(writer: BodyWriter, said: list[Message]) -> bytes:
    return dumps(list(writer.items(said))).encode()[1:-1]


def _model_call(call: ModelCall, planned: _Planned) -> Recording:
    writer, prompt, reply = planned.writer, call.prompt, call.reply
    items = planned.history.pieces()
    if prompt.instructions and writer.instructions_field is None:
        items.insert(0, _items(writer, [Message("system", prompt.instructions)]))
    envelope = dumps({**writer.envelope(prompt), writer.dialect.history_field or "": []}).encode()
    body = b"".join((envelope[:-2], b",".join(filter(None, items)), envelope[-2:]))
    host = _HOST.fullmatch(call.host)
    origin = f"https://{UNKNOWN_HOST}" if host is None else _origin(host)
    request = Request("POST", writer.path, origin + writer.path, _JSON, body)
    response: Response | None = _response(call, 200, dumps(writer.response(reply)).encode())
    ending, error = Ending.COMPLETE, None
    if call.status:
        _, report = write_error(writer.dialect, call.status, call.error)
        response = _response(call, call.status, report)
    elif call.error:
        response = response if call.answered else None
        ending, error = call.ending, call.error
    elif not call.answered and has_messages(prompt):
        # Inside a conversation, it would otherwise look like an empty answer.
        ending, error = Ending.INTERRUPTED, _NO_ANSWER
    elif not call.answered:
        error = _NO_CONTENT
    return Recording(
        planned.started_at, REBUILT.name, request, response, ending, _duration_us(call), error
    )


def _origin(host: re.Match[str]) -> str:
    """Spans do not name the scheme. A port other than 443 is most often a local server's."""
    return f"{'http' if host[1] else 'https'}://{host[0]}"


def _tool_run(run: ToolRun, started_at: float) -> Recording:
    name = _CONTROL.sub(" ", run.call.name).strip() or "tool"
    path, headers = quote(name, safe=""), ((TOOL_HEADER, name),)
    request = Request(
        "POST", f"/{path}", FUNCTION_ORIGIN + path, headers, run.call.arguments.encode()
    )
    answer: Object = {"result": run.result}
    if run.error:
        named = _EXCEPTION.fullmatch(run.error)
        kind, message = named.groups() if named else ("Error", run.error)
        answer = {"exception": {"types": [kind], "message": message}}
    response = _response(run, 200, dumps(answer).encode())
    return Recording(
        started_at, REBUILT.name, request, response, Ending.COMPLETE, _duration_us(run)
    )


def _response(step: Step, status: int, body: bytes) -> Response:
    took = _duration_us(step) or 0
    return Response(status, "", _JSON, body, took, ((took, len(body)),))


def _duration_us(step: Step) -> int | None:
    if step.started_at is None or step.ended_at is None or step.ended_at < step.started_at:
        return None
    return round((step.ended_at - step.started_at) * 1e6)
