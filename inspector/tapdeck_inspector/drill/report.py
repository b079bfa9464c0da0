"""What a drill says. These structs are also the JSON of `tapdeck drill --json`."""

from collections.abc import Container
from typing import Literal

from msgspec import Struct

Verdict = Literal["silent", "hung", "failed", "not_reached", "recovered"]
"""Worst first."""
VERDICTS: tuple[Verdict, ...] = ("silent", "hung", "failed", "not_reached", "recovered")


class Proof(Struct, frozen=True):
    label: str
    text: str
    """Captured text, shortened to a line. It is untrusted."""


class Cell(Struct, frozen=True, kw_only=True):
    """One fault on one call, and what the agent did about it."""

    fault: str
    call: int | None
    """The call's place on the drill's tape, from 1; None for a rule that ran as it was written."""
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

    @property
    def title(self) -> str:
        return self.fault if self.call is None else f"{self.fault} on call {self.call}"

    @property
    def problem(self) -> bool:
        return self.verdict != "recovered" and not self.expected

    def fails(self, verdicts: Container[str]) -> bool:
        return self.problem and self.verdict in verdicts


class CallColumn(Struct, frozen=True):
    call: int
    answer: str
    """What the model answered in the clean run, in a word or two. It is untrusted."""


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
    notes: tuple[str, ...] = ()
    cells: tuple[Cell, ...] = ()

    @property
    def tested(self) -> bool:
        return any(cell.verdict != "not_reached" for cell in self.cells)
