"""What a drill says. These structs are also the JSON of `tapdeck drill --json`."""

from collections.abc import Container
from typing import Literal, NamedTuple

from msgspec import Struct

Verdict = Literal[
    "repeated", "silent", "hung", "failed", "unknown", "told_model", "not_reached", "recovered"
]
SEVERITY: dict[Verdict, int] = {
    "repeated": 6,
    "silent": 5,
    "hung": 4,
    "failed": 3,
    "unknown": 2,
    "not_reached": 2,
    "told_model": 1,
    "recovered": 0,
}
"""How bad each verdict is. Two verdicts may be equally bad."""
VERDICTS = tuple(sorted(SEVERITY, key=SEVERITY.__getitem__, reverse=True))
"""Worst first."""
UNDECIDED: tuple[Verdict, ...] = ("unknown", "told_model", "not_reached")
"""The verdicts that are neither a pass nor a fault of the agent's."""
Change = Literal["new", "worse", "same", "better"]
CellKey = tuple[str, str | int | None]


class Proof(Struct, frozen=True):
    label: str
    text: str
    """Captured text, shortened to a line. It is untrusted."""


class Cell(Struct, frozen=True, kw_only=True):
    """One fault on one call, and what the agent did about it."""

    fault: str
    call: int | None
    """The call's place on the drill's tape, from 1; None for a rule that ran as it was written."""
    target: str | None = None
    """That call by its kind of answer: `get_order() #2` is the second to ask for that tool."""
    tool: str | None = None
    """The tool that the call ran, if it was not a call to the model. It is untrusted."""
    verdict: Verdict
    expected: bool = False
    """The agent stopped at an error that a retry cannot fix, such as a 401, which is correct."""
    summary: str
    proof: tuple[Proof, ...] = ()
    notes: tuple[str, ...] = ()
    """Each is a code, a colon and a sentence."""
    advice: str | None = None
    exit_status: int | None = None
    """None if the command had to be stopped."""
    duration_ms: float | None = None
    tape: str | None = None
    reproduce: str | None = None
    change: Change | None = None
    """How it compares with --baseline; None without that option."""
    baseline: Verdict | None = None
    """Its verdict there."""

    @property
    def key(self) -> CellKey:
        """What makes this the same cell in another drill, even if other calls were added before it."""
        return self.fault, self.target or self.call

    @property
    def title(self) -> str:
        if self.call is None:
            return self.fault
        return f"{self.fault} on call {self.call}" + (f" ({self.tool})" if self.tool else "")

    @property
    def problem(self) -> bool:
        return self.verdict != "recovered" and not self.expected

    @property
    def severity(self) -> int:
        return SEVERITY[self.verdict if self.problem else "recovered"]

    @property
    def known(self) -> bool:
        """It is a problem, but no worse than in the baseline."""
        return self.problem and self.change in ("same", "better")


class FailOn(Struct, frozen=True):
    """Which cells fail the drill."""

    verdicts: Container[str]
    any_worse: bool = False
    """A cell that is worse than in the baseline fails, whatever its verdict."""

    def fails(self, cell: Cell) -> bool:
        if not cell.problem or cell.known:
            return False
        return cell.verdict in self.verdicts or (self.any_worse and cell.change == "worse")


class CallColumn(Struct, frozen=True):
    call: int
    answer: str
    """What the model answered in the clean run, in a word or two, or the tool. It is untrusted."""
    kind: Literal["model", "tool"] = "model"


class Matrix(NamedTuple):
    """The cells of the calls to the model, or those of the runs of tools."""

    columns: list[CallColumn]
    rows: dict[str, dict[int | None, Cell]]
    """By fault and call. A rule that ran as it was written has the call None."""


class Report(Struct, frozen=True, kw_only=True):
    tape: str
    command: str
    patience: float
    tape_calls: int
    calls: tuple[CallColumn, ...]
    faults: tuple[str, ...]
    output_compared: bool
    """False if the output varies between clean runs, so that it was not judged."""
    complete: bool = True
    """False if the drill was interrupted."""
    shard: str | None = None
    """Such as `2/3`, if these are only a part of the cells."""
    notes: tuple[str, ...] = ()
    cells: tuple[Cell, ...] = ()

    @property
    def matrices(self) -> list[Matrix]:
        """Return the cells as tables. No fault fits both a model and a tool, so each has its own."""
        matrices = {
            kind: Matrix([column for column in self.calls if column.kind == kind], {})
            for kind in ("model", "tool")
        }
        for fault in dict.fromkeys([*self.faults, *(cell.fault for cell in self.cells)]):
            if cells := {cell.call: cell for cell in self.cells if cell.fault == fault}:
                on_tool = any(cell.tool for cell in cells.values())
                matrices["tool" if on_tool else "model"].rows[fault] = cells
        return [matrix for matrix in matrices.values() if matrix.rows]

    @property
    def tested(self) -> bool:
        return any(cell.verdict != "not_reached" for cell in self.cells)

    @property
    def proves_nothing(self) -> bool:
        """No fault fired. That is no failure in a shard to which none of the cells fell."""
        return not self.tested and (bool(self.cells) or self.shard is None)
