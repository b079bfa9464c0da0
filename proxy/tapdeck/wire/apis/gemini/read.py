"""Reads the requests and replies of Gemini."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

from tapdeck.wire.apis import parts
from tapdeck.wire.apis.gemini.usage import read_usage
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.lenient import Object, as_count, as_object, as_objects, as_text, dumps
from tapdeck.wire.model import Message, Prompt, Role, Stop, Tool, ToolCall

# Google's gRPC-style clients ask for enums as numbers. Past OTHER, these are Vertex AI's.
_FINISH_REASONS = dict(
    enumerate(
        (
            *("STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER", "BLOCKLIST"),
            *("PROHIBITED_CONTENT", "SPII", "MALFORMED_FUNCTION_CALL"),
        ),
        start=1,
    )
)
_TYPES = dict(enumerate(("string", "number", "integer", "boolean", "array", "object", "null"), 1))
_PATH_STEP = re.compile(r"\.([^.\[]+)|\[([0-9]{1,9})\]")
_SIZES = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")


@cache
def _snake_case(name: str) -> str:
    return re.sub("([A-Z])", r"_\1", name).lower()


def _get(fields: Object, name: str) -> Any:
    """Return a field by its camelCase or its snake_case name. Google accepts both."""
    return fields.get(name) or fields.get(_snake_case(name))


def read_item(item: Any) -> tuple[Message, ...]:
    return _read_parts(parts.role_of(item), item.get("parts")) if type(item) is dict else ()


def _read_parts(role: Role, content: Any) -> tuple[Message, ...]:
    texts, thoughts, attachments = list[str](), list[str](), list[str]()
    calls, results = [], []
    for part in as_objects(content):
        if text := as_text(part.get("text")):
            (thoughts if part.get("thought") else texts).append(text)
        elif call := as_object(_get(part, "functionCall")):
            arguments = dumps(call.get("args") or {})
            calls.append(ToolCall(as_text(call.get("id")), as_text(call.get("name")), arguments))
        elif result := as_object(_get(part, "functionResponse")):
            results.append(_read_result(result))
        elif media := as_object(_get(part, "inlineData") or _get(part, "fileData")):
            attachments.append(as_text(_get(media, "mimeType")) or "file")
    if results and not (texts or calls or attachments):
        return tuple(results)
    role = "user" if role == "tool" else role
    text, reasoning = parts.joined(role, texts), "".join(thoughts)
    return (*results, Message(role, text, reasoning, tuple(calls), attachments=tuple(attachments)))


def _read_result(result: Object) -> Message:
    response = result.get("response")
    return Message(
        "tool",
        "" if response is None else dumps(response),
        tool_call_id=as_text(result.get("id")),
        tool_name=as_text(result.get("name")),
        is_error=bool(as_object(response).get("error")),
    )


def _json_schema(schema: Any) -> Object:
    """Convert Google's flavour of OpenAPI schema to JSON Schema."""
    converted: Object = {}
    for key, value in as_object(schema).items():
        name = re.sub("_([a-z])", lambda match: match[1].upper(), key) if "_" in key else key
        if name == "properties":
            value = {field: _json_schema(inner) for field, inner in as_object(value).items()}
        elif name == "anyOf":
            value = [_json_schema(option) for option in as_objects(value)]
        elif name == "items":
            value = _json_schema(value)
        elif name in _SIZES and re.fullmatch("[0-9]{1,18}", as_text(value)):
            value = int(value)
        converted[name] = value
    declared = converted.pop("type", None)
    kind = _TYPES.get(declared) if type(declared) is int else as_text(declared).lower()
    if kind in _TYPES.values():
        converted["type"] = [kind, "null"] if converted.pop("nullable", False) else kind
    return converted


def _schema_in(fields: Object, json_name: str, google_name: str) -> Object | None:
    if schema := as_object(_get(fields, json_name)):
        return schema
    return _json_schema(_get(fields, google_name)) or None


def _read_tools(entry: Object) -> list[Tool]:
    return [
        parts.read_tool(function, _schema_in(function, "parametersJsonSchema", "parameters"))
        for function in as_objects(_get(entry, "functionDeclarations"))
    ]


