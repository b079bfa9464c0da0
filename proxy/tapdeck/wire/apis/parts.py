"""The pieces of a request that most dialects write alike: content parts, tools and the history."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from tapdeck.wire.history import History
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text, dumps
from tapdeck.wire.model import COMPACTION, Message, Prompt, Role, Tool, ToolCall

CUSTOM = "custom"
"""The type of a call whose input is plain text."""

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXT_PARTS = frozenset({"text", "input_text", "output_text", "summary_text", "reasoning_text", ""})
_ATTACHMENTS = {
    "image": "image",
    "image_url": "image",
    "input_image": "image",
    "computer_screenshot": "image",
    "audio_url": "audio",
    "input_audio": "audio",
    "video_url": "video",
    "file": "file",
    "input_file": "file",
    "document": "file",
    "document_url": "file",
    "container_upload": "file",
    "search_result": "search result",
    "output_audio": "audio",
    "compaction": COMPACTION,
}
_DATA_URL = re.compile(r"data:([\w.+-]{1,40}/[\w.+-]{1,80})")
_BILLING = re.compile(r"\Ax-anthropic-billing-header:(?: ?\w+=[^;\s]*;?)*\s*")
"""Claude Code puts this before its instructions. It is meant for the provider, not the model."""
_MODEL_IN_PATH = re.compile(r"/(?:deployments|engines|models?|tunedModels|endpoints)/([^/]+)")


def role_of(item: Object) -> Role:
    return _ROLES.get(as_text(item.get("role")).lower(), "user")


def joined(role: Role, texts: list[str]) -> str:
    """Join blocks of text. A model's are cut mid-sentence around citations, so get no separator."""
    return ("" if role == "assistant" else "\n").join(filter(None, texts))


def read_content(role: Role, content: Any) -> tuple[str, tuple[str, ...]]:
    """Return the text and attachments in OpenAI's or Anthropic's `content`: a string or parts."""
    if type(content) is str:
        return content, ()
    texts, attachments = [], []
    for part in content if type(content) is list else [content]:
        fields = as_object(part)
        kind = as_text(fields.get("type"))
        if kind in _TEXT_PARTS:
            texts.append(as_text(fields.get("text", part)))
        elif kind in _ATTACHMENTS:
            attachments.append(_media_type(fields) or _ATTACHMENTS[kind])
    return joined(role, texts), tuple(attachments)


def read_result(content: Any) -> tuple[str, tuple[str, ...]]:
    """Read a tool's result like `read_content`, but keep a plain JSON value as its JSON text."""
    text, attachments = read_content("tool", content)
    typed = any(as_text(part.get("type")) in ("text", "input_text") for part in as_objects(content))
    if text or attachments or typed or content in (None, "", []):
        return text, attachments
    return dumps(content), ()


def _media_type(part: Object) -> str:
    url = part.get("image_url") or part.get("file_data")
    inline = _DATA_URL.match(as_text(as_object(url).get("url", url)))
    return inline[1] if inline else as_text(as_object(part.get("source")).get("media_type"))


def freeform_arguments(text: str) -> str:
    """Wrap a custom tool's plain text in JSON, so that it does not look like broken arguments."""
    return dumps({"input": text})


def freeform_input(call: ToolCall) -> str:
    """Return the plain text that `freeform_arguments` wrapped."""
    return as_text(as_object(call.parsed).get("input"))


def read_tool(declaration: Object, schema: Any) -> Tool:
    return Tool(
        as_text(declaration.get("name")),
        as_text(declaration.get("description")),
        schema if type(schema) is dict else None,
        deferred=declaration.get("defer_loading") is True,
        strict=declaration.get("strict") is True,
    )


def take_tools(body: Object, read: Callable[[Object], list[Tool]]) -> tuple[Tool, ...]:
    """Remove the client's tools from the body and return them. Those that the provider runs stay."""
    offered = [(entry, read(entry)) for entry in as_objects(body.pop("tools", None))]
    if hosted := [entry for entry, tools in offered if not tools]:
        body["tools"] = hosted
    return tuple([tool for _, tools in offered for tool in tools])


def read_format(wanted: Any) -> Object | None:
    """Return the schema in OpenAI's `response_format` or `text.format`, or Anthropic's `format`."""
    fields = as_object(wanted)
    if fields.get("type") not in ("json_schema", "json_object"):
        return None
    return as_object(as_object(fields.get("json_schema", fields)).get("schema"))


def read_history(
    items: Any, read_item: Callable[[Any], tuple[Message, ...]], instructions: str = ""
) -> tuple[str, History]:
    """Return the instructions and the history. Leading system messages count as instructions."""
    system, messages, leading = [instructions], list[Message](), True
    for item in items if type(items) is list else as_objects(items):
        leading = leading and role_of(as_object(item)) == "system"
        if leading:
            system += [message.text for message in read_item(item)]
        else:
            messages += read_item(item)
    return _BILLING.sub("", "\n\n".join(filter(None, system))), History().extend(messages)


def single_message(text: str, attachments: tuple[str, ...] = ()) -> History:
    """Return the history of a request whose whole prompt is one string."""
    return History().extend([Message("user", text, attachments=attachments)] if text else [])


def take_model(target: str, body: Object) -> str | None:
    """Remove the model from the body and return it. Azure, Google and Bedrock name it in the path."""
    if model := as_text(body.pop("model", None)):
        return model.removeprefix("models/")
    path = target.partition("?")[0]
    names = _MODEL_IN_PATH.findall(path)
    if not names:
        return None
    name = unquote(names[-1])
    if path.endswith(f"/{names[-1]}"):  # Google puts the method after a colon
        name = name.rpartition(":")[0]
    # Azure's `/models/chat/completions` has no model in it.
    return None if name in ("", "chat") else name.encode(errors="replace").decode()


def read_text_prompt(target: str, body: Object) -> Prompt:
    """Read the request of a legacy completions API, whose prompt is one string."""
    text = read_content("user", body.get("prompt"))[0]
    if text:  # a prompt of token numbers stays among the parameters
        del body["prompt"]
    return Prompt(
        model=take_model(target, body),
        history=single_message(text),
        stream=body.pop("stream", None) is True,
        parameters=body,
    )
