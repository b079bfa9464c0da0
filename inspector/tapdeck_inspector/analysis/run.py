"""The model of a run. The timeline, the diagnosis, the drill and the web transcript build on it.

The store gives each call a `parent` (the call whose answer it continues) and a `retry_of`. From
these, one pass in order of start works out what each call adds to its parent, how long a retry
waited, and which tool call each result answers. A result arrives in a later request than the call
that asked for it, so the pass hands it back to that call's `ToolUse`.

    call  request ends with  answer         parent  retry_of
    1     user: Weather?     weather(Oslo)
    2     tool: snow         HTTP 500       1
    3     tool: snow         It snows.      1       2
    4     user: And Rome?    Sunny.         3
    5     tool: rain         It rains.      1

Call 1 has one tool use, whose result is "snow", from call 2. Call 3 is attempt 2 and adds nothing,
and call 2 is superseded by it. Call 5 is a branch, as it goes back to an answer that was already
continued. The main line is the longest chain of calls: 1, 3, 4.

Where the tools are on the tape too, each run of one is a call of its own, which the store has tied
to a tool call. It becomes one of that `ToolUse`'s `runs`, and gives it its true start and end.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from datetime import datetime
from functools import cached_property
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.records import Call, Turn
from tapdeck.wire.history import History
from tapdeck.wire.model import Message, Prompt, Reply, ToolCall
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads.pairing import latest_turn, pair
from tapdeck_inspector.analysis.additions import new_messages
from tapdeck_inspector.analysis.background import join_fetches
from tapdeck_inspector.analysis.client_wording import SideCall
from tapdeck_inspector.analysis.side_calls import find_side_calls, is_compacted_by_provider

ToolKey = tuple[int, int]
"""Names a tool call: the id of the model call that asked for it, and its index in that answer."""


class ToolUse(Struct, frozen=True):
    """A tool call with the first result that it got. Times are seconds since the epoch."""

    request: ToolCall
    call: int
    """The call whose answer asked for it."""
    asked_at: float
    """When that answer ended."""
    result: Message | None = None
    result_call: int | None = None
    """The call that took the result to the model."""
    result_position: int | None = None
    """The result's place in that call's history, from 1."""
    result_at: float | None = None
    """When that call began."""
    runs: tuple[Turn, ...] = ()
    """The recorded runs of the tool, in order of start. There are several if the agent retried."""

    @property
    def started_at(self) -> float:
        return start_time(self.runs[0].call) if self.runs else self.asked_at

    @property
    def ended_at(self) -> float | None:
        """When its runs were over. Without runs, tools asked for together cannot be timed apart."""
        if not self.runs or any(run.call.outcome is Outcome.IN_FLIGHT for run in self.runs):
            return self.result_at
        return max(time_span(run.call)[1] for run in self.runs)

    @property
    def failed(self) -> bool:
        """The model was told of an error, or the run that ended last failed."""
        last = max(reversed(self.runs), key=lambda run: time_span(run.call)[1], default=None)
        return bool((self.result and self.result.is_error) or (last and last.call.outcome.failed))

    @property
    def duration_ms(self) -> float | None:
        return None if self.ended_at is None else (self.ended_at - self.started_at) * 1000


class ThreadedTurn(Struct, frozen=True):
    """A turn as a part of its conversation. Times are seconds since the epoch."""

    turn: Turn
    started_at: float
    ended_at: float
    new: tuple[Message, ...]
    """What the request adds to its parent's request and answer. A retry adds nothing."""
    result_of: dict[int, ToolKey]
    """The tool call that each result in `new` answers, by the result's index there."""
    dropped: int
    """How many older messages were cut from the history."""
    attempt: int
    retry_wait: float | None
    """Seconds since the previous attempt ended; None for a first attempt."""
    retried: bool
    is_branch: bool
    """Another call had already continued this call's parent."""
    tools: tuple[ToolUse, ...]
    """What the answer asked for; nothing if the agent discarded the answer and retried."""
    side: SideCall | None = None
    """Set if the client made the call for itself, and not to answer the user."""
    compaction: Turn | None = None
    """If this is the first request after a compaction, the call that made the summary."""

    @property
    def call(self) -> Call:
        return self.turn.call

    @property
    def prompt(self) -> Prompt:
        return self.turn.prompt

    @property
    def reply(self) -> Reply:
        return self.turn.reply

    @property
    def client_speaks(self) -> bool:
        """Its new messages in the user's name are the client's own prompt."""
        return bool(self.side and self.call.parent) and not is_compacted_by_provider(self.turn)

    @property
    def first_new_position(self) -> int:
        """The place of `new[0]` in the request's history, from 1."""
        return len(self.prompt.history) - len(self.new) + 1


