"""Checks a value against a JSON Schema that came from captured traffic, and so may be anything."""

import logging
from contextlib import suppress
from typing import Any

log = logging.getLogger(__name__)

_OPENAPI_TYPES = frozenset({"OBJECT", "ARRAY", "STRING", "NUMBER", "INTEGER", "BOOLEAN", "NULL"})
_PYTHON_TYPES = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "null": (type(None),),
}
_NO_CONSTRAINT = frozenset(
    {"title", "description", "default", "examples", "format", "nullable", "$defs", "definitions"}
)
"""Keywords that say nothing about a value, to a validator that does not check formats."""


def violation(value: object, schema: dict[str, Any]) -> str | None:
    """Describe how the value breaks the schema. Return None if it fits or the schema is unusable."""
    with suppress(RecursionError):
        # jsonschema, too, ignores the `$schema` at the top.
        if _plainly_fits(value, _portable({k: v for k, v in schema.items() if k != "$schema"})):
            return None
    # These take 0.1 s to import, which a run whose values plainly fit should not pay.
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    try:
        # With a registry of its own, a validator never fetches a `$ref` from the network.
        validator = Draft202012Validator(_portable(schema), registry=Registry())
        error = best_match(validator.iter_errors(value))
    except Exception:  # the boundary with untrusted schemas, which fail in any number of ways
        log.debug("a schema could not be applied", exc_info=True)
        return None
    if error is None:
        return None
    return f"{error.json_path}: {error.message}" if error.path else error.message


def _plainly_fits(value: Any, schema: Any) -> bool:
    """Return True if the schema uses only the commonest keywords, and the value meets them all.

    False only means that jsonschema has to decide, so this can never hide a violation.
    """
    if not isinstance(schema, dict):
        return schema is True
    return all(key in _NO_CONSTRAINT or _meets(value, key, schema) for key in schema)


def _meets(value: Any, keyword: str, schema: dict[str, Any]) -> bool:
    members = value if isinstance(value, dict) else {}
    match keyword, schema[keyword]:
        case "type", str(name):
            return type(value) in _PYTHON_TYPES.get(name, ())
        case "type", list(names):
            return any(_plainly_fits(value, {"type": name}) for name in names)
        case "enum", list(choices):
            return isinstance(value, str) and value in choices
        case "anyOf", list(choices):
            return any(_plainly_fits(value, choice) for choice in choices)
        case "minimum", int(least) | float(least):
            return type(value) in (int, float) and value >= least
        case "maximum", int(most) | float(most):
            return type(value) in (int, float) and value <= most
        case "items", each:
            return isinstance(value, list) and all(_plainly_fits(item, each) for item in value)
        case "required", list(names):
            return all(isinstance(name, str) and name in members for name in names)
        case "properties", dict(named):
            return all(_plainly_fits(item, named.get(name, True)) for name, item in members.items())
        case "additionalProperties", other if isinstance(
            named := schema.get("properties", {}), dict
        ):
            return all(
                name in named or _plainly_fits(item, other) for name, item in members.items()
            )
    return False


def _portable(schema: Any) -> Any:
    """Return the schema with Gemini's OpenAPI spellings converted and its patterns removed.

    A captured `pattern` could take exponential time, and is not in Python's dialect anyway.
    """
    if isinstance(schema, list):
        return [_portable(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {key: _portable(item) for key, item in schema.items()}
    if isinstance(plain.get("pattern"), str):
        del plain["pattern"]
    if plain.pop("patternProperties", None):
        plain.pop("additionalProperties", None)
    if isinstance(kind := plain.get("type"), str) and kind in _OPENAPI_TYPES:
        plain["type"] = kind.lower()
    return {"anyOf": [plain, {"type": "null"}]} if plain.get("nullable") is True else plain
