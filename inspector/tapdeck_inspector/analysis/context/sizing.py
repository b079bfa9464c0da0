"""Gives each piece a size, from how the reported usage grows between calls.

    call  input tokens  new pieces, with their estimates   sizes
    1     1,200         instructions 900, user 100         1,080 and 120
    2     9,240         assistant 40, result 7,000         46 and 7,994

What a call adds to the one before is shared among its new pieces in proportion to their estimates.
Growth well past the estimates goes first to pieces whose size the request does not show, such as
images. Where the growth cannot be trusted, a piece gets its estimate, corrected by how far earlier
estimates for that model were off.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf

from tapdeck_inspector.analysis.context.pieces import Piece
from tapdeck_inspector.analysis.context.windows import Window

_TOLERANCE = 1.3
"""Up to this many times its estimate, a size needs no other explanation."""
_LEAST_SHARE = 0.25
"""Growth below this share of the estimates means that the provider left something out."""
_MOST_AFTER_REWRITE = 2
_INEXPLICABLE = 2
_LEAST_INEXPLICABLE = 100
"""An excess of this many times the estimates, and this many tokens, is no tokenizer's doing."""
_PRIOR_TOKENS = 500
"""How much text must be measured before it counts as much as the bare estimate."""


class _Calibration:
    """Reported tokens for each estimated one."""

    def __init__(self) -> None:
        self.reported: float = _PRIOR_TOKENS
        self.estimated: float = _PRIOR_TOKENS

    @property
    def ratio(self) -> float:
        return self.reported / self.estimated

    def learn(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            if piece.size and _LEAST_SHARE < piece.size / piece.estimate < 1 + _INEXPLICABLE:
                self.reported += piece.size
                self.estimated += piece.estimate


def give_sizes(windows: Iterable[Window]) -> None:
    every = list(windows)
    models: defaultdict[str | None, _Calibration] = defaultdict(_Calibration)
    for window in every:
        if window.metered:
            _measure(window, models[window.call.model])
    for window in every:
        _estimate(_unsized(window), models[window.call.model])
        window.size()


def _unsized(window: Window) -> list[Piece]:
    pieces = (piece for chain in window.chains for _, piece in chain.unsummed())
    return [piece for piece in dict.fromkeys(pieces) if piece.size is None]


def _sized(window: Window) -> float:
    """Return the sum over the pieces that have a size already."""
    total = 0.0
    for chain in window.chains:
        rest = chain.unsummed()
        summed = rest[0][0].parent if rest else chain
        total += (summed.end or 0 if summed else 0) + sum(piece.size or 0 for _, piece in rest)
    return total


def _measure(window: Window, model: _Calibration) -> None:
    new, anchor = _unsized(window), window.last_metered
    growth = (window.call.input_tokens or 0) - _sized(window)
    if anchor:  # what was unexplained then is no growth
        growth -= (anchor.call.input_tokens or 0) - anchor.size()
    text = [piece for piece in new if piece.unseen != inf]
    expected = sum(piece.estimate for piece in text) * model.ratio
    measured = anchor is not None and window.extends(anchor)
    least = expected * _LEAST_SHARE if anchor else 0
    most = expected * _MOST_AFTER_REWRITE if anchor and not measured and text == new else inf
    if new and least < growth < most:
        _share(growth, new, model.ratio)
        for piece in new:
            piece.measured = measured
        if (measured or anchor is None) and not any(piece.kind == "media" for piece in new):
            model.learn([piece for piece in text if not piece.unseen])
    else:
        _estimate(new, model)
    window.size()


def _share(growth: float, pieces: Sequence[Piece], ratio: float) -> None:
    """Give the pieces sizes that add up to `growth`."""
    sizes = {piece: piece.estimate * ratio for piece in pieces}
    if media := [piece for piece in pieces if piece.kind == "media"]:
        text = sum(size for piece, size in sizes.items() if piece.kind != "media")
        sizes |= dict.fromkeys(media, max(1, (growth - text) / len(media)))
    expected = sum(sizes.values())
    if growth > expected * _TOLERANCE:
        bounded = [piece for piece in pieces if 0 < piece.unseen < inf]
        room = sum(piece.unseen for piece in bounded)
        for piece in bounded:
            sizes[piece] += min(growth - expected, room) * piece.unseen / room
        rest = max(growth - expected - room, 0)
        takers = [piece for piece in pieces if piece.unseen == inf and not piece.last_resort]
        if not takers and rest > max(expected * _INEXPLICABLE, _LEAST_INEXPLICABLE):
            takers = [piece for piece in pieces if piece.last_resort]
        for piece in takers:
            sizes[piece] += rest / len(takers)
    scale = growth / sum(sizes.values())
    for piece, size in sizes.items():
        piece.size = size * scale


def _estimate(pieces: Iterable[Piece], model: _Calibration) -> None:
    for piece in pieces:
        piece.size = piece.estimate * model.ratio
