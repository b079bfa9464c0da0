"""Claude behind Bedrock's InvokeModelWithResponseStream: Anthropic's events in AWS's frames."""

from msgspec.structs import replace

from tapdeck.wire import providers
from tapdeck.wire.apis.anthropic_messages import ANTHROPIC_MESSAGES
from tapdeck.wire.apis.anthropic_messages.read import MessagesReader
from tapdeck.wire.apis.bedrock_converse.errors import ERRORS, is_error
from tapdeck.wire.apis.dialect import Endpoint
from tapdeck.wire.codecs.framing import Framing
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Prompt


def read_request(target: str, body: Object) -> Prompt:
    return replace(ANTHROPIC_MESSAGES.read_request(target, body), stream=True)


class InvokeReader(MessagesReader):
    """The counts are Anthropic's. Those that Bedrock adds to the last event can be too low."""

    def read(self, value: Object) -> None:
        if is_error(value):
            self._fail(value)
        else:
            super().read(value)


BEDROCK_INVOKE = replace(
    ANTHROPIC_MESSAGES,
    name="bedrock-invoke",
    provider=providers.BEDROCK,
    endpoints=(Endpoint("/invoke-with-response-stream", needs=("anthropic_version", "messages")),),
    read_request=read_request,
    reader=InvokeReader,
    streams=replace(
        ANTHROPIC_MESSAGES.streams,
        framing=Framing.AWS,
        # Llama and Titan stream from this endpoint too. They are not read, but must be redacted.
        delta_fields=(*ANTHROPIC_MESSAGES.streams.delta_fields, "generation", "outputText"),
    ),
    errors=ERRORS,
    token_counting=None,
)
