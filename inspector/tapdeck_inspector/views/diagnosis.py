"""A diagnosis in the terminal: the verdict, then each finding with its evidence and its fix."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from tapdeck.text import escape_controls, plural
from tapdeck_inspector.diagnosis.origins import to_fill_in
from tapdeck_inspector.diagnosis.verdict import HINT, STRONG, Diagnosis, Evidence, Finding
from tapdeck_inspector.terminal import dollars, one_line, print_hanging, tokens

STATUS_COLOURS = {"healthy": "green", "degraded": "yellow", "failed": "red", "running": "cyan"}
_EVIDENCE_SHOWN = 4
_INDENT = "  "


def show_diagnosis(console: Console, diagnosis: Diagnosis) -> None:
    verdict = Text(diagnosis.status, f"bold {STATUS_COLOURS[diagnosis.status]}")
    story = " → ".join(diagnosis.chain) or "no rule found a problem"
    if diagnosis.status == "running":
        story += " so far"
    print_hanging(console, Text.assemble(verdict, ": "), story)
    hints = [finding for finding in diagnosis.findings if finding.confidence < HINT]
    for finding in diagnosis.findings[: len(diagnosis.findings) - len(hints)]:
        console.print()
        root = finding is diagnosis.findings[0]
        _show_finding(console, finding, root=root)
    if notes := list(_notes(diagnosis, hints)):
        console.print()
    for label, text in notes:
        print_hanging(console, Text(f"{label}: ", "dim"), text)


def _notes(diagnosis: Diagnosis, hints: Sequence[Finding]) -> Iterator[tuple[str, str]]:
    for hint in hints:
        where = f"at {_place(hint.evidence[0])}" if hint.evidence else "from the judge"
        yield "hint", f"{hint.code} {where}. {hint.summary}"
    if disclosed := diagnosis.grounding.disclosed:
        yield "grounding", f"the agent said that it found no data, at {_place(disclosed[0])}."
    if diagnosis.muted:
        yield "muted", ", ".join(diagnosis.muted)
    yield from (("judge", sentence) for sentence in judge_sentences(diagnosis))


def judge_sentences(diagnosis: Diagnosis) -> Iterator[str]:
    """Yield what the judge said, how much of the run it saw, and what it cost."""
    if (judged := diagnosis.judge) is None:
        return
    said = f"Asked {judged.judge}, which puts the chance of failure at {judged.failed:.0%}."
    if judged.failed < HINT:  # otherwise its finding has the summary
        said += f" {judged.summary}"
        if diagnosis.status == "failed":
            said += " The rules' findings stand all the same."
    yield said
    cuts = [f"{plural(judged.shortened, 'message')} shortened"] if judged.shortened else []
    if judged.parts > 1:
        cuts.append(f"the run split into {judged.parts} parts, of which the worst counts")
    if cuts:
        yield f"The run was cut to fit the judge's window: {', and '.join(cuts)}."
    if judged.warning:
        yield judged.warning
    spent = "The verdict was kept from before, so it cost nothing"
    if judged.calls:
        counted = judged.input_tokens is not None
        used = f"{tokens(judged.input_tokens)}→{tokens(judged.output_tokens)} tokens, "
        cost = "cost unknown" if judged.cost_usd is None else dollars(judged.cost_usd)
        spent = f"{plural(judged.calls, 'call')}, {used if counted else ''}{cost}"
    yield f"{spent}. Its calls are on the tape {judged.tape}."


def _show_finding(console: Console, finding: Finding, *, root: bool) -> None:
    notes = [
        "root cause" if root else "",
        "found by the judge" if finding.source == "judge" else "",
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
        if missing := to_fill_in(finding.fix.reproduce):
            print_hanging(console, Text(_INDENT), missing, "dim")


def _place(evidence: Evidence) -> str:
    parts = {"call": evidence.call, "message": evidence.message}
    return ", ".join(f"{name} {number}" for name, number in parts.items() if number is not None)
