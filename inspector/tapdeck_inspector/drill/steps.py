"""The clean run as a list of steps: the calls that got their answer, and what each was about."""

from msgspec import Struct

from tapdeck.sources.tape.background import BackgroundReplay
from tapdeck.sources.tape.index import IndexedCall, RecordingIndex
from tapdeck.wire.apis import Dialect
from tapdeck.wire.model import Reply
from tapdeck.wire.tools import FUNCTION_ORIGIN, ToolRequest
from tapdeck_inspector.analysis.additions import since_last_answer


class CleanStep(Struct, frozen=True, eq=False):
    """A call of the clean run that got its answer, from a model or from a tool."""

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
    def tool(self) -> ToolRequest | None:
        return self.entry.read.callee.tool

    @property
    def is_function(self) -> bool:
        """It ran a function in the agent's own process."""
        return self.entry.recording().request.url.startswith(FUNCTION_ORIGIN)

    @property
    def label(self) -> str:
        if tool := self.tool:
            # An HTTP tool has one name for all that it does. Only there is the method HTTP's own.
            method, _, path = self.entry.title.partition(" ")
            route = f"{method} {path.removeprefix(f'/{tool.server}') or '/'}"
            return route if tool.method == method else tool.title
        if self.reply.pending:
            return "queued"
        if calls := self.reply.message.tool_calls:
            return ", ".join(f"{name}()" for name in dict.fromkeys(call.name for call in calls))
        return "text" if self.reply.message.text else self.entry.title.rpartition("/")[2]


def read_steps(index: RecordingIndex) -> list[CleanStep]:
    """Return the clean run's steps. Failed calls, housekeeping and idle polls are only replayed."""
    idle = BackgroundReplay(index).optional
    return [
        _step(entry)
        for entry in index.entries
        if not (entry.failed or entry.read.callee.is_housekeeping or entry in idle)
    ]


def _step(entry: IndexedCall) -> CleanStep:
    prompt, dialect = entry.read.prompt(), entry.read.dialect
    return CleanStep(
        entry,
        dialect,
        prompt.model,
        prompt.stream,
        prompt.instructions,
        prompt.history.key,
        prompt.previous_response_id,
        tuple(message.text for message in since_last_answer(prompt)),
        entry.read.callee.read_response(entry.recording().response),
    )
