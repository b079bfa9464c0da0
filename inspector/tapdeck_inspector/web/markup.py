"""Sets up Jinja. Whatever a template prints has its HTML and control characters escaped."""

import json
import time
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tapdeck import __version__
from tapdeck.records import Call
from tapdeck.text import escape_controls, excerpt, plural
from tapdeck.wire.lenient import dumps
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.summaries import call_title
from tapdeck_inspector.terminal import clock, millis, tokens
from tapdeck_inspector.views.calls import source_label
from tapdeck_inspector.views.totals import cost, mock_tag
from tapdeck_inspector.web.context import link
from tapdeck_inspector.web.texts import (
    coloured,
    compared,
    fold,
    inline_code,
    language,
    marked,
    tidy,
)

_FIGURES = millis, tokens, clock, plural, cost, mock_tag, source_label, call_title
_WORDS = fold, language, tidy, coloured, marked, inline_code, excerpt, dumps
_TONES = {Outcome.OK: "good", Outcome.IN_FLIGHT: "live", Outcome.CLIENT_DROPPED: "warn"}


@cache
def environment() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update({each.__name__: each for each in (*_FIGURES, *_WORDS, tone)})
    templates.filters.update(count="{:,}".format, percent="{:.3f}%".format, exact=json.dumps)
    templates.globals.update(link=link, compared=compared, version=__version__, today=time.strftime)
    return templates


def tone(call: Call) -> str:
    """Return the CSS class that colours a call by its outcome."""
    return _TONES.get(call.outcome, "bad")


def _visible(value: object) -> object:
    plain = isinstance(value, str) and not isinstance(value, Markup)
    return escape_controls(str(value)) if plain else value
