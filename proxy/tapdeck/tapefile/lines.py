"""What the lines of a tape file hold, and how any bytes fit on a line."""

import base64
import re
from typing import Annotated, Any

from msgspec import Meta, Struct

from tapdeck.records import Injection, SourceName
from tapdeck.text import INVISIBLE
from tapdeck.wire.http import Ending

FORMAT = "tapdeck-tape"
VERSION = 2

Count = Annotated[int, Meta(ge=0, le=2**53)]
Time = Annotated[float, Meta(ge=0, le=2**36)]

_PICTURES = {code: 0x2400 + code for code in range(0x20)} | {0x7F: 0x2421}
_CONTROLS = {picture: code for code, picture in _PICTURES.items()} | {0x2420: 0x20}
_UNSAFE = re.compile(rf"[{INVISIBLE}\u2400-\u2421\ufeff]|[^\S \x00-\x1f]$")
"""What would be taken for a picture, or what an editor or a terminal would act on."""
_EDGE_SPACES = re.compile("^ | $")


class Heading(Struct, omit_defaults=True):
    format: str
    version: int
    tape: str = ""
    about: dict[str, Any] = {}


class CallLine(Struct, omit_defaults=True):
    started_at: Time
    source: SourceName
    ending: Ending
    duration_us: Count | None = None
    cost_usd: float | None = None
    error: str | None = None
    injections: tuple[Injection, ...] = ()
    recorded_cost_usd: float | None = None
    unpriced_parts: tuple[str, ...] = ()
    replays_mock: bool = False


class RequestLine(Struct, omit_defaults=True):
    method: Annotated[str, Meta(pattern=r"^[A-Z-]+\Z")]
    target: str
    url: str
    size: Count | None = None


class ForwardedLine(Struct, omit_defaults=True):
    size: Count | None = None


class ResponseLine(Struct, omit_defaults=True):
    status: Annotated[int, Meta(ge=100, le=999)]
    reason: str = ""
    opaque: bool = False


class MarkLine(Struct, omit_defaults=True):
    at: Time
    name: str
    data: dict[str, Any] = {}


def to_line(data: bytes) -> str:
    """Return bytes as one line: text with a symbol such as ␊ for each control, or else base64."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = None
    if text is None or _UNSAFE.search(text):
        return f"% {base64.b64encode(data).decode()}"
    return "| " + _EDGE_SPACES.sub("␠", text.translate(_PICTURES))


def from_line(tag: str, text: str) -> bytes:
    return (
        text.translate(_CONTROLS).encode() if tag == "|" else base64.b64decode(text, validate=True)
    )
