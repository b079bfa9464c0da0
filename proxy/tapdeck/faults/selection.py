"""Which calls a rule applies to."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import blake2b
from typing import Annotated

import msgspec

from tapdeck.faults.declaration import Key
from tapdeck.faults.values import GLOB, PHRASE, PROBABILITY, SPAN, Span, Target, choice, number
from tapdeck.pipeline import Exchange
from tapdeck.wire.sameness import Normalizer
from tapdeck.wire.tools import ToolRequest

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
    """The keys that every rule takes. The last three choose among the calls that the rest match."""

    on: Annotated[
        Target, Key(choice("model", "tool"), "select calls to the model, or calls to tools")
    ] = "model"
    tool: Annotated[
        str | None, Key(GLOB, "the name of a tool or of its server; implies `on=tool`")
    ] = None
    model: Annotated[str | None, Key(GLOB, "the model that the request names")] = None
    path: Annotated[str | None, Key(GLOB, "the request's path, without its query")] = None
    contains: Annotated[str | None, Key(PHRASE, "text anywhere in the request's body")] = None
    tape: Annotated[str | None, Key(GLOB, "the tape that the call is recorded on")] = None
    call: Annotated[
        Span | None, Key(SPAN, "which matching calls, counted from 1; retries count too")
    ] = None
    times: Annotated[
        int | None, Key(number(1), "stop after the rule has fired this many times")
    ] = None
    p: Annotated[float, Key(PROBABILITY, "the probability of firing on each matching call")] = 1

    def matches(self, view: RequestView) -> bool:
        exchange = view.exchange
        return (
            self._is_aimed_at(exchange)
            and (self.tape is None or fnmatchcase(exchange.tape, self.tape))
            and (self.path is None or fnmatchcase(exchange.request.path, self.path))
            and (self.model is None or fnmatchcase(exchange.prompt.model or "", self.model))
            and (self.contains is None or view.contains(self.contains))
        )

    def _is_aimed_at(self, exchange: Exchange) -> bool:
        tool = exchange.tool
        if self.on == "tool":
            return tool is not None and self._names(tool)
        # An MCP server that nobody declared as a tool is also just an upstream, which has paths.
        return tool is None or (self.path is not None and exchange.request.tool_name is None)

    def _names(self, tool: ToolRequest) -> bool:
        if tool.call is None:
            return self.tool == tool.method
        pattern = (self.tool or "*").casefold()
        return any(fnmatchcase(name.casefold(), pattern) for name in (tool.call.name, tool.server))

    def includes(self, call: int) -> bool:
        return self.call is None or self.call.first <= call <= self.call.last
