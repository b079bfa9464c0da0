"""Hides the credentials in JSON that a person is to edit, and puts them back afterwards.

Each distinct secret gets a numbered placeholder, so it comes back wherever the edit has moved it:

    real      {"content": "Log in with sk-proj-abc..., please"}
    shown     {"content": "Log in with [REDACTED:tapdeck][1], please"}
    edited    {"content": "Never use [REDACTED:tapdeck][1]"}
    restored  {"content": "Never use sk-proj-abc..."}
"""

import re
from itertools import count
from typing import Any

from tapdeck.errors import SettingError
from tapdeck.wire.lenient import dumps, loads
from tapdeck.wire.redaction import PLACEHOLDER, Redactor
from tapdeck.wire.redaction.bodies import BodyEditor
from tapdeck.wire.redaction.finder import Finder
from tapdeck.wire.texts.edits import apply

_PLACEHOLDER = PLACEHOLDER.encode()


class Masked:
    """A JSON value. `shown` is that value without its secrets, or None if none is left of it."""

    def __init__(self, value: Any, redactor: Redactor) -> None:
        data = dumps(value).encode(errors="replace")
        self._own_placeholders = data.count(_PLACEHOLDER)
        # Text that only looks like one of these must not be swapped for a secret later.
        numbered = (b"%b[%d]" % (_PLACEHOLDER, number) for number in count(1))
        unused = (one for one in numbered if not self._own_placeholders or one not in data)
        finder = Finder(redactor.secrets, redactor.patterns, fields=True)
        stand_ins: dict[bytes, bytes] = {}
        edits = []
        for start, end, new in BodyEditor(finder, typed=False).of_document(data):
            if (secret := data[start:end]) not in stand_ins:
                # What replaces a number has quotes around its placeholder.
                pattern = new if _PLACEHOLDER in new else _PLACEHOLDER
                stand_ins[secret] = pattern.replace(_PLACEHOLDER, next(unused))
            edits.append((start, end, stand_ins[secret]))
        self._secrets = {stand_in: secret for secret, stand_in in stand_ins.items()}
        try:
            self.shown = loads(apply(data, edits))
        except ValueError:  # a --redact pattern took some of the JSON's punctuation
            self.shown = None

    def restore(self, edited: Any) -> Any:
        """Return an edited value with the secrets back in it. Raise if a placeholder would remain."""
        data = dumps(edited).encode(errors="replace")
        if self._secrets:
            stand_in = re.compile(b"|".join(map(re.escape, self._secrets)))
            data = stand_in.sub(lambda found: self._secrets[found[0]], data)
        if data.count(_PLACEHOLDER) > self._own_placeholders:
            raise SettingError(
                f"The edit has a {PLACEHOLDER} that stands for nothing in this call. Keep each "
                "one as it was listed, with the number after it, or write the real value."
            )
        try:
            return loads(data)
        except ValueError:
            raise SettingError("The edit is nested too deeply to be sent.") from None
