"""--baseline: the cells of earlier reports, with which a drill's own are compared."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tapdeck.errors import SettingError
from tapdeck.files import read_text
from tapdeck.text import excerpt
from tapdeck_inspector.drill.report import Cell, CellKey, Change, Report


class Baseline:
    def __init__(self, reports: Iterable[Report]) -> None:
        """Where reports disagree on a cell, the better verdict counts, so that none hides a failure."""
        cells = [cell for report in reports for cell in report.cells]
        cells.sort(key=lambda cell: cell.severity, reverse=True)
        self._cells: dict[CellKey, Cell] = {cell.key: cell for cell in cells}

    def compare(self, cell: Cell) -> Cell:
        """Return the cell with its `change` and its `baseline` verdict."""
        # A report from an earlier release has no targets, and knows a cell by its call's number.
        known = self._cells.get(cell.key) or self._cells.get(replace(cell, target=None).key)
        if known is None:
            return replace(cell, change="new")
        change: Change = "same"
        if cell.severity != known.severity:
            change = "worse" if cell.severity > known.severity else "better"
        return replace(cell, change=change, baseline=known.verdict)


def read_report(path: Path) -> Report:
    try:
        return msgspec.json.decode(read_text(path), type=Report)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SettingError(
            f"--baseline: {path} is not the report of a drill ({excerpt(str(error), 120)}). "
            "Make one with: tapdeck drill --json -- COMMAND > FILE"
        ) from None
