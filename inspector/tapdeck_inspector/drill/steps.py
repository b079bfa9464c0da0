"""The clean run as a list of steps: the calls that got their answer, and what each was about."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.sources.tape.index import IndexedCall, RecordingIndex
from tapdeck.wire.apis import Dialect, read_prompt
from tapdeck.wire.http import Request
from tapdeck.wire.lenient import dumps
from tapdeck.wire.model import Prompt, Reply
from tapdeck.wire.outcome import Outcome, outcome_of
from tapdeck.wire.sameness import NormalizedRequest
from tapdeck_inspector.analysis.additions import since_last_answer


class BaselineStep(Struct, frozen=True, eq=False):
    """A call of the clean run that got its answer."""

    entry: IndexedCall
    dialect: Dialect | None
    model: str | None
    stream: bool
    instructions: str
    history_key: bytes
    previous_response_id: str | None
    new_texts: tuple[str, ...]
    """The texts of the request's messages after the model's last answer."""
    reply: Reply

    @property
    def number(self) -> int:
        return self.entry.number

    @property
    def label(self) -> str:
        if calls := self.reply.message.tool_calls:
            return ", ".join(f"{name}()" for name in dict.fromkeys(call.name for call in calls))
        return "text" if self.reply.message.text else self.entry.title.rpartition("/")[2]


def read_steps(index: RecordingIndex) -> list[BaselineStep]:
    """Return the clean run's steps. A call that failed in it is replayed, but is not a step."""
    return list(_steps(index))


def _steps(index: RecordingIndex) -> Iterator[BaselineStep]:
    for entry in index.entries:
        request = entry.request()
        recording = replace(entry.recording(), request=request)
        if (response := recording.response) is None:
            continue
        dialect, reply = recording.dialect, recording.reply()
        if outcome_of(recording.ending, response.status, reply if dialect else None) is Outcome.OK:
            prompt = masked_prompt(dialect, request, index.normalizer.normalize(request))
            yield BaselineStep(
                entry,
                dialect,
                prompt.model,
                prompt.stream,
                prompt.instructions,
                prompt.history.key,
                prompt.previous_response_id,
                new_texts(prompt),
                reply,
            )


def masked_prompt(
    dialect: Dialect | None, request: Request, normalized: NormalizedRequest
) -> Prompt:
    """Return the prompt as replay sees it, so that `--mask` and `--ignore` apply to it too."""
    return read_prompt(dialect, request.target, dumps(normalized).encode(errors="backslashreplace"))


def new_texts(prompt: Prompt) -> tuple[str, ...]:
    return tuple(message.text for message in since_last_answer(prompt))
