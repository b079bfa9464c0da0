"""The list of tapes."""

from tapdeck_inspector.web.context import View, ViewContext

_PER_PAGE = 100


def view(ctx: ViewContext) -> View:
    wanted = (ctx.number("page") or 1) * _PER_PAGE
    # Fetch one extra tape, to learn whether another page follows without counting them all.
    tapes = ctx.store.tapes(min(wanted, 2**31) + 1)[::-1]
    return View("tapes.html", "Tapes", {"page": ctx.page(tapes, _PER_PAGE)})
