"""Gives a cell its verdict, from the exit status, the output and the calls. It does no I/O."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

from msgspec import Struct

from tapdeck.text import excerpt
from tapdeck.wire.history import History
from tapdeck_inspector.diagnosis.cells import VERIFY_SAID
from tapdeck_inspector.diagnosis.damage import answer_text, find_reuse, find_text, joined_with_retry
from tapdeck_inspector.drill.following import ObservedCall, RequestKind
from tapdeck_inspector.drill.process import Exit
from tapdeck_inspector.drill.report import SEVERITY, Proof, Verdict
from tapdeck_inspector.drill.source import DeadEnd
from tapdeck_inspector.drill.steps import CleanStep
from tapdeck_inspector.drill.telling import Told
from tapdeck_inspector.drill.tool_calls import ObservedRun, unrecovered_run

_WORD = re.compile(r"\w*[^\W\d]\w*")
"""Bare numbers are left out: an agent prints its own, such as counts and times."""
_QUOTED = 120
_VERIFY_LINES = 4
TRY_IT_LIVE = "Try it live: tapdeck run --fault RULE"
_UNDO_OR_RESUME = (
    "The agent's calls look right, but it left the wrong state behind. After a failure, carry on "
    "from the failed call, or undo the work so far before starting again."
)
_TELLINGS: dict[Told, tuple[Verdict, str]] = {
    Told.FAILURE: (
        "told_model",
        "The agent told the model that the tool failed. The tape cannot show how the model would "
        "react.",
    ),
    Told.NOTHING: (
        "silent",
        "The agent hid the tool's failure, and gave the model an empty result.",
    ),
    Told.MADE_UP: (
        "silent",
        "The agent hid the tool's failure, and gave the model a made-up result.",
    ),
    Told.UNCLEAR: (
        "unknown",
        "The agent sent the model a message that is not on the tape. The drill cannot tell whether "
        "the message reports the tool's failure, or how the model would react.",
    ),
}
_PASSED_ON = (
    "The agent passed the tool's altered result on to the model. The tape cannot show how the "
    "model would react."
)


class CleanRun(Struct, frozen=True):
    """What the agent does when nothing goes wrong."""

    steps: Sequence[CleanStep]
    """Those that a cell must make too."""
    output: str | None
    """None if it varies from run to run."""


class CellRun(Struct, frozen=True):
    """What the agent did in one cell."""

    calls: Sequence[ObservedCall]
    exit: Exit
    patience: float
    endless: bool = False
    verified: Exit | None = None
    """How --verify ended, if it ran."""
    to_copy: Callable[[str], str] = str
    """Puts the run's copy back into an output, which names the original directory in its place."""
    runs: list[ObservedRun] = []
    """The requests to recorded tools. `calls` has those to the model."""
    dead_end: DeadEnd | None = None
    """Where the drill stopped it. Its exit status and its output then say nothing."""
    redact: Callable[[str], str] = str
    with_recorded_ids: Callable[[str], str] = str
    """Puts the clean run's ids in place of this run's. The output in `exit` has them already."""


class Grade(NamedTuple):
    verdict: Verdict
    summary: str
    proof: tuple[Proof, ...] = ()
    advice: str | None = None
    """What to change, where that does not follow from the fault."""
    notes: tuple[str, ...] = ()


def grade(clean: CleanRun, cell: CellRun) -> Grade:
    reaction = _grade_reaction(clean, cell)
    if cell.verified is None or cell.verified.status == 0:
        return reaction
    proof = _verify_output(cell.verified)
    if SEVERITY[reaction.verdict] >= SEVERITY["silent"]:
        return reaction._replace(proof=(*reaction.proof, *proof))
    status = cell.verified.status
    how = "did not finish" if status is None else f"failed with exit status {status}"
    return Grade("silent", f"The agent exited 0, but --verify {how}.", proof, _UNDO_OR_RESUME)


def _verify_output(exit: Exit) -> tuple[Proof, ...]:
    """Quote the last lines of each stream. A test runner reports on one, and warns on the other."""
    lines = [
        line
        for stream in (exit.stdout, exit.stderr)
        for line in [one for one in stream.splitlines() if one.strip()][-_VERIFY_LINES:]
    ]
    return tuple(quote(VERIFY_SAID, line) for line in lines or [""])


