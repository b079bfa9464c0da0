"""Gives the verdict `repeated`, where a tool that changes things ran more often than it should.

diagnosis/surplus.py does the counting. This decides what a count proves. A repeat outranks the
cell's other verdicts, since a refund that was made twice stays made however the run then ends. But
a repeat that tapdeck's own answers may have caused is not held against the agent, and a cell in
which one may have happened unseen is not `recovered`. Both are `unknown`.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from tapdeck.records import Turn
from tapdeck.sources import REPLAY
from tapdeck.wire.model import ToolCall
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads.causes import same_tool
from tapdeck_inspector.analysis.run import Run, ThreadedTurn
from tapdeck_inspector.diagnosis.cells import VERIFY_SAID
from tapdeck_inspector.diagnosis.effects import Effect, ToolNames, classify, operation
from tapdeck_inspector.diagnosis.executions import Execution, executions
from tapdeck_inspector.diagnosis.reported import reported_runs
from tapdeck_inspector.diagnosis.surplus import Surplus, surplus_executions
from tapdeck_inspector.drill.following import RequestKind
from tapdeck_inspector.drill.grading import TRY_IT_LIVE, CellRun, Grade, quote
from tapdeck_inspector.drill.report import Proof

_IF_HARMLESS = "If a repeat is harmless, name the tool with --safe-tool."
_DO_NOT_RETRY = (
    "A call that got no answer may still have run. Send an idempotency key that stays the same in "
    f"every attempt, or do not retry: tell the model that the outcome is unknown. {_IF_HARMLESS}"
)
_DO_NOT_RESTART = (
    "Retry only the call that failed, with the messages so far, and not the whole task. Or give the "
    f"tool an idempotency key that is generated once per task. {_IF_HARMLESS}"
)
_KEY_PER_TASK = (
    "Generate the idempotency key in your own code, once per task. Do not take it from the model's "
    "answer."
)
_NAME_IT = "Name the tool with --unsafe-tool if it has side effects, or else with --safe-tool."
_RECORD_IT = "Record the tool (--tool, --mcp or @tapdeck.tool), or check its effect with --verify."
_CHECK_LIVE = (
    "Drill it against a test system, with --live-tools for these tools, and --reset and --verify."
)


def with_repeats(
    grade: Grade, cell: CellRun, clean: Sequence[Turn], turns: Sequence[Turn], names: ToolNames
) -> Grade:
    """Return the grade, changed to allow for what the tools did. `turns` are the cell's tape."""
    if grade.verdict == "not_reached":
        return grade
    doubts = []
    for surplus in surplus_executions(clean, turns, names):
        if not (excuse := _excuse(surplus, cell, clean, turns)):
            return _repeated(surplus, grade, cell)
        doubts.append(excuse)
    # A --verify that passed says that the effects are right, but a replayed tool has left none.
    replayed = {turn.call.id for turn in turns if turn.tool and turn.call.source == REPLAY.name}
    for surplus in surplus_executions(clean, turns, names, Effect.UNKNOWN):
        if cell.verified is None or surplus.again.call in replayed:
            summary = f"{surplus.summary} tapdeck cannot tell whether the tool has side effects."
            doubts.append(Grade("unknown", summary, _both(surplus), _NAME_IT))
    if cell.verified is None:
        doubts += _unreported_repeats(clean, turns, names)
    if not doubts:
        return _with_reason(grade, turns, names) if grade.verdict == "recovered" else grade
    if grade.verdict == "recovered":
        return doubts[0]
    return grade._replace(notes=(f"may_repeat: {doubts[0].summary} {doubts[0].advice}",))


def _repeated(surplus: Surplus, otherwise: Grade, cell: CellRun) -> Grade:
    summary = f"{surplus.summary} It is assumed to have side effects, because {surplus.again.why}."
    if otherwise.verdict in ("failed", "hung"):
        summary += f" The run also {otherwise.verdict}: {otherwise.summary}"
    proof = (*_both(surplus), *(one for one in otherwise.proof if one.label == VERIFY_SAID))
    advice = _DO_NOT_RETRY if surplus.first.result is None else _DO_NOT_RESTART
    if surplus.again.replayed_key:
        summary += (
            " Its idempotency key is an id from the model's answer, and a real model gives a new "
            "id each time."
        )
        advice = _KEY_PER_TASK
    if surplus.again.basis == "reported" and cell.verified and cell.verified.status == 0:
        advice += (
            " If the agent reused a stored result without running the tool, record the tool so "
            "that the drill can see that."
        )
    return Grade("repeated", summary, proof, advice)


def _both(surplus: Surplus) -> tuple[Proof, Proof]:
    return quote("first run", surplus.first.text), quote("ran again", surplus.again.text)


