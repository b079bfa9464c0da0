"""Totals in words. A `+` marks a sum that leaves out something unknown."""

import shlex
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from tapdeck.records import Call, Tape
from tapdeck.text import plural
from tapdeck_inspector.analysis.totals import Totals
from tapdeck_inspector.terminal import UNKNOWN, dollars, print_hanging, tokens


def cost(counted: Totals | Tape | Call) -> str:
    incomplete = counted.unpriced_parts if isinstance(counted, Call) else counted.unpriced
    if incomplete and not counted.cost_usd:
        return UNKNOWN
    return marked_cost(counted.cost_usd, incomplete=bool(incomplete))


def marked_cost(usd: float | None, *, incomplete: bool) -> str:
    return dollars(usd) + ("+" if incomplete and usd is not None else "")


def price_advice(tape: str | None = None) -> str:
    """Return what to do about a cost that is unknown or incomplete."""
    command = "tapdeck prices" + (f" --tape {shlex.quote(tape)}" if tape else "")
    return f"`{command}` says which prices are missing, and how to add them."


def show_price_advice(out: Console, sums: Iterable[Totals | Tape]) -> None:
    if any(each.unpriced for each in sums):
        print_hanging(
            out,
            Text(),
            f"A cost shown as - is unknown, and one with a + is incomplete. {price_advice()}",
            "dim",
        )


def mock_share(counted: Totals | Tape) -> str:
    """Return the words to put after a number of requests, if any went to the mock model."""
    if not counted.mock_requests:
        return ""
    if isinstance(counted, Tape):
        all_replayed = not counted.mock
    else:
        all_replayed = counted.mock_replays == counted.mock_requests
    if not counted.real_requests:
        return "" if all_replayed else " to the mock model"
    how = "replayed from" if all_replayed else "to"
    return f" ({counted.mock_requests:,} {how} the mock model, whose tokens are left out)"


def mock_tag(counted: Totals | Tape) -> str:
    """Return `mock`, `2 mock` if there are real requests too, or nothing."""
    if counted.mock_requests and counted.real_requests:
        return f"{counted.mock_requests:,} mock"
    return "mock" if counted.mock_requests else ""


def cache_use(counted: Totals | Call) -> list[str]:
    counts = {"cached": counted.cached_tokens, "written to the cache": counted.cache_write_tokens}
    return [f"{tokens(count)} {what}" for what, count in counts.items() if count]


def usage(totals: Totals) -> str:
    if totals.input_tokens is None and totals.output_tokens is None:
        return UNKNOWN
    return f"{tokens(totals.input_tokens)}→{token_sum(totals, totals.output_tokens)}"


def token_sum(counted: Totals | Tape | Call, count: int | None) -> str:
    """Return one of the token counts of `counted`, with a `+` if some call reported none."""
    incomplete = not isinstance(counted, Call) and counted.unmetered and count is not None
    return tokens(count) + ("+" if incomplete else "")


def in_words(totals: Totals) -> str:
    parts = [plural(totals.requests, "request") + mock_share(totals)]
    if totals.tool_runs:
        parts.append(plural(totals.tool_runs, "tool run"))
    if totals.failures:
        parts.append(f"{totals.failures:,} failed")
    if totals.tool_runs and not totals.requests:
        return ", ".join(parts[1:])
    parts.append("tokens unknown" if usage(totals) == UNKNOWN else f"{usage(totals)} tokens")
    parts += cache_use(totals)
    if totals.reasoning_tokens:
        parts.append(f"{tokens(totals.reasoning_tokens)} reasoning")
    parts.append("cost unknown" if cost(totals) == UNKNOWN else cost(totals))
    return ", ".join(parts)
