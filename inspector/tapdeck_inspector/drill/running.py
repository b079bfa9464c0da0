"""Carries a drill out: the clean runs, and then a run for each cell behind a proxy of its own."""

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
from tapdeck_inspector.drill import advice
from tapdeck_inspector.drill.commands import Recipe
from tapdeck_inspector.drill.following import keeps_to_the_tape
from tapdeck_inspector.drill.grading import Trial, grade
from tapdeck_inspector.drill.patience import Patience
from tapdeck_inspector.drill.planning import Attack, Choice, default_faults, pick, plan
from tapdeck_inspector.drill.rehearsal import Agent, Baseline, rehearse
from tapdeck_inspector.drill.report import Cell, Column, Report
from tapdeck_inspector.drill.source import CellSource

_NO_CALL = (
    "No call arrived, so nothing was tested. If the command does call a model, its base URL is "
    "probably set in its code or its settings: remove it there, or add --intercept."
)
_OUTPUT_VARIES = "The output differs between clean runs, so only the wire was judged."


@dataclass
class Drill:
    agent: Agent
    recipe: Recipe
    faults: Sequence[Rule]
    """None at all means the default ones."""
    choice: Choice | None
    jobs: int
    patience: float
    progress: Callable[[int, int], None]
    """Told how many cells are done, and of how many."""
    _heading: Report | None = field(default=None, init=False)
    _cells: list[Cell | None] = field(default_factory=list, init=False)

    @property
    def report(self) -> Report | None:
        """What is known so far. There is nothing until the clean runs are over."""
        cells = tuple(filter(None, self._cells))
        complete = len(cells) == len(self._cells)
        return self._heading and replace(self._heading, cells=cells, complete=complete)

    async def run(self) -> None:
        # While this connection is open, a cell's is not the last, and need not checkpoint the store.
        with Store.open(self.agent.settings.db, write=True) as store:
            baseline = await rehearse(self.agent, store, self.patience)
            if baseline is None:
                self._nothing_to_try()
                return
            attacks = self._plan(baseline)
            waiting = iter(enumerate(attacks))
            try:
                async with asyncio.TaskGroup() as workers:
                    for _ in range(min(self.jobs, len(attacks))):
                        workers.create_task(self._work(waiting, baseline, store))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
            finally:
                self._keep(store)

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
        self._heading = replace(blank, **facts)

    def _nothing_to_try(self) -> None:
        self._begin(0, notes=(_NO_CALL,))
        self._cells = [
            Cell(fault=fault, call=None, verdict="not_reached", summary="No call came.")
            for fault in dict.fromkeys(map(str, self.faults or default_faults()))
        ]

    def _plan(self, baseline: Baseline) -> list[Attack]:
        steps, compared = baseline.clean.steps, baseline.clean.output is not None
        picked = pick(steps, self.choice)
        attacks = plan(self.faults, picked, baseline.index.entries)
        aimed = {attack.call for attack in attacks}
        notes = [] if compared else [_OUTPUT_VARIES]
        if self.choice is None and len(picked) < len(steps) and aimed != {None}:
            notes.append(
                f"Of {len(steps)} calls, {', '.join(str(step.number) for step in picked)} were "
                "picked: the first, the last and those that differ most. --calls names others."
            )
        self._begin(
            len(attacks),
            tape_calls=len(baseline.index.entries),
            calls=tuple(Column(step.number, step.label) for step in picked if step.number in aimed),
            output_compared=compared,
            notes=tuple(notes),
        )
        self.progress(0, len(attacks))
        return attacks

    async def _work(
        self, waiting: Iterator[tuple[int, Attack]], baseline: Baseline, store: Store
    ) -> None:
        for index, attack in waiting:
            self._cells[index] = await self._cell(str(index + 1), attack, baseline, store)
            self.progress(sum(map(bool, self._cells)), len(self._cells))

    async def _cell(self, name: str, attack: Attack, baseline: Baseline, store: Store) -> Cell:
        agent, rule, library = self.agent, attack.rule, baseline.index
        steps = baseline.clean.steps
        target = next((step for step in steps if step.number == attack.call), None)
        source = CellSource(library, steps, rule, agent.settings.seed, target)
        crowding = math.ceil(self.jobs / (os.cpu_count() or 1))
        watch = Patience(
            source, self.patience, baseline.usual * crowding, len(library.entries), rule
        )
        async with agent.offline(name, library, watch, faults=[rule.text]) as server:
            exit = await agent.run(server, watch.overdue)
        tape, visits = server.settings.label.name, source.visits()
        turns = store.turns(Filter(tape=tape))
        trial = Trial(visits, exit, self.patience, watch.endless)
        verdict, summary, proof = grade(baseline.clean, trial)
        cause = advice.cause(turns, rule.kind)
        notes = list(advice.notes(turns, visits))
        if verdict == "silent" and not agent.settings.intercept:
            notes += advice.base_url_note(turns)
        plain = verdict != "hung" and keeps_to_the_tape(visits)
        return Cell(
            fault=attack.fault.text,
            call=attack.call,
            verdict=verdict,
            expected=verdict == "failed" and advice.incurable(cause),
            summary=summary,
            proof=proof,
            notes=tuple(notes),
            advice=advice.advise(verdict, cause, trial),
            exit_status=exit.status,
            duration_ms=round(exit.seconds * 1000, 1),
            tape=tape if turns else None,
            reproduce=self.recipe.line(attack, plain=plain),
        )

    def _keep(self, store: Store) -> None:
        """The store keeps no more of a command than `run` does, as an argument may be a secret."""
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
