"""Measures what has happened but is not yet in the store.

A call counts from its arrival until its request is committed, and again, with every body that it
holds, from its end until that is committed. In between, the writer could free nothing by working
harder. So an answer is weighed once, when it ends, and a passing chunk costs nothing here.
"""

import threading
import time

from tapdeck.pipeline import Exchange

_CALL_BYTES = 20_000
"""Storing even the smallest call is about as much work as storing this many bytes."""
_EXCHANGE_BYTES = 4000
"""The memory that a call takes besides its bodies."""
_CHUNK_BYTES = 120
"""The memory that a chunk takes besides its data."""


class Backlog:
    """The event loop adds to it, and the writer's thread takes from it."""

    def __init__(self) -> None:
        self.size = 0
        """The work that is waiting, in bytes."""
        self._lock = threading.Lock()
        self._sizes: dict[Exchange, int] = {}
        self._ended: dict[Exchange, float] = {}

    @property
    def delay(self) -> float:
        """The seconds for which the oldest finished call has been waiting."""
        with self._lock:
            ended_at = next(iter(self._ended.values()), None)
        return 0 if ended_at is None else time.monotonic() - ended_at

    def arrived(self, exchange: Exchange) -> None:
        size = _CALL_BYTES + _bytes_held(exchange)
        with self._lock:
            self._resize(exchange, size)

    def ended(self, exchange: Exchange) -> None:
        size = _CALL_BYTES + _bytes_held(exchange)
        with self._lock:
            if exchange in self._sizes:  # otherwise it was given up as lost
                self._resize(exchange, size)
                self._ended[exchange] = time.monotonic()

    def request_stored(self, exchange: Exchange) -> None:
        with self._lock:
            if exchange not in self._ended:  # it may have ended while that was being written
                self._resize(exchange, 0)

    def remove(self, exchange: Exchange) -> None:
        """Forget a call that is stored whole, or lost."""
        with self._lock:
            self.size -= self._sizes.pop(exchange)
            self._ended.pop(exchange, None)

    def overflow(self, limit: int) -> list[Exchange]:
        """Return the finished calls that do not fit in `limit` bytes once older ones are in."""
        excess = []
        with self._lock:
            for exchange in self._ended:
                size = self._sizes[exchange] - _CALL_BYTES + _EXCHANGE_BYTES
                if size > limit:
                    excess.append(exchange)
                else:
                    limit -= size
        return excess

    def _resize(self, exchange: Exchange, size: int) -> None:
        self.size += size - self._sizes.get(exchange, 0)
        self._sizes[exchange] = size


def _bytes_held(exchange: Exchange) -> int:
    request, payload, forwarded = exchange.request.body, exchange.payload, exchange.forwarded
    size = len(request)
    if payload is not request:  # it was compressed, or a fault changed it
        size += len(payload)
    if forwarded and forwarded.body is not payload and forwarded.body is not request:
        size += len(forwarded.body)
    for tap in (exchange.sent, exchange.original):
        if tap:
            size += sum([len(data) for _, data in tap.chunks]) + _CHUNK_BYTES * len(tap.chunks)
    return size
