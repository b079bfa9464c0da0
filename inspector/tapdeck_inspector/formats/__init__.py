"""The table of import and export formats.

Each format is a module of the same name in this package, with a `read` function, a `write` function
or both. It is imported on first use, because some formats need slow or optional libraries.
"""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from msgspec import Struct

from tapdeck.errors import SettingError, TapdeckError
from tapdeck_inspector.formats.base import Capture, Selection

_SIGNATURE_BYTES = 4096
_GZIP = b"\x1f\x8b"
_CASSETTE = (
    rb"""(?m)^[^\w\n]*(?:http_)?interactions['"]?\s*:|"(?:http_)?interactions"\s*:"""
    rb"""|\A\W*{\s*"request"\s*:\s*{"""
)
_TRACE = rb"\A(?:\xef\xbb\xbf|\xff\xfe)?\s*(?:[\[{]|\Z|[\d-]{10} [\d:]{9} task)"
"""Any JSON that no format before it has claimed, or CrewAI's text. Its reader tells them apart.
It also takes PowerShell's UTF-16, so that the error names the encoding."""


class Format(Struct, frozen=True):
    name: str
    title: str
    """The format's name as it appears in messages."""
    extensions: tuple[str, ...]
    signature: bytes | None = None
    """A pattern that matches near the start of such a file. None if the format cannot be read."""
    writable: bool = True
    binary: bool = False
    rebuilt: bool = False
    """It does not have the calls' bytes, which are rebuilt from what it says."""

    def read(self, path: Path) -> Capture:
        return import_module(f"{__name__}.{self.name}").read(path)  # type: ignore[no-any-return]

    def write(self, selection: Selection) -> Iterator[bytes]:
        return import_module(f"{__name__}.{self.name}").write(selection)  # type: ignore[no-any-return]


_ALL = (
    Format("tape", "a tape file", (".tape",), rb'"format": ?"tapdeck-tape"'),
    Format("mitm", "mitmproxy flows", (".mitm", ".flow", ".flows"), rb"\A\d+:\d+:", binary=True),
    Format("har", "HAR", (".har",), rb'"log"\s*:\s*{'),
    Format("vcr", "a VCR cassette", (".yaml", ".yml"), _CASSETTE, writable=False),
    Format("trace", "a trace or a log", (), _TRACE, writable=False, rebuilt=True),
    Format("jsonl", "JSON Lines", (".jsonl", ".ndjson")),
    Format("csv", "CSV", (".csv",)),
    Format("markdown", "Markdown", (".md", ".markdown")),
    Format("html", "a web page", (".html", ".htm")),
    Format("curl", "a curl command", (".sh",)),
    Format("otlp", "OTLP JSON", (".otlp",), rb'"resourceSpans"', rebuilt=True),
)
READABLE = {format.name: format for format in _ALL if format.signature}
WRITABLE = {format.name: format for format in _ALL if format.writable}


def to_write(path: Path | None) -> Format:
    """Return the format that the file's extension names. The default is a tape file."""
    format = _by_extension(READABLE | WRITABLE, path) or WRITABLE["tape"]
    if not format.writable:
        raise SettingError(
            f"tapdeck can read {format.title} but not write one. "
            "Use another extension, such as .tape, or --format."
        )
    return format


def to_read(path: Path) -> Format:
    if format := recognise(path):
        return format
    raise TapdeckError(
        f"{path} does not look like a tape file, a HAR file, mitmproxy flows, a VCR cassette, "
        f"a trace or a log. If it is one, say which: --format {'|'.join(READABLE)}"
    )


def recognise(path: Path) -> Format | None:
    """Return the format that the file's extension names, or else the one that its content matches.

    Flow files often have no extension, and a `.json` file may be HAR, a cassette or a trace.
    """
    if format := _by_extension(READABLE, path):
        return format
    try:
        with path.open("rb") as file:
            head = file.read(_SIGNATURE_BYTES) if file.seekable() else b""
    except OSError as error:
        raise TapdeckError(f"cannot read {path}: {error.strerror}") from None
    if head.startswith(_GZIP):
        raise TapdeckError(f"{path} is compressed with gzip. Unzip it first, as with `gunzip`.")
    for format in READABLE.values():
        if format.signature and re.search(format.signature, head):
            return format
    return None


def _by_extension(formats: dict[str, Format], path: Path | None) -> Format | None:
    suffix = path.suffix.lower() if path else None
    return next((format for format in formats.values() if suffix in format.extensions), None)
