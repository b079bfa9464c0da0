"""Sends an answer to a client, over HTTP or a WebSocket: records each chunk, up to --max-body."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable

from tapdeck.errors import TooLarge
from tapdeck.pipeline import Answer, Exchange
from tapdeck.wire.http import Ending, header

Write = Callable[[bytes], Awaitable[object]]


class Delivery:
    """One answer on its way to the client.

    Send `self.answer`, and not the answer that was passed in: one whose Content-Length is over the
    limit is replaced by a 413. tapdeck's own errors are exempt from the limit.
    """

    def __init__(self, exchange: Exchange, answer: Answer, limit: int) -> None:
        size = int(header(answer.headers, "content-length") or 0)
        if size > limit and exchange.verdict is Ending.COMPLETE:
            message = limit_message(f"the response's body has {size:,} bytes", limit)
            answer = exchange.refuse(Ending.REFUSED, 413, message)
        self.exchange, self.answer, self._bytes_left = exchange, answer, limit
        self._tap = exchange.sent = exchange.tap(answer)

    async def send(self, chunks: AsyncIterator[bytes], write: Write) -> None:
        """Record each chunk and write it. Raise `TooLarge` for the chunk that passes the limit.

        Several calls share one limit, as the two directions of a WebSocket do.
        """
        record, now = self._tap.chunks.append, time.perf_counter
        async for chunk in chunks:
            self._bytes_left = left = self._bytes_left - len(chunk)
            if left < 0 and self.exchange.verdict is Ending.COMPLETE:
                raise TooLarge("the response's body is too large")
            record((now(), chunk))
            await write(chunk)


def limit_message(problem: object, limit: int) -> str:
    """Return the text of an error that says what was too large, and how to allow it."""
    return f"{problem}, and the limit is {limit / 2**20:g} MB. Raise it with --max-body."
