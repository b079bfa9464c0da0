"""LangSmith's runs: a tree joined by `child_runs`, or a flat list joined by `parent_run_id`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

from msgspec.structs import replace

from tapdeck.wire.apis import OPENAI_CHAT, stop_for
from tapdeck.wire.lenient import Object, as_json_text, as_object, as_objects, as_text
from tapdeck.wire.model import Message, Reply
from tapdeck_inspector.diagnosis.adapters.builder import TranscriptBuilder, pick, prompt_with_tools
from tapdeck_inspector.diagnosis.transcript import Transcript

_ROLES = {"human": "user", "ai": "assistant", "aimessagechunk": "assistant"}
_QUESTION = ("query", "question", "input")
_ANSWER = ("response", "answer", "output", "result")


def _runs(log: Any) -> list[Object]:
    return as_objects(as_object(log).get("runs", log))


def fits(log: Any) -> bool:
    return any("run_type" in run or "child_runs" in run for run in _runs(log))


def read(log: Any) -> list[Transcript]:
    runs = _runs(log)
    ids = {str(run["id"]) for run in runs if run.get("id")}
    children: defaultdict[str, list[Object]] = defaultdict(list)
    for run in runs:
        parent = str(run.get("parent_run_id"))
        children[parent if parent in ids else ""].append(run)
    positions = count(1)
    traces = (
        _Trace(TranscriptBuilder(positions)).read(root, children)
        for root in _in_order(children.pop("", []))
    )
    return [transcript for transcript in traces if transcript]


def _in_order(runs: list[Object]) -> list[Object]:
    timed = all(run.get("start_time") for run in runs)
    return sorted(runs, key=lambda run: str(run["start_time"])) if timed else runs


def _type(run: Object) -> str:
    return as_text(run.get("run_type")).strip().lower()


def _steps(root: Object, children: dict[str, list[Object]]) -> Iterator[Object]:
    """Yield the llm, tool and retriever runs in order, without the runs nested inside them."""
    pending = [root]
    while pending:
        run = pending.pop()
        if _type(run) in ("llm", "chat_model", "tool", "retriever"):
            yield run
        else:
            below = as_objects(run.get("child_runs")) or children.pop(str(run.get("id")), [])
            pending += reversed(_in_order(below))


class _Trace:
    """Reads one root run."""

    def __init__(self, builder: TranscriptBuilder) -> None:
        self._builder = builder
        self._given: set[str] = set()

    def read(self, root: Object, children: dict[str, list[Object]]) -> Transcript | None:
        builder, steps = self._builder, list(_steps(root, children))
        if not (steps or root.get("error")):
            return None
        inputs = as_object(root.get("inputs"))
        opening = _messages(inputs.get("messages", pick(inputs, *_QUESTION) or inputs or None))
        for message in opening:
            builder.say(message)
        self._given.update(message.text for message in opening)
        for step in steps:
            self._read_step(step)
        if isinstance(answer := pick(root.get("outputs"), *_ANSWER), str):
            builder.answer(answer)
        builder.correct(pick(as_object(root.get("feedback")), "user_correction"))
        if root.get("error"):
            builder.crash(root["error"])
        return builder.transcript

    def _read_step(self, run: Object) -> None:
        name, kind = as_text(run.get("name")) or _type(run), _type(run)
        inputs, outputs, error = run.get("inputs"), run.get("outputs"), run.get("error")
        if kind == "retriever" and not error:
            self._builder.retrieve(name, inputs, pick(outputs, "documents", "output"))
        elif kind in ("tool", "retriever"):
            output = as_object(outputs).get("output", outputs)
            fields = _fields(output)
            if fields.get("type") == "tool" or "tool_call_id" in fields:
                output = _message(fields).text
                error = error or (fields.get("status") == "error" and (output or "error"))
            self._builder.use_tool(name, inputs, output, error)
            self._given.add(as_json_text(output))
        elif not error:
            self._read_llm(run)

    def _read_llm(self, run: Object) -> None:
        inputs = as_object(run.get("inputs"))
        asked = _messages(pick(inputs, "messages", "prompts", "prompt"))
        for message in asked:
            self._add_unseen_message(message)
        reply = _reply(as_object(run.get("outputs")))
        if reply is not None:
            settings = as_object(as_object(run.get("extra")).get("invocation_params"))
            self._builder.say(reply.message, prompt_with_tools({**inputs, **settings}), reply)

    def _add_unseen_message(self, message: Message) -> None:
        """Add what a prompt has that no step showed: a template's text, or an untraced result."""
        waiting = {use.call.id for use in self._builder.transcript.waiting}
        if message.role == "tool" and message.tool_call_id in waiting:
            self._builder.say(message)
        elif message.text not in self._given and message.role != "assistant":
            asks = message.role == "user" and not self._builder.transcript.episodes[-1].question
            self._builder.say(replace(message, role="user" if asks else "system"))
        self._given.add(message.text)


def _fields(item: Any) -> Object:
    """Return a message's fields, out of any of the wrappers in which LangChain serialises one."""
    outer = as_object(item)
    fields = dict(as_object(pick(outer, "kwargs", "data")) or outer)
    if isinstance(path := outer.get("id"), list) and path:
        fields.setdefault("type", as_text(path[-1]).lower().partition("message")[0])
    return fields


def _message(item: Any) -> Message:
    fields = _fields(item)
    role = as_text(pick(fields, "role", "type")).lower()
    if not role:
        return Message("user", as_json_text(item))
    calls = as_objects(fields.get("tool_calls")) + as_objects(fields.get("invalid_tool_calls"))
    calls = [
        call
        if "function" in call
        else {**call, "function": {**call, "arguments": call.get("args")}}
        for call in calls
    ]
    as_openai = {**fields, "role": _ROLES.get(role, role), "tool_calls": calls}
    return OPENAI_CHAT.read_item(as_openai)[0]


def _messages(items: Any) -> list[Message]:
    if not isinstance(items, list):
        return [] if items is None else [_message(items)]
    if len(items) == 1 and isinstance(items[0], list) and not _is_pair(items[0]):
        items = items[0]  # a batch of one
    return [_message({"role": i[0], "content": i[1]} if _is_pair(i) else i) for i in items]


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str)


def _reply(outputs: Object) -> Reply | None:
    first = pick(outputs, "generations", "choices") or outputs
    while isinstance(first, list) and first:
        first = first[0]
    generation = as_object(first)
    if "message" in generation or "content" in generation:
        message = _message({**_fields(generation.get("message", generation)), "role": "assistant"})
    elif (text := pick(generation, "text", "output")) is not None:
        message = Message("assistant", as_json_text(text))
    else:
        return None
    metadata = as_object(_fields(generation.get("message")).get("response_metadata"))
    notes = {**generation, **as_object(generation.get("generation_info")), **metadata}
    reason = as_text(pick(notes, "finish_reason", "stop_reason"))
    # A log may have an SDK's enum as Python prints it, such as `FinishReason.STOP`.
    stop = stop_for(reason.rpartition(".")[2]) if reason else None
    return Reply(message, finish_reason=reason or None, stop=stop)