def read_request(target: str, body: Object) -> Prompt:
    body |= as_object(body.pop("request", None))
    system = body.pop("systemInstruction", None) or body.pop("system_instruction", None)
    preamble = as_text(system) or _read_parts("system", as_object(system).get("parts"))[-1].text
    instructions, history = parts.read_history(body.pop("contents", None), read_item, preamble)
    config = as_object(_get(body, "generationConfig"))
    schema = _schema_in(config, "responseJsonSchema", "responseSchema")
    wants_json = _get(config, "responseMimeType") == "application/json"
    uses_computer = any(
        "computerUse" in entry or "computer_use" in entry for entry in as_objects(body.get("tools"))
    )
    return Prompt(
        model=parts.take_model(target, body),
        instructions=instructions,
        history=history,
        tools=parts.take_tools(body, _read_tools),
        stream="streamGenerateContent" in target,
        output_schema=schema or ({} if wants_json else None),
        parameters=body,
        toolsets=("",) if uses_computer else (),  # its actions are calls like any other
    )


def place_argument(piece: Object, arguments: Object) -> None:
    """Set a value at a path such as `$.stops[0].city`. Pieces of a string are joined."""
    steps = _PATH_STEP.findall(as_text(piece.get("jsonPath")))
    keys = [int(index) if index else name for name, index in steps]
    holder: Any = arguments
    for key, following in zip(keys, [*keys[1:], None], strict=False):
        if type(holder) is list and key == len(holder):
            holder.append(None)
        elif type(holder) is dict and type(key) is str:
            holder.setdefault(key, None)
        elif not (type(holder) is list and type(key) is int and key < len(holder)):
            return
        if following is None and "stringValue" in piece:
            holder[key] = as_text(holder[key]) + as_text(piece["stringValue"])
        elif following is None:
            holder[key] = piece.get("numberValue", piece.get("boolValue"))
        elif holder[key] is None:
            holder[key] = [] if type(following) is int else {}
        holder = holder[key]


class GeminiReader(Reader):
    stops: ClassVar[Mapping[str, Stop]] = {
        "STOP": Stop.END,
        "MAX_TOKENS": Stop.LENGTH,
        "CONTINUATION": Stop.PAUSED,
    } | dict.fromkeys(
        (
            *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
            *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "JAILBREAK"),
            *("LANGUAGE", "ESCALATION", "PUP_LIMITED_DISABLED"),
        ),
        Stop.FILTER,
    )

    def __init__(self) -> None:
        super().__init__()
        self._open_arguments: Object | None = None
        self._open_call = 0
        self._blocked = False

    def _stop(self) -> Stop | None:
        return Stop.FILTER if self._blocked else super()._stop()

    def read(self, value: Object) -> None:
        value = as_object(value.get("response")) or value
        self._identify(value.get("responseId"), value.get("modelVersion"))
        for position, candidate in enumerate(as_objects(value.get("candidates"))):
            index = as_count(candidate.get("index")) or position
            self._choices = max(self._choices, index + 1)
            if index == 0:
                self._read_candidate(candidate)
        if blocked := as_object(value.get("promptFeedback")).get("blockReason"):
            self._blocked = True
            self._finish(as_text(blocked) or "SAFETY")
        self._usage = read_usage(value, self._usage)
        if self._document:
            self._finished = self._finished or "candidates" in value or "usageMetadata" in value
        elif not self._finished:
            self.streamed = True

    def _read_candidate(self, candidate: Object) -> None:
        content = as_object(candidate.get("content"))
        for part in as_objects(content.get("parts")):
            if "text" in part and "functionCall" not in part:
                (self._add_reasoning if part.get("thought") else self._add_text)(part["text"])
                continue
            call = as_object(part.get("functionCall"))
            continues = self._open_arguments is not None and not call.get("name")
            if (
                call.get("willContinue")
                or "partialArgs" in call
                or (continues and "functionCall" in part)
            ):
                self._read_call_in_pieces(call)
            else:
                self._add_messages(_read_parts("assistant", part))
        reason = candidate.get("finishReason")
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            self._finish(_FINISH_REASONS.get(reason, "OTHER") if type(reason) is int else reason)

    def _read_call_in_pieces(self, call: Object) -> None:
        """Read a call whose arguments Vertex AI streams as values, each with its JSON path."""
        if call.get("name") or self._open_arguments is None:
            self._open_arguments, self._open_call = {}, len(self._calls)
            self._start_call(self._open_call, call.get("id"), call.get("name"))
        pieces = as_objects(call.get("partialArgs"))
        for piece in pieces:
            place_argument(piece, self._open_arguments)
        if pieces or not call.get("willContinue"):
            self._calls[self._open_call].arguments.clear()
            self._add_arguments(self._open_call, dumps(self._open_arguments))
