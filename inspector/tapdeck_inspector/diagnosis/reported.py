"""Finds the runs of tools that the agent reported to the model, each once.

How it works. A result is sent again with every later request, and with every retry. It is also
sent again, byte for byte, when a replayed agent starts its task afresh and runs the tool a second
time. What tells these apart is the model's answer: each answer that asks for a tool can account for
one result.

    call  request ends with   answer     counted
    1     user: Refund A-1    refund()
    2     tool: done          HTTP 500   for call 1
    3     tool: done          HTTP 500   no, as call 1 has its result
    4     user: Refund A-1    refund()
    5     tool: done          Refunded.  for call 4

The threading cannot always tell call 4 from call 1, so a request's parent stands for every answer
that asked for the same things.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from tapdeck.wire.model import Message, ToolCall
from tapdeck.wire.sameness.tool_calls import identity
from tapdeck.wire.threads.pairing import LatestTurn, latest_turn, pair
from tapdeck_inspector.analysis.run import Run, ThreadedTurn, ToolKey


class ReportedRun(NamedTuple):
    request: ToolCall
    result: Message
    asked: ThreadedTurn
    """The call whose answer asked for the tool."""
    carrier: ThreadedTurn
    """The first call that took the result to the model."""

    @property
    def position(self) -> int | None:
        """The result's place in the carrier's history, from 1."""
        prefixes = self.carrier.prompt.history.prefixes()
        return next((len(prefix) for prefix in prefixes if prefix.last is self.result), None)


def reported_runs(run: Run) -> Iterator[ReportedRun]:
    answers: defaultdict[Hashable, list[ThreadedTurn]] = defaultdict(list)
    counted: set[ToolKey] = set()
    last_sent: dict[Hashable, ThreadedTurn] = {}
    for turn in run.turns:
        if turn.call.conversation is None:
            continue
        latest, parent = latest_turn(turn.prompt.history), run.by_id.get(turn.call.parent)
        if latest.results:
            alike = answers[_key(parent.reply.message.tool_calls if parent else latest.echoed)]
            request = turn.prompt.previous_response_id, turn.prompt.history.key
            sent_before, last_sent[request] = last_sent.get(request), turn
            for asked in _candidates(turn, parent, alike, sent_before):
                if found := _count(asked, turn, latest, counted):
                    yield from found
                    break
        for index, key in turn.result_of.items():
            if key[0] != turn.call.parent and key not in counted:  # a result that came turns later
                counted.add(key)
                asked = run.by_id[key[0]]
                yield ReportedRun(asked.tools[key[1]].request, turn.new[index], asked, turn)
        if requests := turn.reply.message.tool_calls:
            answers[_key(requests)].append(turn)


def _key(requests: Sequence[ToolCall]) -> Hashable:
    return tuple(map(identity, requests))


def _candidates(
    turn: ThreadedTurn,
    parent: ThreadedTurn | None,
    alike: Sequence[ThreadedTurn],
    sent_before: ThreadedTurn | None,
) -> Iterator[ThreadedTurn]:
    """Yield the answers that a request's results may be for, the likeliest first."""
    # A failed request that is sent again has new results only if the model was asked in between.
    since = sent_before.started_at if sent_before and sent_before.call.outcome.failed else 0
    if parent and parent.started_at > since:
        yield parent
    for answer in takewhile(lambda answer: answer.started_at > since, reversed(alike)):
        if not answer.retried and answer.prompt.history.key != turn.prompt.history.key:
            yield answer


def _count(
    asked: ThreadedTurn, carrier: ThreadedTurn, latest: LatestTurn, counted: set[ToolKey]
) -> list[ReportedRun]:
    """Return the results for which this answer had none yet, and add them to `counted`."""
    requests, found = asked.reply.message.tool_calls, []
    positions = pair(requests, latest.results, latest.echoed)
    for result, position in zip(latest.results, positions, strict=True):
        if position is not None and (asked.call.id, position) not in counted:
            counted.add((asked.call.id, position))
            found.append(ReportedRun(requests[position], result, asked, carrier))
    return found
