"""The context in a terminal: one call's window, what the run carried, and the waste.

The web page words its picture with the public functions here.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import ceil

from rich.console import Console
from rich.text import Text

from tapdeck.text import plural
from tapdeck_inspector.analysis.context import CallWindow, ContextReport, Part, Waste
from tapdeck_inspector.analysis.totals import sum_costs
from tapdeck_inspector.terminal import (
    TableColumn,
    print_hanging,
    print_table,
    tokens,
)
from tapdeck_inspector.views.totals import marked_cost

_BAR = 20  # cells
_MOST = 8  # rows of a list
_MOST_CALLS = 6
_KINDS = {
    "instructions": "instructions",
    "tool_schema": "schema",
    "tool_result": "result",
    "user": "user",
    "assistant": "assistant",
    "media": "media",
}
_SHARE = TableColumn("share", "right")


def show_context(out: Console, report: ContextReport, *, full: bool = False) -> None:
    most = None if full else _MOST
    if report.window:
        _show_window(out, report.window, report.parts, most)
    if report.calls:
        _show_run(out, report, most)
        _show_largest(out, report, most)
        _show_waste(out, report, most)
    out.print()
    for note in notes(report):
        print_hanging(out, Text(), note, "dim")


def _show_window(out: Console, window: CallWindow, parts: Sequence[Part], most: int | None) -> None:
    print_hanging(out, Text(), window_title(window), "bold")
    groups = grouped(((parts[share.part], share.tokens) for share in window.shares), most)
    columns = [TableColumn("", least=24), TableColumn("tokens", "right"), _SHARE]
    rows: list[list[str | Text]] = []
    for label, members in groups:
        size = sum(size for _, size in members)
        bar = Text("█" * ceil(size / max(window.tokens, 1) * _BAR), "cyan")
        rows.append([label, tokens(size), percent(size, window.tokens), bar])
    print_table(out, [*columns, TableColumn("", spare=1)], rows)
    print_hanging(out, Text(), outlook(window))


def window_title(window: CallWindow) -> str:
    used = f"{'about ' if window.estimated else ''}{window.tokens:,}"
    if window.limit:
        used += f" of {window.limit:,} tokens ({percent(window.tokens, window.limit)})"
    else:
        used += " tokens"
    model = f", {'mock:' if window.mock else ''}{window.model}" if window.model else ""
    return f"The window at call {window.call}{model}: {used}"


def outlook(window: CallWindow) -> str:
    if window.limit and window.tokens >= window.limit:
        return "The window is full."
    if window.growth is None:
        return "The conversation is too short to tell how fast the window fills."
    if not window.growth:
        return "The window is not growing."
    pace = f"It grows by about {window.growth:,} tokens a turn"
    if window.turns_left is None:
        return f"{pace}. To see how many turns are left, give its size with --window TOKENS."
    return f"{pace}, which leaves room for {plural(window.turns_left, 'more turn')}."


def run_title(report: ContextReport) -> str:
    total = sum(part.all_tokens for part in report.parts)
    about = "about " if report.unmetered else ""
    cost = "cost unknown" if report.cost_usd is None else cost_of(report, [report.cost_usd])
    return f"Carried over {plural(report.calls, 'call')}: {about}{total:,} input tokens, {cost}"


def _show_run(out: Console, report: ContextReport, most: int | None) -> None:
    total = sum(part.all_tokens for part in report.parts)
    out.print()
    print_hanging(out, Text(), run_title(report), "bold")
    rows = []
    for label, members in grouped(((part, part.all_tokens) for part in report.parts), most):
        size, costs = sum(size for _, size in members), [part.cost_usd for part, _ in members]
        rows.append([label, tokens(size), percent(size, total), cost_of(report, costs)])
    columns = [TableColumn("", least=24), TableColumn("carried", "right"), _SHARE]
    print_table(out, [*columns, TableColumn("cost", "right")], rows)


def _show_largest(out: Console, report: ContextReport, most: int | None) -> None:
    parts = [part for part in report.parts if part.calls]
    columns = [
        TableColumn("call", "right"),
        TableColumn("part", least=22),
        *(TableColumn(title, "right") for title in ("tokens", "calls", "carried", "cost")),
        TableColumn("begins", least=12, spare=1),
    ]
    rows = [
        [
            str(part.first_call),
            part_title(part),
            ("" if part.measured else "~") + tokens(part.tokens),
            f"×{part.calls:,}",
            tokens(part.all_tokens),
            cost_of(report, [part.cost_usd]),
            part.excerpt,
        ]
        for part in parts[:most]
    ]
    out.print(Text("\nThe parts that were carried most", "bold"))
    print_table(out, columns, rows)
    _say_rest(out, len(parts), most)


def part_title(part: Part) -> str:
    return " ".join(filter(None, [_KINDS[part.kind], part.name]))


def _show_waste(out: Console, report: ContextReport, most: int | None) -> None:
    if not report.waste:
        out.print(Text("\nNo waste was found.", "green"))
        return
    out.print(Text("\nWaste, by what its fix would save", "bold"))
    shown = report.waste[:most]
    savings = [saving(report, waste) for waste in shown]
    width = max(map(len, savings))
    for waste, saved in zip(shown, savings, strict=True):
        where = "" if waste.kind == "unused_tools" else f" {_calls(waste.calls, most)}"
        print_hanging(out, Text(f"{saved:>{width}}  ", "yellow"), waste.summary + where)
        print_hanging(out, Text(" " * (width + 2) + "Fix: ", "dim"), waste.fix)
    _say_rest(out, len(report.waste), most)


def saving(report: ContextReport, waste: Waste) -> str:
    return cost_of(report, [waste.cost_usd]) if waste.cost_usd else f"{tokens(waste.tokens)} tokens"


def _calls(ids: Sequence[int], most: int | None) -> str:
    shown = ids if most is None else ids[:_MOST_CALLS]
    rest = f" and {len(ids) - len(shown):,} more" if len(shown) < len(ids) else ""
    return f"See call{'s' if len(ids) > 1 else ''} {', '.join(map(str, shown))}{rest}."


def _say_rest(out: Console, count: int, most: int | None) -> None:
    if most is not None and count > most:
        out.print(Text(f"… and {count - most:,} more (--full)", "dim"))


def notes(report: ContextReport) -> Iterator[str]:
    if report.input_tokens:
        yield (
            "Every call sends the history again, so `carried` is a part's tokens summed over the "
            "calls that sent it. Each call's total is the one that the API reported. A part's size is "
            "estimated from how much that total grew or, where it has a ~, from the part's text."
        )
    if report.calls and report.window and report.window.estimated and not report.unmetered:
        yield f"Call {report.window.call} was not answered, so what it added is estimated."
    if not report.calls:
        yield "No call was answered, so the sizes are estimated from the text alone."
    if report.unmetered:
        yield (
            f"{plural(report.unmetered, 'call')} reported no usage. Their tokens are estimated "
            "from the text, and their cost is left out."
        )
    if unpriced := report.unpriced - report.unmetered:
        yield f"Rates are missing for {plural(unpriced, 'call')}. Give them with --prices FILE."
    if report.mock:
        yield "The mock model made up these counts, and nothing was billed."
    if report.mock_left_out:
        yield f"The sums leave out {plural(report.mock_left_out, 'call')} to the mock model."
    if report.replayed:
        yield (
            f"The costs count {plural(report.replayed, 'replayed call')} at the price paid when "
            "the tape was recorded."
        )


def grouped(
    sized: Iterable[tuple[Part, int]], most: int | None
) -> list[tuple[str, list[tuple[Part, int]]]]:
    """Return the groups with their labels, largest first. Past `most`, they are joined into one."""
    groups: defaultdict[str, list[tuple[Part, int]]] = defaultdict(list)
    for part, size in sized:
        if size:
            groups[group_of(part)].append((part, size))
    ranked = []
    for label, members in sorted(groups.items(), key=lambda g: -sum(size for _, size in g[1])):
        kind = members[0][0].kind
        count = len({p.name for p, _ in members}) if kind == "tool_schema" else len(members)
        ranked.append((label if kind == "instructions" else f"{label} ({count:,})", members))
    if most is not None and len(ranked) > most + 1:
        rest = [member for _, members in ranked[most:] for member in members]
        ranked[most:] = [(f"{len(ranked) - most} more groups", rest)]
    return ranked


def group_of(part: Part) -> str:
    if part.kind == "tool_schema":
        return f"tool schemas of {part.server}" if part.server else "tool schemas"
    if part.kind == "tool_result":
        return f"results of {part.name or 'other tools'}"
    return f"{part.kind} messages" if part.kind in ("user", "assistant") else part.kind


def cost_of(report: ContextReport, costs: Iterable[float | None]) -> str:
    return marked_cost(sum_costs(costs), incomplete=report.unpriced > 0 and not report.mock)


def percent(part: int, whole: int) -> str:
    share = part / max(whole, 1)
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"
