"""Makes runs for the rules out of what the `traces` package has read."""

import time
from collections.abc import Iterator
from itertools import count

from msgspec.structs import replace

from tapdeck.records import Mark
from tapdeck.wire.lenient import as_json_text
from tapdeck.wire.model import Message, Prompt
from tapdeck_inspector.diagnosis.adapters.builder import TranscriptBuilder
from tapdeck_inspector.diagnosis.adapters.marks import RUN_FAILED, USER_CORRECTION, with_marks
from tapdeck_inspector.diagnosis.effects import ToolNames
from tapdeck_inspector.diagnosis.run import TranscribedRun
from tapdeck_inspector.diagnosis.tape import read_tape
from tapdeck_inspector.diagnosis.transcript import Line, Transcript
from tapdeck_inspector.diagnosis.unstored import turns_of
from tapdeck_inspector.traces.logs import MessageLog
from tapdeck_inspector.traces.model import ModelCall, Retrieval, Step, ToolRun, Trace
from tapdeck_inspector.traces.rebuild import Rebuilt


def from_messages(logs: list[MessageLog]) -> list[Transcript]:
    """Return a transcript of each log, whose lines have the positions of the file's own items."""
    transcripts = []
    for log in logs:
        transcripts.append(transcript := Transcript(partial="tools" in log.prompt.parameters))
        if log.prompt.instructions:
            transcript.add(Line(Message("system", log.prompt.instructions)))
        transcript.extend(
            Line(entry.message, None, entry.position, log.prompt, entry.reply)
            for entry in log.entries
        )
    return transcripts


def from_calls(traces: list[Trace], names: ToolNames) -> TranscribedRun | None:
    """Return the run that importing the traces would give, or None if they have no calls."""
    rebuilt = Rebuilt(traces, time.time())
    if not (turns := turns_of(rebuilt.recordings())):
        return None
    return with_marks(read_tape(turns, names), marks_of(traces, rebuilt))


def marks_of(traces: list[Trace], rebuilt: Rebuilt) -> Iterator[Mark]:
    """Yield marks for what the traces say of their runs as a whole, which no call can hold."""
    for trace in traces:
        if trace.error:
            yield Mark(rebuilt.end_of(trace), RUN_FAILED, {"error": trace.error})
        if text := as_json_text(trace.correction or None).strip():
            yield Mark(rebuilt.end_of(trace), USER_CORRECTION, {"text": text})


def from_steps(traces: list[Trace]) -> list[Transcript]:
    """Return a transcript of each trace's steps. It needs no model call, unlike a tape."""
    positions = count(1)
    told = (trace for trace in traces if trace.steps or trace.error)
    return [_StepWriter(TranscriptBuilder(positions)).write(trace) for trace in told]


class _StepWriter:
    def __init__(self, builder: TranscriptBuilder) -> None:
        self._builder = builder
        self._given: set[str] = set()

    def write(self, trace: Trace) -> Transcript:
        builder = self._builder
        for message in trace.question:
            builder.say(message)
        self._given.update(message.text for message in trace.question)
        steps = [step for step in trace.steps if not step.nested]
        for step in steps:
            self._write_step(step)
        builder.answer(trace.answer)
        builder.correct(trace.correction)
        last = next((step for step in reversed(steps) if isinstance(step, ModelCall)), None)
        # A program may catch the error of its last model call, and then has no answer to give.
        if error := trace.error or (last and trace.answer is None and last.error):
            builder.crash(error)
        return builder.transcript

    def _write_step(self, step: Step) -> None:
        if isinstance(step, Retrieval) and step.error:
            self._builder.use_tool(step.name, step.query, None, step.error)
        elif isinstance(step, Retrieval):
            self._builder.retrieve(step.name, step.query, step.documents)
        elif isinstance(step, ToolRun):
            self._builder.use_tool(step.call.name, step.call.parsed, step.result, step.error)
            self._given.add(step.result or "")
        elif isinstance(step, ModelCall) and not step.error:
            prompt = step.prompt
            if prompt.instructions:
                self._add_unseen_message(Message("system", prompt.instructions))
            for message in prompt.history:
                self._add_unseen_message(message)
            if step.answered:
                self._builder.say(step.reply.message, Prompt(tools=prompt.tools), step.reply)

    def _add_unseen_message(self, message: Message) -> None:
        """Add what a prompt has that no step showed: a template's text, or an untraced result."""
        waiting = {use.call.id for use in self._builder.transcript.waiting}
        if message.role == "tool" and message.tool_call_id in waiting:
            self._builder.say(message)
        elif message.text not in self._given and message.role != "assistant":
            asks = message.role == "user" and not self._builder.transcript.episodes[-1].question
            self._builder.say(replace(message, role="user" if asks else "system"))
        self._given.add(message.text)
