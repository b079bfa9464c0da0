"""Anthropic's errors and rate-limit headers."""

from datetime import UTC, datetime
from math import ceil

from tapdeck.wire.apis.errors import ErrorFormat, QuotaReport, Wording
from tapdeck.wire.http import Headers
from tapdeck.wire.lenient import Object


def _body(error: Wording, retry_after: float | None) -> Object:
    code = {"code": error.code} if error.code else {}
    report = {"type": error.type, "message": error.message, **code}
    return {"type": "error", "error": report, "request_id": "req_tapdeck"}


def _quota_headers(quota: QuotaReport) -> Headers:
    reset = f"{datetime.fromtimestamp(ceil(quota.now + quota.full_in), UTC):%Y-%m-%dT%H:%M:%SZ}"
    values = {"limit": str(quota.limit), "remaining": str(quota.remaining), "reset": reset}
    return tuple(
        (f"anthropic-ratelimit-{quota.unit}-{name}", text) for name, text in values.items()
    )


_AUTH = Wording(401, "authentication_error", "invalid x-api-key")
_OVERLOADED = Wording(529, "overloaded_error", "Overloaded")
ERRORS = ErrorFormat(
    kinds={
        "auth": _AUTH,
        "overloaded": _OVERLOADED,
        "context_length": Wording(
            400, "invalid_request_error", "prompt is too long: 204800 tokens > 200000 maximum"
        ),
        "quota": Wording(
            400,
            "invalid_request_error",
            "Your credit balance is too low to access the Anthropic API. "
            "Please go to Plans & Billing to upgrade or purchase credits.",
        ),
    },
    statuses=(
        Wording(400, "invalid_request_error", "The request is not valid."),
        _AUTH,
        Wording(402, "billing_error", "There is an issue with your billing information."),
        Wording(403, "permission_error", "Your API key does not have permission to do this."),
        Wording(404, "not_found_error", "The requested resource could not be found."),
        Wording(409, "conflict_error", "The request conflicts with the state of the resource."),
        Wording(413, "request_too_large", "Request exceeds the maximum allowed number of bytes."),
        Wording(
            429,
            "rate_limit_error",
            "This request would exceed the rate limit for your organization. "
            "Please try again later.",
        ),
        Wording(500, "api_error", "Internal server error"),
        Wording(504, "timeout_error", "Request timed out."),
        _OVERLOADED,
    ),
    body=_body,
    quota_headers=_quota_headers,
)
