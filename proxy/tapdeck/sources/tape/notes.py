"""What a tape's notes (`about`) say for its replay: where it was recorded, and how to match it.

A replay also notes on its own tape where it left the one that it replayed.
"""

import os
import socket
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.records import Mark, Recording
from tapdeck.text import excerpt
from tapdeck.wire.codecs.packing import as_json
from tapdeck.wire.history import meaning
from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck.wire.sameness import Normalizer
from tapdeck.wire.sameness.surroundings import Surroundings

MatchMode = Literal["exact", "auto", "turns", "order"]
SURROUNDINGS, MATCHING, TOOLS = "surroundings", "matching", "tools"
"""The keys in a tape's notes."""
_LEFT_TAPE = "tapdeck.left_tape"


class MatchSettings(Struct, frozen=True, omit_defaults=True):
    match: MatchMode | None = None
    ignore: tuple[str, ...] = ()
    mask: tuple[str, ...] = ()

    def merged(self, others: Iterable["MatchSettings"]) -> "MatchSettings":
        """Add the others' lists to these. If no mode is set here, the strictest of theirs counts."""
        everyone = [self, *others]
        modes = [one.match for one in everyone[1:]]
        strictest = min(
            modes, key=lambda mode: get_args(MatchMode).index(mode or "auto"), default=None
        )
        return MatchSettings(
            self.match or strictest,
            tuple(dict.fromkeys(path for one in everyone for path in one.ignore)),
            tuple(dict.fromkeys(mask for one in everyone for mask in one.mask)),
        )


class ToolNotes(Struct, frozen=True, omit_defaults=True):
    """How the tape's tools were declared."""

    names: list[str] = []
    """Each NAME of `--tool NAME=URL`."""
    paths: dict[str, str] = {}
    """For each `--tool VARIABLE`, the path of the URL that it held."""
    hosts: list[str] = []
    mcp: list[str] = []


class Departure(Struct, frozen=True):
    """The place at which a replay left its tape. The new tape keeps it as a mark."""

    tape: str
    call: int | None
    """The recording that would have answered. None if the tape had none for that request."""
    cause: str

    def __str__(self) -> str:
        where = "" if self.call is None else f" at call {self.call}"
        cause = excerpt(self.cause, 200)
        return f"left the tape {excerpt(self.tape, 200)}{where}, because of {cause}"

    def as_mark(self, at: float) -> Mark:
        return Mark(at, _LEFT_TAPE, asdict(self))


def read_departure(name: str | None, data: object) -> Departure | None:
    """Return the departure that a mark with this name and data stands for, if it is one."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(data, Departure) if name == _LEFT_TAPE else None
    return None


def read_tool_notes(about: Mapping[str, Any], tape: str) -> ToolNotes:
    try:
        return msgspec.convert(about.get(TOOLS, {}), ToolNotes)
    except msgspec.ValidationError as error:
        raise TapdeckError(f"the notes of the tape {tape} are damaged: {error}") from None


def replay_notes(settings: MatchSettings, surroundings: Surroundings) -> dict[str, Any]:
    notes = {SURROUNDINGS: surroundings, MATCHING: settings}
    return {key: note for key, note in msgspec.json.decode(as_json(notes)).items() if note}


def read_notes(about: Mapping[str, Any], tape: str) -> tuple[MatchSettings, Surroundings]:
    try:
        settings = msgspec.convert(about.get(MATCHING, {}), MatchSettings)
        surroundings = msgspec.convert(about.get(SURROUNDINGS, {}), Surroundings)
        # As a pattern, the placeholder in a mask that was redacted would match single letters.
        settings = replace(
            settings, mask=tuple(one for one in settings.mask if PLACEHOLDER not in one)
        )
        Normalizer(settings.ignore, settings.mask)
    except (msgspec.ValidationError, SettingError) as error:
        raise TapdeckError(f"the notes of the tape {tape} are damaged: {error}") from None
    return settings, surroundings


def current_surroundings() -> Surroundings:
    """Return this process's directories, host name and time zone."""
    directories = {"temporary": tempfile.gettempdir(), "home": os.path.expanduser("~")}  # noqa: PTH111
    with suppress(FileNotFoundError):  # the working directory may have been deleted
        directories["working"] = str(Path.cwd())
    host = socket.gethostname()
    return Surroundings(
        {role: path.rstrip("/") for role, path in directories.items() if len(path) > 1},
        "" if host == "localhost" else host,
        time.localtime().tm_gmtoff,
    )


def notes_to_share(about: dict[str, Any], recordings: Iterable[Recording]) -> dict[str, Any]:
    """Return a tape's notes without the directories and host name that its traffic does not hold."""
    if SURROUNDINGS not in about:
        return about
    # An answer is read too, since a stream splits a path over its events.
    bodies = (
        body for one in recordings for body in (one.request.body, *meaning(one.reply().message))
    )
    kept = read_notes(about, "to export")[1].mentioned_in(bodies)
    return about | {SURROUNDINGS: msgspec.to_builtins(kept)}
