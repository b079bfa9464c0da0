"""The views of one call: its response, request, diff, headers, raw bodies and curl command."""

import re
from collections.abc import Callable
from typing import Any

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.records import Call, Turn, reply_of
from tapdeck.sources import describe
from tapdeck.store import Filter, activity
from tapdeck.text import excerpt
from tapdeck.wire.lenient import dumps
from tapdeck.wire.model import Message
from tapdeck_inspector.analysis.diff import diff_calls
from tapdeck_inspector.curl import curl_command, missing_address
from tapdeck_inspector.outgoing import IMPORTED, LOCAL_ORIGINS
from tapdeck_inspector.summaries import bodies
from tapdeck_inspector.views.calls import housekeeping_methods
from tapdeck_inspector.views.forwarded import forwarded_changes
from tapdeck_inspector.web.context import View, ViewContext, link, whole_number
from tapdeck_inspector.web.destinations import MESSAGES_PER_PAGE
from tapdeck_inspector.web.stream_plot import stream_plot
from tapdeck_inspector.web.texts import CHARACTERS_PER_PAGE, tidy
from tapdeck_inspector.web.transcript import PositionedMessage

_EVENTS_PER_PAGE, _CHANGES_PER_PAGE = 200, 40
_MESSAGE_PART = re.compile(r"(reply|original|\d+)\.(text|reasoning|\d+)")


def view(ctx: ViewContext) -> View:
    _, id, tab, *_ = *ctx.path, "", ""
    store, tab = ctx.store, tab or "response"
    call = store.call(whole_number(id))
    if tab not in _TABS:
        raise TapdeckError(f"a call has no view called {tab!r}.")
    earlier = store.calls(Filter(tape=call.tape, before=call.id), 1)
    causes = store.calls(Filter(ids=(call.caused_by,))) if call.caused_by else []
    values = {
        "call": call,
        "tab": tab,
        "rebuilt": describe(call.source).rebuilt,
        "previous": earlier[0].id if earlier else None,
        "next": activity.next_call(store, call.tape, call.id),
        "in_transcript": _in_transcript(ctx, next(iter(causes), call)),
        "method": housekeeping_methods(store, [call]).get(call.id, ""),
        "tool_runs": store.calls(Filter(caused_by=(call.id,), kind="tool")),
        "has_url": call.server is None or not _turn(ctx, call).url.startswith(LOCAL_ORIGINS),
    }
    return View(f"call_{tab}.html", f"Call {call.id} · {tab}", values | _TABS[tab](ctx, call))


def _turn(ctx: ViewContext, call: Call) -> Turn:
    """Return the call's turn. An export has read it already, which for a long stream is slow."""
    if ctx.exported and call.conversation is not None:
        analysis = ctx.analyses.of(ctx.store, ctx.store.tape(call.tape))
        turns = analysis.once("turns by id", lambda: {one.call.id: one for one in analysis.turns})
        if call.id in turns:
            return turns[call.id]
    return ctx.store.turn(call.id)


def _in_transcript(ctx: ViewContext, call: Call) -> str:
    path, anchor = ("tape", call.tape, "transcript"), f"c{call.id}"
    if call.conversation is None:
        return ""
    if not ctx.exported:  # let the transcript find the page, so this view need not analyse the tape
        return link(*path, conversation=call.conversation, call=call.id, anchor=anchor)
    place = ctx.analyses.of(ctx.store, ctx.store.tape(call.tape)).transcript.find(call.id)
    return link(*path, page=place[0], anchor=anchor) if place else ""


def _response(ctx: ViewContext, call: Call) -> dict[str, Any]:
    values = ctx.analyses.for_pages((call.id, "response"), lambda: _read_response(ctx, call))
    return values | {"page": ctx.page(values["events"], _EVENTS_PER_PAGE)}


def _read_response(ctx: ViewContext, call: Call) -> dict[str, Any]:
    """Return what all the pages of a response's view have in common."""
    if ctx.exported:  # its other views need the whole recording anyway
        recording = ctx.analyses.recording(ctx.store, call)
        response, original = recording.response, recording.original
    else:
        response, original = (ctx.store.response(call.id, original=o) for o in (False, True))
    events = ctx.analyses.events(call, response) if response else None
    reply = events.answer if events and events.answer else response and reply_of(call, response)
    differs = original and original.body != (response and response.body)
    # Chat events all begin with the same id and model. Hide that, to show what differs.
    lead = events.common_start() if events else ""
    lead = lead[: lead.rfind('"', 0, -1) + 1] if len(lead) > 40 else ""
    return {
        "brief": lambda data: excerpt(data.replace(lead, "…", 1) if lead else data, 160),
        "ran": _turn(ctx, call).tool if call.tool else None,
        "response": response,
        "reply": reply,
        "original": original and differs and reply_of(call, original),
        "plot": stream_plot(call, response, original, events),
        "events": events if events and (len(events) > 1 or (reply and reply.streamed)) else [],
    }


