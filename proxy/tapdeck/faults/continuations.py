"""Keeps faults working where a request names the previous response in place of its history.

Such a request does not say which calls its tool results answer, and the provider has never heard
of a response that a fault made up, whether in this run or in the one that is being replayed.
"""

from functools import partial

from cachetools import LRUCache

from tapdeck.faults.bodies import forward
from tapdeck.pipeline import Exchange
from tapdeck.wire.lenient import Object, load_object
from tapdeck.wire.model import Message, ToolCall

MADE_UP = "fault"
"""Is in the id of each response that a fault makes up, after the provider's prefix."""
_MOST_WATCHED = 4096
_MOST_MISSED = 256  # fewer, as each holds a request's input


class Continuations:
    def __init__(self) -> None:
        self._open: set[Exchange] = set()
        self._calls = LRUCache[str, tuple[ToolCall, ...]](_MOST_WATCHED)
        self._missed = LRUCache[str, Object](_MOST_MISSED)

    def begin(self, exchange: Exchange) -> None:
        """Follow a call. If it continues a made-up response, add the turn that the provider missed."""
        if not (exchange.dialect and (held := exchange.dialect.held_history)):
            return
        if self._missed or any(one.injections for one in self._open):
            previous = exchange.prompt.previous_response_id or ""
            if MADE_UP in previous and previous not in self._missed:
                for other in self._open:  # a client may act before its stream has closed
                    self._remember_replayed(other, previous)
            if missed := self._missed.get(previous):
                forward(exchange, held.inline_turn(missed, load_object(exchange.request.body)))
        self._open.add(exchange)
        exchange.cleanups.append(partial(self._end, exchange))

    def watch(self, exchange: Exchange) -> None:
        """Remember which tools this call's answer asks for, once it has one."""
        if exchange.dialect and exchange.dialect.held_history:
            exchange.cleanups.append(partial(self._read, exchange))

    def calls_before(self, exchange: Exchange) -> tuple[ToolCall, ...]:
        """Return the tool calls of the response that a request continues, if it was watched."""
        if not (previous := exchange.prompt.previous_response_id):
            return ()
        if previous not in self._calls:  # a client may act before its stream has closed
            for other in self._open:
                self._read(other)
        return self._calls.get(previous, ())

    def remember_synthetic(self, exchange: Exchange, response_id: str, answer: Message) -> None:
        """Remember a request that the provider never got, and the answer that a fault gave it."""
        if exchange.dialect and (held := exchange.dialect.held_history):
            asked = load_object((exchange.forwarded or exchange.request).body)
            self._missed[response_id] = held.turn(asked, answer)

    def _end(self, exchange: Exchange) -> None:
        self._open.remove(exchange)
        if exchange.injections:
            self._remember_replayed(exchange)

    def _remember_replayed(self, exchange: Exchange, wanted: str | None = None) -> None:
        reply = exchange.reply()
        given = reply.response_id or ""
        if MADE_UP in given and given not in self._missed and wanted in (None, given):
            self.remember_synthetic(exchange, given, reply.message)

    def _read(self, exchange: Exchange) -> None:
        reply = exchange.reply()
        if reply.response_id and reply.message.tool_calls:
            self._calls[reply.response_id] = reply.message.tool_calls
