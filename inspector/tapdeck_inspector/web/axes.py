"""Scales for plots. Positions are percentages, so one drawing fits a window of any width."""

from collections.abc import Callable, Iterable
from math import ceil, floor, log10

from msgspec import Struct

_CLOCK_STEPS = (15e3, 30e3, 60e3, 120e3, 300e3, 600e3, 900e3, 1800e3, 3600e3)


class Axis(Struct, frozen=True):
    top: float
    ticks: list[tuple[float, str]]
    """The position and the label of each tick."""

    def at(self, value: float) -> float:
        return min(max(value / self.top, 0), 1) * 100


def axis(largest: float, label: Callable[[float], str], *, least: float = 1) -> Axis:
    """Return an axis from zero to a round number, in up to four steps of at least `least`."""
    step = max(_round_step(largest / 4), least)
    return _axis(max(1, ceil(largest / step)) * step, step, label)


def time_axis(span_ms: float) -> Axis:
    """Return a time axis that ends just past the span, so that the plot uses its full width."""
    span_ms = max(span_ms, 1)
    rough = span_ms / 6
    clock = (step for step in _CLOCK_STEPS if 10e3 < rough <= step)
    return _axis(span_ms * 1.015, next(clock, _round_step(rough)), duration)


def duration(ms: float) -> str:
    """Format a tick's time without needless digits: `500ms`, `1.5s` or `2m`."""
    units = ((3600e3, "h"), (60e3, "m"), (1e3, "s"))
    size, unit = next((each for each in units if ms >= each[0] and not ms % (each[0] / 2)), (0, ""))
    if not size:
        size, unit = (1e3, "s") if ms >= 1e3 else (1, "ms")
    return f"{ms / size:g}{unit}"


def amount(count: float) -> str:
    size, unit = next((u for u in ((1e6, "M"), (1e3, "k")) if count >= u[0]), (1, ""))
    return f"{count / size:g}{unit}"


def polyline(points: Iterable[tuple[float, float]]) -> str:
    """Return SVG `points` for a 100 by 100 box, from positions measured from its bottom left."""
    return " ".join(f"{x:.2f},{100 - y:.2f}" for x, y in points)


def _round_step(rough: float) -> float:
    if rough <= 0:
        return 0
    power = 10.0 ** floor(log10(rough))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)


def _axis(top: float, step: float, label: Callable[[float], str]) -> Axis:
    values = [step * index for index in range(floor(top / step + 1e-9) + 1)]
    return Axis(top, [(value / top * 100, label(value) if value else "0") for value in values])
