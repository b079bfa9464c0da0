"""Puts the earlier run's ids, signatures and reasoning into the later run's requests.

A provider makes these up for each answer, and the agent echoes them in its next request. So two
live runs differ from the second call on, although a replay of the first would have matched. If
the earlier answer called `call_A` and the later one `call_B`, then `"tool_call_id": "call_B"`
becomes `"tool_call_id": "call_A"`: what the agent would have sent in that replay.
"""

import re
from collections import defaultdict
from functools import partial
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from tapdeck.comparison.answers import ARGUMENTS, IDS, SEALED, leaves
from tapdeck.records import Recording
from tapdeck.wire.growing import UNSETTLED_ITEMS, RecentBodies
from tapdeck.wire.http import Request
from tapdeck.wire.lenient import loads
from tapdeck.wire.model import Reply
from tapdeck.wire.pieces import cuts_around

_REASONING = ("thinking", "reasoning", "reasoning_content", "text")
_ECHO = re.compile(
    rb'("(?:(\w*(?:id|Id))|%b)"\s*:\s*)("(?:[^"\\]++|\\.)*+")'
    % "|".join((*SEALED, *_REASONING)).encode()
)

MadeUp = dict[str, list[str]]
"""The values that a provider made up for one answer, in order, by the name of their field."""


def made_up(reply: Reply, events: list[Any]) -> MadeUp:
    found: dict[str, dict[str, None]] = {"reasoning": {reply.message.reasoning: None}}
    for event in events:
        for path, value in leaves(event):
            name = "summary" if path[-3::2] == ("summary", "text") else path[-1]
            wanted = name in (*IDS, *SEALED, "summary") and not set(ARGUMENTS) & set(path)
            if wanted and isinstance(value, str):
                found.setdefault(str(name), {})[value] = None
    return {name: list(filter(None, values)) for name, values in found.items()}


class Echoes:
    def __init__(self) -> None:
        self._ids: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._restored: dict[bytes, bytes] = {}
        """By piece, since each request repeats the history of the one before."""
        self._holders: defaultdict[str, list[bytes]] = defaultdict(list)
        """The pieces in which each value was seen, to be restored again once more is known."""
        self._recent: RecentBodies[bytes] = RecentBodies()
        """The start of each recent long request, with its history as it was restored."""

    def learn(self, earlier: MadeUp, later: MadeUp) -> None:
        """Note that two answers stand for each other."""
        for name, values in later.items():
            known = self._ids if name in IDS else self._texts
            for new, old in zip(values, earlier.get(name, ()), strict=False):
                if known.get(new, new) != old:
                    known[new] = old
                    for piece in self._holders.pop(new, ()):
                        self._restored.pop(piece, None)
                        self._recent = RecentBodies()

    def restore(self, recording: Recording) -> Request:
        """Return a request of the later run, as it would have been after the earlier answers."""
        request, dialect = recording.request, recording.dialect
        body = self._in_body(request.body, dialect.history_field if dialect else None)
        target, url = self._in_path(request.target), self._in_path(request.url)
        return replace(request, target=target, url=url, body=body)

    def _in_body(self, body: bytes, field: str | None) -> bytes:
        cuts, start = self._recent.cut(field, body, field)
        history, done = (start.state, len(start.cuts) - 1) if start else (b"", 0)
        settled = max(len(cuts) - 1 - UNSETTLED_ITEMS, done)
        history += self._in_pieces(body, cuts[done : settled + 1])
        self._recent.keep(field, body, cuts[: settled + 1], history)
        before, after = cuts_around(body, cuts)
        head, tail = self._in_pieces(body, before), self._in_pieces(body, after)
        return b"".join([head, history, self._in_pieces(body, cuts[settled:]), tail])

    def _in_pieces(self, data: bytes, cuts: list[int]) -> bytes:
        """Return the data from the first cut to the last, restored a piece at a time."""
        pieces = [data[left:right] for left, right in pairwise(cuts)]
        for piece in pieces:
            if piece not in self._restored:
                self._restored[piece] = _ECHO.sub(partial(self._in_field, piece), piece)
        return b"".join([self._restored[piece] for piece in pieces])

    def _in_field(self, piece: bytes, field: re.Match[bytes]) -> bytes:
        try:
            value = loads(field[3])
        except ValueError:
            return field[0]
        self._holders[value].append(piece)
        earlier = (self._ids if field[2] else self._texts).get(value, value)
        return field[0] if earlier == value else field[1] + msgspec.json.encode(earlier)

    def _in_path(self, url: str) -> str:
        return re.sub(r"(?<=/)[^/?]+", lambda step: self._ids.get(step[0], step[0]), url)
