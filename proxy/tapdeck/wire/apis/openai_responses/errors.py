"""Where the errors of the Responses API differ from those of Chat Completions."""

from msgspec.structs import replace

from tapdeck.wire.apis.errors import Wording
from tapdeck.wire.apis.openai_chat.errors import ERRORS as CHAT_ERRORS
from tapdeck.wire.lenient import Object


def _event(error: Wording, position: int) -> Object:
    # The reference puts these at the top and the service nests them; clients read either.
    flat = {"code": error.code or error.type, "message": error.message, "param": error.param}
    nested = CHAT_ERRORS.body(error, None)["error"] | flat
    return {"type": "error", **flat, "error": nested, "sequence_number": position}


_TOO_LONG = CHAT_ERRORS.kinds["context_length"]._replace(
    message="Your input exceeds the context window of this model. "
    "Please adjust your input and try again.",
    param="input",
)
ERRORS = replace(CHAT_ERRORS, kinds=CHAT_ERRORS.kinds | {"context_length": _TOO_LONG}, event=_event)
