"""The types of value that options take.

A value is text when it comes from a flag or a variable, and may be anything when it comes from TOML
or Python. Each type reads all of these, and also accepts what it has returned before.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.options.tools import HttpTool, McpPattern
from tapdeck.options.upstream import Upstream, quoted_url, split_name
from tapdeck.store.tapes import check_name
from tapdeck.wire.redaction import PLACEHOLDER, Redactor, compile_patterns

_UNITS = {"": 2**20, "b": 1, "k": 2**10, "m": 2**20, "g": 2**30}


class ValueType(Struct, frozen=True):
    metavar: str
    read: Callable[[Any], Any]
    """Returns the value to keep, or raises SettingError."""
    locate: Callable[[str, Path], str] = lambda text, folder: text
    """Makes a relative path in a config file start from that file's folder."""
    show: Callable[[Any], Any] = lambda value: value
    """Returns the value as JSON can hold it, with any secret hidden."""
    choices: tuple[str, ...] = ()


def _text(value: object) -> str:
    if not isinstance(value, str):
        # The value itself is not shown, as it may be a token or hold one.
        raise SettingError(f"it takes text in quotes, not a value of type {type(value).__name__}")
    if "\0" in value:
        raise SettingError("it cannot hold a NUL character")
    return value


def text(metavar: str, check: Callable[[str], object] = str, **more: Any) -> ValueType:
    """Text that is kept as it is, provided that `check` does not raise."""

    def read(value: object) -> str:
        check(checked := _text(value))
        return checked

    return ValueType(metavar, read, **more)


def _number(
    metavar: str, convert: type[float], fits: Callable[[float], bool], wanted: str
) -> ValueType:
    def read(value: object) -> float:
        if isinstance(value, str | int | convert) and not isinstance(value, bool):
            with suppress(ValueError, OverflowError):
                if fits(number := convert(value)):
                    return number
        raise SettingError(f"{value!r} is not {wanted}")

    return ValueType(metavar, read)


def whole(least: int, most: float = math.inf) -> ValueType:
    wanted = f"a whole number from {least} {'up' if most == math.inf else f'to {most}'}"
    return _number("N", int, lambda number: least <= number <= most, wanted)


def choice(*names: str) -> ValueType:
    def read(value: object) -> str:
        if (name := _text(value).strip().lower()) not in names:
            raise SettingError(f"{value!r} is not {' or '.join(map(repr, names))}")
        return name

    return ValueType(f"[{'|'.join(names)}]", read, choices=names)


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise SettingError(f"{value!r} is not true or false, without quotes")
    return value


class Size(int):
    """A number of bytes. It is a type of its own because a bare number means megabytes."""

    def __str__(self) -> str:
        return f"{self // 2**20}MB" if self % 2**20 == 0 else f"{int(self)}B"


def _size(value: object) -> Size:
    size = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?(b|[kmg]|)(?:i?b)?", str(value).strip().lower())
    if not size or not 0 < (count := int(float(size[1]) * _UNITS[size[2]])) <= 900 * 2**20:
        raise SettingError(f"{value!r} is not a size up to 900MB, such as 64MB or 500kB")
    return Size(count)


def _seconds(value: object) -> float:
    from tapdeck.faults.values import DURATION

    try:
        seconds: float = DURATION.read(f"{value:f}" if type(value) is float else str(value).strip())
    except SettingError as error:
        raise SettingError(f"{value!r} {error}") from None
    if not seconds > 0:
        raise SettingError("it must be more than 0")
    return seconds


class Shard(Struct, frozen=True):
    """One of several parts of a drill's cells."""

    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def _shard(value: object) -> Shard:
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", str(value).strip())
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise SettingError(
            f"{value!r} is not of the form I/N, such as 1/4 for the first of four parts"
        )
    return Shard(int(parts[1]), int(parts[2]))


def _check_shell_command(line: str) -> None:
    # An unset variable, as in `--verify "$CHECK"`, must not give a check that always passes.
    if not line.strip():
        raise SettingError("the command is empty")


def _path_text(value: object) -> str:
    return _text(value.__fspath__() if isinstance(value, PathLike) else value)


def _file(value: object) -> Path:
    try:
        path = Path(_path_text(value)).expanduser()
        if path.is_dir():
            raise SettingError(f"{str(path)!r} is a directory: name a file")
    except (OSError, RuntimeError) as error:
        raise SettingError(f"it cannot be used as a path: {error}") from None
    return path


