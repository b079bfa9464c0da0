"""Says what fills a model's context window, and what carrying each part of it cost over a run.

How it works. An agent sends its whole history on every call, so a part is paid for as often as it
is carried. Four steps lead from a `Run` to the report, each in time that follows what is new:

1. `windows.py` finds the pieces that each call had: schemas, instructions, messages and media.
2. `sizing.py` gives each piece a size, from the growth of the reported usage between calls.
3. `charging.py` scales the sizes to each call's reported input, and prices them by their place.
4. `waste.py` and `cache_misses.py` look for what could have been saved.

    call  input tokens  instructions  user  assistant  result
    1     1,100         1,000         100
    2     9,150         1,000         100   50         8,000
    3     9,250         1,000         150   100        8,000

The result has 8,000 tokens, and 16,000 of the 19,500 carried tokens are its.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from math import ceil

from tapdeck.errors import TapdeckError
from tapdeck.prices import Prices, context_window
from tapdeck.records import Call
from tapdeck.sources import describe, is_mock
from tapdeck.sources.synthetic import is_made_up
from tapdeck.text import excerpt
from tapdeck_inspector.analysis.context.bills import input_bill
from tapdeck_inspector.analysis.context.cache_misses import RequestOf, cache_misses
from tapdeck_inspector.analysis.context.charging import charge
from tapdeck_inspector.analysis.context.pieces import Piece, hosted_tools
from tapdeck_inspector.analysis.context.report import (
    CallWindow,
    ContextReport,
    Part,
    Share,
    Waste,
)
from tapdeck_inspector.analysis.context.servers import Servers
from tapdeck_inspector.analysis.context.sizing import give_sizes
from tapdeck_inspector.analysis.context.waste import (
    oversized_results,
    repeated_results,
    unused_tools,
)
from tapdeck_inspector.analysis.context.windows import Window, Windows
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.analysis.totals import real_or_all, sum_costs
from tapdeck_inspector.summaries import asks_a_model

__all__ = ["CallWindow", "ContextReport", "Part", "RunContext", "Share", "Waste"]

_RECENT_TURNS = 10
_EXCERPT = 80


class RunContext:
    """The analysis of one run. Once it is built, the window at any call is cheap to ask for."""

    def __init__(
        self, run: Run, prices: Prices | None = None, request_of: RequestOf | None = None
    ) -> None:
        """With `request_of`, a cache miss can also be traced to an image or a cache mark."""
        self._request_of = request_of
        prices, self._windows = prices or Prices(), Windows(run)
        every = self._windows.by_id.values()
        give_sizes(every)
        self._answered = [window for window in every if _reached_the_model(window)]
        real = [window for window in self._answered if not is_mock(window.call)]
        self._counted = real or self._answered
        self._mock = bool(self._answered) and not real
        self._bills = {
            window.call.id: bill
            for window in self._counted
            if (bill := input_bill(window.turn.turn, prices))
        }
        self.unpriced = len(self._counted) - sum(bill.complete for bill in self._bills.values())
        """How many calls have no usage, or lack a rate for their input."""
        charge(self._windows.links, self._counted, self._bills)
        pieces = dict.fromkeys(link.piece for link in self._windows.links)
        # A piece that only stands ready for unseen input, and got none, is no part.
        self._parts = _parts(
            [piece for piece in pieces if piece and (piece.estimate >= 1 or piece.tokens > 1e-6)],
            Servers(turn.turn for turn in run.turns),
        )
        self.parts = list(self._parts.values())
        """The most carried first."""
        self._indexes = {piece: index for index, piece in enumerate(self._parts)}

    @property
    def calls(self) -> Sequence[Call]:
        """The calls that have a window, in order. The mock's count only if there are no others."""
        return real_or_all([window.call for window in self._windows.by_id.values()])

    def report(self, call: int | None = None, limit: int | None = None) -> ContextReport:
        """`call` and `limit` are passed on to `window`."""
        calls = [window.call for window in self._counted]
        return ContextReport(
            len(calls),
            sum(each.input_tokens or 0 for each in calls),
            sum_costs(bill.cost for bill in self._bills.values()),
            sum(not each.input_tokens for each in calls),
            self.unpriced,
            sum(describe(each.source).replayed for each in calls),
            self._mock,
            len(self._answered) - len(calls),
            self.window(call, limit),
            self.parts,
            self.waste(),
        )

    def waste(self) -> list[Waste]:
        sent = {piece: part for piece, part in self._parts.items() if part.calls}
        hosted = {name for window in self._counted for name in hosted_tools(window.turn.prompt)}
        found = [
            *unused_tools(sent, self._windows.called, hosted),
            *repeated_results(sent),
            *oversized_results(sent),
            *cache_misses(self._counted, self._bills, self._request_of),
        ]
        return sorted(found, key=lambda each: (-(each.cost_usd or 0), -each.tokens))

    def window(self, call: int | None = None, limit: int | None = None) -> CallWindow | None:
        """Return what fills a call's window, or None if the run has no call to a model.

        The default is the latest call of the conversation that carried most, even if it was refused,
        as one that overflows is. `limit` is the size of the window, in place of the price table's.
        """
        window = self._latest() if call is None else self._windows.by_id.get(call)
        if window is None:
            if call is None:
                return None
            raise TapdeckError(
                f"call {call} is not a request to a model in this run. `tapdeck calls` lists them."
            )
        pieces = [piece for chain in window.chains[::-1] for _, piece in chain.backwards()][::-1]
        pieces = [piece for piece in pieces if piece in self._indexes]
        used, growth = _tokens(window), _growth(window)
        total = sum(piece.size or 0 for piece in pieces) or 1
        sizes = _rounded((piece.size or 0) * used / total for piece in pieces)
        models = filter(None, (window.turn.reply.model, window.call.model))
        limit = limit or next(filter(None, map(context_window, models)), None)
        left = None
        if limit and (growth or used >= limit):
            left = max(limit - used, 0) // (growth or 1)
        shares = [Share(self._indexes[p], size) for p, size in zip(pieces, sizes, strict=True)]
        estimated, mock = not window.call.input_tokens, is_mock(window.call)
        return CallWindow(
            window.call.id, window.call.model, used, estimated, mock, limit, growth, left, shares
        )

    def _latest(self) -> Window | None:
        carried: Counter[int | None] = Counter()
        latest: dict[int | None, Window] = {}
        for call in self.calls:
            window = latest[call.conversation] = self._windows.by_id[call.id]
            carried[call.conversation] += _tokens(window)
        return latest[max(carried, key=carried.__getitem__)] if latest else None


