"""The errors of the Interactions API. Unlike Google's others, their `code` is a word."""

from tapdeck.wire.apis.errors import ErrorFormat, Wording
from tapdeck.wire.apis.gemini.errors import ERRORS as GOOGLE_ERRORS
from tapdeck.wire.lenient import Object

# Google's front end checks the key before this API sees the call, and answers in its own shape.
_BAD_KEY = GOOGLE_ERRORS.kinds["auth"]


def _body(error: Wording, retry_after: float | None) -> Object:
    if error.type == _BAD_KEY.type:
        return GOOGLE_ERRORS.body(error, retry_after)
    return {"error": {"message": error.message, "code": error.code or error.type}}


def _event(error: Wording, position: int) -> Object:
    return _body(error, None) | {"event_type": "error"}


_OVERLOADED = Wording(
    503,
    "service_unavailable",
    "The model is currently experiencing high demand, spikes in demand are usually temporary. "
    "Please try again later.",
)
_LIMITED = (
    "Rate limit exceeded for this model (limit: {} on Free Tier). "
    "Please retry later or upgrade your tier at https://ai.dev/rate-limit."
)
ERRORS = ErrorFormat(
    kinds={
        "auth": _BAD_KEY,
        "overloaded": _OVERLOADED,
        "context_length": GOOGLE_ERRORS.kinds["context_length"]._replace(type="invalid_request"),
        "quota": Wording(429, "too_many_requests", _LIMITED.format("20 requests per day")),
    },
    statuses=(
        Wording(400, "invalid_request", "Request contains an invalid argument."),
        Wording(403, "permission_denied", "The caller does not have permission."),
        Wording(404, "not_found", "Requested entity was not found."),
        Wording(429, "too_many_requests", _LIMITED.format("15 requests per minute")),
        Wording(500, "api_error", "Internal error encountered."),
        _OVERLOADED,
        _OVERLOADED._replace(status=529),
    ),
    body=_body,
    event=_event,
    quota_headers=GOOGLE_ERRORS.quota_headers,
)
