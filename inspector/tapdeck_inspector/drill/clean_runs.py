"""The two clean runs. The first makes the drill's tape, and the second shows that it replays."""

import logging
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.records import Turn
from tapdeck.server.settings import Settings
from tapdeck.sources.tape.index import IndexedCall, RecordingIndex
from tapdeck.sources.tape.notes import current_surroundings, replay_notes
from tapdeck.sources.tape.source import TapeSource
from tapdeck.store import Filter, Store
from tapdeck.store.opening import load_index
from tapdeck.wire.model import Stop
from tapdeck.wire.redaction import Redactor
from tapdeck.wire.sameness.directories import mentions, move
from tapdeck.wire.sameness.surroundings import Surroundings
from tapdeck_inspector.analysis.run import time_span
from tapdeck_inspector.diagnosis.damage import answer_text
from tapdeck_inspector.drill.agent import AgentRun, DrilledAgent, ending
from tapdeck_inspector.drill.changes import Snapshot, listed, store_files
from tapdeck_inspector.drill.isolation.paths import Workplace
from tapdeck_inspector.drill.steps import CleanStep, read_steps
from tapdeck_inspector.drill.watchdog import Watchdog, longest_silence

_SHELL_SLOWDOWN = 5
"""How many times longer than in the clean run `--reset` and `--verify` may take, beyond patience."""
_START_ALIKE = (
    "Add --isolate to give each run a fresh copy of the directory, or --reset COMMAND to restore it "
    "before each run."
)


class PlacedTape(Struct, frozen=True):
    """The drill's tape, ready to be replayed in one directory."""

    index: RecordingIndex
    steps: Sequence[CleanStep]


