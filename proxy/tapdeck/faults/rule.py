"""A rule is a fault and the calls that it applies to: `KIND[:key=value,...]`, or a table."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tapdeck.errors import SettingError
from tapdeck.faults.declaration import Fault, Key, field_name, keys_of
from tapdeck.faults.kinds import KINDS
from tapdeck.faults.selection import Selector
from tapdeck.faults.values import FREE_TEXT, STRUCTURED, json_end, name_of, nearest, quote
from tapdeck.wire.lenient import dumps

RULE_LIMIT = 65_536
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'[^']*+'"""
_KIND = re.compile(r"\s*([^\s:,=]*)\s*(:|$)?")
_KEY = re.compile(r"[\s,]*+([^=,]*)(=?)\s*")
_QUOTED_VALUE = re.compile(rf"({_QUOTED})\s*(?=,|$)", re.DOTALL)
_JSON_KEYS = {
    name
    for kind in KINDS.values()
    for name, key in keys_of(kind).items()
    if key.value in STRUCTURED
}
_IN_RULE = rf"=\s*+(?:{_QUOTED})|[^;]"
# After a key whose value is JSON, a semicolon in any string is part of the rule.
_JSON_ONWARDS = rf'(?:{"|".join(_JSON_KEYS)})\s*+=\s*+[{{\[](?:"(?:[^"\\]|\\.)*+"?|{_IN_RULE})*+'
_RULE_IN_LIST = re.compile(rf"(?:{_JSON_ONWARDS}|{_IN_RULE})+")
# Free text runs on over commas, as far as the next thing that looks like a key.
_END_OF_TEXT = re.compile(r",\s*+(?:[A-Za-z_-]++\s*+=|\Z)|\Z")
_END_OF_VALUE = re.compile(r",|\Z")


@dataclass(frozen=True)
class Rule:
    """`str(rule)` is its canonical text: the keys that were given, in the reference's order."""

    text: str
    fault: Fault = field(repr=False)
    selector: Selector = field(repr=False)

    def __str__(self) -> str:
        return self.text

    @property
    def kind(self) -> str:
        return self.fault.kind

    def replace(self, **keys: object) -> "Rule":
        """Return this rule with some keys added or changed, as in `rule.replace(call=2)`."""
        kind, pairs = _scan(self.text)
        return rule_from({"kind": kind.kind, **dict(pairs), **keys})


def parse_rule(text: str) -> Rule:
    """Read `KIND[:key=value,...]`. A mistake raises SettingError with the nearest spelling."""
    return _build(*_scan(text))


def parse_rules(text: str) -> list[Rule]:
    """Read rules that are separated by semicolons."""
    return [parse_rule(part) for part in _RULE_IN_LIST.findall(text) if part.strip()]


def rule_from(entry: object) -> Rule:
    """Read a rule as TOML or JSON holds it: its text, `{rule: text}`, or `{kind: ..., keys}`."""
    if isinstance(entry, str):
        return parse_rule(entry)
    if not isinstance(entry, Mapping):
        raise SettingError('A rule is text such as "drop:at=text", or a table with a kind.')
    pairs = [(name_of(name), _spelled(name, value)) for name, value in entry.items()]
    heads = [pair for pair in pairs if pair[0] in ("kind", "rule")]
    if len(heads) != 1:
        raise SettingError('A rule needs one "kind" (with its keys beside it) or one "rule".')
    pairs.remove(heads[0])
    kind, written = _scan(heads[0][1])
    return _build(kind, written + pairs)


def _spelled(name: str, value: object) -> str:
    if type(value) is float:
        return f"{value:.9f}".removesuffix(".000000000")
    if type(value) in (dict, list) and name_of(name) in _JSON_KEYS:
        return dumps(value)
    if type(value) not in (str, int):
        raise SettingError(f"{quote(name)} takes text or a number, not {quote(str(value))}.")
    return str(value)


def _scan(text: str) -> tuple[type[Fault], list[tuple[str, str]]]:
    _check_size(text)
    head = _KIND.match(text)
    assert head is not None  # every part of the pattern is optional
    name, rest = name_of(head[1]), text[head.end() :]
    if name not in KINDS:
        raise SettingError(f"{quote(head[1])} is not a kind of fault. {nearest(name, KINDS)}")
    if head[2] is None:
        raise SettingError(
            f"A colon goes between the kind and its keys, as in {KINDS[name].example}."
        )
    return KINDS[name], list(_pairs(KINDS[name], rest))


