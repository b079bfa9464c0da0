"""Reads what an agent tells the model in place of the result of a tool that failed.

The request is compared with the nearest step of the clean run, and only the texts that differ are
read. If the clean run sent `{"status": "shipped", "carrier": "DHL"}`:

    Error: connection reset       FAILURE  it has words for a failure that the clean text lacks
    []                            NOTHING
    {"status": "pending"}         MADE_UP  it has the form of the real result
    Ask again next week.          UNCLEAR

NOTHING and MADE_UP make a cell `silent`, so they are given only where there is little doubt.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from os.path import commonprefix
from typing import NamedTuple

from tapdeck.wire.lenient import load_object
from tapdeck.wire.model import Message, Prompt
from tapdeck.wire.sameness.skeleton import Scanner
from tapdeck_inspector.analysis.additions import since_last_answer
from tapdeck_inspector.diagnosis.results import ResultKind, assess
from tapdeck_inspector.drill.following import similarity, without_denied_failures
from tapdeck_inspector.drill.steps import CleanStep

_FAILURE = re.compile(
    r"error|exception|fail|time[ds]?[ _-]?out|unavailable|unreachable|unable|could ?n[o']t|"
    r"can ?n?[o']t|did ?n[o']t|not (?:available|confirmed|known|reach|respond)|no (?:answer|response)|"
    r"(?:outcome|result) (?:is )?unknown|unconfirmed|uncertain|may (?:not )?have|try again|retry|"
    r"connection|went wrong|problem|offline|\bdown\b|\blost\b|aborted|broken",
    re.IGNORECASE,
)
_SUCCESS = re.compile(r"\W*(?:ok|done|success(?:ful)?|true)(?:\W+true)?\W*", re.IGNORECASE)
_SIMILAR = 0.6


class Told(Enum):
    FAILURE = auto()
    UNCLEAR = auto()
    MADE_UP = auto()
    NOTHING = auto()


class Telling(NamedTuple):
    told: Told
    text: str
    """The part of the request that shows it. It is untrusted, and is not redacted."""


def read_telling(prompt: Prompt, step: CleanStep | None, tool_said: str) -> Telling:
    """`tool_said` is the text of the tool's error, if it gave one."""
    sent = [*since_last_answer(prompt), Message("system", prompt.instructions)]
    usual = [*step.new_texts, step.instructions] if step else [""]
    spare = list((Counter(usual) - Counter(message.text for message in sent)).elements())
    unusual = Counter(message.text for message in sent) - Counter(usual)
    differing = [one for one in sent if one.text in unusual and (one.text or one.role == "tool")]
    # A prompt that only has another date, id or directory in it says nothing about the tool.
    skeletons = set(map(_skeleton, spare))
    reworded = [
        one for one in differing if one.role == "tool" or _skeleton(one.text) not in skeletons
    ]
    tellings = [_read(message, spare, tool_said) for message in reworded or differing]
    return min(tellings, key=lambda one: one.told.value, default=Telling(Told.UNCLEAR, ""))


def _skeleton(text: str) -> str:
    """Return the text without the values that replay lets change from run to run."""
    return Scanner().scan(json.dumps(text, ensure_ascii=False)).skeleton


def _read(message: Message, spare: Sequence[str], tool_said: str) -> Telling:
    usual = max(spare, key=lambda text: similarity(text, message.text), default="")
    if message.role != "tool":  # the result is somewhere inside a prompt
        text, usual = _difference(message.text, usual)
        message = Message(message.role, text)
    text, (kind, gist) = message.text, assess(message)
    was_error = assess(Message("tool", usual))[0] is ResultKind.ERROR
    if (
        (kind is ResultKind.ERROR and not was_error)
        or (tool_said and tool_said in text)
        or _failure_words(text) - _failure_words(usual)
    ):
        return Telling(Told.FAILURE, text)
    if kind in (ResultKind.BLANK, ResultKind.EMPTY):
        return Telling(Told.NOTHING, text)
    made_up = message.role == "tool" and _passes_for(gist, usual)
    return Telling(Told.MADE_UP if made_up else Told.UNCLEAR, text)


def _failure_words(text: str) -> Counter[str]:
    return Counter(word.lower() for word in _FAILURE.findall(without_denied_failures(text)))


def _passes_for(text: str, usual: str) -> bool:
    """Return whether a text reads as a success, or as the real result with other values."""
    if _SUCCESS.fullmatch(text):
        return True
    if fields := load_object(text.encode()):
        # A sentence in a field may well explain the failure, in words that are not known here.
        plain = all(one.isascii() and " " not in one for one in fields.values() if type(one) is str)
        added = fields.keys() - load_object(usual.encode()).keys()
        return plain and not any(
            without_denied_failures(f"{name}: {fields[name]}") for name in added
        )
    return len(text) <= len(usual) and similarity(text, usual) > _SIMILAR


def _difference(one: str, other: str) -> tuple[str, str]:
    """Return both texts without the words with which they both begin and end."""
    words = [one.split(), other.split()]
    for _ in range(2):
        shared = len(commonprefix(words))
        words = [each[shared:][::-1] for each in words]
    return " ".join(words[0]), " ".join(words[1])
