"""The faults panel. The page's script fetches the active rules from the control API itself."""

from tapdeck.faults import reference
from tapdeck.store import Filter
from tapdeck_inspector.web.context import View, ViewContext
from tapdeck_inspector.web.pages.calls import previews

_LATEST = 8


def view(ctx: ViewContext) -> View:
    calls = ctx.store.calls(Filter(faulted=True, listed=True), _LATEST)[::-1]
    values = {
        "kinds": reference.kinds(),
        "selectors": reference.selectors(),
        "calls": calls,
        "previews": previews(ctx.store, calls),
    }
    return View("faults.html", "Faults", values)
