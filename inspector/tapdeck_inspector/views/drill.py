"""A drill in the terminal: its progress, the fault-by-call matrix, and the problems."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import get_args

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from tapdeck.text import escape_controls, plural
from tapdeck_inspector.drill.report import VERDICTS, Cell, Change, Matrix, Report
from tapdeck_inspector.terminal import TableColumn, one_line, print_hanging, print_table

_STYLES = {
    "repeated": "bold red",
    "silent": "bold red",
    "hung": "bold magenta",
    "failed": "yellow",
    "unknown": "cyan",
    "told_model": "cyan",
    "not_reached": "cyan",
    "recovered": "green",
}
_NO_CELL = Text("·", "dim")
_COLUMN = len("not_reached")
_LEAD = 16


@contextmanager
def progress_bar(console: Console) -> Iterator[Callable[[int, int, Cell | None], None]]:
    """Yield a function that takes the cells done, the total, and the cell that has just ended.

    Without a terminal there is no bar, and it prints a line for each cell.
    """
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    quiet = not console.is_interactive
    with Progress(*columns, console=console, transient=True, disable=quiet) as bar:
        task = bar.add_task("clean runs", total=None)

        def show(done: int, total: int, cell: Cell | None) -> None:
            bar.update(task, description=f"{done}/{total} cells", completed=done, total=total)
            if quiet and cell:
                line = f"tapdeck: {done}/{total} {one_line(cell.title, 200)}: {_word(cell).plain}"
                console.print(Text(line), soft_wrap=True)
            elif quiet:
                console.print(f"tapdeck: the tape replays; {plural(total, 'cell')} to run")

        yield show


def show_report(console: Console, report: Report) -> None:
    if report.tape_calls and (report.cells or not report.complete):
        for place, matrix in enumerate(report.matrices):
            if place:
                console.print()
            _show_matrix(console, matrix)
        for cells in _problems(report.cells):
            console.print()
            _show_problem(console, cells)
        _show_notes(console, report.cells)
        console.print()
        console.print(_tally(report))
        _show_changes(console, report.cells)
    for note in report.notes:
        print_hanging(console, Text(), note)


def _show_matrix(console: Console, matrix: Matrix) -> None:
    cells = [cell for row in matrix.rows.values() for cell in row.values()]
    headings: dict[int | None, str] = {column.call: column.answer for column in matrix.columns}
    if any(cell.call is None for cell in cells):
        headings[None] = ""
    corner = "fault in a tool" if any(cell.tool for cell in cells) else "fault"
    faults = [one_line(fault, console.width // 2) for fault in matrix.rows]
    width = max([_COLUMN, *(len(_word(cell)) for cell in cells)])
    fitting = max(1, (console.width - max(map(len, [corner, *faults]))) // (width + 2))
    calls = list(headings)
    for start in range(0, len(calls), fitting):
        shown = calls[start : start + fitting]
        titles = (f"call {call}" if call else "as written" for call in shown)
        columns = [TableColumn(""), *(TableColumn(title, least=width) for title in titles)]
        answers = [Text(corner, "dim"), *(Text(one_line(headings[c], 24), "dim") for c in shown)]
        rows: Iterator[list[str | Text]] = (
            [name, *(_word(row.get(call)) for call in shown)]
            for name, row in zip(faults, matrix.rows.values(), strict=True)
        )
        if start:
            console.print()
        print_table(console, columns, [answers, *rows])


def _word(cell: Cell | None) -> Text:
    if cell is None:
        return _NO_CELL
    if cell.expected:
        return Text("failed (ok)", _STYLES["recovered"])
    if cell.known:
        return Text(f"{cell.verdict} (known)", "dim")
    return Text(cell.verdict, _STYLES[cell.verdict])


def _problems(cells: Sequence[Cell]) -> list[list[Cell]]:
    """Group the problem cells by the fix that they need, worst first. Known ones are left out."""
    groups = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: VERDICTS.index(cell.verdict)):
        if cell.problem and not cell.known:
            groups[cell.verdict, cell.advice or cell.summary].append(cell)
    return list(groups.values())


def _show_problem(console: Console, cells: list[Cell]) -> None:
    # The last call's answer is the one that reaches the user, so its proof says the most.
    cell = max(cells, key=lambda cell: (len(cell.proof), cell.call or 0))
    print_hanging(console, Text(f"{cell.verdict}  ", _STYLES[cell.verdict]), _places(cells), "bold")
    print_hanging(console, Text("  "), cell.summary)
    if len(cells) > 1:
        print_hanging(console, _lead("for example", "cyan"), cell.title)
    for proof in cell.proof:
        text = one_line(proof.text, max(20, console.width - _LEAD))
        console.print(Text.assemble(_lead(proof.label, "cyan"), text), soft_wrap=True)
    if cell.advice:
        print_hanging(console, _lead("fix", "green"), cell.advice)
    if cell.tape:
        print_hanging(console, _lead("tape", "green"), cell.tape)
    if cell.reproduce:  # never wrapped, so that it can be copied
        command = escape_controls(cell.reproduce).replace("\n", "\\n")
        console.print(Text.assemble(_lead("reproduce", "green"), command), soft_wrap=True)


def _show_notes(console: Console, cells: Sequence[Cell]) -> None:
    groups: defaultdict[str, list[Cell]] = defaultdict(list)
    sentences: dict[str, str] = {}
    for cell in cells:
        for code, _, sentence in (note.partition(": ") for note in cell.notes):
            groups[code].append(cell)
            sentences.setdefault(code, sentence)
    for code, noted in groups.items():
        console.print()
        print_hanging(console, Text("note  ", "bold yellow"), f"{code}: {_places(noted)}", "bold")
        print_hanging(console, Text("  "), sentences[code])


def _places(cells: Sequence[Cell]) -> str:
    calls: defaultdict[str, list[str]] = defaultdict(list)
    for cell in cells:
        calls[cell.fault] += [str(cell.call)] if cell.call else []
    return "; ".join(
        f"{fault} on call{'s' if len(numbers) > 1 else ''} {', '.join(numbers)}"
        if numbers
        else fault
        for fault, numbers in calls.items()
    )


def _tally(report: Report) -> Text:
    counts = Counter(cell.verdict for cell in report.cells if not cell.expected)
    parts = [Text(f"{counts[v]} {v}", _STYLES[v]) for v in VERDICTS if counts[v]]
    if rightly := sum(cell.expected for cell in report.cells):
        parts.append(Text(f"{rightly} rightly failed", _STYLES["recovered"]))
    ran = plural(len(report.cells), "cell")
    lead = ran if report.complete else f"Interrupted after {ran}"
    return Text.assemble(lead, ": " if parts else "", Text(", ").join(parts))


def _show_changes(console: Console, cells: Sequence[Cell]) -> None:
    """Say how the cells compare with the baseline, if there is one."""
    if not any(cell.change for cell in cells):
        return
    counts = Counter(cell.change for cell in cells)
    parts = ", ".join(f"{counts[one]} {one}" for one in get_args(Change) if counts[one])
    console.print(f"Against the baseline: {parts}")
    for change, style in (("worse", "bold red"), ("better", "green")):
        for cell in (one for one in cells if one.change == change):
            line = f"{cell.title}: {cell.baseline} before, {cell.verdict} now"
            print_hanging(console, _lead(change, style), line)
    if problems := [cell for cell in cells if cell.change == "new" and cell.problem]:
        print_hanging(console, _lead("new problems", "bold red"), _places(problems))


def _lead(label: str, style: str) -> Text:
    return Text(f"  {label}".ljust(_LEAD - 1) + " ", style)
