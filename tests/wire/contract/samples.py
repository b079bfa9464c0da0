"""What the contract suite runs on: the registry, and the `samples.json` in each API's folder.

No test in this folder names a dialect, so a new one is covered as soon as it is registered.
docs/dialects.md describes the samples.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from tapdeck.wire import apis
from tapdeck.wire.apis import DIALECTS, Dialect
from tapdeck.wire.codecs.framing import Framing, frame
from tapdeck.wire.http import Request

APIS = Path(apis.__file__).parent
QUESTION = "What is the weather in Reykjavik?"
FILES = {
    path: json.loads(path.read_text(encoding="utf-8"))
    for path in sorted(APIS.glob("*/samples.json"))
}
DECLARED = {name: fields for file in FILES.values() for name, fields in file.items()}


@dataclass(frozen=True)
class Sample:
    """One way to call a dialect."""

    dialect: Dialect
    line: str
    stream: bool
    body: dict

    def __str__(self):
        return f"{self.dialect.name} {self.line} {'streamed' if self.stream else 'whole'}"

    def request(self, *, tools=False, result=False, question=QUESTION, headers=()):
        """Ask the question. With `result`, the model has called its tool and been told `sunny`."""
        body, declared = dict(self.body), DECLARED[self.dialect.name]
        if tools:
            body[declared.get("tools_field", "tools")] = declared["tools"]
        if result:
            field = self.dialect.history_field
            body[field] = body[field] + declared["tool_turn"]
        method, target = self.line.split()
        text = json.dumps(body).replace(QUESTION, question)
        return Request(method, target, f"http://model.test{target}", headers, text.encode())


SAMPLES = [
    Sample(dialect, line, way == "streamed", DECLARED[name]["body"] | fields)
    for name, dialect in DIALECTS.items()
    for way in ("whole", "streamed")
    for line, fields in DECLARED.get(name, {}).get(way, {}).items()
]


def model_named_by(dialect):
    """The model in a reply to the samples, for an API whose replies name one."""
    return "m" if DECLARED[dialect.name].get("reply_names_model", True) else None


def readable(body):
    """The body, or the data of its binary frames, in which nothing is hidden by base64."""
    events = frame(body)
    if events[0].framing is Framing.AWS:
        return b"".join(event.name.encode() + event.data for event in events)
    return body


def each_dialect(wanted=lambda dialect: True):
    dialects = [dialect for dialect in DIALECTS.values() if wanted(dialect)]
    return pytest.mark.parametrize("dialect", dialects, ids=lambda dialect: dialect.name)


def each_sample(wanted=lambda sample: True):
    return pytest.mark.parametrize("sample", list(filter(wanted, SAMPLES)), ids=str)
