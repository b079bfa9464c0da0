"""Changes the notes in a tape file's first line, and leaves the rest of the file as it is."""

from pathlib import Path
from typing import Any

import msgspec

from tapdeck.files import read_bytes, replacing


def update_notes(path: Path, notes: dict[str, Any]) -> None:
    """The file must be one that has been read as a tape."""
    data = read_bytes(path)
    start = data.index(b"{")
    end = start + len(data[start:].splitlines()[0])
    heading = msgspec.json.decode(data[start:end])
    heading["about"] = heading.get("about", {}) | notes
    with replacing(path) as file:
        file.writelines([data[:start], msgspec.json.encode(heading), data[end:]])
