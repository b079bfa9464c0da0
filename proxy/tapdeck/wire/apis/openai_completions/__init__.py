"""OpenAI's legacy text completions: a string in and a string out, in the envelope of chat."""

from collections.abc import Iterator

from tapdeck.wire import providers
from tapdeck.wire.apis import parts, writer
from tapdeck.wire.apis.dialect import Dialect, Endpoint
from tapdeck.wire.apis.openai_chat.errors import ERRORS
from tapdeck.wire.apis.openai_chat.read import ChoicesReader
from tapdeck.wire.apis.openai_chat.write import envelope, reports_usage, usage_field
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.apis.writer import ReplyWriter
from tapdeck.wire.codecs.framing import Framing
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply


class OpenAICompletionsReader(ChoicesReader):
    def read_choice(self, choice: Object) -> None:
        if not (self._document or choice.get("finish_reason")):
            self.streamed = True
        self._add_text(choice.get("text"))


def _body(reply: Reply) -> Object:
    choice = {"text": writer.text_with_refusal(reply)}
    return envelope(reply, "text_completion", choice, last=True) | usage_field(reply)


def _events(reply: Reply) -> Iterator[Object]:
    for word in writer.words(writer.text_with_refusal(reply)):
        yield envelope(reply, "text_completion", {"text": word})
    yield envelope(reply, "text_completion", {"text": ""}, last=True) | usage_field(reply)


OPENAI_COMPLETIONS = Dialect(
    name="openai-completions",
    provider=providers.OPENAI,
    endpoints=(Endpoint("/completions"),),
    operation="text_completion",
    history_field=None,
    read_request=parts.read_text_prompt,
    reader=OpenAICompletionsReader,
    writer=ReplyWriter(
        body=_body,
        events=_events,
        response_id_prefix="cmpl-",
        call_id_prefix=None,
        reports_usage=reports_usage,
    ),
    streams=StreamFormat(Framing.SSE, delta_fields=("text",), ends_with_done=True),
    errors=ERRORS,
    editor=None,
)
