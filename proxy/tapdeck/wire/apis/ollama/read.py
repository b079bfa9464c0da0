"""Reads the requests and replies of Ollama's own API."""

from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec.structs import replace

from tapdeck.wire.apis import parts
from tapdeck.wire.apis.ollama.usage import read_usage
from tapdeck.wire.apis.openai_chat import read as chat
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.lenient import Object, as_object, as_text
from tapdeck.wire.model import Message, Prompt, Stop


def read_item(item: Any) -> tuple[Message, ...]:
    """Read a message as OpenAI's, then add its images and its tool's name from Ollama's fields."""
    fields = as_object(item)
    name, images = as_text(fields.get("tool_name")), _images(fields)
    return tuple(
        replace(m, tool_name=name or m.tool_name, attachments=m.attachments + images)
        for m in chat.read_item(item)
    )


def _images(fields: Object) -> tuple[str, ...]:
    images = fields.get("images")
    return ("image",) * len(images) if type(images) is list else ()


def read_request(target: str, body: Object) -> Prompt:
    system = as_text(body.pop("system", None))
    # An empty `messages` says nothing: the store reads a request apart from its history.
    only_loads_model = "model" in body and not ("messages" in body or body.get("prompt"))
    if "prompt" in body and "messages" not in body:
        history = parts.single_message(as_text(body.pop("prompt")), _images(body))
    else:
        system, history = parts.read_history(body.pop("messages", None), read_item, system)
    wanted = body.get("format")
    return Prompt(
        model=parts.take_model(target, body),
        instructions=system,
        history=history,
        tools=chat.take_tools(body),
        stream=body.pop("stream", None) is not False,
        output_schema=as_object(wanted) if wanted else None,
        parameters=body,
        warm_up=only_loads_model,
    )


class OllamaReader(Reader):
    stops: ClassVar[Mapping[str, Stop]] = {
        "stop": Stop.END,
        "length": Stop.LENGTH,
        "load": Stop.END,
        "unload": Stop.END,
    }

    def read(self, value: Object) -> None:
        if "done" not in value:
            return
        self._identify(None, value.get("model"))
        self._choices = 1
        self._add_messages([chat.read_answer(as_object(value.get("message")))])
        self._add_text(value.get("response"))
        self._add_reasoning(value.get("thinking"))
        if value["done"]:
            self._finish(value.get("done_reason"))
            self._usage = read_usage(value)
        else:
            self.streamed = True
