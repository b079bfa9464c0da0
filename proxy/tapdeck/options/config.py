"""Finds and reads the config file: `tapdeck.toml`, or `[tool.tapdeck]` in `pyproject.toml`."""

import os.path
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.files import read_text
from tapdeck.options.declaration import Option
from tapdeck.options.table import OPTIONS

_PYPROJECT = "pyproject.toml"
_KEYS = {option.key: option for option in OPTIONS.values() if option.name != "config"}
_OUR_TABLE = re.compile(r"^[ \t\[]*tool\W+tapdeck\b", re.MULTILINE)


class ConfigKey(Struct, frozen=True):
    option: Option[Any, Any]
    value: object
    """Not checked yet, so that a key which a command has no use for cannot break it."""
    place: str
    """The file and the line."""


class ConfigFile(Struct, frozen=True):
    path: Path
    trusted: bool
    """The user named it. One that was merely found may have come with a stranger's repository."""
    keys: tuple[ConfigKey, ...]


def find_config(start: Path) -> ConfigFile | None:
    """Return the nearest config file, in this folder or one above it."""
    for folder in (start, *start.parents):
        for path in (folder / "tapdeck.toml", folder / _PYPROJECT):
            # Unlike Path.is_file, this does not raise in a folder that may not be read.
            if os.path.isfile(path) and (keys := _read_keys(path)) is not None:  # noqa: PTH113
                return ConfigFile(path, False, keys)
    return None


def read_config(path: Path) -> ConfigFile:
    """Read a file that the user has named."""
    if (keys := _read_keys(path)) is None:
        raise SettingError(f"{path} has no [tool.tapdeck] table. Add one, or name another file.")
    return ConfigFile(path, True, keys)


def suggestion(word: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid name."""
    from tapdeck.faults.values import nearest

    return nearest(word, valid)


def _read_keys(path: Path) -> tuple[ConfigKey, ...] | None:
    """Return None for a `pyproject.toml` that has no table for tapdeck."""
    try:
        text = read_text(path)
    except TapdeckError as error:
        raise SettingError(str(error)) from None
    shared = path.name == _PYPROJECT
    if shared and "tapdeck" not in text:
        return None  # unparsed, so that another tool's mistake does not stop tapdeck
    table = _parse(path, text)
    match table:
        case {"tool": {"tapdeck": dict(ours)}} if shared or len(table) == 1:
            table = ours
        case {"tool": {"tapdeck": _}} if shared:
            raise SettingError(f"{path}: tool.tapdeck must be a table. Write [tool.tapdeck].")
        case _ if shared:
            return None
    heading = _OUR_TABLE.search(text) if shared else None
    keys: dict[str, ConfigKey] = {}
    for written, value in table.items():
        place = f"{path}{_line_of(written, text, heading.start() if heading else 0)}"
        key = written.strip().lower().replace("_", "-")
        if key not in _KEYS:
            raise SettingError(f"{place}: {_unknown(key, value)}")
        if key in keys:
            raise SettingError(f"{place}: {key} is set twice. Remove one.")
        keys[key] = ConfigKey(_KEYS[key], value, place)
    return tuple(keys.values())


def _parse(path: Path, text: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        reason, _, position = str(error).partition(" (at ")
        numbered = re.match(r"line (\d+)", position)
        line = numbered[1] if numbered else text.rstrip().count("\n") + 1
        advice = 'Write a line such as: mask = "uuid"'
        if "\\" in text.split("\n")[int(line) - 1]:
            advice = r"Text with a backslash goes in single quotes, as in: redact = '\d+'"
        raise SettingError(f"{path}, line {line}: not valid TOML: {reason}. {advice}") from None


def _unknown(key: str, value: object) -> str:
    if isinstance(value, dict):
        return f"there is no section [{key}]. Remove the heading: all keys go at the top level."
    return f"there is no key {key!r}. {suggestion(key.lstrip('-'), _KEYS)}"


def _line_of(key: str, text: str, start: int) -> str:
    """Return ", line N" for the key's first use after `start`, as tomllib keeps no positions."""
    pattern = rf"""^[ \t\[]*(?:tool\.)?(?:tapdeck\.)?["']?{re.escape(key)}["']?[ \t]*[=.\]]"""
    found = re.compile(pattern, re.MULTILINE).search(text, start)
    line = text.count("\n", 0, found.start()) + 1 if found else None
    return f", line {line}" if line else ""
