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
from tapdeck.pipeline import Answer, Exchange
from tapdeck.records import Turn
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck.text import plural
from tapdeck_inspector import child
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.diagnosis.effects import NO_NAMES, Effect, ToolNames
from tapdeck_inspector.diagnosis.executions import executions
from tapdeck_inspector.drill import advice
from tapdeck_inspector.drill.agent import DrilledAgent
from tapdeck_inspector.drill.baseline import Baseline
from tapdeck_inspector.drill.clean_runs import CleanRuns
from tapdeck_inspector.drill.commands import ReproduceOptions
from tapdeck_inspector.drill.following import matches_tape_in_order
from tapdeck_inspector.drill.grading import CellRun, CleanRun, Grade, grade
from tapdeck_inspector.drill.isolation.paths import Workplace
from tapdeck_inspector.drill.planning import CallSelection, PlannedCell, default_faults, pick, plan
from tapdeck_inspector.drill.repeats import with_repeats
from tapdeck_inspector.drill.report import CallColumn, Cell, Report, Verdict
from tapdeck_inspector.drill.scheduling import Pace, run_all
from tapdeck_inspector.drill.source import CellSource
from tapdeck_inspector.drill.steps import CleanStep
from tapdeck_inspector.drill.usage import Usage
from tapdeck_inspector.drill.watchdog import Watchdog

_MAY_HANG = ("stall",)
"""The kinds of fault whose cells start first, so that the others can run while they wait."""
_NO_CALL = (
    "No call arrived, so nothing was tested. If the command does call a model, its base URL is "
    "probably set in its code or its settings: remove it there, or add --intercept. To find the "
    "cause, run: tapdeck doctor -- COMMAND"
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
    tool_names: ToolNames = NO_NAMES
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

    def _fault_texts(self, *, tools: bool) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(str, self.faults or default_faults(tools=tools))))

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
            faults=self._fault_texts(tools=False),
            output_compared=False,
            shard=str(self.shard) if self.shard else None,
        )
        self._report_so_far = replace(blank, **facts)

    def _nothing_to_try(self) -> None:
        self._begin(notes=(_NO_CALL,))
        self._cells = {
            number: Cell(
                fault=fault, call=None, verdict="not_reached", summary="No call reached tapdeck."
            )
            for number, fault in enumerate(self._fault_texts(tools=False), 1)
        }

    def _plan(self, clean: CleanRuns) -> dict[int, PlannedCell]:
        steps, compared = clean.tape.steps, clean.output is not None
        ran = executions(Run(clean.turns), self.tool_names)
        picked = pick(steps, self.choice, {one.call for one in ran if one.effect is Effect.WRITE})
        planned_cells = dict(enumerate(plan(self.faults, picked, clean.entries), 1))
        targeted = {planned.call for planned in planned_cells.values()}
        notes = [*clean.notes] if compared else [_OUTPUT_VARIES, *clean.notes]
        if self.choice is None and len(picked) < len(steps) and targeted != {None}:
            notes.append(
                f"Of {len(steps)} calls, the drill picked {', '.join(str(s.number) for s in picked)}: "
                "the first, the last and those that differ most. To choose others, use --calls."
            )
        if shard := self.shard:
            own = list(planned_cells.items())[shard.number - 1 :: shard.total]
            notes.append(f"Shard {shard} has {len(own)} of {plural(len(planned_cells), 'cell')}.")
            planned_cells = dict(own)
        self._cells = dict.fromkeys(planned_cells)
        self._begin(
            tape_calls=len(clean.tape.index.entries),
            calls=tuple(
                CallColumn(step.number, step.label, "tool" if step.tool else "model")
                for step in picked
                if step.number in targeted
            ),
            faults=self._fault_texts(tools=any(step.tool for step in steps)),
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

        async def live(exchange: Exchange) -> Answer:
            return await server.upstreams(exchange)

        live_tools = agent.settings.options.live_tools
        source = CellSource(index, steps, rule, agent.settings.seed, target, live_tools, live)
        silence = clean.usual_silence * slowdown
        watchdog = Watchdog(
            self.patience, silence, len(index.entries), rule, usage, lambda: bool(source.dead_end)
        )
        server = agent.offline(name, index, source, watchdog, faults=[rule.text])
        ran = await agent.run(server, place, watchdog, clean.shell_limit * slowdown)
        if source.dead_end:  # it may have ended by itself first, on the drill's own error
            ran = replace(ran, exit=replace(ran.exit, status=None), verified=None)
        run = CellRun(
            source.calls(),
            replace(ran.exit, stdout=source.with_recorded_ids(ran.exit.stdout)),
            self.patience,
            watchdog.endless,
            ran.verified,
            place.to_copy,
            source.runs(),
            source.dead_end,
            agent.secrets.text,
            source.with_recorded_ids,
        )
        tape = server.settings.label.name
        turns = store.turns(Filter(tape=tape))
        due = CleanRun([step for step in steps if not source.is_live(step)], clean.output)
        graded = with_repeats(grade(due, run), run, clean.turns, turns, self.tool_names)
        cell = self._describe(planned, target, run, graded, turns)
        return replace(
            cell,
            target=_target_name(target, steps) if target else None,
            tape=tape if turns else None,
        )

    def _describe(
        self,
        planned: PlannedCell,
        target: CleanStep | None,
        run: CellRun,
        graded: Grade,
        tape: Sequence[Turn],
    ) -> Cell:
        verdict, turns = graded.verdict, Run(tape).turns
        cause = advice.cause(turns, planned.rule.kind)
        notes = [*graded.notes, *advice.notes(turns, run.calls)]
        if verdict == "silent" and not self.agent.settings.options.intercepting:
            notes += advice.base_url_note(turns)
        expected = verdict == "failed" and advice.is_permanent(cause)
        if planned.rule.selector.on == "tool" and not expected:
            is_function = bool(target and target.is_function)
            usual_advice = advice.advise_on_tool(verdict, run, is_function=is_function)
        else:
            usual_advice = advice.advise(verdict, cause, run)
        return Cell(
            fault=planned.fault.text,
            call=planned.call,
            tool=target.label if target and target.tool else None,
            verdict=verdict,
            expected=expected,
            summary=graded.summary,
            proof=graded.proof,
            notes=tuple(notes),
            advice=graded.advice or usual_advice,
            exit_status=run.exit.status,
            duration_ms=round(run.exit.seconds * 1000, 1),
            reproduce=self.recipe.line(planned, plain=_replays_plainly(run, verdict)),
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


def _replays_plainly(run: CellRun, verdict: Verdict) -> bool:
    """Return whether `tapdeck run`, which gives each recording once, would show the same."""
    given = [one.entry for one in run.runs if one.delivered and one.entry]
    return (
        run.exit.status is not None
        and verdict != "repeated"
        and len(given) == len(set(given))
        and matches_tape_in_order(run.calls)
    )


def _target_name(target: CleanStep, steps: Sequence[CleanStep]) -> str:
    """Name a call by its kind of answer, and its place among the calls with that kind."""
    alike = [step for step in steps if step.label == target.label]
    return f"{target.label} #{alike.index(target) + 1}"
