"""The clean run as a list of steps: the calls that got their answer, and what each was about."""

from collections.abc import Iterator
from itertools import takewhile

from msgspec import Struct

from tapdeck.sources.tape.index import IndexedCall, RecordingIndex
from tapdeck.wire.apis import Dialect, detect, read_prompt, read_reply
from tapdeck.wire.http import Request
from tapdeck.wire.lenient import dumps
from tapdeck.wire.model import Message, Prompt, Reply
from tapdeck.wire.outcome import Outcome, outcome_of
from tapdeck.wire.sameness import NormalizedRequest


class Step(Struct, frozen=True, eq=False):
    entry: IndexedCall
    dialect: Dialect | None
    model: str | None
    stream: bool
    instructions: str
    history_key: bytes
    previous_response_id: str | None
    news: tuple[str, ...]
    """What the request says after the model last spoke."""
    reply: Reply

    @property
    def number(self) -> int:
        return self.entry.number

    @property
    def label(self) -> str:
        if calls := self.reply.message.tool_calls:
            return ", ".join(f"{name}()" for name in dict.fromkeys(call.name for call in calls))
        return "text" if self.reply.message.text else self.entry.title.rpartition("/")[2]


def read_steps(library: RecordingIndex) -> list[Step]:
    """A call that failed in the clean run is replayed as it was, but is no step."""
    return list(_steps(library))


def _steps(library: RecordingIndex) -> Iterator[Step]:
    for entry in library.entries:
        recording, request = entry.recording(), entry.request()
        if (response := recording.response) is None:
            continue
        dialect = detect(request.method, request.path, request.body)
        reply = read_reply(dialect, response.status, response.body)
        if outcome_of(recording.ending, response.status, reply if dialect else None) is Outcome.OK:
            prompt = masked_prompt(dialect, request, library.normalizer.normalize(request))
            yield Step(
                entry,
                dialect,
                prompt.model,
                prompt.stream,
                prompt.instructions,
                prompt.history.key,
                prompt.previous_response_id,
                news(prompt),
                reply,
            )


def masked_prompt(dialect: Dialect | None, request: Request, meaning: NormalizedRequest) -> Prompt:
    """The prompt as replay sees it, so that `--mask` and `--ignore` hold for comparing it too."""
    return read_prompt(dialect, request.target, dumps(meaning).encode(errors="backslashreplace"))


def news(prompt: Prompt) -> tuple[str, ...]:
    latest = (prefix.last for prefix in prompt.history.prefixes() if prefix.last)
    return tuple(m.text for m in takewhile(lambda m: m.role != "assistant", latest))[::-1]


def spoken(message: Message) -> str:
    """A message's text and tool calls, as far as they go."""
    calls = (f"{call.name} {call.arguments}" for call in message.tool_calls)
    return " ".join([message.text, *calls]).strip()
