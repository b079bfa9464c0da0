"""Stores which result answers each tool call, for the `tool_calls` view."""

from typing import NamedTuple

from cachetools import LRUCache

from tapdeck.store.messages import MessageWriter, parts
from tapdeck.store.rows import Rows
from tapdeck.wire.history import History
from tapdeck.wire.model import Message, ToolCall
from tapdeck.wire.threads import Place
from tapdeck.wire.threads.pairing import LatestTurn, latest_turn, pair

_REMEMBERED_CALLS = 1024
_ASKED = """
select position, coalesce(tool_call_id, ''), tool_name
from mentions cross join message_rows m on m.id = message_id
where call_id = ? and side = 'response' and role = 'tool_call' order by position
"""
_ASKED_EARLIER = """
select call_id, position
from call_rows c cross join mentions on call_id = c.id cross join message_rows m on m.id = message_id
where conversation = ? and c.id < ? and side = 'response' and tool_call_id = ?
order by c.id desc limit 1
"""


class _Results(NamedTuple):
    """The results that one request brought."""

    call: int
    place: Place
    turn: LatestTurn


class ToolResultWriter:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._asked: LRUCache[int, dict[int, ToolCall]] = LRUCache(_REMEMBERED_CALLS)
        """The tool calls of recent answers, by their positions in `mentions`."""
        self._early: LRUCache[int, list[_Results]] = LRUCache(_REMEMBERED_CALLS)
        """Results for a call that is still open. A client may act before its stream has ended."""

    def asked(self, call: int, place: Place, history: History, messages: MessageWriter) -> None:
        """Take in a request, and pair the results at the end of its history."""
        if place.parent is None or not (turn := latest_turn(history)).results:
            return
        results = _Results(call, place, turn)
        if (asked := self._tool_calls(place.parent)) is None:
            self._early.setdefault(place.parent, []).append(results)
        else:
            self._pair(results, asked, messages)

    def answered(self, call: int, answer: Message, messages: MessageWriter) -> None:
        if answer.tool_calls:
            rows = enumerate(parts([answer]), 1)
            positions = [position for position, row in rows if row.role == "tool_call"]
            asked = self._asked[call] = dict(zip(positions, answer.tool_calls, strict=True))
            for results in self._early.pop(call, None) or ():
                self._pair(results, asked, messages)

    def _tool_calls(self, call: int) -> dict[int, ToolCall] | None:
        """Return the tool calls in a call's answer, or None if it has not ended."""
        if call in self._asked:
            return self._asked[call]
        query = "select 1 from call_rows where id = ? and outcome = 'in_flight'"
        if self._rows.query(query, (call,)).fetchone():
            return None
        found = self._rows.query(_ASKED, (call,))
        return {position: ToolCall(id, name, "") for position, id, name in found}

    def _pair(self, results: _Results, asked: dict[int, ToolCall], messages: MessageWriter) -> None:
        place, turn, positions = results.place, results.turn, list(asked)
        indexes = pair(list(asked.values()), turn.results, turn.echoed)
        for result, index in zip(turn.results, indexes, strict=True):
            if index is not None:
                asker = place.parent, positions[index]
            elif result.tool_call_id:  # a late result, for an answer further back
                values = place.conversation, results.call, result.tool_call_id
                asker = self._rows.query(_ASKED_EARLIER, values).fetchone()
            else:
                continue
            if asker:
                message = messages.id_of(result)
                self._rows.add_with_ids("tool_results", *asker, results.call, message)
