"""Gives a cell its verdict, from the exit status, the output and the calls. It does no I/O."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

from msgspec import Struct

from tapdeck.text import excerpt
from tapdeck.wire.history import History
from tapdeck_inspector.diagnosis.damage import answer_text, find_reuse, find_text, joined_with_retry
from tapdeck_inspector.drill.following import ObservedCall, RequestKind
from tapdeck_inspector.drill.process import Exit
from tapdeck_inspector.drill.report import SEVERITY, Proof, Verdict
from tapdeck_inspector.drill.steps import CleanStep

_WORD = re.compile(r"\w*[^\W\d]\w*")
"""Bare numbers are left out: an agent prints its own, such as counts and times."""
_QUOTED = 120
_VERIFY_LINES = 4
_UNDO_OR_RESUME = (
    "Its calls look right, but what it left behind is not. After a failure, carry on from the "
    "failed call, or undo the work so far before starting again."
)


class CleanRun(Struct, frozen=True):
    """What the agent does when nothing goes wrong."""

    steps: Sequence[CleanStep]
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


class Grade(NamedTuple):
    verdict: Verdict
    summary: str
    proof: tuple[Proof, ...] = ()
    advice: str | None = None
    """What to change, where that does not follow from the fault."""


def grade(clean: CleanRun, cell: CellRun) -> Grade:
    reaction = _grade_reaction(clean, cell)
    if cell.verified is None or cell.verified.status == 0:
        return reaction
    proof = _verify_output(cell.verified)
    if SEVERITY[reaction.verdict] >= SEVERITY["silent"]:
        return reaction._replace(proof=(*reaction.proof, *proof))
    status = cell.verified.status
    how = "did not finish" if status is None else f"failed with exit status {status}"
    return Grade("silent", f"It exited 0, but --verify {how}.", proof, _UNDO_OR_RESUME)


def _verify_output(exit: Exit) -> tuple[Proof, ...]:
    """Quote the last lines of each stream. A test runner reports on one, and warns on the other."""
    lines = [
        line
        for stream in (exit.stdout, exit.stderr)
        for line in [one for one in stream.splitlines() if one.strip()][-_VERIFY_LINES:]
    ]
    return tuple(_proof("verify said", line) for line in lines or [""])


def _grade_reaction(clean: CleanRun, cell: CellRun) -> Grade:
    calls, status = cell.calls, cell.exit.status
    faulted = [call for call in calls if call.fault_kind]
    if not faulted:
        return _not_reached(cell)
    failure = next((call for call in faulted if not _was_recovered(call, calls)), None)
    if passed_on := next(_sent_back(failure, faulted, calls), None):
        return passed_on
    if status is None:
        return _hung(cell)
    if status:
        return Grade("failed", f"It stopped with exit status {status}.", _error_line(cell.exit))
    if failure:
        summary = "It exited 0 without asking again for the answer that it lost."
        return Grade("silent", summary, (*_damage(failure), *_outputs(clean, cell.exit)))
    reached = {call.step for call in calls if call.delivered or call.fault_kind}
    if missed := next((step for step in clean.steps if step not in reached), None):
        summary = f"It exited 0 without making call {missed.number} of the clean run."
        return Grade("silent", summary, _outputs(clean, cell.exit))
    if flaw := _output_problem(clean, cell, faulted):
        return Grade("silent", flaw, _outputs(clean, cell.exit))
    return Grade(
        "recovered", f"{_how_it_recovered(faulted[-1], calls)} and finished as in the clean run."
    )


def _not_reached(cell: CellRun) -> Grade:
    if cell.calls:
        return Grade("not_reached", "The fault never fired: it did not apply to any call.")
    return Grade("not_reached", "No call came.", _error_line(cell.exit))


def _hung(cell: CellRun) -> Grade:
    if cell.endless:
        return Grade("hung", f"It was still asking after {len(cell.calls)} calls.")
    return Grade(
        "hung",
        f"No reaction within {cell.patience:g} s. That is only the limit tried (--patience): "
        "SDKs wait 300 s, 600 s or for ever by default.",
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
        for call in _after(source, calls):
            later, reuse = call.asked.prompt, None
            if call.step is source.step:
                continue
            if source is failure:
                continues = bool(source.continued_by(later))
                reuse = find_reuse(source.asked.prompt, source.got, later, continues=continues)
            elif call.kind is RequestKind.MOVED_ON:
                reuse = find_text(_joined_with_retry(source), later)
            if reuse:
                label = f"call {calls.index(call) + 1} sent"
                sent = _proof(label, reuse.text or "(an empty answer)", reuse.offset)
                summary = "It carried on, and sent the damaged answer back as if it were whole."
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
        if doubled in cell.to_copy(output) and doubled not in cell.to_copy(clean.output):
            return "It asked again, but its output has the fragment joined to the new answer."
    said = {word for step in clean.steps for word in _WORD.findall(answer_text(step.reply.message))}
    # In any order: of calls that are made at once, the one that was retried finishes last.
    due = Counter(filter(said.__contains__, _WORD.findall(clean.output)))
    if any(output.count(word) < due[word] for word in due - Counter(_WORD.findall(output))):
        return "It exited 0, but its output lacks a part of the clean run's answer."
    return None


def _how_it_recovered(call: ObservedCall, calls: Sequence[ObservedCall]) -> str:
    again = next((one for one in _after(call, calls) if one.step is call.step), None)
    if again is None:
        return "It needed no retry"
    if again.kind is RequestKind.REPAIR:
        return "It told the model"
    before, after = call.asked.prompt, again.asked.prompt
    if before.model != after.model:
        return "It fell back to another model"
    return "It retried without streaming" if before.stream and not after.stream else "It retried"


def _damage(failure: ObservedCall) -> tuple[Proof, Proof]:
    assert failure.step is not None
    got = answer_text(failure.got.message) or (
        failure.got.failure.message if failure.got.failure else ""
    )
    whole = answer_text(failure.step.reply.message)
    at = len(commonprefix([whole, got]))
    return _proof("model said", whole, at), _proof("agent got", got, at)


def _outputs(clean: CleanRun, exit: Exit) -> tuple[Proof, ...]:
    """Quote both outputs, from the first line on which they differ."""
    if clean.output is None:
        return ()
    if clean.output == exit.stdout:
        return (Proof("its output", "(as in the clean run, so the loss does not show there)"),)
    at = len(commonprefix([clean.output, exit.stdout]))
    line = clean.output.rfind("\n", 0, at) + 1
    return tuple(
        _proof(label, text[line:], at - line)
        for label, text in (("clean output", clean.output), ("its output", exit.stdout))
    )


def _error_line(exit: Exit) -> tuple[Proof, ...]:
    lines = (exit.stderr.strip() or exit.stdout.strip()).splitlines()[-200:]
    # Python ends a traceback with the error. Node begins with it.
    named = [line for line in lines if re.match(r"\S*(?:Error|Exception)\b", line)]
    return (_proof("it said", (named or lines)[-1]),) if lines else ()


def _proof(label: str, text: str, around: int = 0) -> Proof:
    return Proof(label, excerpt(text, _QUOTED, around) or "(nothing)")
