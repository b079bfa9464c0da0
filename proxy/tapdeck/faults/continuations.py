"""Keeps faults working where a request names the previous response in place of its history.

Such a request does not say which calls its tool results answer, and the provider has never heard
of a response that a fault made up.
"""

from functools import partial

from cachetools import LRUCache

from tapdeck.faults.bodies import forward
from tapdeck.pipeline import Exchange
from tapdeck.wire.lenient import Object, load_object
from tapdeck.wire.model import Message, ToolCall

_MOST_WATCHED = 4096
_MOST_MISSED = 256  # fewer, as each holds a request's input


class Continuations:
    def __init__(self) -> None:
        self._open: set[Exchange] = set()
        self._calls = LRUCache[str, tuple[ToolCall, ...]](_MOST_WATCHED)
        self._missed = LRUCache[str, Object](_MOST_MISSED)

    def watch(self, exchange: Exchange) -> None:
        """Remember which tools this call's answer asks for, once it has one."""
        if exchange.dialect and exchange.dialect.held_history:
            self._open.add(exchange)
            exchange.cleanups += partial(self._open.remove, exchange), partial(self._read, exchange)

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

    def inline_missing_turn(self, exchange: Exchange) -> None:
        """If a request continues a made-up response, add the turn that the provider missed."""
        if not self._missed or not (exchange.dialect and (held := exchange.dialect.held_history)):
            return
        if missed := self._missed.get(exchange.prompt.previous_response_id or ""):
            forward(exchange, held.inline_turn(missed, load_object(exchange.request.body)))

    def _read(self, exchange: Exchange) -> None:
        reply = exchange.reply()
        if reply.response_id and reply.message.tool_calls:
            self._calls[reply.response_id] = reply.message.tool_calls
