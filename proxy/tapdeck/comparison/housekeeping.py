"""Picks out the part of MCP's housekeeping that says nothing about a run.

How often a client shakes hands, lists tools or pings depends on its caches and its timers. So a
ping, a notification or a stream for listening never counts. Other housekeeping counts only when it
is news: the first time that it is asked, and whenever its answer changes.

    initialize   tools/list -> A   ping   tools/list -> A   initialize   tools/list -> B
    counts       counts                                                  counts

The same goes for a poll of a background response: only the first that gets the answer counts.
"""

from collections.abc import Hashable

from tapdeck.records import Recording
from tapdeck.wire.sameness.normalizer import Normalizer


class Housekeeping:
    """Follows one run."""

    def __init__(self) -> None:
        self._normalizer = Normalizer()
        self._latest_answers: dict[Hashable, object] = {}

    def says_nothing(self, recording: Recording, answer: object) -> bool:
        tool, request = recording.callee.tool, recording.request
        if (fetch := recording.callee.fetch) and not fetch.cancels:
            if recording.reply().pending:
                return True
            return self._is_repeat(fetch, answer)
        if tool is None or tool.call:
            return False
        if tool.protocol.is_incidental(tool, request.body):
            return True
        return self._is_repeat((tool.server, self._normalizer.fields(request)), answer)

    def _is_repeat(self, asked: Hashable, answer: object) -> bool:
        repeated = self._latest_answers.get(asked) == answer
        self._latest_answers[asked] = answer
        return repeated
