"""Reads the requests and replies of Chat Completions."""

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

from tapdeck.wire.apis import parts
from tapdeck.wire.apis.openai_chat.usage import read_usage
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.lenient import (
    Object,
    as_count,
    as_json_text,
    as_object,
    as_objects,
    as_text,
    load_object,
)
from tapdeck.wire.model import Message, Prompt, Stop, Tool, ToolCall

# Hosts that fill several of these repeat the same words in each, so only the first counts.
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")


def read_item(item: Any) -> tuple[Message, ...]:
    if type(item) is not dict:
        return ()
    role = parts.role_of(item)
    if role == "assistant":
        return (read_answer(item),)
    if role == "tool":
        text, attachments = parts.read_result(item.get("content"))
        call_id, name = as_text(item.get("tool_call_id")), as_text(item.get("name"))
        return (Message(role, text, tool_call_id=call_id, tool_name=name, attachments=attachments),)
    text, attachments = parts.read_content(role, item.get("content"))
    return (Message(role, text, attachments=attachments),)


def read_answer(message: Object) -> Message:
    text, attachments = _read_answer_content(message.get("content"))
    if audio := as_object(message.get("audio")):
        text, attachments = text or as_text(audio.get("transcript")), (*attachments, "audio")
    attachments += _images_in(message)
    calls = tuple([_read_call(call) for call in _calls_in(message)])
    return Message("assistant", text, _reasoning_in(message), calls, attachments=attachments)


def _read_answer_content(content: Any) -> tuple[str, tuple[str, ...]]:
    """Cloudflare parses content that looks like JSON, so it may be an object or a number."""
    fields = as_object(content)
    is_part = fields.get("type") in ("text", "image_url") and fields["type"] in fields
    if type(content) in (dict, int, float, bool) and not is_part:
        return as_json_text(content), ()
    return parts.read_content("assistant", content)


def _images_in(message: Object) -> tuple[str, ...]:
    """Return the images that a model generated, which OpenRouter puts beside the content."""
    return parts.read_content("assistant", as_objects(message.get("images")))[1]


def _calls_in(message: Object) -> list[Object]:
    legacy = message.get("function_call")
    if any(as_object(legacy).values()):  # servers written in Go send one with empty fields
        return as_objects(message.get("tool_calls")) or [{"function": legacy, "index": 0}]
    return as_objects(message.get("tool_calls"))


def _read_call(call: Object) -> ToolCall:
    call_id = as_text(call.get("id"))
    if custom := as_object(call.get("custom")):
        arguments = parts.freeform_arguments(as_text(custom.get("input")))
        return ToolCall(call_id, as_text(custom.get("name")), arguments, parts.CUSTOM)
    function = as_object(call.get("function"))
    return ToolCall(call_id, as_text(function.get("name")), as_json_text(function.get("arguments")))


def _reasoning_in(message: Object) -> str:
    for name in REASONING_FIELDS:
        if (text := message.get(name)) and type(text) is str:
            return text
    details = as_objects(message.get("reasoning_details"))
    texts = [as_text(detail.get("text") or detail.get("summary")) for detail in details]
    for part in as_objects(message.get("content")):  # Mistral's thinking parts
        texts.append(parts.read_content("assistant", part.get("thinking"))[0])
    return "".join(texts)


def take_tools(body: Object) -> tuple[Tool, ...]:
    tools = parts.take_tools(body, lambda t: _read_functions(t.get("function") or t.get("custom")))
    return (*tools, *_read_functions(body.pop("functions", None)))


def _read_functions(functions: Any) -> list[Tool]:
    return [parts.read_tool(f, f.get("parameters")) for f in as_objects(functions)]


def read_request(target: str, body: Object) -> Prompt:
    instructions, history = parts.read_history(body.pop("messages", None), read_item)
    return Prompt(
        model=parts.take_model(target, body),
        instructions=instructions,
        history=history,
        tools=take_tools(body),
        stream=body.pop("stream", None) is True,
        output_schema=parts.read_format(body.get("response_format")),
        parameters=body,
    )