class CleanRuns:
    """What the agent does with no fault. The attributes are known once `run` has returned True."""

    def __init__(
        self, agent: DrilledAgent, store: Store, patience: float, warn: Callable[[str], None]
    ) -> None:
        self._agent, self._store, self._patience, self._warn = agent, store, patience, warn
        self._tapes: dict[Path | None, PlacedTape] = {}
        self._left_out: set[int] = set()
        """The numbers of the calls that no replay makes, such as a recorded tool's own."""
        self.turns: Sequence[Turn] = ()
        """The drill's tape."""
        self.output: str | None = None
        """None if it varies from run to run."""
        self.usual_silence = 0.0
        """The longest time for which the agent had no call to a model open, in seconds."""
        self.shell_limit = 0.0
        """The seconds that `--reset` or `--verify` may take."""
        self.changed: list[Path] = []
        """The user's own files that changed during a clean run, other than under --reset."""
        self.notes: list[str] = []

    @property
    def tape(self) -> PlacedTape:
        return self._as_replayed(next(iter(self._tapes.values())))

    def tape_in(self, place: Workplace) -> PlacedTape:
        """Return the tape with its recorded working directory bound to this place's."""
        if place.directory not in self._tapes:
            settings = self._agent.settings
            index = _index(settings, [settings.label.name], place)
            steps = [_moved(step, index.current) for step in read_steps(index)]
            self._tapes[place.directory] = PlacedTape(index, steps)
        return self._as_replayed(self._tapes[place.directory])

    @property
    def entries(self) -> list[IndexedCall]:
        """The calls that a replay makes, including those that are not steps."""
        return [one for one in self.tape.index.entries if one.number not in self._left_out]

    def _as_replayed(self, tape: PlacedTape) -> PlacedTape:
        return replace(tape, steps=[one for one in tape.steps if one.number not in self._left_out])

    async def run(self) -> bool:
        """Run the command twice with no fault. Return False if it made no call."""
        # The first miss is explained below. One line for each would bury it.
        misses, quiet = logging.getLogger(TapeSource.__module__), lambda record: False
        misses.addFilter(quiet)
        try:
            # Each runs alone, so no other run can have written to the files that copies share.
            first, _ = await self._agent.in_workplace(self._record)
            if first is None:
                return False
            replayed, _ = await self._agent.in_workplace(self._replay)
        finally:
            misses.removeFilter(quiet)
        self.output = first.exit.stdout if first.exit.stdout == replayed else None
        return True

    async def _record(self, place: Workplace) -> AgentRun | None:
        agent, name = self._agent, self._agent.settings.label.name
        for note in agent.copies.notes() if agent.copies else ():
            self._note(note)
        server, snapshot = agent.server(_settings_in(agent.settings, place)), self._snapshot()
        run = await agent.run(server, place)
        self._note_changes(snapshot)
        self._check(run, server.replay, "fails even without a fault")
        if not server.relay.seen:
            return None
        self._check_verified(run, "the clean run")
        if not self.tape_in(place).steps:
            raise TapdeckError(
                "no call of the clean run got an answer, so there is nothing to inject a fault into. "
                f"See why: tapdeck diagnose {shlex.quote(name)}"
            )
        for step in self.tape_in(place).steps:
            if step.reply.stop is Stop.OTHER:
                self._note(
                    f"Call {step.number} of the clean run ended with an unusual finish reason, so a "
                    "cell that finishes like the clean run may still have failed. See why: "
                    f"tapdeck diagnose {shlex.quote(name)}"
                )
                break
        self.usual_silence = self._silence(name, run)
        self.turns = self._store.turns(Filter(tape=name))
        self.shell_limit = self._patience + _SHELL_SLOWDOWN * run.shell_seconds
        return run

    async def _replay(self, place: Workplace) -> str:
        """Return the run's output, with the first run's ids in place of those that it bound."""
        agent, index = self._agent, self.tape_in(place).index
        _check_movable(index, place)
        watchdog = Watchdog(self._patience, self.usual_silence, len(index.entries))
        server, snapshot = agent.offline("clean", index, None, watchdog), self._snapshot()
        run = await agent.run(server, place, watchdog, self.shell_limit)
        self._note_changes(snapshot)
        tape = server.replay
        assert tape is not None
        self._check(run, tape, "fails when its clean run is replayed")
        if unused := tape.unused:
            raise self._error(
                f"the command does not replay cleanly: on its second run, it did not make call "
                f"{unused[0].number}.",
                "If it keeps a cache or other state, clear that with --reset COMMAND.",
            )
        self._check_verified(run, "the clean run's replay")
        self._left_out = {
            entry.number
            for entry in index.entries
            if not (tape.has_played(entry) or _may_run_live(entry, tape))
        }
        self.usual_silence = self._silence(server.settings.label.name, run)
        return tape.report.with_recorded_ids(run.exit.stdout)

    def _snapshot(self) -> Snapshot | None:
        agent = self._agent
        if agent.reset and not agent.copies:
            return None
        root = agent.copies.root if agent.copies else Path()
        return Snapshot(Path(root).resolve(), store_files(agent.settings.db))

    def _note_changes(self, snapshot: Snapshot | None) -> None:
        changed, isolated = snapshot.changed() if snapshot else [], self._agent.copies is not None
        # One change may be the user's own, in an editor. A log may well be another program's.
        again = [path for path in changed if path in self.changed and path.suffix != ".log"]
        if isolated and again:
            raise TapdeckError(
                f"the drill stopped, as {listed(again)} changed during both clean runs, in your own "
                "directory and not in the copy. The command probably has that directory's absolute "
                "path in its code or settings: make it relative. If another program writes there, "
                "stop it for the drill."
            )
        if changed and not self.changed:
            self._note(
                f"During a clean run, {listed(changed)} changed in your own directory and not in "
                "the copy. If the command did that, it has that directory's absolute path in its "
                "code or settings: make it relative."
                if isolated
                else f"The clean run changed the working directory ({listed(changed)}), so the runs "
                f"do not start from the same state. {_START_ALIKE}"
            )
        self.changed += [path for path in changed if path not in self.changed]

    def _note(self, note: str) -> None:
        self.notes.append(note)
        self._warn(note)

    def _check(self, run: AgentRun, tape: TapeSource | None, failure: str) -> None:
        if tape and tape.misses:
            raise self._miss(tape)
        if run.exit.status != 0:
            stdin = self._agent.stdin
            hint = "" if stdin else "If it reads its standard input, give that with --input FILE."
            raise self._error(f"the command {failure} {ending(run.exit)}", hint)

    def _check_verified(self, run: AgentRun, which: str) -> None:
        if run.verified is None or run.verified.status == 0:
            return
        advice = (
            "--verify must exit 0 after a run with no fault. If it checks state outside the working "
            "directory, clear that with --reset COMMAND."
        )
        if any(turn.tool for turn in self.turns):
            advice += (
                " A recorded tool does not run in a replay: if --verify looks at its effect, name "
                "it with --live-tools."
            )
        raise self._error(
            f"--verify fails after {which}, so it cannot judge a cell {ending(run.verified)}",
            advice,
        )

    def _miss(self, tape: TapeSource) -> TapdeckError:
        miss, settings = tape.misses[0], self._agent.settings
        lines = [f"the command does not replay cleanly, at {miss.request}:", f"  {miss.reason}"]
        if miss.changes:
            lines += miss.changes[0].lines()
        if miss.flags:
            again = () if settings.replay else ("--replay", settings.label.name)
            advice = f"Drill again with: {shlex.join([*again, *miss.flags])}"
        elif settings.replay:
            advice = "If the agent has changed, leave out --replay to record a new tape."
        else:
            advice = (
                "Make the command send the same requests each time: fix its random seed, and clear "
                "its state with --reset COMMAND."
            )
        return self._error("\n".join(lines), advice)

    def _error(self, problem: str, advice: str) -> TapdeckError:
        """If this run found an earlier one's changes, that is the likelier cause of any problem.

        Advice to ignore the difference would then make the drill blind to what the agent does.
        """
        has_run_before = self._tapes or self._agent.settings.replay
        if self.changed and has_run_before and not self._agent.copies:
            advice = (
                f"The clean run changed the working directory ({listed(self.changed)}). Undo that, "
                f"and drill again. {_START_ALIKE}"
            )
        return TapdeckError(f"{problem}\n{advice}".rstrip())

    def _silence(self, tape: str, run: AgentRun) -> float:
        calls = self._store.calls(Filter(tape=tape))
        spans = [time_span(call) for call in calls if call.server is None]
        return longest_silence(spans, run.began, run.began + run.exit.seconds)


