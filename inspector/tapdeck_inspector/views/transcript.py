"""Prints one call for `tapdeck show`: a summary, then its messages and its answer."""

from collections.abc import Sequence

import msgspec
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from tapdeck.records import Call, Injection, Recording, Turn, reply_of
from tapdeck.sources import describe
from tapdeck.store.words import unescaped
from tapdeck.text import escape_controls, plural
from tapdeck.wire.http import Headers, Response
from tapdeck.wire.model import Message, Reply
from tapdeck_inspector.summaries import MODEL_KINDS, call_title, known_status, turn_title
from tapdeck_inspector.terminal import millis, omit_middle, one_line, tokens
from tapdeck_inspector.views.calls import (
    INJECTED,
    outcome_text,
    source_label,
    time_text,
    tool_call_text,
)
from tapdeck_inspector.views.totals import cache_use, cost

_ROLES = {"system": "bold", "user": "bold blue", "assistant": "bold green", "tool": "bold yellow"}
_FOLD_MESSAGES = 20
_FOLD_KEEPS = 1000
"""How many characters are kept at each end of a long text."""


class TranscriptView:
    def __init__(self, out: Console, *, whole: bool = False) -> None:
        """Unless `whole`, the middle of a long history and of a long message is folded away."""
        self._out, self._whole = out, whole

    def show(
        self,
        turn: Turn,
        recording: Recording,
        *,
        headers: bool = False,
        tool_runs: Sequence[Call] = (),
    ) -> None:
        call, request, response = turn.call, recording.request, recording.response
        self._facts(turn, request.url)
        self._fact("ran", "\n".join(map(_tool_run, tool_runs)))
        if headers:
            self._headers("request headers", request.headers)
            self._headers("response headers", turn.response_headers)
        if turn.tool and turn.tool.call:
            self._block(
                Text("arguments", "bold blue"),
                _readable(turn.tool.call.arguments.encode(errors="replace")),
            )
        elif call.kind not in MODEL_KINDS:
            self._block(Text("request", "bold blue"), _readable(request.body))
        else:
            self._prompt(turn)
        if recording.forwarded is not None:
            # Imported here, because it loads the analyses, which would slow every query command.
            from tapdeck_inspector.views.forwarded import show_forwarded

            show_forwarded(self._out, turn, full=self._whole)
        unknown = (
            describe(call.source).rebuilt
            and recording.error
            and turn.reply.message == Reply().message
        )
        if response is not None and not unknown:
            self._answer("result" if call.tool else "answer", call, response)
        if recording.original is not None and recording.original.body != (
            response and response.body
        ):
            self._answer("the answer before the fault", call, recording.original)

    def _facts(self, turn: Turn, url: str) -> None:
        call = turn.call
        status = f"{call.status} " if known_status(call) else ""
        title = (f"call {call.id}", "bold"), "  ", status, outcome_text(call)
        self._out.print(Text.assemble(*title, f"  {time_text(call)}"))
        source = "the mock model" if describe(call.source).synthetic else source_label(call.source)
        lineage = {
            "conversation": call.conversation,
            "follows call": call.parent,
            "retry of call": call.retry_of,
            "asked for by call": call.caused_by,
        }
        facts: dict[str, Sequence[object]] = {
            "request": [f"{call.method} {url}"],
            "tool" if turn.tool else "model": [
                turn_title(turn) if turn.tool else call.model,
                call.dialect,
                source,
            ],
            "tape": [call.tape, *(f"{name} {id}" for name, id in lineage.items() if id)],
            "time": [
                call.duration_ms is not None and millis(call.duration_ms),
                call.ttft_ms is not None and f"first token at {millis(call.ttft_ms)}",
                not describe(call.source).rebuilt and plural(call.chunks, "chunk"),
            ],
            "usage": _usage(call) if call.kind in MODEL_KINDS else [],
            "tools": [tool.name for tool in turn.prompt.tools],
        }
        for name, values in facts.items():
            self._fact(name, ", ".join(str(value) for value in values if value))
        for injection in call.injections:
            self._fact("fault", _injection(injection), INJECTED)
        self._fact("error", call.error or "", "red")

    def _fact(self, name: str, value: str, style: str = "") -> None:
        if value:
            text = escape_controls(self._folded(value)).replace("\n", "\n" + " " * 9)
            self._out.print(Text.assemble((f"{name:9}", "dim"), (text, style)), soft_wrap=True)

    def _headers(self, title: str, headers: Headers) -> None:
        self._block(Text(title, "bold"), "\n".join(f"{name}: {value}" for name, value in headers))

    def _prompt(self, turn: Turn) -> None:
        if turn.prompt.instructions:
            self._message(Message("system", turn.prompt.instructions))
        messages = list(turn.prompt.history)
        hidden = 0 if self._whole else max(len(messages) - _FOLD_MESSAGES, 0)
        for index, message in enumerate(messages):
            if index == 0 or index > hidden:
                self._message(message)
            elif index == 1:
                self._out.print(Text(f"\n… {plural(hidden, 'message')}; --full shows all", "dim"))

    def _answer(self, title: str, call: Call, response: Response) -> None:
        reply = reply_of(call, response)
        if not (reply.message.text or reply.message.attachments) and call.server is not None:
            reply = Reply()  # such as a listing or a protocol's error, which only the body shows
        if reply.message == Reply().message and not reply.refusal:
            heading = Text.assemble((title, "bold green"), (f"  {response.status}", "dim"))
            self._block(heading, _readable(response.body))
            return
        ending = reply.finish_reason or (
            "" if reply.finished or reply.message.is_error else "unfinished"
        )
        self._message(reply.message, title, ending)
        if reply.refusal:
            self._text(f"refusal: {reply.refusal}", "red")

    def _message(self, message: Message, title: str = "", note: str = "") -> None:
        note = note or message.tool_name or message.tool_call_id
        if message.is_error:
            note = f"{note}  error".strip()
        heading = Text(title or message.role, _ROLES[message.role])
        self._block(heading.append(f"  {one_line(note)}" if note else "", "not bold dim"), "")
        self._text(message.reasoning, "dim italic")
        self._text(unescaped(message.text) if message.role == "tool" else message.text)
        self._text(" ".join(f"[{label}]" for label in message.attachments), "dim")
        for call in message.tool_calls:
            self._text(f"→ {tool_call_text(call)}", "yellow")

    def _block(self, heading: Text, body: str) -> None:
        self._out.print()
        self._out.print(heading, soft_wrap=True)
        self._text(body)

    def _text(self, text: str, style: str = "") -> None:
        if not text.strip():
            return
        text = escape_controls(self._folded(text.strip("\n")))
        if self._out.is_terminal:
            self._out.print(Padding(Text(text, style), (0, 0, 0, 2), expand=False))
        else:  # unwrapped, so that grep finds a phrase
            self._out.file.write("  " + text.replace("\n", "\n  ") + "\n")

    def _folded(self, text: str) -> str:
        note = "\n… {:,} characters; --full shows all …\n"
        return text if self._whole else omit_middle(text, _FOLD_KEEPS, _FOLD_KEEPS, note)


