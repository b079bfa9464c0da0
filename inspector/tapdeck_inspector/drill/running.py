"""Runs a drill: the two clean runs, and then each cell behind a proxy of its own."""

import shlex
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import msgspec
from msgspec.structs import replace

from tapdeck.faults import Rule
from tapdeck.options.values import Shard
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck.text import plural
from tapdeck_inspector import child
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.drill import advice
from tapdeck_inspector.drill.agent import DrilledAgent
from tapdeck_inspector.drill.baseline import Baseline
from tapdeck_inspector.drill.clean_runs import CleanRuns
from tapdeck_inspector.drill.commands import ReproduceOptions
from tapdeck_inspector.drill.following import matches_tape_in_order
from tapdeck_inspector.drill.grading import CellRun, CleanRun, grade
from tapdeck_inspector.drill.isolation.paths import Workplace
from tapdeck_inspector.drill.planning import CallSelection, PlannedCell, default_faults, pick, plan
from tapdeck_inspector.drill.report import CallColumn, Cell, Report
from tapdeck_inspector.drill.scheduling import Pace, run_all
from tapdeck_inspector.drill.source import CellSource
from tapdeck_inspector.drill.steps import CleanStep
from tapdeck_inspector.drill.usage import Usage
from tapdeck_inspector.drill.watchdog import Watchdog

_MAY_HANG = ("stall",)
"""The kinds of fault whose cells start first, so that the others can run while they wait."""
_NO_CALL = (
    "No call arrived, so nothing was tested. If the command does call a model, its base URL is "
    "probably set in its code or its settings: remove it there, or add --intercept."
)
_OUTPUT_VARIES = (
    "The output differs between clean runs, so only the requests and the exit status were judged."
)


