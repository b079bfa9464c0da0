"""Turns the address of a view into its HTML."""

from collections.abc import Callable
from urllib.parse import parse_qsl, unquote

from tapdeck.errors import TapdeckError
from tapdeck.options import CommandOptions
from tapdeck.store import Store, activity
from tapdeck.store.database import transaction
from tapdeck_inspector.web.analyses import AnalysisCache
from tapdeck_inspector.web.context import View, ViewContext
from tapdeck_inspector.web.markup import environment
from tapdeck_inspector.web.pages import call, calls, charts, faults, held, tape, tapes
from tapdeck_inspector.web.verdicts import VerdictCache, Verdicts

_SECTIONS: dict[str, Callable[[ViewContext], View]] = {
    "": tapes.view,
    "calls": calls.view,
    "charts": charts.view,
    "faults": faults.view,
    "held": held.view,
    "tape": tape.view,
    "call": call.view,
}
RECENT_TAPES = 14


class Site:
    def __init__(
        self,
        options: CommandOptions | None = None,
        *,
        proxied: bool = False,
        exported: bool = False,
    ) -> None:
        self._proxied, self._exported = proxied, exported
        self._analyses = AnalysisCache(options, exported=exported)
        self._verdicts = VerdictCache()
        self._templates = environment()

    @property
    def progress(self) -> int:
        """A number that grows when a view may have more to show, though the store is the same."""
        return self._verdicts.progress

    def render(self, store: Store, address: str) -> str:
        path, _, query = address.partition("?")
        ctx = ViewContext(
            store,
            self._analyses,
            tuple(map(unquote, path.removeprefix("/").split("/"))),
            {name: value.strip() for name, value in parse_qsl(query) if value.strip()},
            self._proxied,
            self._exported,
        )
        with transaction(store.connection, "deferred"):
            try:
                view = _SECTIONS.get(ctx.path[0], _not_found)(ctx)
            except TapdeckError as error:
                view = _problem(str(error))
            recent = store.tapes(RECENT_TAPES)[::-1]
            recording = activity.tapes_in_flight(store)
            verdicts = Verdicts(store, self._analyses, self._verdicts, address)
            return self._draw(view, ctx=ctx, recent=recent, recording=recording, verdicts=verdicts)

    def problem(self, message: str) -> str:
        """Return an error view that needs no store."""
        return self._draw(_problem(message), ctx=None, recent=[], recording=set())

    def _draw(self, view: View, **frame: object) -> str:
        frame |= {"title": view.title, "exported": self._exported}
        return self._templates.get_template(view.template).render(frame | view.values)


def _problem(message: str) -> View:
    return View("problem.html", "Cannot show this", {"message": message})


def _not_found(ctx: ViewContext) -> View:
    raise TapdeckError("no view has this address.")
