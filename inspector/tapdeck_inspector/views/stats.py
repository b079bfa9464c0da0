"""Statistics in a terminal: a table of the groups, then each one's distributions with plots."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil

from rich.console import Console
from rich.text import Text

from tapdeck.text import plural
from tapdeck_inspector.analysis.stats import Group, Spread, ToolStats
from tapdeck_inspector.terminal import (
    UNKNOWN,
    TableColumn,
    millis,
    one_line,
    print_table,
    tokens,
)
from tapdeck_inspector.views.calls import source_label
from tapdeck_inspector.views.totals import cost, in_words, marked_cost, show_price_advice, token_sum

_BARS = " ▁▂▃▄▅▆▇█"
_DETAILED = 6  # groups
_SPREAD_COLUMNS = [
    TableColumn(""),
    *(TableColumn(title, "right") for title in ("p50", "p95", "p99", "max")),
    TableColumn("min … p99", spare=1),
]


def show_stats(out: Console, groups: Sequence[Group], by: str, *, full: bool = False) -> None:
    if len(groups) > 1:
        _show_table(out, groups, by)
    for group in groups if full else groups[:_DETAILED]:
        if len(groups) > 1:
            out.print()
        _show_group(out, group, by)
    if not full and len(groups) > _DETAILED:
        rest = plural(len(groups) - _DETAILED, f"more {by}")
        out.print(Text(f"\n--full gives the details of {rest}.", "dim"))
    if by == "tool":
        out.print(Text("\n`tapdeck context` shows each result, and what could be saved.", "dim"))
    show_price_advice(out, (group.totals for group in groups))


def group_name(group: Group, by: str) -> str:
    mock = by == "model" and group.totals.mock_requests
    return ("mock:" if mock else "") + (group.name or "(no model)")


def _carry_cost(tool: ToolStats) -> str:
    return marked_cost(tool.carried_cost_usd, incomplete=tool.carried_incomplete)


def _show_table(out: Console, groups: Sequence[Group], by: str) -> None:
    columns: dict[TableColumn, list[str]] = {
        TableColumn(by, least=18): [group_name(group, by) for group in groups]
    }
    if tools := [group.tool for group in groups if group.tool]:
        columns[TableColumn("uses", "right")] = [f"{tool.uses:,}" for tool in tools]
        columns[TableColumn("errors", "right")] = [f"{tool.errors:,}" for tool in tools]
        columns[TableColumn("carried", "right", spare=1)] = [
            tokens(tool.carried_tokens) for tool in tools
        ]
        columns[TableColumn("carry cost", "right")] = [_carry_cost(tool) for tool in tools]
    if any(tool.runs for tool in tools):
        columns[TableColumn("runs", "right")] = [
            f"{tool.runs:,}" + (f" ({tool.failed_runs:,} failed)" if tool.failed_runs else "")
            for tool in tools
        ]
    sums = [group.totals for group in groups]
    took = [group.tool.duration_ms if group.tool else group.duration_ms for group in groups]
    columns[TableColumn("calls", "right")] = [f"{each.requests:,}" for each in sums]
    if by != "model" and any(each.mock_requests for each in sums):
        columns[TableColumn("mock", "right")] = [f"{each.mock_requests:,}" for each in sums]
    columns |= {
        TableColumn("failed", "right", spare=1): [f"{each.failures:,}" for each in sums],
        TableColumn("in", "right"): [token_sum(each, each.input_tokens) for each in sums],
        TableColumn("cached", "right", spare=2): [tokens(each.cached_tokens) for each in sums],
    }
    if any(each.cache_write_tokens for each in sums):
        written = [tokens(each.cache_write_tokens) for each in sums]
        columns[TableColumn("written", "right", spare=2)] = written
    columns |= {
        TableColumn("out", "right", spare=2 if tools else 0): [
            token_sum(each, each.output_tokens) for each in sums
        ],
        TableColumn("reasoning", "right", spare=3): [
            tokens(each.reasoning_tokens) for each in sums
        ],
        TableColumn("cost", "right"): [cost(each) for each in sums],
        TableColumn("p50 took", "right"): [millis(each.p50) if each else UNKNOWN for each in took],
    }
    print_table(out, list(columns), zip(*columns.values(), strict=True))


def _show_group(out: Console, group: Group, by: str) -> None:
    out.print(Text(one_line(group_name(group, by)), "bold"), soft_wrap=True)
    if (tool := group.tool) and tool.runs:
        out.print(f"{plural(tool.runs, 'recorded run')}, {tool.failed_runs:,} failed.")
    if tool and tool.carried_tokens:
        carried = f"{tokens(tool.carried_tokens)} input tokens"
        price = "cost unknown" if tool.carried_cost_usd is None else _carry_cost(tool)
        out.print(
            f"Its results, summed over the model calls that carried them: {carried}, {price}."
        )
    if tool and tool.uses:
        uses = plural(tool.uses, "use"), plural(tool.errors, "error")
        out.print(f"{', '.join(uses)}, {tool.unanswered:,} with no result. The calls that asked:")
    counts = [f"{count:,} {outcome}" for outcome, count in group.outcomes.items()]
    sources = [f"{n:,} from {name}" for name, n in group.sources.items() if source_label(name)]
    if counts:
        out.print(in_words(group.totals))
        out.print("; ".join(filter(None, [", ".join(counts), ", ".join(sources)])))
    if rows := list(_spread_rows(group)):
        print_table(out, _SPREAD_COLUMNS, rows)
    if len(group.context_by_turn) > 1:
        (first, start), (last, end) = group.context_by_turn[0], group.context_by_turn[-1]
        plot = (_plot([size for _, size in group.context_by_turn]), "cyan")
        ends = f"context  turn {first}: {tokens(start)} ", f" turn {last:,}: {tokens(end)} tokens"
        out.print(Text.assemble(ends[0], plot, ends[1]))


def _spread_rows(group: Group) -> Iterator[list[str | Text]]:
    figures: list[tuple[str, Spread | None, Callable[[float], str]]] = [
        ("tool time", group.tool.duration_ms if group.tool else None, millis),
        ("result, characters", group.tool.result_chars if group.tool else None, tokens),
        ("first token", group.ttft_ms, millis),
        ("duration", group.duration_ms, millis),
        ("tokens a second", group.tokens_per_second, tokens),
        ("longest gap", group.longest_gap_ms, millis),
        ("context growth a turn", group.context_growth, tokens),
    ]
    for name, spread, show in figures:
        if spread:
            ranks = map(show, (spread.p50, spread.p95, spread.p99, spread.max))
            plot = _plot(spread.histogram) if len(spread.histogram) > 1 else ""
            yield [name, *ranks, Text(plot, "cyan")]


def _plot(values: Sequence[int]) -> str:
    """Return a bar for each value. Any value above zero is visible, however small."""
    top = max(*values, 1)
    return "".join(_BARS[ceil(value / top * (len(_BARS) - 1))] for value in values)
