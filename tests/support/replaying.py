"""Replays recordings in-process, at a chosen time and place, with no socket or store."""

import asyncio
import json
from datetime import UTC, datetime

from msgspec.structs import replace

from tapdeck.pipeline import Exchange
from tapdeck.sources.tape.index import RecordedTape, RecordingIndex
from tapdeck.sources.tape.notes import MatchSettings
from tapdeck.sources.tape.source import Replay, TapeSource
from tapdeck.wire.apis import read_reply
from tapdeck.wire.sameness.surroundings import Surroundings
from tests.support.client import CHAT
from tests.support.recordings import recorded
from tests.support.runs import completion, says, user

THEN = datetime(2026, 12, 25, 10, 31, 7, tzinfo=UTC)
"""A Friday."""
NOW = datetime(2027, 1, 4, 16, 2, 48, tzinfo=UTC)
"""A Monday."""
NOWHERE = Surroundings()
ANN = Surroundings({"working": "/home/ann/my_shop", "home": "/home/ann"}, "anns-laptop", 0)
BOB = Surroundings({"working": "/Users/bob/My Work/shop", "home": "/Users/bob"}, "studio.local", 0)


def body(asked):
    """A request's body, from one question, a list of messages, or all its fields."""
    if asked is None:
        return b""
    asked = [user(asked)] if isinstance(asked, str) else asked
    fields = asked if isinstance(asked, dict) else {"messages": asked}
    return json.dumps({"model": "m", **fields}).encode()


def call(asked, answer="Fine.", **fields):
    """A recording. Its answer is a text, a message, or the chunks of a body."""
    answer = says(answer) if isinstance(answer, str) else answer
    chunks = [completion(answer)] if isinstance(answer, dict) else answer
    return recorded(body(asked), chunks, **fields)


class Replayer:
    def __init__(self, *calls, now=NOW, there=NOWHERE, here=NOWHERE, gap=1, **options):
        """The calls were recorded `gap` seconds apart. `options` are match settings or `Replay`'s."""
        timed = [replace(c, started_at=THEN.timestamp() + n * gap) for n, c in enumerate(calls)]
        settings = {
            name: options.pop(name) for name in ("match", "ignore", "mask") if name in options
        }
        tape = RecordedTape("t", timed, surroundings=there)
        self.index = RecordingIndex([tape], MatchSettings(**settings), current=here)
        self.now = now.timestamp()
        self.source = TapeSource(Replay(self.index, **options), live=None, began_at=self.now)

    def send(self, asked, target=CHAT, method="POST"):
        """Return the answer's status and chunks."""
        request = replace(recorded(body(asked), target=target).request, method=method)
        self.exchange = exchange = Exchange("now", request, request.body, started_at=self.now)

        async def answered():
            answer = await self.source(exchange)
            return answer.status, [chunk async for chunk in answer.body]

        status, chunks = asyncio.run(answered())
        exchange.end(exchange.verdict)
        return status, chunks

    def ask(self, asked, target=CHAT):
        """Return the answer as a message, or None for a miss."""
        status, chunks = self.send(asked, target)
        reply = read_reply(self.exchange.dialect, status, b"".join(chunks))
        return reply.message if status == 200 else None

    @property
    def miss(self):
        return str(self.source.misses[-1])

    @property
    def report(self):
        return "\n".join(self.source.report.lines())