@dataclass
class Drill:
    agent: DrilledAgent
    recipe: ReproduceOptions
    faults: Sequence[Rule]
    """If this is empty, the default faults are tried."""
    choice: CallSelection | None
    pace: Pace
    patience: float
    progress: Callable[[int, int, Cell | None], None]
    """Called with the number of cells done, the total, and the cell that has just ended."""
    warn: Callable[[str], None] = lambda note: None
    """Called with each note that should not wait for the report."""
    shard: Shard | None = None
    baseline: Baseline | None = None
    changes_files: bool = field(default=False, init=False)
    """A clean run changed the user's own files."""
    _report_so_far: Report | None = field(default=None, init=False)
    _cells: dict[int, Cell | None] = field(default_factory=dict, init=False)
    """By their numbers, which count the cells of all shards."""

    @property
    def report(self) -> Report | None:
        """Return the report so far, or None until the clean runs are over."""
        cells = tuple(filter(None, self._cells.values()))
        complete = len(cells) == len(self._cells)
        return self._report_so_far and replace(self._report_so_far, cells=cells, complete=complete)

    async def run(self) -> None:
        # SQLite checkpoints when its last connection closes. Holding this one spares the cells.
        with closing(self.agent), Store.open(self.agent.settings.db, write=True) as store:
            clean = CleanRuns(self.agent, store, self.patience, self.warn)
            if not await clean.run():
                self._nothing_to_try()
                return
            self.changes_files = bool(clean.changed)
            queue = list(self._plan(clean).items())
            if self.pace.open > 1:
                queue.sort(key=lambda numbered: numbered[1].rule.kind not in _MAY_HANG)
            try:
                await run_all(self.pace, (partial(self._work, *one, clean, store) for one in queue))
            finally:
                self._save_report(store)

    def _begin(self, **facts: object) -> None:
        blank = Report(
            tape=self.agent.settings.label.name,
            command=shlex.join(self.recipe.command),
            patience=self.patience,
            tape_calls=0,
            calls=(),
            faults=tuple(dict.fromkeys(map(str, self.faults or default_faults()))),
            output_compared=False,
            shard=str(self.shard) if self.shard else None,
        )
        self._report_so_far = replace(blank, **facts)

    def _nothing_to_try(self) -> None:
        self._begin(notes=(_NO_CALL,))
        faults = dict.fromkeys(map(str, self.faults or default_faults()))
        self._cells = {
            number: Cell(fault=fault, call=None, verdict="not_reached", summary="No call came.")
            for number, fault in enumerate(faults, 1)
        }

    def _plan(self, clean: CleanRuns) -> dict[int, PlannedCell]:
        steps, entries, compared = (
            clean.tape.steps,
            clean.tape.index.entries,
            clean.output is not None,
        )
        picked = pick(steps, self.choice)
        planned_cells = dict(enumerate(plan(self.faults, picked, entries), 1))
        targeted = {planned.call for planned in planned_cells.values()}
        notes = [*clean.notes] if compared else [_OUTPUT_VARIES, *clean.notes]
        if self.choice is None and len(picked) < len(steps) and targeted != {None}:
            notes.append(
                f"Of {len(steps)} calls, {', '.join(str(step.number) for step in picked)} were "
                "picked: the first, the last and those that differ most. --calls names others."
            )
        if shard := self.shard:
            own = list(planned_cells.items())[shard.number - 1 :: shard.total]
            notes.append(f"Shard {shard} has {len(own)} of {plural(len(planned_cells), 'cell')}.")
            planned_cells = dict(own)
        self._cells = dict.fromkeys(planned_cells)
        self._begin(
            tape_calls=len(entries),
            calls=tuple(
                CallColumn(step.number, step.label) for step in picked if step.number in targeted
            ),
            output_compared=compared,
            notes=tuple(notes),
        )
        self.progress(0, len(planned_cells), None)
        return planned_cells

    async def _work(
        self, number: int, planned: PlannedCell, clean: CleanRuns, store: Store, usage: Usage
    ) -> None:
        def run(name: str) -> Callable[[Workplace], Awaitable[Cell]]:
            return partial(self._cell, name, planned, clean, store, usage)

        cell, intact = await self.agent.in_workplace(run(str(number)))
        if not intact and self.pace.open > 1:
            # It may have read what another cell wrote into a package. Its next copy shares nothing.
            cell, _ = await self.agent.in_workplace(run(f"{number}.again"))
        self._cells[number] = cell = self.baseline.compare(cell) if self.baseline else cell
        self.progress(sum(map(bool, self._cells.values())), len(self._cells), cell)

    async def _cell(
        self,
        name: str,
        planned: PlannedCell,
        clean: CleanRuns,
        store: Store,
        usage: Usage,
        place: Workplace,
    ) -> Cell:
        agent, rule, placed = self.agent, planned.rule, clean.tape_in(place)
        index, steps, slowdown = placed.index, placed.steps, self.pace.slowdown
        target = next((step for step in steps if step.number == planned.call), None)
        source = CellSource(index, steps, rule, agent.settings.seed, target)
        silence = clean.usual_silence * slowdown
        watchdog = Watchdog(self.patience, silence, len(index.entries), rule, usage)
        server = agent.offline(name, index, source, watchdog, faults=[rule.text])
        ran = await agent.run(server, place, watchdog, clean.shell_limit * slowdown)
        tape, calls, exit = server.settings.label.name, source.calls(), ran.exit
        turns = Run(store.turns(Filter(tape=tape))).turns
        run = CellRun(calls, exit, self.patience, watchdog.endless, ran.verified, place.to_copy)
        verdict, summary, proof, own_advice = grade(CleanRun(steps, clean.output), run)
        cause = advice.cause(turns, rule.kind)
        notes = list(advice.notes(turns, calls))
        if verdict == "silent" and not agent.settings.options.intercepting:
            notes += advice.base_url_note(turns)
        plain = verdict != "hung" and matches_tape_in_order(calls)
        return Cell(
            fault=planned.fault.text,
            call=planned.call,
            target=_target_name(target, steps) if target else None,
            verdict=verdict,
            expected=verdict == "failed" and advice.is_permanent(cause),
            summary=summary,
            proof=proof,
            notes=tuple(notes),
            advice=own_advice or advice.advise(verdict, cause, run),
            exit_status=exit.status,
            duration_ms=round(exit.seconds * 1000, 1),
            tape=tape if turns else None,
            reproduce=self.recipe.line(planned, plain=plain),
        )

    def _save_report(self, store: Store) -> None:
        """Store the report without the command's arguments, as one of them may be a secret."""
        report, command = self.report, self.agent.command
        assert report is not None
        title = child.title(command)
        shown = f"{title} …" if len(title.split()) < len(command) else report.command

        def shortened(line: str) -> str:
            line = self.recipe.without_shell_commands(line)
            return line.replace(f"-- {report.command}", f"-- {shown}")

        cells = (replace(c, reproduce=c.reproduce and shortened(c.reproduce)) for c in report.cells)
        stored = replace(report, command=shown, cells=tuple(cells))
        store.add(Label(report.tape, {"drill": msgspec.to_builtins(stored)}), ())


def _target_name(target: CleanStep, steps: Sequence[CleanStep]) -> str:
    """Name a call by its kind of answer, and its place among the calls with that kind."""
    alike = [step for step in steps if step.label == target.label]
    return f"{target.label} #{alike.index(target) + 1}"
