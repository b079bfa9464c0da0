"""A diagnosis in the terminal: the verdict, then each finding with its evidence and its fix."""

from rich.console import Console
from rich.text import Text

from tapdeck.text import escape_controls, plural
from tapdeck_inspector.diagnosis.verdict import HINT, STRONG, Diagnosis, Evidence, Finding
from tapdeck_inspector.terminal import one_line, print_hanging

_COLOURS = {"healthy": "green", "degraded": "yellow", "failed": "red"}
_EVIDENCE_SHOWN = 4
_INDENT = "  "


def show_diagnosis(console: Console, diagnosis: Diagnosis) -> None:
    verdict = Text(diagnosis.status, f"bold {_COLOURS[diagnosis.status]}")
    story = " → ".join(diagnosis.chain) or "no rule found a problem"
    print_hanging(console, Text.assemble(verdict, ": "), story)
    hints = [finding for finding in diagnosis.findings if finding.confidence < HINT]
    for finding in diagnosis.findings[: len(diagnosis.findings) - len(hints)]:
        console.print()
        root = finding is diagnosis.findings[0]
        _show_finding(console, finding, root=root)
    if hints or diagnosis.grounding.disclosed:
        console.print()
    for hint in hints:
        print_hanging(
            console,
            Text("hint: ", "dim"),
            f"{hint.code} at {_place(hint.evidence[0])}. {hint.summary}",
        )
    if disclosed := diagnosis.grounding.disclosed:
        said = f"the agent said that it found no data, at {_place(disclosed[0])}."
        print_hanging(console, Text("grounding: ", "dim"), said)


def _show_finding(console: Console, finding: Finding, *, root: bool) -> None:
    notes = [
        "root cause" if root else "",
        finding.layer,
        f"blame: {finding.blame}",
        f"{finding.confidence:.2f}{' strong' if finding.confidence > STRONG else ''}",
        plural(finding.count, "time") if finding.count > 1 else "",
    ]
    title = Text(f"{finding.code}  ", "bold red" if finding.fatal else "bold yellow")
    print_hanging(console, title, " · ".join(filter(None, notes)), "dim")
    print_hanging(console, Text(_INDENT), finding.summary)
    shown = finding.evidence[:_EVIDENCE_SHOWN]
    width = max(len(_place(evidence)) for evidence in shown)
    for evidence in shown:
        place = Text(f"{_INDENT * 2}{_place(evidence):{width}}  ", "cyan")
        room = max(20, console.width - place.cell_len)
        console.print(Text.assemble(place, one_line(evidence.quote, room)), soft_wrap=True)
    if more := len(finding.evidence) - len(shown):
        console.print(Text(f"{_INDENT * 2}and {more} more with --json", "dim"))
    print_hanging(
        console, Text(f"{_INDENT}fix: ", "green"), f"{finding.fix.action} ({finding.fix.risk} risk)"
    )
    if root and finding.fix.reproduce:  # never wrapped, so that it can be copied
        command = escape_controls(finding.fix.reproduce).replace("\n", "\\n")
        console.print(Text.assemble((f"{_INDENT}reproduce: ", "green"), command), soft_wrap=True)


def _place(evidence: Evidence) -> str:
    parts = {"call": evidence.call, "message": evidence.message}
    return ", ".join(f"{name} {number}" for name, number in parts.items() if number is not None)
