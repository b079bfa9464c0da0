"""What each provider says when it fails. Agents match on these words, so they are the real ones."""

from typing import Literal, NamedTuple

ErrorKind = Literal["context_length", "auth", "overloaded", "quota", "html"]


class Wording(NamedTuple):
    status: int
    type: str
    message: str
    code: str | None = None
    param: str | None = None


class Provider(NamedTuple):
    kinds: dict[ErrorKind, Wording]
    statuses: tuple[Wording, ...]
    """What a bare status says. One that is not here borrows from 400 or 500."""


_OPENAI_AUTH = Wording(
    401,
    "invalid_request_error",
    "Incorrect API key provided. "
    "You can find your API key at https://platform.openai.com/account/api-keys.",
    "invalid_api_key",
)
_OPENAI_OVERLOADED = Wording(
    503, "server_error", "The engine is currently overloaded, please try again later."
)
OPENAI = Provider(
    {
        "auth": _OPENAI_AUTH,
        "overloaded": _OPENAI_OVERLOADED,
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
    (
        Wording(400, "invalid_request_error", "The request is not valid."),
        _OPENAI_AUTH,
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
        _OPENAI_OVERLOADED,
        _OPENAI_OVERLOADED._replace(status=529),
    ),
)
OPENAI_RESPONSES = OPENAI._replace(
    kinds=OPENAI.kinds
    | {
        "context_length": OPENAI.kinds["context_length"]._replace(
            message="Your input exceeds the context window of this model. "
            "Please adjust your input and try again.",
            param="input",
        )
    }
)

_ANTHROPIC_AUTH = Wording(401, "authentication_error", "invalid x-api-key")
_ANTHROPIC_OVERLOADED = Wording(529, "overloaded_error", "Overloaded")
ANTHROPIC = Provider(
    {
        "auth": _ANTHROPIC_AUTH,
        "overloaded": _ANTHROPIC_OVERLOADED,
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
    (
        Wording(400, "invalid_request_error", "The request is not valid."),
        _ANTHROPIC_AUTH,
        Wording(402, "billing_error", "There is an issue with your billing information."),
        Wording(403, "permission_error", "Your API key does not have permission to do this."),
        Wording(404, "not_found_error", "The requested resource could not be found."),
        Wording(413, "request_too_large", "Request exceeds the maximum allowed number of bytes."),
        Wording(
            429,
            "rate_limit_error",
            "This request would exceed the rate limit for your organization. "
            "Please try again later.",
        ),
        Wording(500, "api_error", "Internal server error"),
        Wording(504, "timeout_error", "Request timed out."),
        _ANTHROPIC_OVERLOADED,
    ),
)

_GOOGLE_OVERLOADED = Wording(503, "UNAVAILABLE", "The model is overloaded. Please try again later.")
GOOGLE = Provider(
    {
        "auth": Wording(
            400,
            "INVALID_ARGUMENT",
            "API key not valid. Please pass a valid API key.",
            "API_KEY_INVALID",
        ),
        "overloaded": _GOOGLE_OVERLOADED,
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
        ),
    },
    (
        Wording(400, "INVALID_ARGUMENT", "Request contains an invalid argument."),
        Wording(401, "UNAUTHENTICATED", "Request had invalid authentication credentials."),
        Wording(403, "PERMISSION_DENIED", "The caller does not have permission."),
        Wording(404, "NOT_FOUND", "Requested entity was not found."),
        Wording(429, "RESOURCE_EXHAUSTED", "Resource exhausted. Please try again later."),
        Wording(500, "INTERNAL", "An internal error has occurred. Please retry."),
        _GOOGLE_OVERLOADED,
        Wording(504, "DEADLINE_EXCEEDED", "Deadline expired before operation could complete."),
        _GOOGLE_OVERLOADED._replace(status=529),
    ),
)
