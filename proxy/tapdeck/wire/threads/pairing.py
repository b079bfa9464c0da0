"""Answers one question for every feature: which tool call does this result belong to?

A result belongs to the call that has its id. Gemini and Ollama send no ids, so there it belongs to
the first unanswered call of its tool. Some clients replace the model's ids with their own, and
then the copy of the answer in their next request says which id stands for which call.

    the model asked    weather(Oslo), weather(Rome), clock()
    the results are    clock: noon, weather: snow, weather: sun
    `pair` returns     [2, 0, 1]
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from tapdeck.wire.history import History
from tapdeck.wire.model import Message, ToolCall


class LatestTurn(NamedTuple):
    """The end of a request's history, from the model's last answer on."""

    echoed: list[ToolCall]
    """That answer's tool calls, as the client sent them back. Empty if the provider holds them."""
    results: list[Message]
    """The tool results that follow it."""


def latest_turn(history: History) -> LatestTurn:
    """Read a history backwards as far as the model's last answer."""
    newest_first = (prefix.last for prefix in history.prefixes() if prefix.last)
    results: list[Message] = []
    for message in newest_first:
        if message.role == "assistant":
            answer = [message, *takewhile(lambda one: one.role == "assistant", newest_first)]
            return LatestTurn([c for one in answer[::-1] for c in one.tool_calls], results[::-1])
        if message.role == "tool":
            results.append(message)
    return LatestTurn([], results[::-1])


def pair(
    asked: Sequence[ToolCall], results: Sequence[Message], echoed: Sequence[ToolCall] = ()
) -> list[int | None]:
    """Return, for each result, the index in `asked` of the call that it answers, or None.

    No call gets two results. `echoed` is the client's copy of `asked`, where it sent one.
    """
    ids = _ids_in_results(asked, echoed)
    waiting = list(range(len(asked)))
    found: list[int | None] = [None] * len(results)
    # Ids go first, so that a result without one cannot take a call that another result names.
    for by_id in (True, False):
        for position, result in enumerate(results):
            if found[position] is not None:
                continue
            for index in waiting:
                if ids[index] and result.tool_call_id:
                    fits = result.tool_call_id in (ids[index], asked[index].id)
                else:
                    fits = not by_id and result.tool_name in ("", asked[index].name)
                if fits:
                    found[position] = index
                    waiting.remove(index)
                    break
    return found


def _ids_in_results(asked: Sequence[ToolCall], echoed: Sequence[ToolCall]) -> list[str]:
    """Return the id by which the client knows each call: the model's, unless it made its own."""
    ids = [call.id for call in asked]
    if any(call.id and call.id in ids for call in echoed):
        return ids
    copies = list(echoed)
    for index, call in enumerate(asked):
        if copy := next((one for one in copies if one.name == call.name), None):
            copies.remove(copy)
            ids[index] = copy.id
    return ids