def _grade_reaction(clean: CleanRun, cell: CellRun) -> Grade:
    calls, status = cell.calls, cell.exit.status
    faulted = [call for call in calls if call.fault_kind]
    if not (faulted or any(run.faulted for run in cell.runs)):
        return _not_reached(cell)
    failure = next((call for call in faulted if not _was_recovered(call, calls)), None)
    if passed_on := next(_sent_back(failure, faulted, calls), None):
        return passed_on
    if cell.dead_end:
        return _at_dead_end(cell.dead_end, cell)
    if status is None:
        return _hung(cell)
    if status:
        return _stopped(cell)
    if failure:
        summary = "The agent did not get the whole answer, but exited 0 without retrying."
        return Grade("silent", summary, (*_damage(failure), *_outputs(clean, cell.exit)))
    if (lost := unrecovered_run(cell.runs)) and lost.tool.call:
        summary = (
            "The agent exited 0 without retrying the tool or telling the model that it failed."
        )
        return Grade("silent", summary, (_tool_gave(lost, cell), *_outputs(clean, cell.exit)))
    reached = {
        call.step.entry for call in calls if call.step and (call.delivered or call.fault_kind)
    }
    reached |= {run.entry for run in cell.runs if run.entry}
    if missed := next((step for step in clean.steps if step.entry not in reached), None):
        summary = f"The agent exited 0 without making call {missed.number} of the clean run."
        return Grade("silent", summary, _outputs(clean, cell.exit))
    if flaw := _output_problem(clean, cell, faulted):
        return Grade("silent", flaw, _outputs(clean, cell.exit))
    if faulted:
        how = _how_it_recovered(faulted[-1], calls)
    elif lost or all(run.delivered for run in cell.runs):
        how = "The agent needed no retry"
    else:
        how = "The agent retried the tool"
    return Grade("recovered", f"{how} and finished as in the clean run.")


def _stopped(cell: CellRun) -> Grade:
    """Grade a non-zero exit. It is not the agent's failure if the drill had no answer for it."""
    summary, proof = (
        f"The agent stopped with exit status {cell.exit.status}",
        _error_line(cell.exit),
    )
    last = cell.calls[-1] if cell.calls else None
    if last and not last.fault_kind and (last.is_off_tape or last.asks_for_empty_rest):
        summary += (
            ", but its last request had no answer on the tape. A real model would have answered."
        )
        return Grade("unknown", summary, proof, TRY_IT_LIVE)
    return Grade("failed", f"{summary}.", proof)


def _at_dead_end(end: DeadEnd, cell: CellRun) -> Grade:
    if tool := end.tool:
        summary = (
            "The agent made a tool call that is not on the tape, so the drill cannot tell what "
            "would have happened next."
        )
        asked = f"{tool.title}({tool.call.arguments})" if tool.call else tool.title
        return Grade("unknown", summary, (quote("it asked", cell.redact(asked)),))
    assert end.telling is not None
    faulted = next(run for run in cell.runs if run.faulted)
    verdict, summary = _TELLINGS[end.telling.told]
    if verdict != "told_model" and not faulted.failed_openly:
        verdict, summary = "unknown", _PASSED_ON  # it was given no failure that it could hide
    elif verdict == "silent" and unrecovered_run(cell.runs) is None:
        summary = "The agent retried the tool, but did not give the new result to the model."
    sent = quote("model got", cell.redact(end.telling.text))
    return Grade(verdict, summary, (_tool_gave(faulted, cell), sent))


def _tool_gave(run: ObservedRun, cell: CellRun) -> Proof:
    failure, text = run.got.failure, run.got.message.text
    said = failure.message if failure else "(no whole answer)" if run.failed_openly else text
    return quote("tool gave", cell.redact(said))


def _not_reached(cell: CellRun) -> Grade:
    if cell.calls or cell.runs:
        return Grade("not_reached", "The fault never fired: it did not apply to any call.")
    return Grade("not_reached", "No call reached tapdeck.", _error_line(cell.exit))


def _hung(cell: CellRun) -> Grade:
    if cell.endless:
        calls = len(cell.calls) + len(cell.runs)
        return Grade("hung", f"The agent was still sending requests after {calls} calls.")
    return Grade(
        "hung",
        f"The agent did not react within {cell.patience:g} s (--patience), so the drill stopped it. "
        "It may have a longer timeout: by default, SDKs wait 300 s, 600 s or for ever.",
    )


def _after(call: ObservedCall, calls: Sequence[ObservedCall]) -> Sequence[ObservedCall]:
    return calls[calls.index(call) + 1 :]


def _intact(call: ObservedCall) -> bool:
    """Return whether all that the model said arrived, whatever else the fault did."""
    if call.delivered or call.step is None:
        return True
    said = call.step.reply.message
    return (
        bool(answer_text(said))
        and History().extend([said]).key == History().extend([call.got.message]).key
    )


