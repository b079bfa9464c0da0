"""The tabs of a tape or of one conversation. Each has a function here and a template of its name."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tapdeck.errors import TapdeckError
from tapdeck.records import Tape
from tapdeck_inspector.drill.stored import drill_folder, stored_cell
from tapdeck_inspector.web.analyses import WINDOW
from tapdeck_inspector.web.context import View, ViewContext
from tapdeck_inspector.web.pages import (
    calls,
    charts,
    compare,
    context,
    conversations,
    diagram,
    drill,
    replay,
    tools,
    transcript,
    waterfall,
)


def view(ctx: ViewContext) -> View:
    _, name, tab, *_ = *ctx.path, "", ""
    tape = ctx.tape(name)
    tab = tab or ("drill" if "drill" in tape.about else "transcript")
    if tab not in _TABS:
        raise TapdeckError(f"a tape has no view called {tab!r}.")
    ctx = dataclasses.replace(ctx, path=("tape", tape.name, tab))
    values = {
        "ctx": ctx,
        "tape": tape,
        "tab": tab,
        "cell": stored_cell(ctx.store, tape),
        "drill_folder": None if ctx.exported else drill_folder(ctx.store, tape),
        "conversation": ctx.number("conversation"),
    }
    values |= {"window": WINDOW, "analysis": None, **_TABS[tab](ctx, tape)}
    return View(f"tape_{tab}.html", f"{tape.name} · {tab}", values)


_TABS: dict[str, Callable[[ViewContext, Tape], dict[str, Any]]] = {
    "transcript": transcript.values,
    "conversations": conversations.values,
    "waterfall": waterfall.values,
    "diagram": diagram.values,
    "calls": calls.listing,
    "charts": charts.figures,
    "tools": tools.values,
    "context": context.values,
    "replay": replay.values,
    "compare": compare.values,
    "drill": drill.matrix,
}
