"""The list of calls and the search of their messages, with the same filters as the CLI."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.records import Call, Tape, reply_of
from tapdeck.sources import SOURCES
from tapdeck.store import Filter, Store, activity
from tapdeck.store.paging import newer_page
from tapdeck.store.words import highlighter, unescaped
from tapdeck.text import excerpt
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.filters import FILTER_FIELDS, KINDS, read_filter
from tapdeck_inspector.views.calls import housekeeping_methods
from tapdeck_inspector.web.context import View, ViewContext
from tapdeck_inspector.web.destinations import hit_link

_PER_PAGE = 100
_PREVIEW, _TAIL = 140, 60


def view(ctx: ViewContext) -> View:
    if ctx.path[1:] == ("hit",):  # finding a hit's page takes an analysis, so it waits for a click
        query, role, excerpt = (ctx.query.get(name, "") for name in ("q", "role", "excerpt"))
        to = hit_link(ctx, ctx.number("call") or 0, query, role, excerpt)
        return View("redirect.html", "", {"to": to})
    return View("calls.html", "Calls", listing(ctx))


def filter_of(ctx: ViewContext, tape: Tape | None) -> Filter:
    """Return the filter in the address. On a tape's own page, `tape` overrides the address."""
    try:
        filter = read_filter(ctx.query)
    except SettingError as error:
        raise SettingError(str(error).removeprefix("--")) from None
    if tape is None and filter.tape is None:
        return replace(filter, listed=filter.conversation is None)
    return replace(filter, tape=(tape or ctx.tape(filter.tape or "")).name)


def form(ctx: ViewContext) -> dict[str, Any]:
    """Return the template values for the filter form."""
    narrowed = any(name in ctx.query for name in (*FILTER_FIELDS, "q"))
    choices = {"kind": KINDS, "outcome": ["failed", *Outcome], "source": list(SOURCES)}
    is_last = ctx.query.get("tape") == "last" and ctx.store.find_tape("last")
    last = ctx.tape("last").name if is_last else ""
    return {"choices": choices, "narrowed": narrowed, "last_tape": last, "mistake": ""}


def listing(ctx: ViewContext, tape: Tape | None = None) -> dict[str, Any]:
    store, values = ctx.store, form(ctx) | {"calls": (), "hits": None, "older": None, "folded": 0}
    try:
        filter = replace(filter_of(ctx, tape), before=ctx.number("before"))
        if query := ctx.query.get("q"):
            hits = store.search(query, filter, _PER_PAGE)[::-1]
            found = store.calls(Filter(ids=tuple(hit.call for hit in hits)))
            return values | {
                "hits": hits,
                "full": len(hits) == _PER_PAGE,
                "pattern": highlighter(query),
                "by_id": {call.id: call for call in found},
            }
    except TapdeckError as error:  # shown beside the form, so that the user can correct it
        return values | {"mistake": str(error)}
    folding = "housekeeping" not in ctx.query
    listed = replace(filter, housekeeping=False if folding else None)
    calls = store.calls(listed, _PER_PAGE + 1)[::-1]
    before = filter.before
    older = calls[_PER_PAGE - 1].id if len(calls) > _PER_PAGE else None
    calls = calls[:_PER_PAGE]
    return values | {
        "calls": calls,
        "previews": previews(store, calls),
        "methods": housekeeping_methods(store, calls),
        "older": older,
        "newer": before and newer_page(store, replace(listed, before=None), before, _PER_PAGE),
        "folded": store.count(replace(filter, housekeeping=True, after=older)) if folding else 0,
    }


def previews(store: Store, calls: Sequence[Call]) -> dict[int, str]:
    """Return one line of each answer: its start, or its latest words while it is in flight."""
    said: dict[int, list[str]] = {}
    runs = {call.id for call in calls if call.tool}
    for id, tool, text in activity.answer_starts(store, [call.id for call in calls]):
        asked = f"→ {tool} " if tool and id not in runs else ""
        said.setdefault(id, []).append(asked + unescaped(text) if tool else text)
    for call in calls:
        if call.outcome is Outcome.IN_FLIGHT:
            message = reply_of(call, store.response(call.id)).message
            tools = (f" → {each.name} {each.arguments}" for each in message.tool_calls)
            text = (message.text or message.reasoning) + "".join(tools)
            said[call.id] = [f"…{text[-_TAIL:]}" if len(text) > _TAIL else text]
    return {id: excerpt(" ".join(parts), _PREVIEW) for id, parts in said.items()}
