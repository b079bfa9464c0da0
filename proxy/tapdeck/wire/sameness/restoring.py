"""Takes today's values out of a request again, where a replay itself put them into an answer.

An answer can hold a value in a place where no scan of a request would find it: a masked id away from
the words that the mask is anchored on, or a directory at the end of a word, as in `-I/app`. The
agent's copy of that answer then has another skeleton, and matches only once it is restored.
"""

import json
import re
from collections.abc import Mapping

from tapdeck.wire.sameness.parts import PartRole
from tapdeck.wire.texts.strings import decoded

_TOKEN = re.compile(r"(?:(?<=\\[nrt])|(?<![\w\\]))\w(?:[\w.:/-]*\w)?")
JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"?')


class Restorer:
    def __init__(self) -> None:
        self._masked_ids: dict[str, str] = {}
        self._texts: dict[str, str] = {}

    @property
    def is_empty(self) -> bool:
        return not (self._masked_ids or self._texts)

    def add_masked_id(self, old: str, new: str) -> None:
        self._masked_ids[new] = old

    def add_rewritten(self, recorded: Mapping[str, str]) -> None:
        """Note the texts of an answer that were rewritten: for each as served, the recorded one."""
        self._texts.update(recorded)
        for new, old in recorded.items():
            if new.startswith("{"):  # a client may parse a tool's arguments, or space them anew
                pairs = zip(JSON_STRING.findall(new), JSON_STRING.findall(old), strict=False)
                self._texts.update((decoded(a), decoded(b)) for a, b in pairs if a != b)

    def restore(self, json_text: str, role: PartRole) -> str:
        if role == "answer" and self._texts:
            json_text = JSON_STRING.sub(self._restore_string, json_text)
        if self._masked_ids:
            json_text = _TOKEN.sub(lambda id: self._masked_ids.get(id[0], id[0]), json_text)
        return json_text

    def _restore_string(self, string: re.Match[str]) -> str:
        text = decoded(string[1])
        old = self._texts.get(text, text)
        if old == text and text.startswith("{"):
            old = JSON_STRING.sub(self._restore_string, text)
        return string[0] if old == text else json.dumps(old, ensure_ascii=False)
