"""Prints the report of `tapdeck doctor`: the problems, then the setup, then what was not checked."""

from rich.console import Console
from rich.text import Text

from tapdeck.text import plural
from tapdeck_inspector.doctor.report import Report
from tapdeck_inspector.terminal import one_line

_LABEL_WIDTH = 12


def show_report(out: Console, report: Report) -> None:
    def row(label: str, text: str, style: str = "dim") -> None:
        # The terminal wraps these lines, so that a path or a command can be copied whole.
        out.print(Text.assemble((label.ljust(_LABEL_WIDTH), style), one_line(text)), soft_wrap=True)

    for problem in report.problems:
        label, style = ("problem", "bold red") if problem.certain else ("possible", "bold yellow")
        row(label, problem.cause, style)
        row("  fix", problem.fix)
        out.print()
    for label, text in report.setup.items():
        row(label, text)
    row("versions", ", ".join(f"{name} {version}" for name, version in report.versions.items()))
    for label, lines in (("read", report.files), ("not checked", report.unchecked)):
        for index, line in enumerate(lines):
            row("" if index else label, line)
    certain = sum(problem.certain for problem in report.problems)
    possible = len(report.problems) - certain
    found = f"Found {plural(certain, 'problem')} and {plural(possible, 'possible problem')}."
    out.print()
    out.print(found if report.problems else "Found no problem in what could be checked.")
