"""Recognises events that have the shape of an earlier one, without parsing them.

Nearly every event of a stream differs from the last only in its fragment and in noise, such as a
sequence number. One regex that says so is several times quicker than decoding and walking it.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

_CONTENT = rb'[^"\\\r\n]*+(?:\\[^\r\n][^"\\\r\n]*+)*+'
_STRING = rb'"%b"' % _CONTENT
_TOKEN = re.compile(rb"(%b)(?:(\s*:\s*)(%b|\d++))?| *+\}|[^\"} ]++|." % (_STRING, _STRING))


class Template(NamedTuple):
    pattern: re.Pattern[bytes]
    """Matches one whole event, framing included. It has a group for each value that may differ."""
    example: list[tuple[bytes, bytes]]
    """The key and the value that each group had in the event that this was made from."""
    fragment: int
    """The number of the group that holds the fragment."""

    def read_run(self, data: bytes) -> tuple[bytes, bytes] | None:
        """Read many events at once, or return None if the data is not just whole ones like these.

        The result is their fragments joined, and their other values that the example did not have,
        as JSON fields. Both are still escaped.
        """
        parts, step = self.pattern.split(data), self.pattern.groups + 1
        if any(parts[::step]):
            return None
        others = [
            b'%b:"%b"' % (key, b'","'.join(values))
            for group, (key, known) in enumerate(self.example, 1)
            if group != self.fragment and (values := set(parts[group::step]) - {known})
        ]
        return b"".join(parts[self.fragment :: step]), b",".join(others)


def template_of(event: bytes, name: str, fixed: Collection[str]) -> Template | None:
    """Return a template for events like this one, whose fragment is the value of the field `name`.

    Other strings and whole numbers may differ, except in the `fixed` fields. The result is None
    unless exactly one field of that name has any text.
    """
    example: list[tuple[bytes, bytes]] = []
    fragments: list[int] = []

    def generalise(token: re.Match[bytes]) -> bytes:
        key, colon, value = token.groups()
        if value is None:  # Anthropic pads its events with spaces
            return rb" *+\}" if token[0].endswith(b"}") else re.escape(token[0])
        field, is_string = key[1:-1].decode(errors="replace"), value.startswith(b'"')
        if field == name and is_string and value != b'""':
            fragments.append(len(example) + 1)
        elif field in fixed or "\\" in field:
            return re.escape(token[0])
        example.append((key, value[1:-1] if is_string else value))
        return re.escape(key + colon) + (b'"(%b)"' % _CONTENT if is_string else rb"(\d++)")

    pattern = _TOKEN.sub(generalise, event)
    return Template(re.compile(pattern), example, *fragments) if len(fragments) == 1 else None
