"""Fills a JSON Schema with ids, numbers and words taken from the conversation."""

import math
import re
from typing import Any

from tapdeck.sources.mock.words import stems, words
from tapdeck.wire.lenient import Object, as_count, as_object, as_objects, as_text, loads

_DEEPEST, _MOST_VALUES, _LONGEST = 8, 500, 1000
_ID = re.compile(r"(?<![\w-])(?=[\w-]*\d)\w[\w-]*")
_NUMBER = re.compile(r"(?<![\w.-])-?\d{1,15}(?:\.\d+)?(?![\w-])")
_QUOTED = re.compile(r"""(?<!\w)["“'`]([^"”'`\n]{1,80})["”'`](?!\w)""")
_PROPER_NAME = re.compile(r"(?<=[\w,] )[A-ZÀ-Þ][a-zß-ÿ]\w*(?: [A-ZÀ-Þ]\w+)*")
_ACRONYM = re.compile(r"\b[A-Z]{2,5}\b")
_NAMES = (_QUOTED, _PROPER_NAME, _ID, _ACRONYM)
# For each format, what it looks like in a message and what to say if the message has none.
_FORMATS = {
    "email": (r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+", "someone@example.com"),
    "uri": (r"https?://[^\s\"'<>]*[\w/]", "https://example.com/"),
    "date": (r"\d{4}-\d\d-\d\d", "2025-01-01"),
    "date-time": (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "2025-01-01T00:00:00Z"),
    "time": (r"\d\d:\d\d:\d\dZ", "00:00:00Z"),
    "uuid": (r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "00000000-0000-4000-8000-" + "0" * 12),
}
_FORMAT_NAMES = {"email": "email", "url": "uri", "uri": "uri", "date": "date"}
_ID_NAMES = frozenset({"id", "ids", "number", "no", "code", "sku", "ref", "reference"})
_QUESTION_NAMES = stems("query question input prompt task text message reason description")
_ANSWER_NAMES = stems("answer response reply summary result output explanation")


def scalars_in(result: str) -> list[tuple[str, Any]]:
    """Return each scalar in a JSON result with the key that it is under, the outermost first."""
    try:
        pending: list[tuple[str, Any]] = [("", loads(result))]
    except ValueError:
        return []
    facts = []
    for key, value in pending:
        if len(pending) > _MOST_VALUES and type(value) in (dict, list):
            continue
        if type(value) is dict:
            pending += list(value.items())[:_MOST_VALUES]
        elif type(value) is list:
            pending += [(key, item) for item in value[:_MOST_VALUES]]
        elif value is not None and value != "":
            facts.append((key, value))
    return facts


class SchemaFiller:
    """Takes values from the user's message and the tools' results, preferring ones not yet used."""

    def __init__(self, question: str, answer: str, results: list[str]) -> None:
        self._question, self._answer = question, answer
        self._text = "\n".join([question, *(result[:_LONGEST] for result in results[::-1])])
        self._facts = {_key(k): v for result in results for k, v in scalars_in(result)[::-1]}
        self._used: set[str] = set()
        self._root: Object = {}
        self._budget = _MOST_VALUES

    def fill(self, schema: Object) -> Any:
        """Return a value that fits the schema's types, enums, formats and bounds."""
        self._root = schema
        return self._value(schema, "", 0)

    def _value(self, schema: Object, name: str, depth: int) -> Any:
        self._budget -= 1
        schema = self._resolved(schema, nested=depth > _DEEPEST // 2)
        if "const" in schema:
            return schema["const"]
        if type(options := schema.get("enum")) is list and options:
            return self._option(options, name)
        kind = _type_of(schema, nested=depth > _DEEPEST // 2)
        if depth > _DEEPEST or self._budget < 0 or kind == "null":
            return None
        if kind == "object":
            return self._object(schema, depth)
        if kind == "array":
            usual = depth <= _DEEPEST // 2 and schema.get("maxItems") != 0
            count = min(max(as_count(schema.get("minItems")) or 0, usual), _MOST_VALUES)
            items = (
                as_objects(schema.get("prefixItems")) or [as_object(schema.get("items"))] * count
            )
            return [self._value(item, name, depth + 1) for item in items]
        known = self._facts.get(_key(name))
        if kind == "boolean":
            return known if type(known) is bool else bool(stems(name) & stems(self._question))
        if kind in ("integer", "number"):
            return _within(schema, self._number(name, known), whole=kind == "integer")
        shortest, longest = as_count(schema.get("minLength")), as_count(schema.get("maxLength"))
        text = self._string(name, as_text(schema.get("format")), known)
        return text.ljust(min(shortest or 0, _LONGEST), "x")[:longest]

    def _resolved(self, schema: Object, *, nested: bool) -> Object:
        """Follow references and pick one alternative. If `nested`, prefer null, to end recursion."""
        for _ in range(_DEEPEST):
            options = as_objects(schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"))
            if reference := as_text(schema.get("$ref")):
                schema = self._root
                for step in reference.split("/")[1:]:
                    schema = as_object(schema.get(step))
            elif options and "properties" not in schema:
                schema = min(options, key=lambda option: (option.get("type") == "null") != nested)
            else:
                break
        return schema

    def _object(self, schema: Object, depth: int) -> Object:
        """Fill the required fields, and any others that the conversation mentions."""
        required = schema.get("required")
        mentioned = stems(self._question)
        return {
            name: self._value(as_object(inner), name, depth + 1)
            for name, inner in as_object(schema.get("properties")).items()
            if (type(required) is list and name in required)
            or (depth < 2 and (_key(name) in self._facts or stems(name) & mentioned))
            or (depth == 0 and required is None and "default" not in as_object(inner))
        }

    def _option(self, options: list[Any], name: str) -> Any:
        if (known := self._facts.get(_key(name))) is not None and known in options:
            return options[options.index(known)]
        mentioned = stems(self._question)
        return max(options, key=lambda option: len(stems(as_text(option)) & mentioned))

    def _number(self, name: str, known: Any) -> float:
        if type(known) in (int, float) and abs(known) < 1e15:
            return float(known)
        return float(
            self._pick(_NUMBER, self._question, name) or self._pick(_NUMBER, self._text, name) or 1
        )

    def _string(self, name: str, declared_format: str, known: Any) -> str:
        if type(known) in (str, int, float):
            return str(known)
        last_word = re.sub("([a-z])([A-Z])", r"\1_\2", name).lower().rpartition("_")[2]
        if form := _FORMATS.get(declared_format or _FORMAT_NAMES.get(last_word, "")):
            found = re.search(form[0], self._text)
            return found[0] if found else form[1]
        if last_word in _ID_NAMES:
            return self._pick(_ID, self._question, name) or self._pick(_ID, self._text, name) or "1"
        if not name or stems(last_word) & _ANSWER_NAMES:
            return self._answer
        if stems(last_word) & _QUESTION_NAMES:
            return self._question
        picks = (self._pick(kind, self._question, name) for kind in _NAMES)
        return next(filter(None, picks), None) or (words(self._question) or [name])[-1]

    def _pick(self, pattern: re.Pattern[str], text: str, name: str) -> str | None:
        """Return an unused match. For `order_id`, one just after the word `order` is preferred."""
        wanted = stems(name)
        matches = [
            (value in self._used, not wanted & stems(text[max(at - 12, 0) : at]), at, value)
            for at, value in ((m.start(), m[m.lastindex or 0]) for m in pattern.finditer(text))
        ]
        if not matches:
            return None
        self._used.add(best := min(matches)[-1])
        return best


def _key(name: str) -> str:
    return name.replace("_", "").lower() or "?"


def _type_of(schema: Object, *, nested: bool) -> str:
    declared = schema.get("type")
    if type(declared) is list and declared:
        declared = min(declared, key=lambda kind: (kind == "null") != nested)
    return as_text(declared) or ("object" if "properties" in schema else "string")


def _within(schema: Object, number: float, *, whole: bool) -> float:
    def bound(name: str, otherwise: float) -> float:
        value: Any = schema.get(name)
        return float(value) if type(value) in (int, float) and abs(value) < 1e15 else otherwise

    step = 1 if whole else 0.001
    low = max(bound("minimum", -math.inf), bound("exclusiveMinimum", -math.inf) + step)
    high = min(bound("maximum", math.inf), bound("exclusiveMaximum", math.inf) - step)
    number = min(max(number, low), high)
    if whole:
        return math.ceil(number) if number == low else math.floor(number)
    return int(number) if number.is_integer() else number
