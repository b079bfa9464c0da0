"""What a result looks like when a fault has garbled or emptied it."""

from functools import reduce
from itertools import count
from typing import Any

from tapdeck.wire.lenient import Object, as_object, as_objects, as_text

_NOISE = "\ufffd" * 3
_BLANKS: Object = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}
_DEEPEST = 16
_MOST_VISITS = 200


def broken_json(data: bytes) -> bytes:
    """Make JSON invalid. Its brackets and quotes still pair, so it does not look cut short."""
    head, colon, tail = data.partition(b'":')
    return head + b'"#' + tail if colon else data[:1] + b"#" + data[1:]


def garbled(text: str) -> str:
    """Return JSON with its syntax broken, and other text with noise for its second half."""
    if text.lstrip().startswith(("{", "[")):
        return broken_json(text.encode(errors="replace")).decode(errors="replace")
    return text[: len(text) // 2] + _NOISE


def with_garbled_strings(value: Any, depth: int = _DEEPEST) -> Any:
    """Return a JSON value of the same shape, so that it still fits a schema."""
    if type(value) is str:
        return garbled(value)
    if type(value) is list and depth:
        return [with_garbled_strings(item, depth - 1) for item in value]
    if type(value) is dict and depth:
        return {name: with_garbled_strings(item, depth - 1) for name, item in value.items()}
    return value


def blank(root: Object) -> Any:
    """Return the emptiest value that has a JSON schema's shape, such as `{"result": ""}`."""
    visits = count()

    def value_for(schema: Object) -> Any:
        if next(visits) > _MOST_VISITS:  # a schema may refer to itself
            return None
        if reference := as_text(schema.get("$ref")):
            names = reference.split("/")[1:]
            return value_for(reduce(lambda outer, name: as_object(outer.get(name)), names, root))
        if options := as_objects(schema.get("anyOf") or schema.get("oneOf")):
            return value_for(options[-1])
        if choices := [schema["const"]] if "const" in schema else _items(schema.get("enum")):
            return choices[0]
        kind = as_text(next(iter(_items(schema.get("type"))), schema.get("type")))
        if kind != "object":
            return _BLANKS.get(kind)
        properties = as_object(schema.get("properties"))
        required = map(as_text, _items(schema.get("required")))
        return {name: value_for(as_object(properties.get(name))) for name in required}

    return value_for(root)


def _items(value: Any) -> list[Any]:
    return value if type(value) is list else []
