"""Anthropic's legacy text completions: a string in and a string out."""

from collections.abc import Iterator

from tapdeck.wire import providers
from tapdeck.wire.apis import parts, writer
from tapdeck.wire.apis.anthropic_messages.errors import ERRORS
from tapdeck.wire.apis.anthropic_messages.read import MessagesReader
from tapdeck.wire.apis.dialect import Dialect, Endpoint
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.apis.writer import ReplyWriter
from tapdeck.wire.codecs.framing import Framing
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply, Stop


class AnthropicCompletionsReader(Reader):
    stops = MessagesReader.stops

    def read(self, value: Object) -> None:
        if "completion" not in value:
            return
        self._identify(value.get("id"), value.get("model"))
        self._choices = 1
        self._add_text(value["completion"])
        if value.get("stop_reason") or self._document:
            self._finish(value.get("stop_reason"))
        else:
            self.streamed = True


def _body(reply: Reply) -> Object:
    return {
        "type": "completion",
        "id": reply.response_id,
        "completion": writer.text_with_refusal(reply),
        "stop_reason": "max_tokens" if reply.stop is Stop.LENGTH else "stop_sequence",
        "model": reply.model,
    }


def _events(reply: Reply) -> Iterator[Object]:
    whole = _body(reply)
    for word in writer.words(whole["completion"]):
        yield whole | {"completion": word, "stop_reason": None}
    yield whole | {"completion": ""}


ANTHROPIC_COMPLETIONS = Dialect(
    name="anthropic-completions",
    provider=providers.ANTHROPIC,
    endpoints=(Endpoint("/v1/complete"),),
    operation="text_completion",
    history_field=None,
    read_request=parts.read_text_prompt,
    reader=AnthropicCompletionsReader,
    writer=ReplyWriter(
        body=_body,
        events=_events,
        response_id_prefix="compl_",
        call_id_prefix=None,
        reports_usage=lambda prompt: False,
    ),
    streams=StreamFormat(Framing.SSE, delta_fields=("completion",)),
    errors=ERRORS,
    editor=None,
)
