"""A LangChain run as a query, a list of tool, llm and retriever steps, a response and feedback."""

from typing import Any

from tapdeck.wire.lenient import Object, as_json_text, as_object, as_objects, as_text
from tapdeck.wire.model import Message
from tapdeck_inspector.diagnosis.adapters.builder import TranscriptBuilder
from tapdeck_inspector.diagnosis.transcript import Transcript
from tapdeck_inspector.traces.values import pick


def fits(log: Any) -> bool:
    return "steps" in as_object(log) or {"inputs", "outputs"} <= as_object(log).keys()


def read(log: Any) -> list[Transcript]:
    run, builder = as_object(log), TranscriptBuilder()
    steps = [step for step in as_objects(run.get("steps")) if _type(step) in _STEPS]
    if not steps:
        return []
    builder.ask(pick(run.get("inputs"), "query", "input", "question"))
    for step in steps:
        _STEPS[_type(step)](builder, step)
    builder.answer(pick(run.get("outputs"), "response", "output", "answer"))
    builder.correct(pick(as_object(run.get("feedback")), "user_correction"))
    if error := run.get("error") or (_type(steps[-1]) != "tool" and steps[-1].get("error")):
        builder.crash(error)
    return [builder.transcript]


def _type(step: Object) -> str:
    return as_text(step.get("type")).strip().lower()


def _tool(builder: TranscriptBuilder, step: Object) -> None:
    name = as_text(step.get("name")) or "tool"
    builder.use_tool(name, step.get("inputs"), step.get("outputs"), step.get("error"))


def _llm(builder: TranscriptBuilder, step: Object) -> None:
    # A step with no text is most often one that chose a tool, so it is no empty answer.
    if text := as_json_text(pick(step.get("outputs"), "text")):
        builder.say(Message("assistant", text))


def _retriever(builder: TranscriptBuilder, step: Object) -> None:
    name = as_text(step.get("name")) or "retriever"
    if step.get("error"):
        builder.use_tool(name, step.get("inputs"), None, step["error"])
    else:
        builder.retrieve(name, step.get("inputs"), pick(step.get("outputs"), "documents", "docs"))


_STEPS = {"tool": _tool, "llm": _llm, "retriever": _retriever}