def _excuse(
    surplus: Surplus, cell: CellRun, clean: Sequence[Turn], turns: Sequence[Turn]
) -> Grade | None:
    """Return `unknown` if an answer that tapdeck had to choose may have led to the repeat."""
    first, again = surplus.first, surplus.again
    if any(
        first.started_at < call.asked.at < again.started_at
        and call.kind in (RequestKind.REPAIR, RequestKind.MOVED_ON)
        and call.step
        and call.step.reply.message.tool_calls
        for call in cell.calls
    ):
        summary = (
            f"{surplus.summary} But the drill itself chose the answer that asked for the second run, "
            "as the agent's request was not on the tape. A real model might not have asked for it."
        )
        return Grade("unknown", summary, _both(surplus), TRY_IT_LIVE)
    if again.replayed_key == "arguments":
        summary = (
            f"{surplus.summary} Both runs have one idempotency key, but the model chose it, and a "
            "real model that is asked again may choose another."
        )
        return Grade("unknown", summary, _both(surplus), _KEY_PER_TASK)
    if first.result is None and _looked_at_old_state(surplus, clean, turns):
        summary = (
            f"{surplus.summary} But the agent called another tool before it retried, perhaps to check "
            "the state, and that tool's recorded result may not show the effect of the first run."
        )
        return Grade("unknown", summary, _both(surplus), _CHECK_LIVE)
    return None


def _looked_at_old_state(surplus: Surplus, clean: Sequence[Turn], turns: Sequence[Turn]) -> bool:
    """Return whether the agent's own code made an extra call to a replayed tool between the runs.

    A call that the clean run made too, such as one beside the first run, is no reaction to the loss.
    """
    between = [
        turn
        for turn in turns
        if surplus.first.call < turn.call.id < surplus.again.call and not turn.call.housekeeping
    ]
    so_far = (turn for turn in turns if turn.call.id < surplus.again.call)
    extra = Counter(map(_tool_request, so_far)) - Counter(map(_tool_request, clean))
    return all(turn.tool for turn in between) and any(
        turn.call.source == REPLAY.name and not turn.call.injections
        for turn in between
        if _tool_request(turn) in extra
    )


def _tool_request(turn: Turn) -> Hashable:
    call = turn.tool.call if turn.tool else None
    return (turn.call.server, call.name, call.arguments) if call else None


def _unreported_repeats(
    clean: Sequence[Turn], turns: Sequence[Turn], names: ToolNames
) -> Iterator[Grade]:
    """Yield `unknown` for each unrecorded tool that may have run once more than its results show."""
    before, after = Run(clean), Run(turns)
    recorded = {turn.call.tool or "" for turn in before.tool_runs}
    tied = {operation(use.request) for turn in before.turns for use in turn.tools if use.runs}
    usual = _asked_for(before)
    unreported = _asked_for(after) - _reported(after) - (usual - _reported(before))
    for tool in (_asked_for(after) - usual) & unreported:
        on_tape = tool in tied or any(same_tool(tool, name) for name in recorded)
        if not on_tape and classify(tool, names).effect is not Effect.READ:
            summary = (
                f"The model asked for {tool} more often than in the clean run, and one result never "
                "reached the model. The tool is not recorded, so it may have run twice."
            )
            yield Grade("unknown", summary, advice=_RECORD_IT)


def _asked_for(run: Run) -> Counter[str]:
    return Counter(operation(request) for turn in run.turns for request in _may_have_run(turn))


def _may_have_run(turn: ThreadedTurn) -> Sequence[ToolCall]:
    """Return the tool calls of an answer that the agent may have run.

    It may run the good calls of a damaged answer before it trips over a broken one beside them.
    """
    requests = turn.reply.message.tool_calls
    if turn.call.outcome is Outcome.OK and not any(one.spoils for one in turn.call.injections):
        return requests
    good = [one for one in requests if one.arguments and isinstance(one.parsed, dict)]
    unnoticed = turn.call.outcome in (Outcome.OK, Outcome.TRUNCATED)
    return good if unnoticed and len(good) < len(requests) else ()


def _reported(run: Run) -> Counter[str]:
    return Counter(operation(one.request) for one in reported_runs(run))


def _with_reason(grade: Grade, turns: Sequence[Turn], names: ToolNames) -> Grade:
    """Add why it was safe to retry a tool, if that is how the agent recovered."""
    run = Run(turns)
    spoiled = (turn for turn in run.tool_runs if any(one.spoils for one in turn.call.injections))
    if (failed := next(spoiled, None)) is None:
        return grade
    if any(one.tool in ("not_reached", "declined") for one in failed.call.injections):
        reason = "the tool had done nothing"
    elif (ran := _execution_of(failed, run, names)) and ran.effect is not Effect.WRITE:
        reason = f"{ran.tool} may run twice: {ran.why}"
        if ran.effect is Effect.UNKNOWN:
            return grade
    else:
        reason = "the agent sent the same idempotency key (provided that the tool honours it)"
    return grade._replace(summary=f"{grade.summary} The retry was safe, because {reason}.")


def _execution_of(turn: Turn, run: Run, names: ToolNames) -> Execution | None:
    """Return the run that stands for this one. Of runs that count once, it may be a later one."""
    alike = {
        one.call.id
        for one in run.tool_runs
        if one.call.id >= turn.call.id and one.call.tool == turn.call.tool
    }
    return next((one for one in executions(run, names) if one.call in alike), None)
