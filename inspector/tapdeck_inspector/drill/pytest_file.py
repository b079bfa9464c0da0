"""Writes cells as pytest cases, with the tape beside them, so that they run offline anywhere."""

import os.path
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from string import Template

from msgspec.structs import replace

from tapdeck.errors import SettingError
from tapdeck.files import read_bytes, replacing
from tapdeck.store import Filter, Store
from tapdeck.store.saving import save_tape
from tapdeck_inspector.drill.commands import ReproduceOptions
from tapdeck_inspector.drill.report import SEVERITY, UNDECIDED, Cell, FailOn, Report

_OPENING = b'"""Cells of a tapdeck drill.'
_MODULE = Template('''\
"""Cells of a tapdeck drill. Each replays the tape beside this file, with one fault in it."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from filelock import FileLock

HERE = Path(__file__).resolve().parent
TAPE = HERE / $tape
FOLDER = HERE / $folder
COMMAND = $command
INPUT = $input
TAKE_TURNS = $take_turns  # under pytest-xdist, for cells that share files, other state or a port
CELLS = [
$cells
]


@pytest.mark.parametrize(("options", "good"), CELLS)
def test_the_agent_copes(options, good, tmp_path):
    drill = [sys.executable, "-m", "tapdeck_inspector", "drill", "--json", "--input", "-"]
    drill += ["--config", os.devnull]  # so that a project's settings cannot change a cell
    drill += ["--db", str(tmp_path / "tapdeck.db"), "--replay", str(TAPE), *options]
    with FileLock(tmp_path.parent.parent / "tapdeck-drill.lock") if TAKE_TURNS else nullcontext():
        done = subprocess.run([*drill, "--", *COMMAND], cwd=FOLDER, input=INPUT, capture_output=True)
    assert done.stdout, done.stderr.decode()
    (cell,) = json.loads(done.stdout)["cells"]
    assert cell["verdict"] in good, json.dumps(cell, indent=2, ensure_ascii=False)
    if cell["verdict"] in ("told_model", "unknown"):
        pytest.skip(cell["summary"])
''')


def check_place(path: Path, replayed: Iterable[str | Path]) -> None:
    """Refuse to overwrite any file but an earlier drill's cases and the tape being drilled."""
    if path.suffix != ".py":
        raise SettingError("--pytest writes a Python file: name one such as tests/test_drill.py")
    tape_file = path.with_suffix(".tape")
    if path.is_file():
        taken = None if _OPENING in read_bytes(path) else path
    else:
        drilled = any(Path(tape).resolve() == tape_file.resolve() for tape in replayed)
        taken = tape_file if tape_file.exists() and not drilled else None
    if taken:
        raise SettingError(f"--pytest would write over {taken}. Move it, or choose another name.")


def write_cases(
    path: Path,
    report: Report,
    reproduce: ReproduceOptions,
    stdin: bytes,
    fail_on: FailOn,
    store: Store,
    *,
    take_turns: bool,
) -> Path:
    """Write the test module and its tape file, and return the path of the tape file."""
    tape_file, tape = path.with_suffix(".tape"), store.tape(report.tape)
    about = {name: value for name, value in tape.about.items() if name != "drill"}
    recordings = partial(store.recordings, Filter(tape=tape.name))
    save_tape(tape_file, replace(tape, about=about), recordings, store.marks(tape.name))
    cells = (
        f"    pytest.param(\n        {reproduce.drill_options(cell.fault, cell.call)!r},\n"
        f"        {_good(cell, fail_on)!r},\n        id={cell.title!r},\n    ),"
        for cell in report.cells
        if cell.verdict != "not_reached"
    )
    module = _MODULE.substitute(
        tape=repr(tape_file.name),
        folder=repr(Path(os.path.relpath(Path.cwd(), path.resolve().parent)).as_posix()),
        command=repr(list(reproduce.command)),
        input=repr(stdin),
        take_turns=take_turns,
        cells="\n".join(cells),
    )
    with replacing(path) as file:
        file.write(module.encode())
    return tape_file


def _good(cell: Cell, fail_on: FailOn) -> list[str]:
    """Return the verdicts that pass. A cell that recovered must still do so; others may fail loudly."""
    if cell.known:
        return [one for one in SEVERITY if SEVERITY[one] <= cell.severity and one != "not_reached"]
    has_recovered = "recovered" in (cell.verdict, cell.baseline)
    may_fail = cell.expected or (not has_recovered and "failed" not in fail_on.verdicts)
    good = ["recovered", "failed"] if may_fail else ["recovered"]
    # Telling the model is the cure for most faults in a tool, so it must not fail the case.
    undecided = ["told_model"] if cell.tool else []
    undecided += [cell.verdict] if cell.verdict in UNDECIDED else []
    allowed = (one for one in dict.fromkeys(undecided) if one not in fail_on.verdicts)
    return good if has_recovered else [*good, *allowed]