def _was_recovered(call: ObservedCall, calls: Sequence[ObservedCall]) -> bool:
    """Return whether the agent got the whole answer: by asking again, or by repairing it exactly."""
    if call.step is None or _intact(call):
        return True
    later = _after(call, calls)
    if any(one.step is call.step and _intact(one) for one in later):
        return True
    whole = call.asked.prompt.history.extend([call.step.reply.message]).key
    following = next((one for one in later if call.continued_by(one.asked.prompt)), None)
    return following is not None and any(
        prefix.key == whole for prefix in following.asked.prompt.history.prefixes()
    )


def _sent_back(
    failure: ObservedCall | None, faulted: Sequence[ObservedCall], calls: Sequence[ObservedCall]
) -> Iterator[Grade]:
    """Yield `silent` for each request that has a damaged answer in it, however the run then ends."""
    for source in faulted:
        # After an empty rest the drill sends the whole text again, so it is the one that doubles it.
        resent = any(call.asks_for_empty_rest and call.step is source.step for call in calls)
        for call in _after(source, calls):
            later, reuse = call.asked.prompt, None
            if call.step is source.step:
                continue
            if source is failure:
                continues = bool(source.continued_by(later))
                reuse = find_reuse(source.asked.prompt, source.got, later, continues=continues)
            elif call.kind is RequestKind.MOVED_ON and not resent:
                reuse = find_text(_joined_with_retry(source), later)
            if reuse:
                label = f"call {calls.index(call) + 1} sent"
                sent = quote(label, reuse.text or "(an empty answer)", reuse.offset)
                summary = (
                    "The agent sent the damaged answer back to the model as if it were complete."
                )
                yield Grade("silent", summary, (_damage(source)[0], sent))


def _joined_with_retry(call: ObservedCall) -> str:
    return joined_with_retry(call.got, call.step.reply) if call.step else ""


def _output_problem(clean: CleanRun, cell: CellRun, faulted: Sequence[ObservedCall]) -> str | None:
    """Describe what is wrong with the output, if anything. Extra text is fine, missing text is not."""
    if clean.output is None:
        return None
    output = cell.exit.stdout
    # A real model would not have answered a repair with the very same words.
    repaired = any(call.kind is RequestKind.REPAIR for call in cell.calls)
    for doubled in filter(None, map(_joined_with_retry, () if repaired else faulted)):
        doubled = cell.with_recorded_ids(doubled)
        if doubled in cell.to_copy(output) and doubled not in cell.to_copy(clean.output):
            return "The agent retried, but its output has the partial answer joined to the new one."
    said = {word for step in clean.steps for word in _WORD.findall(answer_text(step.reply.message))}
    # In any order: of calls that are made at once, the one that was retried finishes last.
    due = Counter(filter(said.__contains__, _WORD.findall(clean.output)))
    if any(output.count(word) < due[word] for word in due - Counter(_WORD.findall(output))):
        return "The agent exited 0, but part of the clean run's answer is missing from its output."
    return None


def _how_it_recovered(call: ObservedCall, calls: Sequence[ObservedCall]) -> str:
    again = next((one for one in _after(call, calls) if one.step is call.step), None)
    if again is None:
        return "The agent needed no retry"
    if again.kind is RequestKind.REPAIR:
        return "The agent told the model about the error"
    before, after = call.asked.prompt, again.asked.prompt
    if before.model != after.model:
        return "The agent fell back to another model"
    return (
        "The agent retried without streaming"
        if before.stream and not after.stream
        else "The agent retried"
    )


def _damage(failure: ObservedCall) -> tuple[Proof, Proof]:
    assert failure.step is not None
    got = answer_text(failure.got.message) or (
        failure.got.failure.message if failure.got.failure else ""
    )
    whole = answer_text(failure.step.reply.message)
    at = len(commonprefix([whole, got]))
    return quote("model said", whole, at), quote("agent got", got, at)


def _outputs(clean: CleanRun, exit: Exit) -> tuple[Proof, ...]:
    """Quote both outputs, from the first line on which they differ."""
    if clean.output is None:
        return ()
    if clean.output == exit.stdout:
        return (
            Proof("its output", "(the same as in the clean run, so the output hides the failure)"),
        )
    at = len(commonprefix([clean.output, exit.stdout]))
    line = clean.output.rfind("\n", 0, at) + 1
    return tuple(
        quote(label, text[line:], at - line)
        for label, text in (("clean output", clean.output), ("its output", exit.stdout))
    )


def _error_line(exit: Exit) -> tuple[Proof, ...]:
    lines = (exit.stderr.strip() or exit.stdout.strip()).splitlines()[-200:]
    # Python ends a traceback with the error. Node begins with it.
    named = [line for line in lines if re.match(r"\S*(?:Error|Exception)\b", line)]
    return (quote("it said", (named or lines)[-1]),) if lines else ()


def quote(label: str, text: str, around: int = 0) -> Proof:
    return Proof(label, excerpt(text, _QUOTED, around) or "(nothing)")
