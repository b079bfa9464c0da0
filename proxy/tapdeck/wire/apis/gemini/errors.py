"""Google's errors."""

from tapdeck.wire.apis.errors import ErrorFormat, Wording
from tapdeck.wire.lenient import Object


def _body(error: Wording, retry_after: float | None) -> Object:
    details = list(error.details)
    if error.code:
        details.append({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": error.code})
    if retry_after is not None:
        delay = f"{retry_after:.3f}".rstrip("0").rstrip(".") + "s"
        details.append({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay})
    fields: Object = {"code": error.status, "message": error.message, "status": error.type}
    return {"error": fields | {"details": details} if details else fields}


_OVERLOADED = Wording(
    503,
    "UNAVAILABLE",
    "This model is currently experiencing high demand. Spikes in demand are usually temporary. "
    "Please try again later.",
)
# A limit for each minute has the same status and message. Only the quota's id tells them apart.
_DAILY_QUOTA = {
    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
    "violations": [
        {
            "quotaMetric": "generativelanguage.googleapis.com/generate_content_free_tier_requests",
            "quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier",
            "quotaValue": "20",
        }
    ],
}
ERRORS = ErrorFormat(
    kinds={
        "auth": Wording(
            400,
            "INVALID_ARGUMENT",
            "API key not valid. Please pass a valid API key.",
            "API_KEY_INVALID",
        ),
        "overloaded": _OVERLOADED,
        "context_length": Wording(
            400,
            "INVALID_ARGUMENT",
            "The input token count (1052672) exceeds the maximum number of tokens allowed "
            "(1048576).",
        ),
        "quota": Wording(
            429,
            "RESOURCE_EXHAUSTED",
            "You exceeded your current quota, please check your plan and billing details.",
            details=(_DAILY_QUOTA,),
        ),
    },
    statuses=(
        Wording(400, "INVALID_ARGUMENT", "Request contains an invalid argument."),
        Wording(401, "UNAUTHENTICATED", "Request had invalid authentication credentials."),
        Wording(403, "PERMISSION_DENIED", "The caller does not have permission."),
        Wording(404, "NOT_FOUND", "Requested entity was not found."),
        Wording(429, "RESOURCE_EXHAUSTED", "Resource exhausted. Please try again later."),
        Wording(500, "INTERNAL", "An internal error has occurred. Please retry."),
        _OVERLOADED,
        Wording(504, "DEADLINE_EXCEEDED", "Deadline expired before operation could complete."),
        _OVERLOADED._replace(status=529),
    ),
    body=_body,
    quota_headers=lambda quota: (),  # Google reports a quota only in the body of a 429
)
