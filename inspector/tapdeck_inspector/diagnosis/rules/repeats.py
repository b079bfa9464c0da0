"""A tool that changes things and ran again, because something failed in between.

A repeat alone is no finding, as a user may ask twice and a tape may hold two runs of one task. The
first run's answer must have been lost, or the agent must have abandoned the work that it was part
of. On the tape of a drill's cell there is no need to infer this: the clean run says what is usual.
"""

from collections.abc import Hashable, Iterator

from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.diagnosis.cells import DrillCell
from tapdeck_inspector.diagnosis.effects import Effect, ToolNames
from tapdeck_inspector.diagnosis.executions import Execution, executions
from tapdeck_inspector.diagnosis.rules.tools import may_end_run
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun, answered, cite
from tapdeck_inspector.diagnosis.surplus import surplus_executions
from tapdeck_inspector.diagnosis.verdict import quote


def repeated_effects(run: TranscribedRun) -> Iterator[Observation]:
    if run.cell:
        yield from _against_clean_run(run, run.cell)
        return
    latest: dict[Hashable, Execution] = {}
    for again in executions(run, run.names):
        if again.effect is not Effect.WRITE:
            continue
        first, latest[again.identity] = latest.get(again.identity), again
        if first and (cause := _cause(run, first, again)):
            ran = "ran" if first.certain and again.certain else "may have run"
            summary = f"{again.tool} {ran} again with the same arguments, {cause[1]}."
            yield _observation(run, first, again, summary, cause[0])


def _against_clean_run(run: TranscribedRun, cell: DrillCell) -> Iterator[Observation]:
    if not cell.may_have_repeated:
        return
    turns = [turn.turn for turn in run.turns]
    faulted = next((turn for turn in run.turns if turn.call.injections), run.turns[-1])
    found = surplus_executions(cell.clean, turns, run.names)
    for surplus in found:
        yield _observation(run, surplus.first, surplus.again, surplus.summary, faulted)
    if cell.verdict != "repeated" or found:
        return
    # The drill was given other names for the tools. Its summary says which one it meant.
    for surplus in surplus_executions(cell.clean, turns, ToolNames(unsafe=("*",))):
        if surplus.again.tool in cell.summary:
            found.append(surplus)
            why = "the drill assumed so"
            yield _observation(run, surplus.first, surplus.again, surplus.summary, faulted, why)
    if not found:
        evidence = cite(faulted, "the drill's verdict is `repeated`")
        yield Observation("repeated_effect", 0.95, cell.summary, (evidence,), fatal=True)


def _observation(
    run: TranscribedRun,
    first: Execution,
    again: Execution,
    summary: str,
    cause: ThreadedTurn,
    why: str = "",
) -> Observation:
    certain = first.certain and again.certain
    return Observation(
        "repeated_effect",
        0.9 if certain else 0.6,
        f"{summary} It is assumed to have side effects, because {why or again.why}.",
        tuple(quote(one.call, one.position, one.text) for one in (first, again)),
        (run.step(cause), run.episode(cause)),
        fatal=certain,
    )


def _cause(
    run: TranscribedRun, first: Execution, again: Execution
) -> tuple[ThreadedTurn, str] | None:
    """Return the call that made the agent repeat itself, and what happened there."""
    asked, asked_again = run.by_id.get(first.asked_by), run.by_id.get(again.asked_by)
    same_work = asked is None or asked_again is None or _follows(run, asked_again, asked)
    if same_work and first.result is None:
        return run.by_id[first.call], f"after the answer to call {first.call} was lost"
    if asked and asked_again and not same_work:
        last = _last_of_line(run, asked, asked_again.started_at)
        # Work that goes on, or that was still waiting for the model, runs beside the other.
        goes_on = last.call.id in run.continued or last.ended_at > asked_again.ended_at
        if not _abandoned(last) or (goes_on and answered(last)):
            return None
        restart = _first_after_fork(run, asked, asked_again)
        return last, f"after the agent restarted its task at call {restart.call.id}"
    if asked and asked_again and asked is not asked_again:
        return None  # the model saw the first result, and chose to ask again
    for turn in run.turns:
        between = first.started_at < turn.started_at < again.started_at
        related = turn.call.caused_by == first.asked_by and turn.call.kind == "tool"
        if between and turn.call.outcome.failed and (related or asked is None):
            return turn, f"after call {turn.call.id} failed"
    return None


def _follows(run: TranscribedRun, turn: ThreadedTurn | None, ancestor: ThreadedTurn) -> bool:
    while turn and turn.started_at > ancestor.started_at:
        turn = run.by_id.get(turn.call.parent)
    return turn is not None and turn.call.id == ancestor.call.id


def _first_after_fork(run: TranscribedRun, old: ThreadedTurn, new: ThreadedTurn) -> ThreadedTurn:
    """Return the first call that leads to `new` and not to `old`."""
    shared = {turn.call.id for turn in _lineage(run, old)}
    own = [turn for turn in _lineage(run, new) if turn.call.id not in shared]
    first = own[-1] if own else new
    return next((one for one in run.attempts(first) if one.started_at > old.started_at), first)


def _lineage(run: TranscribedRun, turn: ThreadedTurn) -> Iterator[ThreadedTurn]:
    """Yield a call, its parent, and so on."""
    yield turn
    while (parent := run.by_id.get(turn.call.parent)) and parent.started_at < turn.started_at:
        yield (turn := parent)


def _last_of_line(run: TranscribedRun, first: ThreadedTurn, until: float) -> ThreadedTurn:
    """Return the latest call that builds on `first` and began before that time."""
    line: dict[int | None, ThreadedTurn] = {first.call.id: first}
    for turn in run.turns:
        if turn.call.parent in line and turn.started_at < until:
            line[turn.call.id] = turn
    return next(reversed(line.values()))


def _abandoned(last: ThreadedTurn) -> bool:
    """Return whether work that got no further than this call was left unfinished."""
    if last.call.outcome is Outcome.IN_FLIGHT:
        return False
    if not answered(last):
        return True
    return any(not may_end_run(call, last.prompt) for call in last.reply.message.tool_calls)


RULES = (repeated_effects,)
