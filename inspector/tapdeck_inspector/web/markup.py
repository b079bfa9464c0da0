"""Sets up Jinja. Whatever a template prints has its HTML and control characters escaped."""

import json
import shlex
import time
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tapdeck import __version__
from tapdeck.records import Call
from tapdeck.text import escape_controls, excerpt, plural
from tapdeck.wire.lenient import dumps
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.diagnosis.origins import to_fill_in
from tapdeck_inspector.summaries import call_title, is_undated, known_status, readable_excerpt
from tapdeck_inspector.terminal import clock, dollars, millis, tokens
from tapdeck_inspector.views.calls import source_label, time_text
from tapdeck_inspector.views.totals import cost, mock_tag, token_sum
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

_FIGURES = millis, tokens, clock, plural, cost, mock_tag, token_sum
_OF_A_CALL = source_label, call_title, time_text, is_undated, known_status
_WORDS = fold, language, tidy, coloured, marked, inline_code, excerpt, dumps
_MESSAGES = readable_excerpt, to_fill_in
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
        optimized=False,  # folding constants makes compiling slower, and saves almost nothing
    )
    filters = *_FIGURES, *_OF_A_CALL, *_WORDS, *_MESSAGES, tone
    templates.filters.update({each.__name__: each for each in filters})
    templates.filters.update(count="{:,}".format, percent="{:.3f}%".format, exact=json.dumps)
    templates.globals.update(link=link, compared=compared, version=__version__, today=time.strftime)
    templates.globals.update(time_zone=time_zone)
    templates.filters.update(dollars=dollars, shell_word=shlex.quote)
    return templates


def tone(call: Call) -> str:
    """Return the CSS class that colours a call by its outcome."""
    return _TONES.get(call.outcome, "bad")


def time_zone() -> str:
    """Return the zone that times are shown in, such as `JST (UTC+09:00)`. A name alone is ambiguous."""
    name, offset = time.strftime("%Z"), time.strftime("%z")
    return name if name == "UTC" else f"{name} (UTC{offset[:3]}:{offset[3:]})"


def _visible(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return escape_controls(str(value))
    return value
