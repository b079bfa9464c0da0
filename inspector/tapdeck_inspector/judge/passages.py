"""The run as the judge reads it: numbered, redacted messages, in which a quote can be looked up."""

import re
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from tapdeck.text import excerpt
from tapdeck_inspector.diagnosis.run import TranscribedRun
from tapdeck_inspector.diagnosis.transcript import Line
from tapdeck_inspector.diagnosis.verdict import Evidence, quote

_NAME_LENGTH = 80
_LONGEST_QUOTE = 1000
_SHORTEST_QUOTE = 8
"""In bytes, so that three Chinese characters will do. Anything shorter is in almost every run."""
_LAYOUT = r"""(?:\\[nrt]|[\s|*`"'\\\u2018\u2019\u201c\u201d])"""
"""What a model may add or drop as it copies: spaces, the gutter, emphasis, quotes and escapes."""
_ELLIPSIS = re.compile(r"\[?(?:\.{3,}|…)\]?")


class Passage(Struct, frozen=True, eq=False):
    number: int
    """In a log it is the message's position. On a tape it counts through all conversations."""
    conversation: int
    speaker: str
    text: str
    line: Line

    @property
    def is_result(self) -> bool:
        return self.line.message.role == "tool"


def passages(run: TranscribedRun, redact: Callable[[str], str]) -> list[Passage]:
    """Return each message once, though a branch repeats the lines from before its fork."""
    found: dict[Line, Passage] = {}
    for conversation, transcript in enumerate(run.transcripts, 1):
        tools = {use.result: use.call.name for use in transcript.uses}
        for line in transcript.lines:
            if line not in found:
                number = (line.position or 0) if line.call is None else len(found) + 1
                speaker = excerpt(redact(_speaker(line, tools.get(line))), _NAME_LENGTH)
                text = redact("\n".join(filter(None, _texts(line))))
                found[line] = Passage(number, conversation, speaker, text, line)
    return list(found.values())


def _speaker(line: Line, tool: str | None) -> str:
    message = line.message
    if message.role != "tool":
        return "agent" if message.role == "assistant" else message.role
    name = re.sub(r"[^\w.:/-]", "_", tool or message.tool_name or "a_tool")
    return f"{'error from' if message.is_error else 'result of'} {name}"


def _texts(line: Line) -> Iterator[str]:
    yield line.message.text
    yield line.reply.refusal if line.reply else ""
    yield from (f"(attached, not shown: {label})" for label in line.message.attachments)
    yield from (f"calls {call.name}({call.arguments})" for call in line.message.tool_calls)


def find_quote(among: Sequence[Passage], words: str, near: int | None) -> Evidence | None:
    """Return the place that has these words, quoted from the run itself, or None.

    Case and layout may differ, and `...` may stand for words in between. If several messages have
    them, the one nearest to the number `near` wins, and then one of the agent's.
    """
    pieces = [re.sub(_LAYOUT, "", piece) for piece in _ELLIPSIS.split(words[:_LONGEST_QUOTE])]
    patterns = [_pattern(piece) for piece in pieces if piece]
    if not patterns:
        return None
    if max(len(piece.encode()) for piece in pieces) < _SHORTEST_QUOTE:
        among = [one for one in among if one.text.strip() == words.strip()]

    def distance(passage: Passage) -> tuple[int, bool]:
        return abs(passage.number - near) if near else 0, passage.speaker != "agent"

    for passage in sorted(among, key=distance):
        if span := _span(passage.text, patterns):
            return quote(passage.line.call, passage.line.position, passage.text[slice(*span)])
    return None


def _pattern(piece: str) -> re.Pattern[str]:
    # A tool's JSON may spell a character as an escape, which the judge's own JSON then decodes.
    spellings = (re.escape(c) if c.isascii() else rf"(?:{c}|u{ord(c):04x})" for c in piece)
    return re.compile(f"{_LAYOUT}{{0,200}}".join(spellings), re.IGNORECASE)


def _span(text: str, patterns: Sequence[re.Pattern[str]]) -> tuple[int, int] | None:
    """Return from where to where the text has all the patterns, in order."""
    starts, end = [], 0
    for pattern in patterns:
        if not (found := pattern.search(text, end)):
            return None
        starts.append(found.start())
        end = found.end()
    return starts[0], end
