"""Recognises an event that has the shape of an earlier one, without parsing it.

Nearly every event of a stream differs from the last only in its fragment and in noise, such as a
sequence number. One regex that says so is several times quicker than decoding and walking it.
"""

import re
from collections.abc import Collection

_CONTENT = rb'(?:[^"\\\n]++|\\.)'
_STRING = rb'"%b*+"' % _CONTENT
_TOKEN = re.compile(rb"(%b)(?:(\s*:\s*)(%b|\d++))?|\s+|." % (_STRING, _STRING), re.DOTALL)


def template_of(data: bytes, name: str, fixed: Collection[str]) -> re.Pattern[bytes] | None:
    """Return a pattern for JSON like `data`, whose one group is the value of the field `name`.

    Other strings and whole numbers may differ, except in the `fixed` fields. The result is None
    unless exactly one field of that name has any text.
    """

    def generalise(token: re.Match[bytes]) -> bytes:
        key, colon, value = token.groups()
        if token[0].isspace():
            return b""
        if value is None:  # Anthropic pads its events with spaces
            return rb"\s*+" + re.escape(token[0])
        field = key[1:-1].decode(errors="replace")
        if field == name and value.startswith(b'"') and value != b'""':
            value = rb'"(%b++)"' % _CONTENT
        elif field in fixed or "\\" in field:
            value = re.escape(value)
        else:
            value = _STRING if value.startswith(b'"') else rb"\d++"
        return rb"\s*+" + re.escape(key + colon) + value

    template = re.compile(_TOKEN.sub(generalise, data))
    return template if template.groups == 1 else None
