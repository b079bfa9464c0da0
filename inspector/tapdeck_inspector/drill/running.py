"""Runs a drill: the two clean runs, and then each cell behind a proxy of its own."""

import asyncio
import math
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from tapdeck.faults import Rule
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck_inspector import child
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.drill import advice
from tapdeck_inspector.drill.baseline import Baseline, DrilledAgent, run_baseline
from tapdeck_inspector.drill.commands import ReproduceOptions
from tapdeck_inspector.drill.following import matches_tape_in_order
from tapdeck_inspector.drill.grading import CellRun, grade
from tapdeck_inspector.drill.planning import CallSelection, PlannedCell, default_faults, pick, plan
from tapdeck_inspector.drill.report import CallColumn, Cell, Report
from tapdeck_inspector.drill.source import CellSource
from tapdeck_inspector.drill.watchdog import Watchdog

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
    jobs: int
    patience: float
    progress: Callable[[int, int], None]
    """Called with the number of cells done and the total."""
    _report_so_far: Report | None = field(default=None, init=False)
    _cells: list[Cell | None] = field(default_factory=list, init=False)

    @property
    def report(self) -> Report | None:
        """Return the report so far, or None until the clean runs are over."""
        cells = tuple(filter(None, self._cells))
        complete = len(cells) == len(self._cells)
        return self._report_so_far and replace(self._report_so_far, cells=cells, complete=complete)

    async def run(self) -> None:
        # SQLite checkpoints when its last connection closes. Holding this one spares the cells.
        with Store.open(self.agent.settings.db, write=True) as store:
            baseline = await run_baseline(self.agent, store, self.patience)
            if baseline is None:
                self._nothing_to_try()
                return
            planned_cells = self._plan(baseline)
            waiting = iter(enumerate(planned_cells))
            try:
                async with asyncio.TaskGroup() as workers:
                    for _ in range(min(self.jobs, len(planned_cells))):
                        workers.create_task(self._work(waiting, baseline, store))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
            finally:
                self._save_report(store)

    def _begin(self, cells: int, **facts: object) -> None:
        self._cells = [None] * cells
        blank = Report(
            tape=self.agent.settings.label.name,
            command=shlex.join(self.recipe.command),
            patience=self.patience,
            tape_calls=0,
            calls=(),
            faults=tuple(dict.fromkeys(map(str, self.faults or default_faults()))),
            output_compared=False,
        )
        self._report_so_far = replace(blank, **facts)

    def _nothing_to_try(self) -> None:
        self._begin(0, notes=(_NO_CALL,))
        self._cells = [
            Cell(fault=fault, call=None, verdict="not_reached", summary="No call came.")
            for fault in dict.fromkeys(map(str, self.faults or default_faults()))
        ]

    def _plan(self, baseline: Baseline) -> list[PlannedCell]:
        steps, compared = baseline.clean.steps, baseline.clean.output is not None
        picked = pick(steps, self.choice)
        planned_cells = plan(self.faults, picked, baseline.index.entries)
        targeted = {planned.call for planned in planned_cells}
        notes = [] if compared else [_OUTPUT_VARIES]
        if self.choice is None and len(picked) < len(steps) and targeted != {None}:
            notes.append(
                f"Of {len(steps)} calls, {', '.join(str(step.number) for step in picked)} were "
                "picked: the first, the last and those that differ most. --calls names others."
            )
        self._begin(
            len(planned_cells),
            tape_calls=len(baseline.index.entries),
            calls=tuple(
                CallColumn(step.number, step.label) for step in picked if step.number in targeted
            ),
            output_compared=compared,
            notes=tuple(notes),
        )
        self.progress(0, len(planned_cells))
        return planned_cells

    async def _work(
        self, waiting: Iterator[tuple[int, PlannedCell]], baseline: Baseline, store: Store
    ) -> None:
        for index, planned in waiting:
            self._cells[index] = await self._cell(str(index + 1), planned, baseline, store)
            self.progress(sum(map(bool, self._cells)), len(self._cells))

    async def _cell(
        self, name: str, planned: PlannedCell, baseline: Baseline, store: Store
    ) -> Cell:
        agent, rule, index = self.agent, planned.rule, baseline.index
        steps = baseline.clean.steps
        target = next((step for step in steps if step.number == planned.call), None)
        source = CellSource(index, steps, rule, agent.settings.seed, target)
        jobs_per_core = math.ceil(self.jobs / (os.cpu_count() or 1))
        watchdog = Watchdog(
            self.patience, baseline.usual_silence * jobs_per_core, len(index.entries), rule
        )
        server = agent.offline(name, index, source, watchdog, faults=[rule.text])
        exit = await agent.run(server, watchdog.overdue)
        tape, calls = server.settings.label.name, source.calls()
        turns = Run(store.turns(Filter(tape=tape))).turns
        run = CellRun(calls, exit, self.patience, watchdog.endless)
        verdict, summary, proof = grade(baseline.clean, run)
        cause = advice.cause(turns, rule.kind)
        notes = list(advice.notes(turns, calls))
        if verdict == "silent" and not agent.settings.options.intercepting:
            notes += advice.base_url_note(turns)
        plain = verdict != "hung" and matches_tape_in_order(calls)
        return Cell(
            fault=planned.fault.text,
            call=planned.call,
            verdict=verdict,
            expected=verdict == "failed" and advice.is_permanent(cause),
            summary=summary,
            proof=proof,
            notes=tuple(notes),
            advice=advice.advise(verdict, cause, run),
            exit_status=exit.status,
            duration_ms=round(exit.seconds * 1000, 1),
            tape=tape if turns else None,
            reproduce=self.recipe.line(planned, plain=plain),
        )

    def _save_report(self, store: Store) -> None:
        """Store the report without the command's arguments, as one of them may be a secret."""
        report, command = self.report, self.agent.command
        assert report is not None
        if len((title := child.title(command)).split()) < len(command):
            cells = (
                replace(
                    c,
                    reproduce=c.reproduce
                    and c.reproduce.replace(f"-- {report.command}", f"-- {title} …"),
                )
                for c in report.cells
            )
            report = replace(report, command=f"{title} …", cells=tuple(cells))
        store.add(Label(report.tape, {"drill": msgspec.to_builtins(report)}), ())