def _may_run_live(entry: IndexedCall, tape: TapeSource) -> bool:
    tool = entry.read.callee.tool
    return tool is not None and (tool.call is None or tape.tools.is_live(tool))


def _surroundings(place: Workplace) -> Surroundings:
    here = current_surroundings()
    moved = {role: place.to_copy(path) for role, path in here.directories.items()}
    return replace(here, directories=moved)


def _moved(step: CleanStep, here: Surroundings) -> CleanStep:
    """Return the step as a run in another copy sees it, so that what that run got compares."""
    old, new = (one.directories.get("working") for one in (step.entry.tape.surroundings, here))
    if not (old and new) or old == new:
        return step
    said, moves = step.reply.message, {old: new}
    calls = tuple(replace(call, arguments=move(call.arguments, moves)) for call in said.tool_calls)
    said = replace(said, text=move(said.text, moves), tool_calls=calls)
    texts = tuple(move(text, moves) for text in step.new_texts)
    reply, instructions = replace(step.reply, message=said), move(step.instructions, moves)
    return replace(step, reply=reply, new_texts=texts, instructions=instructions)


def _index(settings: Settings, tapes: Sequence[str | Path], place: Workplace) -> RecordingIndex:
    return load_index(settings.db, tapes, settings.matching, settings.redact, _surroundings(place))


def _settings_in(settings: Settings, place: Workplace) -> Settings:
    """Return the first run's settings, with the copy as the directory in which it takes place."""
    if place.directory is None:
        return settings
    notes = replay_notes(settings.matching, _surroundings(place))
    about = {**settings.label.about, **Redactor((), settings.redact).notes(notes)}
    if replay := settings.replay:
        index = _index(settings, [tape.file or tape.name for tape in replay.index.tapes], place)
        _check_movable(index, place)
        replay = replace(replay, index=index)
    return replace(settings, label=replace(settings.label, about=about), replay=replay)


def _check_movable(index: RecordingIndex, place: Workplace) -> None:
    """An exact replay rewrites nothing, so its answers would send the agent out of its copy."""
    for step in read_steps(index) if place.directory and index.mode == "exact" else ():
        recorded = step.entry.tape.surroundings.directories.get("working")
        said = answer_text(step.reply.message)
        if any(mentions(said, one) for one in filter(None, (recorded, *place.moves))):
            raise SettingError(
                f"the answer to call {step.number} names the working directory, and --match exact "
                "cannot put a copy in its place. Use --isolate with --match auto."
            )
