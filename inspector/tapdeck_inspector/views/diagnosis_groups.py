"""The diagnoses of many runs in the terminal: a heading for each cause, and a line for each run."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from tapdeck.text import plural
from tapdeck_inspector.analysis.totals import sum_costs
from tapdeck_inspector.diagnosis.groups import Group, GroupedRuns
from tapdeck_inspector.diagnosis.verdict import HINT, Diagnosis
from tapdeck_inspector.terminal import one_line, print_hanging
from tapdeck_inspector.views.diagnosis import STATUS_COLOURS
from tapdeck_inspector.views.totals import marked_cost

_RUNS_SHOWN = 10


def show_groups(console: Console, grouped: GroupedRuns) -> None:
    diagnoses = {run.name: run.diagnosis for run in grouped.runs if run.diagnosis}
    unread = [run for run in grouped.runs if run.error is not None]
    counts = Counter[str]()
    for group in grouped.groups:
        counts[group.status] += len(group.runs)
        _show_group(console, group, diagnoses)
    if unread:
        counts["not diagnosed"] = len(unread)
        console.print(Text(f"not diagnosed  {plural(len(unread), 'run')}", "bold red"))
        for run in unread:
            print_hanging(console, Text("  "), f"{run.name}: {run.error}")
        console.print()
    summary = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    console.print(f"{plural(len(grouped.runs), 'run')}: {summary}")
    if muted := sorted({code for one in diagnoses.values() for code in one.muted}):
        print_hanging(console, Text("muted: ", "dim"), ", ".join(muted))
    if judged := [one.judge for one in diagnoses.values() if one.judge]:
        costs = [one.cost_usd for one in judged]
        known = sum_costs(costs)
        unknown = None in costs and not known
        cost = "cost unknown" if unknown else marked_cost(known, incomplete=None in costs)
        calls = plural(sum(one.calls for one in judged), "new call")
        print_hanging(console, Text("judge: ", "dim"), f"{judged[0].judge}: {calls}, {cost}")
        for warning in _judge_warnings(diagnoses):
            print_hanging(console, Text("warning: ", "yellow"), warning)


def _judge_warnings(diagnoses: dict[str, Diagnosis]) -> Iterator[str]:
    """Yield the reasons to doubt a status, which the report on a single run would show."""
    judged = {name: one.judge for name, one in diagnoses.items() if one.judge}
    cut = [name for name, one in judged.items() if one.shortened or one.parts > 1]
    unverified = [
        name
        for name, one in diagnoses.items()
        if any(found.source == "judge" and found.confidence < HINT for found in one.findings)
    ]
    for reason, names in {
        "The judge suspects a failure, but gave no quote that is in the run": unverified,
        "Cut to fit the judge's window": cut,
    }.items():
        if names:
            more = f" and {len(names) - _RUNS_SHOWN:,} more" if names[_RUNS_SHOWN:] else ""
            yield f"{reason}: {', '.join(names[:_RUNS_SHOWN])}{more}"
    yield from [one.warning for one in judged.values() if one.warning][:1]


def _show_group(console: Console, group: Group, diagnoses: dict[str, Diagnosis]) -> None:
    title = f"{group.status}: {group.root_cause}" if group.root_cause else group.status
    style = f"bold {STATUS_COLOURS[group.status]}"
    console.print(Text.assemble((title, style), f"  {plural(len(group.runs), 'run')}"))
    shown = group.runs[:_RUNS_SHOWN]
    if group.root_cause is None:
        print_hanging(console, Text("  "), ", ".join(shown))
    for name in shown if group.root_cause else ():
        line = Text(f"  {one_line(name)}  ", "cyan")
        summary = diagnoses[name].findings[0].summary
        room = max(20, console.width - line.cell_len)
        console.print(Text.assemble(line, one_line(summary, room)), soft_wrap=True)
    if more := len(group.runs) - len(shown):
        console.print(Text(f"  and {more:,} more with --json", "dim"))
    console.print()
