"""Reads a call for embeddings, which has a model and a token count but no messages."""

from tapdeck.wire.apis import parts
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.lenient import Object, as_count, as_object
from tapdeck.wire.model import Prompt, Usage


def read_request(target: str, body: Object) -> Prompt:
    return Prompt(model=parts.take_model(target, body), parameters=body)


class EmbeddingsReader(Reader):
    def read(self, value: Object) -> None:
        self._identify(value.get("id"), value.get("model"))
        usage = as_object(value.get("usage"))
        reports = (
            usage.get("prompt_tokens"),
            usage.get("total_tokens"),
            as_object(value.get("usageMetadata")).get("promptTokenCount"),
            value.get("prompt_eval_count"),
        )
        counts = [count for count in map(as_count, reports) if count is not None]
        if counts:
            self._usage = Usage(counts[0], 0)
        self._choices = 1
        self._finish()
