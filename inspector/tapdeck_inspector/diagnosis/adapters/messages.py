"""An object with OpenAI's chat `messages` and optional `tools`, or the messages alone."""

from typing import Any

from tapdeck.wire.lenient import Object, as_object, as_objects
from tapdeck_inspector.diagnosis.adapters.builder import TranscriptBuilder, prompt_with_tools
from tapdeck_inspector.diagnosis.transcript import Transcript


def _items(log: Any) -> list[Object]:
    return as_objects(log.get("messages") if isinstance(log, dict) else log)


def fits(log: Any) -> bool:
    return "messages" in as_object(log) or any("role" in item for item in _items(log))


def read(log: Any) -> list[Transcript]:
    builder = TranscriptBuilder()
    builder.copy(_items(log), prompt_with_tools(as_object(log)))
    return [builder.transcript]
