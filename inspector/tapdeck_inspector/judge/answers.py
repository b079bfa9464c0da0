"""Reads the judge's answer, which is one JSON object, perhaps inside prose or a fence."""

import json
import re

from msgspec import Struct

from tapdeck.errors import TapdeckError
from tapdeck.text import excerpt
from tapdeck.wire.lenient import Object, as_text, join_surrogates

_READ = 100_000
"""How many of the answer's last characters are searched."""
_THINKING = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)
_SENTENCE = 300
_OPENING = re.compile(r'\{\s*"[^"]{0,200}"\s*:')
_PROBABILITY = re.compile(r'"failed"\s*:\s*"?(0\.\d+|1(?:\.0+)?)(?![\d.])')


class JudgeAnswer(Struct, frozen=True):
    """What the judge said, unverified."""

    failed: float
    message: int | None = None
    quote: str = ""
    summary: str = ""
    fix: str = ""
    kind: str = ""
    blame: str = ""
    cause: str = ""


def read_answer(text: str, prompt: str) -> JudgeAnswer:
    """Return the verdict in the text, or raise. One that is copied from the prompt does not count."""
    shown = _bare(prompt)
    objects, rest = _split(_THINKING.sub("", text)[-_READ:])
    verdicts = [
        verdict for verdict, source in objects if "failed" in verdict and _bare(source) not in shown
    ]
    if not verdicts:
        raise _unreadable('it has no JSON object of its own with the key "failed"', text)
    probabilities = {_probability(verdict["failed"], text) for verdict in verdicts}
    if len(probabilities) > 1:
        raise _unreadable("it has several verdicts, which differ", text)
    # If a verdict is broken JSON, an object inside it must not be taken for a milder one.
    own_lines = (
        line for line in rest.splitlines() if "failed" in line and _bare(line) not in shown
    )
    stray = (float(number) for line in own_lines for number in _PROBABILITY.findall(line))
    if max(stray, default=0) > max(probabilities):
        raise _unreadable("its verdict is not valid JSON", text)
    verdict = join_surrogates(verdicts[-1])
    number = re.fullmatch(r"\D{0,10}(\d{1,9})(?:\.0)?", str(verdict.get("message")))
    return JudgeAnswer(
        probabilities.pop(),
        int(number[1]) if number else None,
        as_text(verdict.get("quote")),
        excerpt(as_text(verdict.get("summary")), _SENTENCE),
        excerpt(as_text(verdict.get("fix")), _SENTENCE),
        *(as_text(verdict.get(key)).strip().lower() for key in ("kind", "blame", "cause")),
    )


def _split(text: str) -> tuple[list[tuple[Object, str]], str]:
    """Return each outermost JSON object with how it was written, and the text outside them."""
    decoder, end = json.JSONDecoder(strict=False), 0
    objects, outside = [], []
    for opening in _OPENING.finditer(text):
        if opening.start() >= end:
            try:
                value, after = decoder.raw_decode(text, opening.start())
            except (ValueError, RecursionError):
                continue
            objects.append((value, text[opening.start() : after]))
            outside.append(text[end : opening.start()])
            end = after
    return objects, "\n".join([*outside, text[end:]])


def _probability(value: object, text: str) -> float:
    if isinstance(value, str) and re.fullmatch(r"[01]?\.?\d+", value.strip(), re.ASCII):
        value = float(value)
    if isinstance(value, int | float) and 0 <= value <= 1:
        return float(value)
    raise _unreadable('its "failed" is not a number from 0 to 1', text)


def _bare(text: str) -> str:
    return re.sub(r"[\s|\\]", "", text)


def _unreadable(why: str, text: str) -> TapdeckError:
    said = f"It said: {excerpt(text, 200)!r}." if text.strip() else "It said nothing."
    return TapdeckError(
        f"the judge's answer cannot be read, as {why}. {said} Ask again, or use a stronger model."
    )
