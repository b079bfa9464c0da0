"""Which calls a rule applies to."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import blake2b
from typing import Annotated

import msgspec

from tapdeck.faults.declaration import Key
from tapdeck.faults.values import GLOB, PHRASE, PROBABILITY, SPAN, Span, number
from tapdeck.pipeline import Exchange
from tapdeck.wire.sameness import Normalizer

DEFAULT_NORMALIZER = Normalizer()


class RequestView:
    """A call as rules see it. What several rules need is worked out once, on first use."""

    def __init__(self, exchange: Exchange, normalizer: Normalizer = DEFAULT_NORMALIZER) -> None:
        self.exchange, self._normalizer = exchange, normalizer

    @cached_property
    def digest(self) -> bytes:
        """A hash that is equal for requests which a replay takes to be the same.

        Seeded draws come from it, so a change to this formula changes what every seed gives.
        """
        request = self.exchange.request
        line = ascii((request.method, self._normalizer.path(request.path))).encode()
        return blake2b(line + self._normalizer.fields(request), digest_size=16).digest()

    def contains(self, text: str) -> bool:
        """Return whether the body has this text, however the client's JSON escapes it."""
        return (
            text.encode() in self.exchange.request.body
            or msgspec.json.encode(text)[1:-1] in self._canonical_body
        )

    @cached_property
    def _canonical_body(self) -> bytes:
        try:
            return msgspec.json.encode(msgspec.json.decode(self.exchange.request.body))
        except (ValueError, RecursionError):
            return self.exchange.request.body


@dataclass(frozen=True)
class Selector:
    """The keys that every rule takes. The first four match calls; the rest choose among the matches."""

    model: Annotated[str | None, Key(GLOB, "the model that the request names")] = None
    path: Annotated[str | None, Key(GLOB, "the request's path, without its query")] = None
    contains: Annotated[str | None, Key(PHRASE, "text anywhere in the request's body")] = None
    tape: Annotated[str | None, Key(GLOB, "the tape that the call is recorded on")] = None
    call: Annotated[Span | None, Key(SPAN, "which of the matching calls, retries included")] = None
    times: Annotated[int | None, Key(number(1), "stop after firing this often")] = None
    p: Annotated[float, Key(PROBABILITY, "the chance for each call")] = 1

    def matches(self, view: RequestView) -> bool:
        exchange = view.exchange
        return (
            (self.tape is None or fnmatchcase(exchange.tape, self.tape))
            and (self.path is None or fnmatchcase(exchange.request.path, self.path))
            and (self.model is None or fnmatchcase(exchange.prompt.model or "", self.model))
            and (self.contains is None or view.contains(self.contains))
        )

    def includes(self, call: int) -> bool:
        return self.call is None or self.call.first <= call <= self.call.last