def _pairs(kind: type[Fault], text: str) -> Iterator[tuple[str, str]]:
    at = 0
    while (found := _KEY.match(text, at)) and (found[1] or found[2]):
        name, at = name_of(found[1]), found.end()
        if not found[2]:
            raise SettingError(
                f"{kind.kind}: {quote(found[1].strip())} is not key=value. "
                f"Write it as in {kind.example}."
            )
        value = _key(kind, name).value
        ending = _END_OF_TEXT if value in FREE_TEXT else _END_OF_VALUE
        after_json = json_end(text, at) if value in STRUCTURED else None
        if quoted := _QUOTED_VALUE.match(text, at):
            yield name, _unquoted(quoted[1])
            at = quoted.end()
        elif text.startswith(('"', "'"), at):
            raise SettingError(f"{kind.kind}: the quotes of {name} must enclose its whole value.")
        elif end := ending.search(text, after_json or at):
            yield name, text[at : end.start()].rstrip()
            at = end.start()


def _unquoted(text: str) -> str:
    try:
        return text[1:-1] if text[0] == "'" else str(json.loads(text, strict=False))
    except ValueError:
        raise SettingError(
            f"{quote(text)} has an escape that JSON lacks. Single quotes take text as it is."
        ) from None


def _keys(kind: type[Fault]) -> dict[str, Key]:
    """Return a kind's own keys and then the selector's. Its own `tool` hides the selector's."""
    own = keys_of(kind)
    return own | {name: key for name, key in keys_of(Selector).items() if name not in own}


def _key(kind: type[Fault], name: str) -> Key:
    keys = _keys(kind)
    if name in keys:
        return keys[name]
    advice = nearest(name, keys)
    if owners := [other for other in KINDS if name in keys_of(KINDS[other])]:
        advice = f"That is a key of {', '.join(owners)}. Choose from: {', '.join(keys)}."
    raise SettingError(f"{kind.kind} has no key {quote(name)}. {advice}")


def _check_size(text: str) -> None:
    if len(text) > RULE_LIMIT:
        raise SettingError(f"A rule can be at most {RULE_LIMIT:,} characters long.")


def _build(kind: type[Fault], pairs: Iterable[tuple[str, str]]) -> Rule:
    values = {}
    for name, text in pairs:
        value = _key(kind, name).value
        if name in values:
            raise SettingError(f"{kind.kind}: {name} is given twice. Keep one.")
        try:
            text.encode()
            values[name] = value.read(text if value in FREE_TEXT else text.strip())
        except (SettingError, UnicodeError) as error:
            reason = error if isinstance(error, SettingError) else "is not valid UTF-8."
            raise SettingError(f"{kind.kind}: {name}={quote(text)} {reason}") from None
    written = ",".join(
        f"{name}={declared.value.write(values[name])}"
        for name, declared in _keys(kind).items()
        if name in values
    )
    text = f"{kind.kind}:{written}" if written else kind.kind
    _check_size(text)
    own = keys_of(kind)
    fault = kind(**{field_name(name): values[name] for name in values if name in own})
    return Rule(text, fault, _selector(fault, {k: v for k, v in values.items() if k not in own}))


def _selector(fault: Fault, given: dict[str, Any]) -> Selector:
    """Return the selector with what the kind and the other keys imply, if they all agree."""
    kind = fault.kind
    on = given.get("on", "tool" if "tool" in given else fault.targets[0])
    if on not in fault.targets:
        others = ", ".join(name for name, other in KINDS.items() if on in other.targets)
        key = f"on={on}" if "on" in given else "tool="
        raise SettingError(
            f"{kind} acts only on a {fault.targets[0]}, so it cannot take {key}. "
            f"For a {on}, choose from: {others}."
        )
    if on == "model" and "tool" in given:
        raise SettingError(f"{kind}: tool= selects a tool, and on=model does not. Keep one.")
    if on == "tool":
        if "model" in given:
            raise SettingError(f"{kind}: a call to a tool names no model. Narrow it with tool=.")
        fault.check_for_tools()
    if fault.fires_once and not given.keys() & {"times", "call", "p"}:
        given = given | {"times": 1}
    return Selector(**given | {"on": on})