def _request(ctx: ViewContext, call: Call) -> dict[str, Any]:
    turn = _turn(ctx, call)
    prompt = turn.prompt
    messages = [
        PositionedMessage(message, call.id, at) for at, message in enumerate(prompt.history, 1)
    ]
    # A recording is slow to rebuild, so it is read only if it can add something.
    stored = (
        bodies(ctx.analyses.recording(ctx.store, call)) if call.injections or not messages else {}
    )
    return {
        "prompt": prompt,
        "forwarded": "forwarded" in stored,
        "changes": forwarded_changes(turn)[:_CHANGES_PER_PAGE],
        "page": ctx.page(messages, MESSAGES_PER_PAGE, "last"),
        "body": stored.get("request"),
    }


def _diff(ctx: ViewContext, call: Call) -> dict[str, Any]:
    try:
        against = _against(ctx) or call.retry_of or call.parent
    except TapdeckError as error:  # shown beside the field, so that the user can correct it
        return {"diff": None, "mistake": str(error)}
    if against is None:
        return {"diff": None, "mistake": ""}
    # Turns that are read together share their common history, which makes comparing it free.
    ids = against, call.id
    turns = {turn.call.id: turn for turn in ctx.store.turns(Filter(ids=ids))}
    old, new = (ctx.store.recording(id).request for id in ids)
    diff = diff_calls(turns[against], turns[call.id], (old, new))
    return {"diff": diff, "mistake": "", "page": ctx.page(diff.changes, _CHANGES_PER_PAGE)}


def _against(ctx: ViewContext) -> int | None:
    if (typed := ctx.query.get("against")) is None:
        return None
    try:
        id = whole_number(typed.removeprefix("#"))
    except SettingError:
        raise SettingError(f"{excerpt(typed, 40)!r} is not the number of a call.") from None
    return ctx.store.call(id).id


def _headers(ctx: ViewContext, call: Call) -> dict[str, Any]:
    return {"recorded": ctx.analyses.recording(ctx.store, call)}


def _raw(ctx: ViewContext, call: Call) -> dict[str, Any]:
    return {"bodies": bodies(ctx.analyses.recording(ctx.store, call))}


def _curl(ctx: ViewContext, call: Call) -> dict[str, Any]:
    imported = IMPORTED in ctx.store.tape(call.tape).about
    recording = ctx.analyses.recording(ctx.store, call)
    command = curl_command(recording, imported=imported)
    return {"command": command, "missing": missing_address(recording)}


def _text(ctx: ViewContext, call: Call) -> dict[str, Any]:
    part = ctx.query.get("part", "")
    try:
        text = ctx.analyses.for_pages((call.id, "text", part), lambda: _part(ctx, call, part))
    except LookupError:
        raise TapdeckError(f"call {call.id} has no part called {part!r}.") from None
    return {"part": part, "size": len(text), "page": ctx.page(text, CHARACTERS_PER_PAGE)}


def _part(ctx: ViewContext, call: Call, part: str) -> str:
    """Return a text that is too long to unfold in place.

    `part` names a body (`request`), a setting (`tools`) or a piece of a message: `3.text` is the
    text of the third message, and `reply.0` is the arguments of the answer's first tool call.
    """
    if part in ("request", "forwarded", "response", "original"):
        return (
            bodies(ctx.analyses.recording(ctx.store, call)).get(part, b"").decode(errors="replace")
        )
    turn = _turn(ctx, call)
    prompt = turn.prompt
    if not (named := _MESSAGE_PART.fullmatch(part)):
        setup = {"tools": prompt.tools, "parameters": prompt.parameters}
        return prompt.instructions if part == "instructions" else tidy(dumps(setup[part]))
    who, what = named.groups()
    message: Message = turn.reply.message
    if who == "original" and (sent := ctx.store.response(call.id, original=True)):
        message = reply_of(call, sent).message
    elif who.isdigit():
        message = list(prompt.history)[whole_number(who) - 1]
    if what.isdigit():
        return tidy(message.tool_calls[whole_number(what)].arguments)
    text = message.text if what == "text" else message.reasoning
    return tidy(text) if message.role == "tool" else text


_TABS: dict[str, Callable[[ViewContext, Call], dict[str, Any]]] = {
    "response": _response,
    "request": _request,
    "diff": _diff,
    "headers": _headers,
    "raw": _raw,
    "curl": _curl,
    "text": _text,
}
