"""Checks a value against a JSON Schema that came from captured traffic, and so may be anything."""

import logging
from typing import Any

log = logging.getLogger(__name__)

_OPENAPI_TYPES = frozenset({"OBJECT", "ARRAY", "STRING", "NUMBER", "INTEGER", "BOOLEAN", "NULL"})


def violation(value: object, schema: dict[str, Any]) -> str | None:
    """Describe how the value breaks the schema. Return None if it fits or the schema is unusable."""
    # These take 0.1 s to import, which a run without schemas should not pay.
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