class ChoicesReader(Reader):
    """The envelope that chat shares with legacy completions: numbered choices, then usage."""

    stops: ClassVar[Mapping[str, Stop]] = {
        "stop": Stop.END,
        "eos": Stop.END,
        "eos_token": Stop.END,
        "end_turn": Stop.END,
        "stop_sequence": Stop.END,
        "complete": Stop.END,
        "completed": Stop.END,
        "tool_calls": Stop.TOOL_CALLS,
        "tool_use": Stop.TOOL_CALLS,
        "tool_call": Stop.TOOL_CALLS,
        "function_call": Stop.TOOL_CALLS,
        "length": Stop.LENGTH,
        "max_tokens": Stop.LENGTH,
        "model_length": Stop.LENGTH,
        "content_filter": Stop.FILTER,
        "sensitive": Stop.FILTER,
    }

    def __init__(self) -> None:
        super().__init__()
        self._ended: dict[int, bool] = {}

    def read(self, value: Object) -> None:
        if not (self._id and self._model):
            self._identify(value.get("id"), value.get("model"))
        if not self.streamed and value.get("object") == "chat.completion":
            self._document = True  # even if it came as one line
        choices = value.get("choices")
        if type(choices) is list:
            for choice in choices:
                if type(choice) is dict:
                    self._read_any_choice(choice)
            if not self.streamed and (choices or self._document):
                self._finished = True
        elif value.get("object") == "error":  # vLLM's flat error
            self._fail(value)
        if "x_groq" in value:
            self._read_groq(as_object(value["x_groq"]))
        if usage := value.get("usage"):
            self._usage = read_usage(as_object(usage), value.get("service_tier"))

    def read_done(self) -> None:
        self._finished = bool(self._choices)  # some hosts never send a finish reason

    def read_choice(self, choice: Object) -> None:
        """Read the first choice. The others are only counted."""
        raise NotImplementedError

    def _read_groq(self, extra: Object) -> None:
        if usage := as_object(extra.get("usage")):
            self._usage = read_usage(usage)
        if extra.get("error"):
            self._fail(extra)

    def _read_any_choice(self, choice: Object) -> None:
        index = choice.get("index")
        index = (as_count(index) or 0) if index else 0
        if index not in self._ended:
            self._ended[index] = False
            self._choices += 1
            self._finished = False
        if index == 0:
            self.read_choice(choice)
        if reason := choice.get("finish_reason"):
            self._ended[index] = True
            self._finish(reason if index == 0 else None)
            self._finished = all(self._ended.values())
            if reason == "error":
                self._fail(choice if choice.get("error") else "the model finished with an error")


class ChatReader(ChoicesReader):
    def __init__(self) -> None:
        super().__init__()
        self._open_calls: dict[int | None, Hashable] = {}

    def read_choice(self, choice: Object) -> None:
        delta = choice.get("delta")
        if type(delta) is not dict or (self._document and "message" in choice):
            message = as_object(choice.get("message"))
            if message:
                self._take_snapshot([read_answer(message)])
                self._add_refusal(message.get("refusal"))
            return
        # A `message` or `text` beside the delta repeats what the deltas say.
        self.streamed = True
        content = delta.get("content")
        if type(content) is str:
            self._add_text(content)
            if len(delta) == 1:
                return
        elif content is not None:
            self._add_text(_read_answer_content(content)[0])
        if audio := as_object(delta.get("audio")):
            self._add_text(audio.get("transcript"))
            self._add_attachment("audio")
        if "images" in delta:
            self._attachments += _images_in(delta)
        self._add_reasoning(_reasoning_in(delta))
        self._add_refusal(delta.get("refusal"))
        for call in _calls_in(delta):
            self._read_call_delta(call)

    def _read_call_delta(self, delta: Object) -> None:
        custom = as_object(delta.get("custom"))
        function = custom or as_object(delta.get("function"))
        call_id, name = as_text(delta.get("id")), as_text(function.get("name"))
        arguments = as_json_text(function.get("input" if custom else "arguments"))
        index = as_count(delta.get("index"))
        key = self._open_calls.get(index)
        if key not in self._calls or (name and self._is_another_call(key, call_id, arguments)):
            key = self._open_calls[index] = self._open_calls[None] = len(self._calls)
            self._start_call(key, call_id, name, freeform=bool(custom))
        else:
            call = self._calls[key]
            call.id = call.id or call_id
            if name != call.name:  # a name may be repeated on every delta, or come in pieces
                call.name += name
        self._add_arguments(key, arguments)

    def _is_another_call(self, key: Hashable, call_id: str, arguments: str) -> bool:
        """Return whether a delta starts a new call, where the host gives no useful index."""
        call = self._calls[key]
        if call_id and call.id:
            return call_id != call.id
        so_far = "".join(call.arguments) if arguments.startswith("{") else ""
        return so_far == "{}" or (so_far.endswith("}") and bool(load_object(so_far)))
