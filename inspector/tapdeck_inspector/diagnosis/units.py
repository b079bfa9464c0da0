"""Converts a quantity to the other usual units of its kind, as an answer may for its reader."""

import re
from collections.abc import Iterator

from tapdeck_inspector.diagnosis.patterns import LazyPattern

_SIZES = (
    {"mm|millimet": 1e-3, "cm|centimet": 0.01, "m|met": 1, "km|kilomet": 1e3}
    | {"inch": 0.0254, "ft|feet|foot": 0.3048, "yd|yard": 0.9144, "mi|mile": 1609.344},
    {"mg|milligram": 1e-3, "g|gram": 1, "kg|kilogram": 1e3, "tonne": 1e6}
    | {"oz|ounce": 28.349523, "lb|lbs|pound": 453.59237},
    {"ml|millilit": 1e-3, "l|lit": 1, "gal|gallon": 3.785412},
    {"km/h|kph": 1, "mph": 1.609344, "m/s": 3.6, "knot": 1.852},
    {"ms|millisecond": 1e-3, "s|sec|second": 1, "min|minute": 60, "h|hour": 3600, "day": 86400},
    {"byte": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30},
)
"""For each kind of quantity: the names of its units, and their sizes."""
_BY_NAME = {
    name: (size, tuple(kind.values()))
    for kind in _SIZES
    for names, size in kind.items()
    for name in names.split("|")
}
_UNIT = LazyPattern(rf" ?({'|'.join(_BY_NAME)})(?:e?s|ers?|res?)?(?![\w/])", re.IGNORECASE)
_ZERO_CELSIUS = 273.15


def unit_at(text: str, position: int) -> str:
    """Return the name of the unit that stands at this position, or the empty string."""
    found = _UNIT.match(text, position)
    return found[1].lower() if found else ""


def conversions(value: float, unit: str) -> Iterator[float]:
    """Yield the value in each other unit. `°` may be either scale, and either side of zero."""
    if unit == "°":
        for signed in (value, -value):
            celsius = (signed - 32) / 1.8
            others = (celsius, signed * 1.8 + 32, signed + _ZERO_CELSIUS, celsius + _ZERO_CELSIUS)
            yield from map(abs, others)
    elif unit:
        size, sizes = _BY_NAME[unit]
        yield from (value * size / other for other in sizes)
