"""Reads other programs' settings files. One that cannot be read is reported, and counts as empty."""

import json
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from tapdeck_inspector.doctor.report import Report

_LIMIT_MB = 8
_ASSIGNMENT = re.compile(
    r"""^[ \t]*+(?:export[ \t]++)?(\w++)[ \t]*+=[ \t]*+(?:"([^"]*+)"|'([^']*+)'|([^\s#]\S*+))?""",
    re.MULTILINE,
)
_JSON_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'


def _parse_jsonc(text: str) -> Any:
    text = re.sub(_JSON_STRING + r"|//.*|/\*(?s:.*?)(?:\*/|\Z)", r"\1", text)
    return json.loads(re.sub(_JSON_STRING + r"|,(?=\s*+[\]}])", r"\1", text))


def _parse_dotenv(text: str) -> dict[str, str]:
    return {name: "".join(values).strip() for name, *values in _ASSIGNMENT.findall(text)}


_PARSERS: dict[str, Callable[[str], Any]] = {
    "JSON": json.loads,
    "JSONC": _parse_jsonc,
    "TOML": tomllib.loads,
    "YAML": yaml.safe_load,
    "dotenv": _parse_dotenv,
}


def read_text(path: Path, report: Report) -> str:
    """Return a file's text. What is missing, or is a pipe, a device or a folder, has none."""
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises for a forbidden folder)
        return ""
    try:
        with path.open("rb") as file:
            data = file.read(_LIMIT_MB * 2**20 + 1)
    except OSError as error:
        _unreadable(path, f"cannot be read ({error.strerror})", report)
        return ""
    if len(data) > _LIMIT_MB * 2**20:
        report.unchecked.append(f"{path} is over {_LIMIT_MB} MB, and was not read.")
        return ""
    report.files.append(str(path))
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return data.decode(encoding, errors="replace").replace("\r\n", "\n")


def read_table(path: Path, syntax: str, report: Report) -> dict[str, Any]:
    return parse_table(read_text(path, report), syntax, str(path), report)


def parse_table(text: str, syntax: str, source: str, report: Report) -> dict[str, Any]:
    try:
        return table(_PARSERS[syntax](text)) if text.strip() else {}
    except (ValueError, LookupError, AttributeError, RecursionError, yaml.YAMLError) as error:
        # The parser's message may quote a key, so only the number of the line is taken from it.
        line = re.search(r"\bline (\d{1,7}),? column", str(error))
        _unreadable(
            source, f"is not valid {syntax}" + (f" (line {line[1]})" if line else ""), report
        )
        return {}


def _unreadable(source: Path | str, reason: str, report: Report) -> None:
    report.add(
        "unreadable",
        f"{source} {reason}, so a base URL in it would go unnoticed here.",
        "Correct it, and run `tapdeck doctor` again.",
    )


def table(value: object, *keys: str) -> dict[str, Any]:
    """Return the table under these keys, or an empty one if something else is there."""
    for key in keys:
        value = table(value).get(key)
    return value if isinstance(value, dict) else {}


def nearest(name: str, folder: Path) -> Path | None:
    """Return the file or folder of this name in `folder`, or in the nearest folder above it."""
    paths = (one / name for one in (folder, *folder.parents))
    return next(filter(os.path.exists, paths), None)
