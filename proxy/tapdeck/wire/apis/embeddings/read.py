"""Reads a call for embeddings, which has a model and a token count but no messages."""

from tapdeck.wire.apis import parts
from tapdeck.wire.apis.embeddings.usage import read_usage
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Prompt


def read_request(target: str, body: Object) -> Prompt:
    return Prompt(model=parts.take_model(target, body), parameters=body)


class EmbeddingsReader(Reader):
    def read(self, value: Object) -> None:
        self._identify(value.get("id"), value.get("model"))
        self._usage = read_usage(value)
        self._choices = 1
        self._finish()
