"""OpenAI's errors and rate-limit headers, which most other hosts imitate."""

from tapdeck.wire.apis.errors import ErrorFormat, QuotaReport, Wording
from tapdeck.wire.http import Headers
from tapdeck.wire.lenient import Object


def _body(error: Wording, retry_after: float | None) -> Object:
    fields = {
        "message": error.message,
        "type": error.type,
        "param": error.param,
        "code": error.code,
    }
    return {"error": fields}


def _quota_headers(quota: QuotaReport) -> Headers:
    values = {"limit": quota.limit, "remaining": quota.remaining, "reset": _duration(quota.full_in)}
    return tuple((f"x-ratelimit-{name}-{quota.unit}", str(value)) for name, value in values.items())


def _duration(seconds: float) -> str:
    """Write a duration as Go does: 120ms, 8.64s, 6m0s."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    minutes, seconds = divmod(seconds, 60)
    return (f"{minutes:.0f}m" if minutes else "") + f"{round(seconds, 3):g}s"


_AUTH = Wording(
    401,
    "invalid_request_error",
    "Incorrect API key provided. "
    "You can find your API key at https://platform.openai.com/account/api-keys.",
    "invalid_api_key",
)
_OVERLOADED = Wording(
    503,
    "service_unavailable_error",
    "Our servers are currently overloaded. Please try again later.",
    "server_is_overloaded",
)
ERRORS = ErrorFormat(
    kinds={
        "auth": _AUTH,
        "overloaded": _OVERLOADED,
        "context_length": Wording(
            400,
            "invalid_request_error",
            "This model's maximum context length is 128000 tokens. However, your messages "
            "resulted in 131072 tokens. Please reduce the length of the messages.",
            "context_length_exceeded",
            "messages",
        ),
        "quota": Wording(
            429,
            "insufficient_quota",
            "You exceeded your current quota, please check your plan and billing details.",
            "insufficient_quota",
        ),
    },
    statuses=(
        Wording(400, "invalid_request_error", "The request is not valid."),
        _AUTH,
        Wording(
            404,
            "invalid_request_error",
            "The model does not exist or you do not have access to it.",
            "model_not_found",
        ),
        Wording(
            429,
            "requests",
            "Rate limit reached for requests. Please try again later.",
            "rate_limit_exceeded",
        ),
        Wording(
            500,
            "server_error",
            "The server had an error while processing your request. Sorry about that!",
        ),
        _OVERLOADED,
        _OVERLOADED._replace(status=529),
    ),
    body=_body,
    quota_headers=_quota_headers,
)