def _folder(value: object) -> Path:
    try:
        path = Path(name := _path_text(value)).expanduser()
        # An unset variable, as in `--tapes "$DIR"`, must not stand for the current folder.
        if not name.strip() or (path.exists() and not path.is_dir()):
            raise SettingError(f"{name!r} is not a folder")
    except (OSError, RuntimeError) as error:
        raise SettingError(f"it cannot be used as a path: {error}") from None
    return path


def _in_folder(name: str, folder: Path) -> str:
    return str(_file(name) if name.startswith("~") else folder / name)


def _in_folder_if_file(suffix: str) -> Callable[[str, Path], str]:
    """For a value that is a file or else a name, such as a tape's or a preset's."""

    def locate(name: str, folder: Path) -> str:
        path = _in_folder(name, folder)
        with suppress(OSError):
            if name.lower().endswith(suffix) or Path(path).is_file():
                return path
        return name

    return locate


def _check_rule(rule: str) -> None:
    from tapdeck.faults import parse_rule

    parse_rule(rule)


def _rule_file(value: object) -> str:
    from tapdeck.faults import load_rules

    name = _path_text(value)
    with suppress(OSError):
        if Path(name).exists() and not Path(name).is_file():
            return name  # a pipe can be read only once, so it is checked when it is loaded
    try:
        load_rules(name)
    except SettingError as error:
        try:
            _check_rule(name)
        except SettingError:
            raise error from None
        raise SettingError(
            f"{name!r} is a rule, not a file or a preset. Give a rule to `fault`, and a file "
            "to `faults`."
        ) from None
    return name


def _check_field(path: str) -> None:
    from tapdeck.wire.sameness import Normalizer

    Normalizer([path])


def _show_upstream(text: str) -> str:
    name, url = split_name(text)
    return f"{name}={Upstream.parse(url)}" if name else str(Upstream.parse(url))


def host_name(text: str) -> str:
    """Return the host in what a user typed, which may have a port or be a whole URL."""
    text = text.strip()
    try:
        name = urlsplit(text if "://" in text else f"//{text}").hostname
    except ValueError:
        name = None
    if not name or not re.fullmatch(r"[\w.*:-]+", name):
        raise SettingError(f"it takes a host, such as llm.example.com, not {quoted_url(text)}")
    return name


def _regex(value: object) -> str | re.Pattern[str]:
    """Return the pattern as it was given, so that a compiled one keeps its flags."""
    pattern = value if isinstance(value, re.Pattern) else _text(value)
    compile_patterns([pattern], "the pattern")  # type: ignore[list-item]
    return pattern


SWITCH = ValueType("", _switch)
PORT = whole(0, 65535)
INTEGER = _number("N", int, lambda number: True, "a whole number")
SPEED = _number("X", float, lambda number: number >= 0, "a number from 0 up")
DOLLARS = _number("USD", float, lambda number: 0 < number < math.inf, "an amount of more than 0")
SIZE = ValueType("SIZE", _size, show=str)
SECONDS = ValueType("TIME", _seconds, show=lambda seconds: f"{seconds:g}s")
FILE = ValueType("FILE", _file, _in_folder, str)
FOLDER = ValueType(
    "DIR", _folder, lambda name, at: name if name[:1] == "~" else str(at / name), str
)
FILE_OR_STDIN = text("FILE", locate=lambda name, at: name if name == "-" else _in_folder(name, at))
SECRET = text("TEXT", show=lambda secret: PLACEHOLDER)
URL = text("URL", Upstream.parse, show=lambda url: Redactor((), ()).url(url))
UPSTREAM = text("[NAME=]URL", lambda one: Upstream.parse(split_name(one)[1]), show=_show_upstream)
TOOL = text("TOOL", HttpTool.parse, show=lambda one: str(HttpTool.parse(one)))
MCP = text("GLOB", McpPattern.parse)
HOST = text("HOST", host_name, show=host_name)
REGEX = text("REGEX", _regex)
REGEX_OR_COMPILED = ValueType("REGEX", _regex)
FIELD = text("PATH", _check_field)
RULE = text("RULE", _check_rule)
RULE_FILE = ValueType("FILE", _rule_file, _in_folder_if_file(".toml"))
TAPE_NAME = text("NAME", check_name)
TAPE = ValueType(
    "TAPE",
    # A Path always means a file, whereas text may be a tape's name.
    lambda value: Path(value) if isinstance(value, PathLike) else _text(value),
    _in_folder_if_file(".tape"),
    str,
)
SHARD = ValueType("I/N", _shard, show=str)
SHELL_COMMAND = text("CMD", _check_shell_command)
CALL_LIST = ValueType("LIST", lambda value: str(value) if type(value) is int else _text(value))
