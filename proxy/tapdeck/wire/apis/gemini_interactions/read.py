"""Reads the replies of the Interactions API.

An answer is a list of steps: thoughts, output, and calls of tools. A stream opens each step with
`step.start` and fills it with `step.delta`. Its closing event has the status and the usage, and
usually no steps. Older recordings have `outputs` in place of steps, and other names for the events.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from tapdeck.wire.apis.gemini_interactions.request import read_content, read_item, read_pieces
from tapdeck.wire.apis.gemini_interactions.usage import read_usage
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.lenient import Object, as_count, as_json_text, as_object, as_objects, as_text
from tapdeck.wire.model import Message, Stop

_RUNNING = ("queued", "in_progress")


class InteractionsReader(Reader):
    """The finish reason is the interaction's status."""

    stops: ClassVar[Mapping[str, Stop]] = {
        "completed": Stop.END,
        "requires_action": Stop.TOOL_CALLS,
        "incomplete": Stop.LENGTH,
        "budget_exceeded": Stop.LENGTH,
        "requires_continuation": Stop.PAUSED,
    }

    def __init__(self) -> None:
        super().__init__()
        self._step_types: dict[int | None, str] = {}

    def _stop(self) -> Stop | None:
        stop = super()._stop()
        # The action that is required may be something other than running a tool.
        return Stop.PAUSED if stop is Stop.TOOL_CALLS and not self._calls else stop

    def read(self, value: Object) -> None:
        if kind := as_text(value.get("event_type")):
            self.streamed = True
            self._read_event(kind, value)
        elif "steps" in value or "status" in value:
            self._read_interaction(value)
            # An interaction that still runs in the background is a whole response, too.
            if status := as_text(value.get("status")):
                self._pending = status in _RUNNING
                self._finish(None if self._pending else status)

    def _read_event(self, kind: str, event: Object) -> None:
        index, metadata = as_count(event.get("index")), as_object(event.get("metadata"))
        self._note_usage(event.get("usage") or metadata.get("total_usage") or metadata.get("usage"))
        if kind in ("step.delta", "content.delta"):
            self._read_delta(index, as_object(event.get("delta")))
        elif kind == "step.start":
            self._start_step(index, as_object(event.get("step")))
        elif kind == "interaction.status_update":
            self._identify(event.get("interaction_id"), None)
            self._check_status(event)
        elif kind == "error":
            self._fail(event)
        elif interaction := as_object(event.get("interaction")):
            self._read_interaction(interaction)
            status = as_text(interaction.get("status"))
            if status and kind in ("interaction.completed", "interaction.complete"):
                self._finish(status)

    def _read_interaction(self, interaction: Object) -> None:
        self._choices = 1
        self._identify(interaction.get("id"), interaction.get("model") or interaction.get("agent"))
        self._note_usage(interaction.get("usage"), interaction.get("service_tier"))
        steps = as_objects(interaction.get("steps"))
        if answer := _answer_in(steps) or [*read_pieces("assistant", interaction.get("outputs"))]:
            self._take_snapshot(answer)
        for step in steps:
            self._check_step(step)
        self._check_status(interaction)

    def _start_step(self, index: int | None, step: Object) -> None:
        self._choices = 1
        kind = self._step_types[index] = as_text(step.get("type"))
        if kind == "function_call":
            self._read_call(index, step)
        elif kind == "function_result":
            call_id = step.get("call_id")
            self._calls = {key: call for key, call in self._calls.items() if call.id != call_id}
        else:
            self._add_messages(read_item(step))
            self._check_step(step)

    def _read_call(self, index: int | None, call: Object) -> None:
        self._start_call(index, call.get("id"), call.get("name"))
        if arguments := call.get("arguments"):  # `{}` only stands in for the deltas that follow
            self._add_arguments(index, as_json_text(arguments))

    def _read_delta(self, index: int | None, delta: Object) -> None:
        kind = delta.get("type")
        if kind == "arguments_delta":
            self._add_arguments(index, delta.get("arguments"))
        elif kind == "thought_summary":
            self._add_reasoning(read_content("assistant", delta.get("content"))[0])
        elif kind == "function_call":
            self._read_call(index, delta)
        # A resumed stream can begin in the middle of a step, whose type is then unknown.
        elif self._step_types.get(index, "model_output") == "model_output":
            text, media = read_content("assistant", delta)
            self._add_text(text)
            # Sound and pictures come in many deltas.
            self._attachments += [one for one in media if [one] != self._attachments[-1:]]

    def _note_usage(self, usage: Any, tier: Any = None) -> None:
        if usage and type(usage) is dict:
            self._usage = read_usage(usage, tier)

    def _check_step(self, step: Object) -> None:
        if step.get("type") == "model_output" and step.get("error"):
            self._fail(step)

    def _check_status(self, report: Object) -> None:
        if report.get("status") == "failed":
            explained = report.get("errors") or report.get("error")
            self._fail(report if explained else "the interaction failed")


def _answer_in(steps: list[Object]) -> list[Message]:
    """Return the messages of an answer, without the calls that have a result among the steps.

    An agent that Google hosts runs such calls itself, so they are not the client's to run.
    """
    answered = [step.get("call_id") for step in steps if step.get("type") == "function_result"]
    messages: list[Message] = []
    for step in steps:
        if step.get("type") == "user_input":  # a fetched interaction repeats what was sent
            messages = []
        elif step.get("type") != "function_call" or step.get("id") not in answered:
            messages += read_item(step)
    return messages
