"""Conversations as rows, with each agent that was used as a tool under its caller."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from tapdeck.text import plural
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.conversations import Summary
from tapdeck_inspector.terminal import UNKNOWN, TableColumn, clock, millis, one_line, print_table
from tapdeck_inspector.views.totals import cost, mock_tag, show_price_advice, usage


def show_conversations(out: Console, rows: Sequence[Summary]) -> None:
    columns = {
        TableColumn("id", "right"): [str(row.id) for row in rows],
        TableColumn("time", spare=5): [
            UNKNOWN if row.duration_ms is None else clock(row.started_at) for row in rows
        ],
        TableColumn("tape", least=12, spare=2): [row.tape for row in rows],
        TableColumn("agents", least=17): [_agents(row) for row in rows],
        TableColumn("calls", "right"): [str(len(row.calls)) for row in rows],
        TableColumn("tools", "right", spare=4): [str(sum(row.tools.values())) for row in rows],
        TableColumn("took", "right", spare=3): [millis(row.duration_ms) for row in rows],
        TableColumn("tokens", "right"): [_usage(row) for row in rows],
        TableColumn("cost", "right", spare=1): [cost(row.totals) for row in rows],
        TableColumn("ended"): [_ending(row) for row in rows],
        TableColumn("input", least=16): [row.input for row in rows],
        TableColumn("note", least=12, spare=6): [_note(row) for row in rows],
    }
    if len({row.tape for row in rows}) == 1:
        out.print(Text.assemble(("tape ", "dim"), (one_line(rows[0].tape), "bold")), soft_wrap=True)
        columns = {column: cells for column, cells in columns.items() if column.title != "tape"}
    print_table(out, list(columns), zip(*columns.values(), strict=True))
    show_price_advice(out, (row.totals for row in rows))


def _usage(row: Summary) -> str:
    return usage(row.totals) + ("" if row.totals.real_requests else " mock")


def _agents(row: Summary) -> Text:
    branch = "  " * (row.caller.depth - 1) + "└ " if row.caller else ""
    return Text(branch + one_line(" → ".join(row.agents), 200))


def _ending(row: Summary) -> Text:
    if row.outcome is not Outcome.OK:
        return Text(row.outcome, "bold red" if row.outcome.failed else "cyan")
    if row.output is None:
        return Text("tool call" if row.at_tool_call else "no answer", "yellow")
    return Text("answer", "green")


def _note(row: Summary) -> str:
    notes = [f"tool of call {row.caller.call}"] if row.caller else []
    if row.totals.real_requests and row.totals.mock_requests:
        notes.append(mock_tag(row.totals))
    if row.retries:
        notes.append(f"retried {plural(row.retries, 'time')}")
    if row.compactions:
        notes.append(f"compacted {plural(row.compactions, 'time')}")
    if row.branches:
        notes.append(f"branched {plural(row.branches, 'time')}")
    return ", ".join(notes)
