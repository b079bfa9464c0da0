"""Pure edits to requests and answers, for faults that have to understand what they change."""

from tapdeck.wire.apis.base import Dialect
from tapdeck.wire.apis.editing.anthropic import AnthropicEditor
from tapdeck.wire.apis.editing.base import Editor
from tapdeck.wire.apis.editing.chat import ChatEditor, OllamaEditor
from tapdeck.wire.apis.editing.gemini import GeminiEditor
from tapdeck.wire.apis.editing.responses import ResponsesEditor

_EDITORS: dict[str, Editor] = {
    "openai-chat": ChatEditor(),
    "openai-responses": ResponsesEditor(),
    "anthropic-messages": AnthropicEditor(),
    "gemini": GeminiEditor(),
    "ollama-chat": OllamaEditor(),
}


def editor_for(dialect: Dialect | None) -> Editor | None:
    return _EDITORS.get(dialect.name) if dialect else None
