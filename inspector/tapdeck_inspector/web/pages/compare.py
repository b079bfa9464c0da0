"""Two runs side by side. The other one is on the left, and by default is the one replayed."""

from typing import Any

from tapdeck.errors import TapdeckError
from tapdeck.records import Tape
from tapdeck.store.activity import tape_state
from tapdeck.store.recovery import is_being_recorded
from tapdeck_inspector.analysis.divergence import TapeDiff, diff_tapes
from tapdeck_inspector.views import diff as wording
from tapdeck_inspector.views.totals import in_words
from tapdeck_inspector.web.analyses import WINDOW
from tapdeck_inspector.web.context import ViewContext
from tapdeck_inspector.web.pages.replay import replayed_tapes

_QUICK = 500
"""Comparing reads every body, and other views wait meanwhile. So two tapes with more calls than this
between them are compared only on request, and not while they grow."""
_CHOICES = 200
_CALLS_PER_PAGE = 20


def values(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    replayed = [old for old in replayed_tapes(ctx.store, tape).values() if old]
    other, diff, mistake = next(iter(replayed), None), None, None
    try:
        other = ctx.store.tape(ctx.query["with"]) if "with" in ctx.query else other
        if other and ("with" in ctx.query or other.calls + tape.calls <= _QUICK):
            diff = _diff(ctx, other, tape)
    except TapdeckError as error:
        mistake = str(error)
    offered = [*replayed, *ctx.store.tapes(_CHOICES)[::-1], *filter(None, [other])]
    # A call that only carries an earlier difference along has nothing of its own to show.
    news = [pair for pair in diff.calls if pair.changes] if diff else []
    return {
        "other": other,
        "choices": list(dict.fromkeys(each.name for each in offered if each.name != tape.name)),
        "mistake": mistake,
        "diff": diff,
        "page": ctx.page(news, _CALLS_PER_PAGE),
        "carried": len(diff.calls) - len(news) if diff else 0,
        "wording": wording,
        "in_words": in_words,
    }


def _diff(ctx: ViewContext, other: Tape, tape: Tape) -> TapeDiff:
    if max(other.calls, tape.calls) > WINDOW:
        raise TapdeckError(
            f"The page compares tapes of up to {WINDOW:,} calls. `tapdeck diff A B` has no limit."
        )
    store = ctx.store
    growing = any(is_being_recorded(store, each.name) for each in (other, tape))
    if growing and other.calls + tape.calls > _QUICK:
        raise TapdeckError(
            "These runs are long, so the page compares them once both have ended. "
            "`tapdeck diff A B` compares what there is now."
        )
    key = "compare", other.name, other.created_at, other.calls, tape_state(store, other.name)
    return ctx.analyses.of(store, tape).once(key, lambda: diff_tapes((store, other), (store, tape)))
