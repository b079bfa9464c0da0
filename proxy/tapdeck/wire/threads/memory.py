"""What threading remembers of recent calls (hashes and short excerpts), and the index over them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from tapdeck.wire.history import meaning
from tapdeck.wire.model import Message, Prompt, Reply

DISTINCTIVE_LENGTH = 32  # characters from which two equal answers are no coincidence
MAX_CANDIDATES = 512  # calls compared, of those that asked or answered the same thing
_RETRY_WINDOW = 900  # seconds after which asking again is a new run, and not a retry


class Place(NamedTuple):
    """Where a call stands among the conversations of its tape."""

    conversation: int
    """The id of the conversation's first call."""
    parent: int | None
    retry_of: int | None


@dataclass(slots=True, eq=False)
class KnownCall:
    """What is remembered of a call."""

    id: int
    place: Place
    started_at: float
    instructions: int
    instructions_length: int
    last: int
    """A hash of the request's last message."""
    topic: int | None
    """A hash of the last thing that the user said in the conversation."""
    request: Hashable
    """The key of its history, with the id of the earlier history if the provider holds that."""
    answered: bytes | None
    """The key of its history as far as the last answer in it."""
    length: int
    prefilled: bool
    """The request ends with the beginning of its own answer."""
    keys: list[Hashable] = field(default_factory=list)
    """The keys under which it is indexed."""
    attempt: int | None = None
    """The retry count that the SDK sent."""
    parent_missing: bool = False
    """It continues a response that is not on this tape."""
    quotes: int | None = None
    """The call whose answer it was given as text, as a summariser is."""
    child: int | None = None
    retried: bool = False
    ended_at: float | None = None
    ok: bool = False
    """It got a whole answer that says something."""
    unfinished: Reply | None = None
    """Its answer so far, if the rest may yet be fetched by the response's id."""
    answer_hashes: tuple[int, ...] = ()
    call_ids: tuple[str, ...] = ()
    excerpt: str = ""
    """A line of its answer, by which a later request that quotes the answer is recognised."""

    @property
    def open(self) -> bool:
        """No later call continues it or retries it yet."""
        return self.child is None and not self.retried

    def failed_before(self, at: float) -> bool:
        return self.ended_at is not None and not self.ok and 0 <= at - self.ended_at < _RETRY_WINDOW


class CallIndex:
    """The latest calls, by id and by whatever keys they were indexed under."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._calls: dict[int | None, KnownCall] = {}
        self._index: dict[Hashable, dict[int, KnownCall]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._index

    def get(self, id: int | None) -> KnownCall | None:
        return self._calls.get(id)

    def add(self, call: KnownCall) -> None:
        self._calls[call.id] = call
        if len(self._calls) > self._capacity + self._capacity // 8:
            for id in list(islice(self._calls, len(self._calls) - self._capacity)):
                oldest = self._calls.pop(id)
                for key in oldest.keys:
                    self.unindex(oldest, key)

    def find(self, key: Hashable) -> Iterator[KnownCall]:
        """Return the calls indexed under a key, newest first."""
        calls = self._index.get(key)
        return islice(reversed(calls.values()), MAX_CANDIDATES) if calls else iter(())

    def index(self, call: KnownCall, key: Hashable) -> None:
        calls = self._index.setdefault(key, {})
        if call.id not in calls:
            calls[call.id] = call
            call.keys.append(key)

    def unindex(self, call: KnownCall, key: Hashable) -> None:
        calls = self._index.get(key)
        if calls and calls.pop(call.id, None) and not calls:
            del self._index[key]


def describe_call(id: int, prompt: Prompt, started_at: float) -> KnownCall:
    history, held = prompt.history, prompt.previous_response_id or prompt.server_conversation
    last = digest(history.last)
    return KnownCall(
        id,
        Place(id, None, None),
        started_at,
        hash(prompt.instructions),
        len(prompt.instructions),
        last,
        last if history.last and history.last.role == "user" else None,
        (held, history.key) if held else history.key,
        next((p.key for p in history.prefixes() if p.last and p.last.role == "assistant"), None),
        len(history),
        history.last is not None and history.last.role == "assistant",
    )


def digest(message: Message | None) -> int:
    return hash((message.role, message.text.strip()) if message else None)


def hash_answer(answer: list[Message]) -> tuple[int, ...]:
    """Return hashes of an answer's text and of each tool call, however it is cut into messages."""
    text = "".join([word for message in answer for word in message.text.split()])
    calls = tuple([call for message in answer for call in message.tool_calls])
    hashes = tuple(map(hash, meaning(Message("assistant", tool_calls=calls)))) if calls else ()
    return (hash(text), *hashes) if text else hashes
