"""Finds the figures that a text states, and checks whether other texts support them."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from msgspec import Struct

from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.units import conversions, unit_at

_SCALES = {
    **dict.fromkeys(("k", "thousand", "千"), 1e3),
    **dict.fromkeys(("万", "萬"), 1e4),
    **dict.fromkeys(("m", "million", "百万"), 1e6),
    "千万": 1e7,
    **dict.fromkeys(("億", "亿"), 1e8),
    **dict.fromkeys(("b", "bn", "billion"), 1e9),
    **dict.fromkeys(("trillion", "兆"), 1e12),
}
_NUMBER = LazyPattern(
    r"(?P<currency>[$€£¥₹] ?)?(?<![\d.])"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3}){1,5}(?!\d)|\d{1,18})(?:\.\d{1,18})?)"
    r"(?P<scale> ?(?:thousand|[mb]illion|trillion)|(?-i:[kKMB]|bn)(?![a-z])|[百千]万|[千万萬億亿兆])?"
    r"(?P<unit> ?(?:%|percent|°|dollars|euros|yen|USD|EUR|JPY)|[円元]|ドル|美元|パーセント)?",
    re.IGNORECASE | re.ASCII,
)
_HAN_DIGITS = dict(zip("〇一二三四五六七八九零两兩", (*range(10), 0, 2, 2), strict=True))
_HAN_PLACES = {"十": 10, "百": 100, "千": 1000}
_HAN_NUMBER = LazyPattern(
    r"(?P<share>百分之)?(?P<digits>(?<![\d.,])(?:\d[\d,]{0,4}[兆億亿万萬千]{1,2}){2,4}\d{0,4}"
    r"|(?<![\d.,])\d[\d,]{0,4}[万萬]\d[\d,]{0,3}\d"
    r"|[一二两兩三四五六七八九十][〇零一二两兩三四五六七八九十百千万萬億亿兆]{0,23})"
    r"(?P<unit>[円元]|ドル|美元)?"
)
"""Numbers that are spelt out, as 三千五百万, or written in groups, as 1億2000万."""
_CODE = LazyPattern(r"```.*?(?:```|\Z)|`[^`\n]{1,200}`|https?://\S+", re.DOTALL)
_OPERANDS = 24
"""How many numbers are tried in pairs, which keeps a long table from taking quadratic time."""


class Figure(Struct, frozen=True):
    text: str
    value: float
    scale: float
    slack: float
    """How far a source may be from `value` and still round to it."""
    specific: bool
    """It is an amount, a share or a large number, not an item's index, a date or a version."""
    unit: str = ""

    @property
    def share(self) -> bool:
        return any(sign in self.text for sign in ("%", "percent", "パーセント", "百分之"))

    def readings(self) -> Iterator[tuple[float, float]]:
        """Yield the ranges that support it. A source may count in millions, cents or other units."""
        for factor in {1, 1 / self.scale, 0.01 if self.share else 100}:
            yield (self.value - self.slack) * factor, (self.value + self.slack) * factor
        lows, highs = (
            conversions(self.value + gap, self.unit) for gap in (-self.slack, self.slack)
        )
        yield from ((min(ends), max(ends)) for ends in zip(lows, highs, strict=True))


def numbers(text: str, *, bare: bool = True) -> Iterator[Figure]:
    """Yield the text's numbers. Without `bare`, skip those that are nothing but digits."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        yield from map(_han_figure, _HAN_NUMBER.finditer(text))
        text = _HAN_NUMBER.sub(" ", text)
    for match in _NUMBER.finditer(text):
        if not bare and match[0].isdigit():
            continue
        digits = match["digits"].replace(",", "")
        scale = _SCALES.get((match["scale"] or "").strip().lower(), 1)
        whole, _, decimals = digits.partition(".")
        zeros = len(whole) - len(whole.rstrip("0"))
        # 12,000 may be a rounded 12,345, but 10,000 is no rounding of 14,000.
        step = 10.0 ** (-len(decimals) if decimals else max(0, min(zeros, len(whole) - 2)))
        specific = any(match.group("currency", "scale", "unit")) or "," in match["digits"]
        unit = "°" if "°" in match[0] else unit_at(text, match.end()) if specific else ""
        yield Figure(match[0], float(digits) * scale, scale, step * scale * 0.5001, specific, unit)


def _han_figure(match: re.Match[str]) -> Figure:
    total = group = digit = 0.0
    step = 1.0
    for part in re.findall(r"\d+|.", match["digits"].replace(",", "")):
        if part in _HAN_PLACES:
            step = _HAN_PLACES[part]
            group, digit = group + (digit or 1) * step, 0
        elif part in _SCALES:
            step = _SCALES[part] * (1 if digit else step)
            total, group, digit = total + (group + digit) * _SCALES[part], 0, 0
        else:
            step, digit = 1, int(part) if part.isdecimal() else digit * 10 + _HAN_DIGITS[part]
    # One character and a unit is as likely a word, such as 一元化 or 三元.
    specific = match["share"] or (match["unit"] and len(match["digits"]) > 1)
    grouped = match["digits"][0].isdecimal()
    return Figure(match[0], total + group + digit, 1, step * 0.5001, bool(specific or grouped))


def claims(answer: str) -> list[Figure]:
    """Return the specific figures in an answer's prose, each once."""
    stated = (figure for figure in numbers(_CODE.sub(" ", answer), bare=False) if figure.specific)
    return list({figure.value: figure for figure in stated if figure.value}.values())


class NumberIndex:
    """Every number in a series of texts, with the index of the first text that has it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._first: dict[float, int] = {}
        for index, text in enumerate(texts):
            for figure in numbers(text):
                self._first.setdefault(figure.value, index)
        self._values = sorted(self._first)

    def support(self, figure: Figure, before: int) -> bool:
        """Return whether one of the first `before` texts has a number that rounds to the figure."""
        return any(
            self._first[self._values[i]] < before
            for low, high in figure.readings()
            for i in range(bisect_left(self._values, low), bisect_left(self._values, high))
        )


def derived(figure: Figure, operands: Sequence[float]) -> bool:
    """Return whether the figure is the operands' sum, 2 to 4 times one, or arithmetic on two."""
    operands = operands[-_OPERANDS:]
    results = [sum(operands), *(few * each for each in operands for few in (2, 3, 4))]
    for low, high in combinations(sorted(filter(None, operands)), 2):
        gap = high - low
        if figure.share:
            results += (100 * low / high, 100 * gap / low, 100 * gap / high, gap, low + high)
        else:
            results += (low + high, gap, low * high, high / low, low * high / 100)
    return any(abs(result - figure.value) <= figure.slack for result in results)
