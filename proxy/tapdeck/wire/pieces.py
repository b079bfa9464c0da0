"""Cuts a request body into the pieces that recur from turn to turn, without changing a byte."""

import re
from functools import cache
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Raw, Struct

_SEPARATOR = re.compile(rb"[\s,]*")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_LARGE_FIELD = 512
"""A top-level value this long, such as the tools or the system prompt, is a piece of its own."""


class _Item(Struct):
    role: Any = None


_read_item = msgspec.json.Decoder(_Item)
_read_fields = msgspec.json.Decoder(dict[str, Raw])


def history_cuts(body: bytes, field: str | None) -> list[int]:
    """Return the offsets that divide the history into items, each with the separator before it.

    System messages at the front are left out, so that new instructions do not make a new history.
    What lies outside the cuts, the envelope, is valid JSON by itself. A body with no history gives
    one cut, at its end.
    """
    try:
        return _history_cuts(body, field) if field else [len(body)]
    except (ValueError, RecursionError):
        # JavaScript writes lone surrogates, which the parser refuses. Only offsets matter here.
        plain, count = _SURROGATE.subn(rb"\\u00", body)
        return history_cuts(plain, field) if count else [len(body)]


def _history_cuts(body: bytes, field: str) -> list[int]:
    items: list[Raw] = _history_decoder(field).decode(body).items
    if not items:
        return [len(body)]
    end = body.index(items[0], body.index(b'"%s"' % field.encode()))
    cuts = [end]
    skip = _SEPARATOR.match
    for item in items:
        end = skip(body, end).end() + len(item)  # type: ignore[union-attr]
        cuts.append(end)
    if not body.endswith(items[-1], 0, end):
        raise ValueError("the first item also occurs before the history")
    for index, item in enumerate(items):
        if _read_item.decode(item).role not in ("system", "developer"):
            return cuts[index:]
    return cuts[-1:]


@cache
def _history_decoder(field: str) -> msgspec.json.Decoder[Any]:
    shape = msgspec.defstruct("Body", [("items", list[Raw])], rename={"items": field})
    return msgspec.json.Decoder(shape)


def envelope_cuts(envelope: bytes) -> list[int]:
    """Return offsets that set each large top-level value apart, from 0 to the end."""
    cuts = [0]
    if len(envelope) > _LARGE_FIELD:
        try:
            values = _read_fields.decode(envelope).values()
        except (ValueError, RecursionError):
            return [0, len(envelope)]
        for value in values:
            if len(value) >= _LARGE_FIELD and (start := envelope.find(value, cuts[-1])) >= 0:
                cuts += (start, start + len(value))
    return [*cuts, len(envelope)]


def cuts_around(body: bytes, history: list[int]) -> tuple[list[int], list[int]]:
    """Return the `envelope_cuts` as offsets in the body: those up to its history, and those after.

    `history` is the body's `history_cuts`. The first list ends at its start, and the second begins
    at its end.
    """
    start, end = history[0], history[-1]
    envelope = envelope_cuts(body[:start] + body[end:])
    before = [cut for cut in envelope if cut < start]
    after = [cut + end - start for cut in envelope if cut > start]
    return [*before, start], [end, *after]


def pieces(body: bytes, field: str | None) -> list[bytes]:
    """Return the body in pieces: each item of the history, and the parts of the envelope around it."""
    history = history_cuts(body, field)
    before, after = cuts_around(body, history)
    return [body[left:right] for left, right in pairwise(sorted({*before, *history, *after}))]
