"""Exports one tape as a single HTML file, which holds the page's script and every view.

The export crawls the site: it renders the tape's first view, then the views that it links to, and
so on. The views of single calls come last, failed calls first, until they reach a size limit.
The later pages of one call have a limit of their own.
"""

import base64
import hashlib
import html
import json
import math
import re
from collections import deque

from tapdeck.options import CommandOptions
from tapdeck.records import Tape
from tapdeck.store import Filter, Store
from tapdeck_inspector.web.assets import STATIC, STYLES, script
from tapdeck_inspector.web.context import link
from tapdeck_inspector.web.pages.replay import replayed_tapes
from tapdeck_inspector.web.site import Site

DETAIL_BUDGET = 12_000_000
"""The most characters to render for single calls. Each repeats its history, so all of them together
could take hours."""
CALL_BUDGET = 1_000_000
"""The most of that budget to spend on one call's later pages, so that it leaves room for others."""

_LINK = re.compile(r'href="#(/[^"#]*)')
_PIECE = re.compile(r".[^\n}]*", re.DOTALL)
"""Matches roughly one line of HTML, or one message of a JSON body."""
_ASSETS = re.compile(r"<!-- assets -->.*<!-- /assets -->", re.DOTALL)
_ABSENT = (
    "this view was left out to keep the file small. To see every view, run `tapdeck ui` where the "
    "tape was recorded."
)
_SHORTENED = (
    "call {id} is long, so this page of it was left out to keep the file small. Where the tape was "
    "recorded, `tapdeck chunks {id}` lists all its events, `tapdeck show {id} --full` prints all its "
    "messages, and `tapdeck show {id} --raw response` (or `request`) prints a whole body."
)
_FOLDED = r"/call/\d+/(?:text|request)\?"
"""Matches the addresses of the later pages of a long text or history."""


def html_export(store: Store, tape: Tape, options: CommandOptions | None = None) -> str:
    views, tapes = _RenderedViews(store, options), [tape, *store.tapes(owner=tape.name)]
    homes = [link("tape", each.name)[1:] for each in tapes]
    for home in homes:  # the transcript and its folded texts are included whatever their size
        views.crawl(home, rf"{re.escape(home)}/(?!calls\?)|{_FOLDED}")
    views.limit = limit = views.drawn + DETAIL_BUDGET
    calls = [call for each in tapes for call in store.calls(Filter(tape=each.name))[::-1]]
    calls.sort(key=lambda call: not (call.outcome.failed or call.faults))
    for call in calls:
        views.crawl(f"/call/{call.id}", rf"/call/{call.id}/\w+$")
    for home in homes:
        views.crawl(f"{home}/calls", rf"{re.escape(home)}/calls\?")
    shortened = {}
    for call in calls:
        views.limit, start = min(limit, views.drawn + CALL_BUDGET), f"/call/{call.id}"
        if not views.crawl(start, f"{start}[/?]") and views.drawn < limit:
            shortened[call.id] = views.notice(_SHORTENED.format(id=call.id))
    spans = views.spans | {"/": views.spans[homes[0]]}
    notices = {"absent": views.notice(_ABSENT), "shortened": shortened}
    return _document({"pieces": views.pieces, "views": spans, **notices})


def quoted_tapes(store: Store, tapes: list[Tape]) -> list[Tape]:
    """Return these tapes, and those that their views quote: drills, cells, verdicts and replays."""
    shown = [*tapes, *(cell for tape in tapes for cell in store.tapes(owner=tape.name))]
    quoted = [
        other
        for tape in shown
        for other in (
            store.find_tape(tape.owner) if tape.owner else None,
            *store.tapes(owner=tape.name),
            *replayed_tapes(store, tape).values(),
        )
        if other
    ]
    return list({tape.name: tape for tape in (*shown, *quoted)}.values())


class _RenderedViews:
    """The rendered views, stored so that text which several of them repeat is kept once.

    A view is split into pieces, and stored as ranges of one shared list of pieces. Unlike
    compression, this leaves the file as text, which a user can search before sharing it.
    """

    def __init__(self, store: Store, options: CommandOptions | None) -> None:
        self._store, self._site = store, Site(options, exported=True)
        self._links: dict[str, list[str]] = {}
        self._places: dict[str, int] = {}
        self.pieces: list[str] = []
        self.spans: dict[str, list[list[int]]] = {}
        self.drawn, self.limit = 0, math.inf

    def crawl(self, start: str, wanted: str) -> bool:
        """Render `start` and follow the links that match `wanted`. Return False at the limit."""
        due, seen = deque([start]), {start}
        while due and self.drawn < self.limit:
            for address in self._draw(due.popleft()):
                if address not in seen and re.match(wanted, address):
                    seen.add(address)
                    due.append(address)
        return not due

    def notice(self, message: str) -> str:
        return self._site.problem(message)

    def _draw(self, address: str) -> list[str]:
        """Render a view unless that is already done, and return the addresses that it links to."""
        if address not in self.spans:
            view = self._site.render(self._store, address)
            self.drawn += len(view)
            self.spans[address] = self._share(view)
            self._links[address] = list(map(html.unescape, _LINK.findall(view)))
        return self._links[address]

    def _share(self, view: str) -> list[list[int]]:
        """Add the view's new pieces to the list, and return the ranges that make up the view."""
        spans: list[list[int]] = []
        for piece in _PIECE.findall(view):
            place = self._places.setdefault(piece, len(self.pieces))
            if place == len(self.pieces):
                self.pieces.append(piece)
            if spans and spans[-1][1] == place:
                spans[-1][1] += 1
            else:
                spans.append([place, place + 1])
        return spans


def _document(data: object) -> str:
    def asset(name: str) -> str:
        return (STATIC / name).read_text(encoding="utf-8")

    style, code = "".join(map(asset, STYLES)), script()
    icon = base64.b64encode(asset("icon.svg").encode()).decode()
    policy = (
        f"default-src 'none'; script-src {_digest(code)}; style-src {_digest(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    packed = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    # Only these can end a script element or change how the rest of it is read.
    views = re.sub(r"<(?=!--|/?script)", r"\\u003c", packed, flags=re.I)
    inline = (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<link rel="icon" href="data:image/svg+xml;base64,{icon}">\n'
        f"<style>{style}</style>\n"
        f'<script type="application/json" id="views">{views}</script>\n'
        f'<script type="module">{code}</script>'
    )
    return _ASSETS.sub(lambda _: inline, asset("index.html"))


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
