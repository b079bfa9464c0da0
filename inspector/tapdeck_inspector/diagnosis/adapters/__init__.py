"""Reads other tools' traces and logs as runs, so that the same rules apply to them.

`reading` does that. It is imported only when there is a log to read, as a tape needs none of it.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from tapdeck.errors import TapdeckError
from tapdeck.files import read_text
from tapdeck.limits import check_json
from tapdeck.wire.lenient import join_surrogates, loads
from tapdeck.wire.redaction import Redactor

Adapter = Literal["messages", "langchain", "langsmith", "crewai", "redis_help_demo"]

_NOT_SPACE = re.compile(r"[^\s\ufeff]")


def load_log(path: Path, *, redact: bool = False) -> Any:
    """Parse a file of JSON or JSON Lines, or CrewAI's text log.

    `redact` is for a log that will be quoted without passing through a store, which redacts.
    """
    from tapdeck_inspector.diagnosis.adapters import crewai

    text = read_text(path).strip()
    if not text:
        raise TapdeckError(f"{path} is empty, so there is nothing to read.")
    check_json(text.encode(), str(path))
    if redact:
        text = Redactor((), ()).body(text.encode()).decode()
    try:
        return crewai.parse_text(text) or _json_values(text)
    except ValueError as error:
        raise TapdeckError(f"{path} is neither JSON nor a CrewAI log: {error}.") from error


def _json_values(text: str) -> Any:
    """Parse one JSON value, or several in a row: one on each line, or indented as `jq` prints them."""
    with suppress(ValueError):
        return loads(text)
    values, end, decode = [], 0, json.JSONDecoder().raw_decode
    try:
        while start := _NOT_SPACE.search(text, end):
            value, end = decode(text, start.start())
            values.append(value)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        cut = error.pos == len(text) or error.msg.startswith("Unterminated")
        problem = "the file is cut off" if cut else error.msg.removesuffix(" at")
        raise ValueError(f"line {error.lineno}, column {error.colno}: {problem}") from None
    # Files that were joined may each be a list.
    return join_surrogates([v for one in values for v in (one if type(one) is list else [one])])
