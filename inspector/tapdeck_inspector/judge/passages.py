"""The run as the judge reads it: numbered, redacted messages, in which a quote can be looked up."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from tapdeck.text import escape_controls, excerpt
from tapdeck.wire.redaction import PLACEHOLDER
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
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
_CUT_WORD = re.compile(r"(?<=…)[\w.+/-]+|[\w.+/-]+(?=…)")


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


def without_cut_secrets(text: str, among: Sequence[Passage]) -> str:
    """Redact the part of a key that a shortened quote kept, as in `the key is sk-4f9a1…`.

    No pattern knows half a key. It is a word that the run has, and the redacted run has not.
    """

    def unless_secret(word: re.Match[str]) -> str:
        if any(word[0] in one.text for one in among):
            return word[0]
        captured = any(word[0] in original for one in among for original in _texts(one.line))
        return PLACEHOLDER if captured else word[0]

    return _CUT_WORD.sub(unless_secret, text)


def find_quote(among: Sequence[Passage], words: str, near: int | None) -> Evidence | None:
    """Return the place that has these words, quoted from the run itself, or None.

    Case and layout may differ, and `...` may stand for words in between. If several messages have
    them, the one nearest to the number `near` wins, and then one of the agent's.
    """
    pieces = [_bare(piece) for piece in _ELLIPSIS.split(_unescaped(words[:_LONGEST_QUOTE]))]
    if not (pieces := [piece for piece in pieces if piece]):
        return None
    if max(len(piece.encode()) for piece in pieces) < _SHORTEST_QUOTE:
        among = [one for one in among if one.text.strip() == words.strip()]

    def distance(passage: Passage) -> tuple[int, bool]:
        return abs(passage.number - near) if near else 0, passage.speaker != "agent"

    for passage in sorted(among, key=distance):
        if found := _stretch_with(_unescaped(passage.text), pieces):
            return quote(passage.line.call, passage.line.position, found)
    return None


def _unescaped(text: str) -> str:
    """Spell each character one way. A tool's JSON may have an escape that the judge decodes."""
    decoded = _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)
    return escape_controls(decoded)


def _bare(text: str) -> str:
    return re.sub(_LAYOUT, "", text).casefold()


def _stretch_with(text: str, pieces: Sequence[str]) -> str | None:
    """Return the stretch of the text that has all the bare pieces, in order."""
    bare, end = _bare(text), 0
    for piece in pieces:
        if (start := bare.find(piece, end)) < 0:
            return None
        end = start + len(piece)
    # For each character of `bare`, where it is in the text.
    places = [
        one.start()
        for one in re.finditer(f"{_LAYOUT}|(.)", text)
        for _ in (one[1] or "").casefold()
    ]
    return text[places[bare.find(pieces[0])] : places[end - 1] + 1]
