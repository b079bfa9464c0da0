"""The differences between two calls or two runs, each shown at the place where it begins."""

import shlex
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from tapdeck.text import escape_controls, plural
from tapdeck_inspector.analysis.diff import CallDiff, Change
from tapdeck_inspector.analysis.divergence import CallDifference, Side, TapeDiff
from tapdeck_inspector.terminal import one_line, tokens
from tapdeck_inspector.views.totals import in_words

_REASONS = {
    "request": "they ask different things",
    "outcome": "the same request ends differently",
    "answer": "the same request gets different answers",
    "ended": "only one of them makes this call",
    "order": "they make the same calls in another order",
}
_LEAD_IN = 20  # characters shown before the first one that differs
_MOST = 40  # changes shown
_MOST_CALLS = 20


def show_call_diff(out: Console, diff: CallDiff, *, full: bool = False) -> None:
    shared = f"after {plural(diff.shared_messages, 'message')} in common"
    verdict = plural(len(diff.changes), "change") if diff.changes else "no change"
    heading = f"call {diff.a} → call {diff.b}: {verdict}"
    out.print(Text(f"{heading}, {shared}" if diff.shared_messages else heading, "bold"))
    show_changes(out, diff.changes, full)
    if change := diff.cache_break:
        where = f", from character {change.offset + 1:,}" if _inside(change) else ""
        out.print(
            Text(f"\nThe prompt cache is spoiled by: {change_title(change)}{where}.", "yellow")
        )
    else:
        out.print(Text("\nNothing here spoils the prompt cache.", "green"))
    if diff.cached_tokens is not None:
        out.print(f"Call {diff.b} read {tokens(diff.cached_tokens)} tokens from the cache.")


def show_tape_diff(
    out: Console, diff: TapeDiff, names: tuple[str, str], *, full: bool = False
) -> None:
    out.print(Text(parting(diff), "bold" if diff.reason else "bold green"))
    for name, side in zip(names, (diff.a, diff.b), strict=True):
        for departure in side.departures[:_MOST_CALLS]:
            out.print(Text(one_line(f"{name} {departure}.", 1000), "yellow"), soft_wrap=True)
    if note := not_compared(diff):
        out.print(Text(note, "yellow"), soft_wrap=True)
    # A call that only carries an earlier difference along has nothing of its own to show.
    news = [pair for pair in diff.calls if pair.changes]
    for pair in news if full else news[:_MOST_CALLS]:
        out.print(Text(f"\n{_pair_title(pair, names)}", "bold"), soft_wrap=True)
        show_changes(out, pair.changes, full, spaced=False)
    if not full and len(news) > _MOST_CALLS:
        out.print(Text(f"\n… and {plural(len(news) - _MOST_CALLS, 'more call')} (--full)", "dim"))
    if carried := len(diff.calls) - len(news):
        note = f"\nIn {plural(carried, 'more call')}, the only differences are those above."
        out.print(Text(note, "dim"))
    for sign, name, side in (("-", names[0], diff.a), ("+", names[1], diff.b)):
        _show_side(out, sign, name, side)


def parting(diff: TapeDiff) -> str:
    """Say in a sentence whether the runs differ, and from where."""
    same = plural(diff.same_calls, "call")
    if diff.reason is None:
        return f"The runs are the same, over {same}."
    when = f"after {same}" if diff.same_calls else "at once"
    return f"The runs diverge {when}: {_REASONS[diff.reason]}."


def not_compared(diff: TapeDiff) -> str | None:
    flags = [f"--ignore {shlex.quote(field)}" for field in diff.ignore]
    flags += (f"--mask {shlex.quote(mask)}" for mask in diff.mask)
    if not flags:
        return None
    return f"Not compared, by the tapes' own settings: {one_line(' '.join(flags), 2000)}"


def _pair_title(pair: CallDifference, names: tuple[str, str]) -> str:
    if pair.a and pair.b:
        return f"call {pair.a} → call {pair.b}"
    return f"call {pair.a or pair.b}, only in {one_line(names[0 if pair.a else 1])}"


def _show_side(out: Console, sign: str, name: str, side: Side) -> None:
    place = f", step {side.step} (call {side.call})" if side.step else ""
    out.print(Text(f"\n{sign} {one_line(name)}{place}", "bold"), soft_wrap=True)
    out.print(f"  {in_words(side.totals)}")
    if side.tools:
        used = ", ".join(f"{tool} ({count})" for tool, count in side.tools.items())
        out.print(Text(f"  tools: {one_line(used, out.width - 9)}"))
    output = "no answer" if side.output is None else f"output: {side.output}"
    out.print(Text(f"  {one_line(output, out.width - 2)}"))


def show_changes(
    out: Console, changes: Sequence[Change], full: bool, *, spaced: bool = True
) -> None:
    gap = "\n" if spaced else ""
    for change in changes if full else changes[:_MOST]:
        out.print(Text(gap + change_title(change), "cyan"), soft_wrap=True)
        start = 0 if full or change.offset < 2 * _LEAD_IN else change.offset - _LEAD_IN
        longest = max(len(change.before or ""), len(change.after or ""))
        if change.part in ("attachment", "cache_marks") and longest < out.width - 4:
            start = 0  # these begin by saying where they are
        for sign, style, text in (("-", "red", change.before), ("+", "green", change.after)):
            if text is None:
                continue
            if full:
                line = Text(
                    "\n".join(f"  {sign} {each}" for each in escape_controls(text).split("\n")),
                    style,
                )
            else:
                # Line ends are spelled out, since they may be all that differs.
                shown = escape_controls(text[start : start + out.width * 2].replace("\n", "\\n"))
                line = Text(f"  {sign} {'…' if start else ''}{shown}".replace("\t", "\\t"), style)
                line.truncate(out.width, overflow="ellipsis")
            out.print(line, soft_wrap=True)
    if not full and len(changes) > _MOST:
        out.print(Text(f"\n… and {len(changes) - _MOST:,} more (--full)", "dim"))


def _inside(change: Change) -> bool:
    return change.change == "changed" and change.part in ("instructions", "message")


def change_title(change: Change) -> str:
    if change.part == "message":
        return f"message {change.index} ({change.name}) {change.change}"
    if change.part == "attachment":
        return f"an attachment of message {change.index} ({change.name}) changed"
    if change.change == "reordered":
        return "tools reordered"
    part = "" if change.part == "answer" and change.name else change.part.replace("_", " ")
    return one_line(f"{part} {change.name} {change.change}", 200)
