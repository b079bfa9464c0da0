"""What new prices change, and the missing ones as a price file for the user to fill in."""

import json
import re
from collections.abc import Iterator

from tapdeck.prices.rates import FEES, TIER
from tapdeck.store.repricing import Missing, Repricing
from tapdeck.text import escape_controls, plural
from tapdeck_inspector.terminal import dollars


def repricing_lines(plan: Repricing, *, applied: bool) -> Iterator[str]:
    if plan.changes:
        before = [change.before_usd for change in plan.changes if change.before_usd is not None]
        after = [change.cost_usd for change in plan.changes if change.cost_usd is not None]
        old, new = (dollars(sum(known)) if known else "unknown" for known in (before, after))
        change = f"the cost of {plural(len(plan.changes), 'call')} from {old} to {new}"
        yield f"Changed {change}." if applied else f"--apply would change {change}."
    if plan.missing:
        yield "These prices are missing. Put them in a file, with a number in place of each ?:"
        for missing in plan.missing:
            yield ""
            yield from map(escape_controls, _table(missing))
        yield ""
        yield "For stored calls: tapdeck prices --prices FILE --apply"
        yield 'For new calls:    --prices FILE, or prices = "FILE" in tapdeck.toml'
    if plan.unmetered:
        calls = plural(plan.unmetered, "call")
        yield (
            f"For {calls}, the token counts or the model's name are missing, so adding a price would "
            "not complete the cost."
        )
    if not (plan.missing or plan.unmetered):
        yield "No price is missing."


def _table(missing: Missing) -> Iterator[str]:
    yield f"[{json.dumps(missing.model, ensure_ascii=False)}]  # {plural(missing.calls, 'call')}"
    for rate in missing.rates:
        if rate.startswith(TIER):
            tier = rate.removeprefix(TIER)
            key = tier if re.fullmatch(r"[\w-]+", tier, re.ASCII) else json.dumps(tier)
            yield f"{TIER}{key} = ?  # times the standard rates"
        else:
            yield f"{rate} = ?  # dollars {'for each' if rate in FEES else 'per million tokens'}"
