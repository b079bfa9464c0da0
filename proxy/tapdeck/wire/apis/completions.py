"""The legacy text completions of OpenAI and of Anthropic: a string in, a string out."""

from tapdeck.wire import providers
from tapdeck.wire.apis import parts
from tapdeck.wire.apis.anthropic_messages import MessagesReader
from tapdeck.wire.apis.base import Dialect, Reader
from tapdeck.wire.apis.openai_chat import ChoicesReader
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Prompt


def read_request(target: str, body: Object) -> Prompt:
    text = parts.read_content("user", body.get("prompt"))[0]
    if text:  # a prompt of token numbers stays among the parameters
        del body["prompt"]
    return Prompt(
        model=parts.take_model(target, body),
        history=parts.single_message(text),
        stream=body.pop("stream", None) is True,
        parameters=body,
    )


class OpenAIReader(ChoicesReader):
    def read_choice(self, choice: Object) -> None:
        if not (self._document or choice.get("finish_reason")):
            self.streamed = True
        self._add_text(choice.get("text"))


class AnthropicReader(Reader):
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


OPENAI_COMPLETIONS = Dialect(
    "openai-completions",
    None,
    lambda item: (),
    read_request,
    OpenAIReader,
    operation="text_completion",
)
ANTHROPIC_COMPLETIONS = Dialect(
    "anthropic-completions",
    None,
    lambda item: (),
    read_request,
    AnthropicReader,
    providers.ANTHROPIC,
    operation="text_completion",
)
