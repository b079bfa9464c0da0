"""An answer that a fault makes up in the model's place."""

from collections.abc import AsyncIterator

from tapdeck.faults.shot import Shot
from tapdeck.pipeline import Answer
from tapdeck.wire.apis import WRITABLE, usual_framing, write_reply
from tapdeck.wire.apis.editing import editor_for
from tapdeck.wire.apis.editing.base import Editor
from tapdeck.wire.codecs.events import with_data
from tapdeck.wire.codecs.framing import Event, frame
from tapdeck.wire.lenient import dumps, load_object
from tapdeck.wire.model import Message, Reply


def invent(shot: Shot, message: Message) -> Answer:
    """A well-formed 200, streamed if asked. Nothing is billed, so it has no usage."""
    dialect, request, prompt = shot.exchange.dialect, shot.exchange.request, shot.exchange.prompt
    if dialect is None or dialect.name not in WRITABLE:
        return Answer.of(200, (), b"")
    stream = prompt.stream or request.method == "WS"
    response_id = f"fault_{shot.dice.getrandbits(96):024x}"
    shot.continuations.invented(shot.exchange, response_id, message)
    content_type, chunks = write_reply(
        dialect,
        Reply(message, model=prompt.model, response_id=response_id),
        stream=stream,
        framing=usual_framing(dialect, request.method, request.target),
    )
    editor = editor_for(dialect) or Editor()
    chunks = [_vouched(editor, event, request.path) for event in frame(b"".join(chunks))]
    headers = (("Content-Type", content_type),)
    if not stream:
        return Answer.of(200, headers, b"".join(chunks))

    async def body() -> AsyncIterator[bytes]:
        for chunk in chunks:
            yield chunk

    return Answer(200, headers, body())


def _vouched(editor: Editor, event: Event, path: str) -> bytes:
    value = load_object(event.data or b"")
    vouched = editor.vouch(value, path) if value else None
    return with_data(event, dumps(vouched).encode()).raw if vouched else event.raw
