"""Reads other tools' traces and logs as runs, so that the same rules apply to them.

`reading` does that. It is imported only when there is a log to read, as a tape needs none of it.
"""

from pathlib import Path
from typing import Any, Literal

from tapdeck.errors import TapdeckError
from tapdeck.files import read_text
from tapdeck.limits import check_json
from tapdeck.wire.lenient import load_object, loads

Adapter = Literal["messages", "langchain", "langsmith", "crewai", "redis_help_demo"]


def load_log(path: Path) -> Any:
    """Parse a file of JSON or JSON Lines, or CrewAI's text log."""
    from tapdeck_inspector.diagnosis.adapters import crewai

    text = read_text(path).strip()
    if not text:
        raise TapdeckError(f"{path} is empty, so there is nothing to read.")
    check_json(text.encode(), str(path))
    try:
        return crewai.parse_text(text) or _json_values(text)
    except ValueError as error:
        raise TapdeckError(f"{path} is neither JSON nor a CrewAI log: {error}.") from error


def _json_values(text: str) -> Any:
    """Parse one JSON value or, if the first line is a whole object, one on each line."""
    first, _, rest = text.partition("\n")
    if not (rest and first.startswith("{") and first.rstrip().endswith("}") and load_object(first)):
        return loads(text)
    values = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                values.append(loads(line))
        except ValueError as error:
            raise ValueError(f"line {number}: {getattr(error, 'msg', error)}") from None
    return values
