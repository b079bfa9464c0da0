"""Picks values out of traces, in which one fact has many names and JSON is often inside a string."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from tapdeck.limits import VALUE_LIMIT, check_json
from tapdeck.wire.lenient import as_text, loads

_LATEST_TIME = 2**36


def pick(value: Any, *keys: str) -> Any:
    """Return the value of the first of these keys that is set. A non-dict is returned as it is."""
    if not isinstance(value, dict):
        return value
    return next((value[key] for key in keys if value.get(key) is not None), None)


def number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(result := float(value)):
            return result
    return None


def word(value: Any) -> str:
    """Return a name, such as a role or a kind of span, in the form in which it is compared."""
    return as_text(value).strip().lower()


def decoded(value: Any) -> Any:
    """Return the object or array that a string holds as JSON. Anything else is returned as it is."""
    if type(value) is str and value.lstrip().startswith(("{", "[")):
        if len(value) > VALUE_LIMIT:
            check_json(value.encode(), "one of its fields")
        with suppress(ValueError):
            return loads(value)
    return value


def unquoted(value: Any) -> Any:
    """Return the text that a string holds as JSON. Anything else is returned as it is."""
    if type(value) is str and value.startswith('"'):
        with suppress(ValueError):
            return loads(value)
    return value


def moment(value: Any, per_second: int = 1000) -> float | None:
    """Return the seconds since the epoch of a number or an ISO 8601 time. Without a zone it is UTC."""
    if (count := number(value)) is not None:
        seconds = count / per_second
    else:
        try:
            time = datetime.fromisoformat(as_text(value).strip())
        except ValueError:
            return None
        seconds = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return seconds if 0 < seconds < _LATEST_TIME else None
