"""Prints a recorded call and its resent copy side by side."""

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tapdeck.records import Turn
from tapdeck.text import escape_controls, plural
from tapdeck.wire.sameness.tool_calls import identity
from tapdeck_inspector.analysis.totals import Totals, total
from tapdeck_inspector.terminal import UNKNOWN, millis
from tapdeck_inspector.views.calls import outcome_text, subject, token_counts, tool_call_text
from tapdeck_inspector.views.totals import cost, mock_tag

_LONGEST = 1200
_WIDEST = 160


def _outcome(turn: Turn) -> Text:
    call = turn.call
    ending = f", {escape_controls(call.finish_reason)}" if call.finish_reason else ""
    return Text.assemble(f"{call.status} " if call.status else "", outcome_text(call), ending)


def _time(turn: Turn) -> str:
    first = f", first token {millis(turn.call.ttft_ms)}" if turn.call.ttft_ms else ""
    return millis(turn.call.duration_ms) + first


_ROWS: dict[str, Callable[[Turn], str | Text]] = {
    "model": lambda turn: subject(turn.call),
    "outcome": _outcome,
    "time": _time,
    "tokens": lambda turn: token_counts(turn.call),
    "cost": lambda turn: cost(turn.call),
    "error": lambda turn: turn.call.error or "",
    "text": lambda turn: turn.reply.message.text or turn.reply.refusal,
    "tools": lambda turn: "\n".join(map(tool_call_text, turn.reply.message.tool_calls)),
}


def same_text(old: Turn, new: Turn) -> bool:
    return old.reply.message.text.strip() == new.reply.message.text.strip()


def same_tool_calls(old: Turn, new: Turn) -> bool:
    before, after = (list(map(identity, turn.reply.message.tool_calls)) for turn in (old, new))
    return before == after


def show_pair(out: Console, old: Turn, new: Turn) -> None:
    width = max((min(out.width, _WIDEST) - 11) // 2, 10)
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="bold")
    table.add_column(width=7, style="dim")
    for title, turn in (("old", old), ("new", new)):
        table.add_column(f"{title}: call {turn.call.id}", width=width, overflow="fold")
    changed = {"text": not same_text(old, new), "tools": not same_tool_calls(old, new)}
    for name, read in _ROWS.items():
        if any(cells := [read(old), read(new)]):
            label = Text(f"{name} ≠", "not dim yellow") if changed.get(name) else name
            table.add_row(label, *map(_cell, cells, (old, new)))
    for line in out.render_lines(table, pad=False):
        text = Text.assemble(*((piece.text, piece.style or "") for piece in line))
        text.rstrip()
        out.print(text, soft_wrap=True)
    out.print()


def _cell(value: str | Text, turn: Turn) -> Text:
    if isinstance(value, Text):
        return value
    more = f"… (tapdeck show {turn.call.id} --full)" if len(value) > _LONGEST else ""
    return Text.assemble(escape_controls(value[:_LONGEST]).strip() or UNKNOWN, (more, "dim"))


def _labelled_cost(totals: Totals) -> str:
    return cost(totals) + (f" ({mock_tag(totals)})" if totals.mock_requests else "")


def comparison(pairs: Sequence[tuple[Turn, Turn]]) -> str:
    """Return one line that compares the old and new answers, their time and their cost."""
    same = sum(same_text(*pair) and same_tool_calls(*pair) for pair in pairs)
    parts = [f"{same} of {plural(len(pairs), 'answer')} the same"]
    sides = [[pair[side].call for pair in pairs] for side in (0, 1)]
    if all(call.duration_ms is not None for side in sides for call in side):
        parts.append(" → ".join(millis(sum(c.duration_ms or 0 for c in side)) for side in sides))
    if all(call.cost_usd is not None for side in sides for call in side):
        parts.append(" → ".join(_labelled_cost(total(side)) for side in sides))
    return ", ".join(parts)
