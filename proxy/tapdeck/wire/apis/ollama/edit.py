"""Edits to Ollama's chat, whose messages are those of Chat Completions without the choices."""

from tapdeck.wire.apis.editor import Halves
from tapdeck.wire.apis.openai_chat.edit import ChatEditor
from tapdeck.wire.lenient import Object, as_object


class OllamaEditor(ChatEditor):
    def _choices(self, value: Object) -> list[Object]:
        return [value]

    def _delta(self, value: Object) -> Object:
        return as_object(value.get("message"))

    def _pair(self, value: Object, head: Object, tail: Object) -> Halves:
        lasting = {key: value[key] for key in ("model", "created_at") if key in value}
        return (
            lasting | {"message": head, "done": False},
            value | {"message": {"role": "assistant", "content": ""} | tail},
        )
