"""Cohere's errors. Its SDK picks the exception by the status alone."""

from tapdeck.wire.apis.errors import ErrorFormat, QuotaReport, Wording
from tapdeck.wire.http import Headers
from tapdeck.wire.lenient import Object

_REQUEST_ID = "00000000-0000-4000-8000-000000000000"


def _body(error: Wording, retry_after: float | None) -> Object:
    kind = {"error_type": error.code} if error.code else {}
    return kind | {"id": _REQUEST_ID, "message": error.message}


def _event(error: Wording, position: int) -> Object:
    """A stream has no event for errors. It ends in the usual way, with the reason `ERROR`."""
    return {"type": "message-end", "delta": {"error": error.message, "finish_reason": "ERROR"}}


def _quota_headers(quota: QuotaReport) -> Headers:
    """Cohere limits calls and not tokens, and has headers only for a trial key."""
    if quota.unit != "requests":
        return ()
    return (
        ("x-trial-endpoint-call-limit", str(quota.limit)),
        ("x-trial-endpoint-call-remaining", str(quota.remaining)),
    )


_TRIAL = "You are using a Trial key, which is limited to {}."
_AUTH = Wording(401, "", "invalid api token")
_OVERLOADED = Wording(503, "", "service unavailable")
ERRORS = ErrorFormat(
    kinds={
        "auth": _AUTH,
        "overloaded": _OVERLOADED,
        "context_length": Wording(
            400,
            "",
            "too many tokens: size limit exceeded by 1024 tokens. Try using shorter or fewer "
            "inputs. The limit for this model is 288000 tokens.",
            "TOO_MANY_TOKENS",
        ),
        "quota": Wording(429, "", _TRIAL.format("1000 API calls / month")),
    },
    statuses=(
        Wording(400, "", "invalid request"),
        _AUTH,
        Wording(
            404,
            "",
            "model not found, make sure the correct model ID was used and that you have access "
            "to the model.",
        ),
        Wording(429, "", _TRIAL.format("20 API calls / minute")),
        Wording(500, "", "internal server error, this has been reported to our developers."),
        _OVERLOADED,
        _OVERLOADED._replace(status=529),
    ),
    body=_body,
    event=_event,
    quota_headers=_quota_headers,
)
