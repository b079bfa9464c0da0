"""The reference for rules, drawn from the declarations for the CLI, the API and the docs."""

from inspect import cleandoc

from msgspec import Struct

from tapdeck.faults.declaration import field_name, keys_of
from tapdeck.faults.kinds import KINDS
from tapdeck.faults.selection import Selector


class KeyReference(Struct, frozen=True):
    name: str
    value: str
    """What it takes, such as `DURATION` or `reset|close`."""
    choices: tuple[str, ...]
    default: str | None
    help: str


class KindReference(Struct, frozen=True):
    kind: str
    summary: str
    notes: str
    example: str
    keys: list[KeyReference]
    on: tuple[str, ...]
    """What it can act on: `model`, `tool` or both."""


def kinds() -> list[KindReference]:
    """Return every kind of fault, in the order in which they are stacked from client to source."""
    entries = []
    for name, kind in KINDS.items():
        summary, _, notes = cleandoc(kind.__doc__ or "").partition("\n\n")
        notes = " ".join(notes.split())
        entries.append(KindReference(name, summary, notes, kind.example, _keys(kind), kind.targets))
    return entries


def selectors() -> list[KeyReference]:
    """Return the keys that every kind takes."""
    return _keys(Selector)


def _keys(settings: type) -> list[KeyReference]:
    entries = []
    for name, key in keys_of(settings).items():
        default = getattr(settings, field_name(name))
        written = None if default is None else key.value.write(default)
        entries.append(KeyReference(name, key.value.label, key.value.choices, written, key.help))
    return entries
