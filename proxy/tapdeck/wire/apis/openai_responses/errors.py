"""Where the errors of the Responses API differ from those of Chat Completions."""

from msgspec.structs import replace

from tapdeck.wire.apis.errors import Wording
from tapdeck.wire.apis.openai_chat.errors import ERRORS as CHAT_ERRORS
from tapdeck.wire.apis.openai_responses.write import body
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply


def _event(error: Wording, position: int) -> Object:
    # The reference puts these at the top and the service nests them; clients read either.
    flat = {"code": error.code or error.type, "message": error.message, "param": error.param}
    nested = CHAT_ERRORS.body(error, None)["error"] | flat
    return {"type": "error", **flat, "error": nested, "sequence_number": position}


def _failed(error: Wording, position: int) -> Object:
    """Return `response.failed`. A client that waits for a closing event may heed only this."""
    response = body(Reply(model="unknown", response_id="resp_failed")) | {
        "status": "failed",
        "error": {"code": error.code or error.type, "message": error.message},
    }
    return {"type": "response.failed", "response": response, "sequence_number": position}


_TOO_LONG = CHAT_ERRORS.kinds["context_length"]._replace(
    message="Your input exceeds the context window of this model. "
    "Please adjust your input and try again.",
    param="input",
)
ERRORS = replace(
    CHAT_ERRORS,
    kinds=CHAT_ERRORS.kinds | {"context_length": _TOO_LONG},
    event=_event,
    closing_event=_failed,
)
