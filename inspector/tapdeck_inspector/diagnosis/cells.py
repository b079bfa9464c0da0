"""What a drill knows about the tape of one of its cells. The diagnosis must agree with it."""

from collections.abc import Sequence

from msgspec import Struct

from tapdeck.records import Tape, Turn
from tapdeck.store import Filter, Store
from tapdeck.wire.lenient import as_object, as_objects, as_text

VERIFY_SAID = "verify said"
"""The label of the lines that a cell's proof quotes from a `--verify` that failed."""


class DrillCell(Struct, frozen=True):
    clean: Sequence[Turn]
    """The drill's clean run."""
    verdict: str = ""
    """Empty if the drill has not saved one, as while it is still running."""
    summary: str = ""
    stopped: bool = False
    """The drill ended the run, because it hung or the tape had no answer for it."""
    verify_said: tuple[str, ...] = ()
    """The last lines of `--verify`, if it failed."""

    @property
    def may_have_failed(self) -> bool:
        """A drill also saw the agent's output and its exit status, so its word counts for more."""
        return self.verdict not in ("recovered", "told_model", "unknown")

    @property
    def may_have_repeated(self) -> bool:
        """`repeated` outranks the other verdicts, so any other rules a proven repeat out."""
        return self.verdict in ("", "repeated")


def drill_cell(store: Store, tape: Tape) -> DrillCell | None:
    """Return the cell that was recorded on this tape, or None for any other tape."""
    owner = store.find_tape(tape.owner) if tape.owner else None
    if owner is None or tape.about.get("replay") != owner.name:
        return None
    cells = as_objects(as_object(owner.about.get("drill")).get("cells"))
    cell = next((one for one in cells if one.get("tape") == tape.name), {})
    clean = store.turns(Filter(tape=owner.name))
    stopped = "exit_status" in cell and cell["exit_status"] is None
    proof = as_objects(cell.get("proof"))
    said = tuple(as_text(one.get("text")) for one in proof if one.get("label") == VERIFY_SAID)
    return DrillCell(
        clean, as_text(cell.get("verdict")), as_text(cell.get("summary")), stopped, said
    )