def _reached_the_model(window: Window) -> bool:
    call = window.call
    answered = asks_a_model(call) and call.status == 200 and not is_made_up(call.injections)
    return bool(call.input_tokens) or answered


def _tokens(window: Window) -> int:
    return window.call.input_tokens or round(window.size())


def _growth(window: Window) -> int | None:
    """Return the mean growth of the latest turns, as far back as the window has not shrunk."""
    first, turns = window, 0
    while first.parent and turns < _RECENT_TURNS and _tokens(first.parent) <= _tokens(first):
        first, turns = first.parent, turns + 1
    return ceil((_tokens(window) - _tokens(first)) / turns) if turns else None


def _parts(pieces: Sequence[Piece], servers: Servers) -> Mapping[Piece, Part]:
    ranked = sorted(pieces, key=lambda piece: -piece.carried - piece.tokens * piece.unmetered_calls)
    descriptions = {piece.name: piece.text for piece in pieces if piece.kind == "tool_schema"}
    return {
        piece: Part(
            piece.kind,
            piece.name,
            round(piece.tokens),
            carried,
            round(max(piece.cost, 0), 10) if piece.priced_calls else None,
            servers.of(piece.name, descriptions.get(piece.name, "")) if piece.name else None,
            excerpt(piece.text, _EXCERPT),
            piece.call,
            piece.calls,
            piece.measured,
            round(piece.tokens * piece.unmetered_calls),
        )
        for piece, carried in zip(ranked, _rounded(p.carried for p in ranked), strict=True)
    }


def _rounded(values: Iterable[float]) -> list[int]:
    """Round each value up or down, so that they still add up to their rounded sum."""
    return [b - a for a, b in pairwise(map(round, accumulate(values, initial=0.0)))]
