"""The calls that wait at a breakpoint. The page's script gets them from the proxy itself."""

from tapdeck_inspector.web.context import View, ViewContext


def view(ctx: ViewContext) -> View:
    return View("held.html", "Held calls", {})