def _tool_run(call: Call) -> str:
    took = "" if call.duration_ms is None else f" in {millis(call.duration_ms)}"
    return f"call {call.id}: {one_line(call_title(call), 60)}, {call.outcome}{took}"


def _usage(call: Call) -> list[object]:
    if call.input_tokens is None and call.output_tokens is None:
        return ["not reported"]
    cached = f" ({', '.join(cache_use(call))})" if cache_use(call) else ""
    reasoning = f" ({tokens(call.reasoning_tokens)} reasoning)" if call.reasoning_tokens else ""
    price = "price unknown" if call.cost_usd is None else cost(call)
    if call.unpriced_parts:
        price += f" (no price for {', '.join(call.unpriced_parts)})"
    if call.cost_usd is None or call.unpriced_parts:
        price += ": see `tapdeck prices`"
    output = call.output_tokens is not None and f"{tokens(call.output_tokens)} out{reasoning}"
    return [f"{tokens(call.input_tokens)} tokens in{cached}", output, price]


def _injection(injection: Injection) -> str:
    event = injection.event
    where = "before the headers" if event is None else f"after {plural(event, 'event')}"
    added = f", adding {millis(injection.delay_ms)}" if injection.delay_ms else ""
    detail = f" ({injection.detail})" if injection.detail else ""
    return f"{injection.rule} at {millis(injection.at_ms)}, {where}{added}{detail}"


def _readable(body: bytes) -> str:
    try:
        return unescaped(msgspec.json.format(body).decode())
    except (ValueError, RecursionError):
        binary = b"\0" in body[:1000]
        return (
            f"{len(body):,} bytes; --raw prints them" if binary else body.decode(errors="replace")
        )