class Run:
    """Calls in order of start, and how they relate. Building it costs what is new in each call.

    A turn whose parent is not among those given is read as the start of a conversation.
    """

    def __init__(self, turns: Iterable[Turn], *, join: bool = True) -> None:
        """With `join`, a background response and the calls that fetched it are one turn."""
        turns = join_fetches(turns) if join else turns
        ordered = sorted(turns, key=lambda turn: (turn.call.started_at, turn.call.id))
        self.continued = {turn.call.parent for turn in ordered}
        """The ids of the calls whose answer a later call builds on."""
        self.by_id: dict[int | None, ThreadedTurn] = {}
        self.tool_runs = [turn for turn in ordered if turn.call.kind == "tool"]
        """Every run of a tool, whether or not it is tied to a tool call. They are in `turns` too."""
        self._runs_of: dict[tuple[int | None, int | None], list[Turn]] = {}
        for run in self.tool_runs:
            cause = run.call.caused_by, run.call.caused_by_position
            self._runs_of.setdefault(cause, []).append(run)
        self._side_calls = find_side_calls(ordered)
        self._retried = {turn.call.retry_of for turn in ordered}
        self._parents_so_far: set[int | None] = set()
        self._asker_of_id: dict[tuple[int | None, str], int] = {}
        for turn in ordered:
            self._add(turn)
        self.turns = list(self.by_id.values())

    def attempts(self, turn: ThreadedTurn) -> list[ThreadedTurn]:
        """Return every attempt at this turn's request, in order, the turn itself included."""
        return self._attempts[turn.call.id]

    def continuations(self) -> Iterator[tuple[ThreadedTurn, ThreadedTurn]]:
        """Yield (parent, child) for each call that continues another. Retries are left out."""
        for turn in self.turns:
            if (parent := self.by_id.get(turn.call.parent)) and turn.call.retry_of is None:
                yield parent, turn

    @cached_property
    def superseded(self) -> set[int]:
        """The ids of the calls whose answer was never continued, and which were then made again."""
        talking = [turn for turn in self.turns if turn.call.conversation is not None]
        last_asked = {_request_key(turn): turn.started_at for turn in talking}
        return {
            turn.call.id
            for turn in talking
            if turn.call.id not in self.continued
            and (turn.retried or last_asked[_request_key(turn)] > turn.ended_at)
        }

    @cached_property
    def main_child(self) -> dict[int | None, int]:
        """For each call that was continued, the child that begins the longest chain of calls."""
        depth: defaultdict[int | None, int] = defaultdict(int)
        main: dict[int | None, int] = {}
        for turn in reversed(self.turns):
            call = turn.call
            if turn.side and call.id not in self.continued:
                main.setdefault(call.parent, call.id)  # only if nothing else continues the parent
            elif call.id not in self.superseded and depth[call.id] >= depth[call.parent]:
                depth[call.parent] = depth[call.id] + 1
                main[call.parent] = call.id
        return main

    @cached_property
    def _attempts(self) -> dict[int | None, list[ThreadedTurn]]:
        attempts: dict[int | None, list[ThreadedTurn]] = {}
        for turn in self.turns:
            attempts[turn.call.id] = attempts.get(turn.call.retry_of, [])
            attempts[turn.call.id].append(turn)
        return attempts

    def _add(self, turn: Turn) -> None:
        call, (started, ended) = turn.call, time_span(turn.call)
        parent, earlier = self.by_id.get(call.parent), self.by_id.get(call.retry_of)
        if parent:
            new, dropped = new_messages(parent.turn.prompt, parent.turn.reply, turn.prompt)
        else:
            new, dropped = list(turn.prompt.history), 0
        if earlier:
            new = []
        side = self._side_calls.purposes.get(call.id)
        retried = call.id in self._retried
        discarded = retried and call.id not in self.continued
        requests = () if discarded else turn.reply.message.tool_calls
        self.by_id[call.id] = ThreadedTurn(
            turn,
            started,
            ended,
            tuple(new),
            result_of=self._pair_results(turn, new, started),
            dropped=dropped,
            attempt=earlier.attempt + 1 if earlier else 1,
            retry_wait=max(0, started - earlier.ended_at) if earlier else None,
            retried=retried,
            is_branch=not (call.retry_of or side) and call.parent in self._parents_so_far,
            tools=tuple(
                ToolUse(request, call.id, ended, runs=tuple(self._runs_of.get((call.id, at), ())))
                for at, request in enumerate(requests)
            ),
            side=side,
            compaction=self._side_calls.compacted_by.get(call.id),
        )
        if call.parent and (not side or call.id in self.continued):
            self._parents_so_far.add(call.parent)
        for request in requests:
            self._asker_of_id[call.conversation, request.id] = call.id

    def _pair_results(self, turn: Turn, new: list[Message], at: float) -> dict[int, ToolKey]:
        """Give each new result to its tool call, and return the turn's `result_of`."""
        indexes = [index for index, message in enumerate(new) if message.role == "tool"]
        parent, history = self.by_id.get(turn.call.parent), turn.prompt.history
        if not indexes:
            return {}
        before_new = next(islice(history.prefixes(), len(new), None), None) or History()
        tools, results = parent.tools if parent else (), [new[index] for index in indexes]
        positions = pair([use.request for use in tools], results, latest_turn(before_new).echoed)
        found: dict[int, ToolKey] = {}
        for index, result, position in zip(indexes, results, positions, strict=True):
            key = self._late(turn.call, result) if position is None else (tools[0].call, position)
            if key:
                found[index] = key
                self._give_result(key, result, turn.call, len(before_new) + index + 1, at)
        return found

    def _late(self, call: Call, result: Message) -> ToolKey | None:
        """Return the unanswered tool call, from before the parent, whose id this result has."""
        id = self._asker_of_id.get((call.conversation, result.tool_call_id))
        if id is None or not result.tool_call_id:
            return None
        tools = self.by_id[id].tools
        (position,) = pair([use.request for use in tools], [result])
        return None if position is None or tools[position].result else (id, position)

    def _give_result(
        self, key: ToolKey, result: Message, call: Call, position: int, at: float
    ) -> None:
        id, index = key
        tools = list(self.by_id[id].tools)
        if (use := tools[index]).result is None:
            # A client can act on an answer just before the proxy sees the answer end.
            asked = min(use.asked_at, at)
            tools[index] = ToolUse(use.request, id, asked, result, call.id, position, at, use.runs)
            self.by_id[id] = replace(self.by_id[id], tools=tuple(tools))


def start_time(call: Call) -> float:
    """Return when a call began, in seconds since the epoch."""
    return datetime.fromisoformat(call.started_at).timestamp()


def time_span(call: Call) -> tuple[float, float]:
    """Return when a call began and ended. One that is still in flight ends where it began."""
    started = start_time(call)
    return started, started + (call.duration_ms or 0) / 1000


def _request_key(turn: ThreadedTurn) -> Hashable:
    """Return a key that is equal for repeats of one request, but not across two runs of an agent."""
    prompt = turn.prompt
    past = turn.call.parent or prompt.previous_response_id
    return past, prompt.instructions, prompt.history.key, prompt.model
