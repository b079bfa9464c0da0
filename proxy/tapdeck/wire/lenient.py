"""JSON as clients and providers really send it, and ways to pick values of a known type from it."""

import json
import re
from typing import Any

import msgspec

Object = dict[str, Any]

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_SURROGATE = re.compile("[\ud800-\udfff]")
_LARGEST_COUNT = 2**40  # far above any real count, and sums of many still fit SQLite's integers


def loads(data: bytes | str) -> Any:
    """Decode JSON, or raise ValueError. Every string in the result can be encoded as UTF-8.

    JavaScript cuts strings in the middle of an emoji and Python writes `-Infinity`. The programs at
    the other end accept both, so neither is an error here.
    """
    try:
        return _decode(data)
    except (ValueError, RecursionError):
        return join_surrogates(loads_verbatim(data))


def loads_verbatim(data: bytes | str) -> Any:
    """Decode JSON slowly, and keep half a surrogate pair, whose other half may be in the next event."""
    try:
        return json.loads(data if isinstance(data, str) else data.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def join_surrogates(value: Any) -> Any:
    """Return the value with the halves of each surrogate pair joined, and U+FFFD for a lone half."""
    try:
        text = json.dumps(value, ensure_ascii=False)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not _SURROGATE.search(text):
        return value
    return loads_verbatim(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def load_object(data: bytes | str) -> Object:
    """Return the JSON object in `data`, or an empty one if it holds anything else."""
    try:
        return as_object(loads(data))
    except ValueError:
        return {}


def dumps(value: Any) -> str:
    """Return compact JSON text, or an empty string for a value that is nested too deeply to write."""
    try:
        try:
            return _encode(value).decode()
        except UnicodeEncodeError:
            return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        return ""


def as_object(value: Any) -> Object:
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[Object]:
    """Return the objects in an array. One object on its own counts as an array of one."""
    if type(value) is list:
        return [item for item in value if type(item) is dict]
    return [value] if type(value) is dict else []


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def as_json_text(value: Any) -> str:
    """Return a field as JSON text. Some hosts and clients send such a field already parsed."""
    if type(value) is str:
        return value
    return "" if value is None else dumps(value)


def as_count(value: Any) -> int | None:
    """Return a number of tokens, or None for anything that cannot be one."""
    if type(value) in (int, float) and 0 <= value <= _LARGEST_COUNT:
        return int(value)
    return None
