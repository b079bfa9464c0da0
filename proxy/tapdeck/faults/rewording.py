"""Makes a model's whole answer say something else, and keeps all the rest of it.

An answer has more than its text and its tool calls: reasoning, and signatures that the provider
wants back on the next turn. So the edit is made in the provider's own events. The dialect's editor
finds the tool calls. The text is in the events that the reader says carry some, and some APIs
repeat it whole in their last events.
"""

from collections.abc import Iterator
from typing import Any

from tapdeck.wire.apis import Carries, Dialect, Slot, read_reply
from tapdeck.wire.codecs.events import with_data
from tapdeck.wire.codecs.framing import Event, frame
from tapdeck.wire.lenient import Object, dumps, load_object
from tapdeck.wire.model import Message

_TEXT_FIELDS = ("text", "content", "delta", "response", "completion")


def reworded(dialect: Dialect, content: bytes, wanted: Message) -> bytes | None:
    """Return the body with the wanted text and calls, or None if it has no place for them.

    It has none if a tool call is added or removed, or text is added to an answer that had none.
    """
    said, events = read_reply(dialect, 200, content).message, frame(content)
    values = [load_object(event.data or b"") for event in events]
    sites = dialect.editor.calls(values) if dialect.editor else []
    if not len(sites) == len(said.tool_calls) == len(wanted.tool_calls):
        return None
    if wanted.text != said.text:
        if not wanted.text:  # providers refuse an empty block of text when it is sent back
            return None
        _replace_text(dialect, events, values, said.text, wanted.text)
    for site, old, new in zip(sites, said.tool_calls, wanted.tool_calls, strict=True):
        site.rename(new.name)
        if dumps(new.parsed) != dumps(old.parsed):
            site.set_arguments(new.arguments if type(site.arguments) is str else new.parsed)
    edited = b"".join(
        event.raw
        if value == load_object(event.data or b"")
        else with_data(event, dumps(value).encode()).raw
        for event, value in zip(events, values, strict=True)
    )
    return edited if says_the_same(read_reply(dialect, 200, edited).message, wanted) else None


def says_the_same(one: Message, other: Message) -> bool:
    def meaning(message: Message) -> str:
        return dumps([message.text, [(call.name, call.parsed) for call in message.tool_calls]])

    return meaning(one) == meaning(other)


def _replace_text(
    dialect: Dialect, events: list[Event], values: list[Object], old: str, new: str
) -> None:
    """Put all of the new text in place of the old one's first piece, and empty the other pieces."""
    reader, done = dialect.reader(), 0
    for event, value in zip(events, values, strict=True):
        has_text = Carries.TEXT in reader.feed(event)
        for slot in _text_slots(value):
            if has_text and old.startswith(piece := slot.get(), done):
                slot.set("" if done else new)
                done += len(piece)
            elif done and slot.get() == old:
                slot.set(new)


def _text_slots(value: Any) -> Iterator[Slot]:
    if type(value) is list:
        for item in value:
            yield from _text_slots(item)
    elif type(value) is dict:
        for key, item in value.items():
            if key in _TEXT_FIELDS and type(item) is str and item:
                yield Slot(value, key)
            else:
                yield from _text_slots(item)
