"""Bedrock's errors, which are the same for all its APIs and models.

The body has only a message. AWS's SDKs choose the exception, and whether to retry, by a header.
"""

from tapdeck.wire.apis.errors import ErrorFormat, ErrorKind, Wording
from tapdeck.wire.apis.streams import encode
from tapdeck.wire.codecs.aws_frames import exception_frame
from tapdeck.wire.http import Headers, header
from tapdeck.wire.lenient import Object

_KIND_HEADER = "x-amzn-ErrorType"


def kind_in(headers: Headers) -> str:
    """Return the kind of error that a response's headers name, such as `ThrottlingException`."""
    return (header(headers, _KIND_HEADER.lower()) or "").partition(":")[0].rpartition("#")[2]


def stream_error(status: int | None, message: str | None, kind: ErrorKind | None) -> bytes:
    """Return the frame that ends a stream with an error. There, its kind starts in lower case."""
    error = ERRORS.wording(status or 500, message, None, kind)
    name = error.type[0].lower() + error.type[1:]
    return exception_frame(name, encode(ERRORS.body(error, None)))


def is_error(value: Object) -> bool:
    """Return whether a body that came with the status 200 is one of these errors."""
    return len(value) == 1 and type(value.get("message")) is str


def _headers(error: Wording) -> Headers:
    namespace = "http://internal.amazon.com/coral/com.amazon.bedrock/"
    return ((_KIND_HEADER, f"{error.type}:{namespace}"),)


_AUTH = Wording(
    403, "UnrecognizedClientException", "The security token included in the request is invalid."
)
_OVERLOADED = Wording(
    503, "ServiceUnavailableException", "Bedrock is unable to process your request."
)
ERRORS = ErrorFormat(
    kinds={
        "auth": _AUTH,
        "overloaded": _OVERLOADED,
        "context_length": Wording(
            400, "ValidationException", "Input is too long for requested model."
        ),
        "quota": Wording(
            429, "ThrottlingException", "Too many tokens per day, please wait before trying again."
        ),
    },
    statuses=(
        Wording(400, "ValidationException", "The provided request is not valid."),
        _AUTH._replace(status=401),
        Wording(
            403,
            "AccessDeniedException",
            "You don't have access to the model with the specified model ID.",
        ),
        Wording(404, "ResourceNotFoundException", "The specified resource was not found."),
        Wording(
            408,
            "ModelTimeoutException",
            "Model has timed out in processing the request. Try your request again.",
        ),
        Wording(424, "ModelErrorException", "The model failed to process the request."),
        Wording(429, "ThrottlingException", "Too many requests, please wait before trying again."),
        Wording(
            500,
            "InternalServerException",
            "The system encountered an unexpected error during processing. Try your request again.",
        ),
        _OVERLOADED,
    ),
    body=lambda error, retry_after: {"message": error.message},
    headers=_headers,
    quota_headers=lambda quota: (),
)
