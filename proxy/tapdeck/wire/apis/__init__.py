"""The APIs that tapdeck understands. Code outside this package imports only from here.

Each folder is one API, exported as a `Dialect`; the modules beside them are what the APIs share.
`detect` picks a request's dialect. The `read_` functions turn its bytes into the neutral model of
`wire.model`, and the `write_` functions go the other way.

Reading never raises, whatever the bytes: what cannot be read is left empty or marked malformed.
"""

from msgspec.structs import replace

from tapdeck.wire.apis.anthropic_messages import ANTHROPIC_MESSAGES
from tapdeck.wire.apis.bedrock_converse import BEDROCK_CONVERSE
from tapdeck.wire.apis.bedrock_converse import errors as aws_errors
from tapdeck.wire.apis.billing import as_dollars
from tapdeck.wire.apis.detection import detect, dialect_of
from tapdeck.wire.apis.dialect import Dialect, TurnProtocol
from tapdeck.wire.apis.editor import CallSite, Editor, Halves, ResultSite, Slot
from tapdeck.wire.apis.embeddings import EMBEDDINGS
from tapdeck.wire.apis.errors import ErrorKind, QuotaReport, gateway_page, retry_headers
from tapdeck.wire.apis.failures import PHRASES, failure_in, failure_in_frame, read_failure
from tapdeck.wire.apis.fetches import Fetch, events_after, is_plain_fetch, read_fetch
from tapdeck.wire.apis.gemini import GEMINI
from tapdeck.wire.apis.openai_chat import OPENAI_CHAT
from tapdeck.wire.apis.openai_responses import OPENAI_RESPONSES
from tapdeck.wire.apis.other_endpoints import counted_dialect, error_dialect, runs_a_model
from tapdeck.wire.apis.parts import freeform_input
from tapdeck.wire.apis.reader import Carries, Reader
from tapdeck.wire.apis.registry import DIALECTS
from tapdeck.wire.apis.streams import CONTENT_TYPES, encode
from tapdeck.wire.apis.writer import ReplyWriter, calls_with_ids, has_usage, with_defaults
from tapdeck.wire.codecs.events import ARRAY_END
from tapdeck.wire.codecs.framing import Framer, Framing, frame
from tapdeck.wire.http import Headers, Request, Response
from tapdeck.wire.lenient import load_object
from tapdeck.wire.model import Prompt, Reply, Stop

__all__ = [
    "ANTHROPIC_MESSAGES",
    "BEDROCK_CONVERSE",
    "DELTA_FIELDS",
    "DIALECTS",
    "EMBEDDINGS",
    "GEMINI",
    "OPENAI_CHAT",
    "OPENAI_RESPONSES",
    "PHRASES",
    "CallSite",
    "Carries",
    "Dialect",
    "Editor",
    "ErrorKind",
    "Fetch",
    "Halves",
    "QuotaReport",
    "Reader",
    "ReplyWriter",
    "ResultSite",
    "Slot",
    "TurnProtocol",
    "as_dollars",
    "calls_with_ids",
    "counted_dialect",
    "default_status",
    "detect",
    "dialect_of",
    "error_dialect",
    "events_after",
    "failure_in",
    "freeform_input",
    "has_usage",
    "is_plain_fetch",
    "or_default",
    "read_failure",
    "read_fetch",
    "read_prompt",
    "read_reply",
    "read_response",
    "runs_a_model",
    "stop_for",
    "write_error",
    "write_reply",
    "write_stream_error",
]

DELTA_FIELDS = sorted({name for one in DIALECTS.values() for name in one.streams.delta_fields})
"""The fields in which any API streams an answer a few characters at a time."""


def or_default(dialect: Dialect | None) -> Dialect:
    """Return the dialect, or for unknown traffic the one that most hosts imitate."""
    return dialect or OPENAI_CHAT


def read_prompt(dialect: Dialect | None, target: str, body: bytes) -> Prompt:
    """Return what a request asks. `target` is its path and query."""
    if dialect is None:
        return Prompt()
    try:
        return dialect.read_request(target, load_object(body) if body else {})
    except RecursionError:
        return Prompt()


def read_reply(dialect: Dialect | None, status: int, body: bytes) -> Reply:
    """Return what a response says, as far as it got. Of unknown traffic, only an error is read."""
    if status >= 400:
        return Reply(failure=read_failure(status, body), choices=0)
    if dialect is None or not 200 <= status < 300:
        framer = Framer()
        framer.feed(body[:64])
        if framer.framing is Framing.AWS:
            failure = next((failure_in_frame(one) for one in frame(body) if one.exception), None)
            return Reply(failure=failure, choices=0, finished=not failure, streamed=True)
        return Reply(choices=0, finished=True, streamed=framer.framing is Framing.SSE)
    reader = dialect.reader()
    for event in frame(body):
        reader.feed(event)
    return reader.reply()


def read_response(dialect: Dialect | None, response: Response | None) -> Reply:
    """Read a recorded response. A call that got none has an empty reply."""
    if response is None:
        return Reply()
    reply = read_reply(dialect, response.status, response.body)
    if reply.failure and (kind := aws_errors.kind_in(response.headers)):
        return replace(reply, failure=replace(reply.failure, type=kind))
    return reply


def stop_for(reason: str, dialect: Dialect | None = None) -> Stop:
    """Return what a finish reason means in a dialect or, without one, in the first that knows it."""
    stops = (one.reader.stop_for(reason) for one in ([dialect] if dialect else DIALECTS.values()))
    return next((stop for stop in stops if stop is not Stop.OTHER), Stop.OTHER)


def write_reply(
    dialect: Dialect,
    reply: Reply,
    *,
    stream: bool = False,
    framing: Framing | None = None,
    request: Request | None = None,
) -> tuple[str, list[bytes]]:
    """Return the content type and body of a finished reply: one piece, or one for each event.

    Given the `request` that it answers, the reply is framed and adapted for that endpoint. Unknown
    usage is left out. The dialect must have a writer.
    """
    if (writer := dialect.writer) is None:
        raise ValueError(f"{dialect.name} has no replies to write")
    reply = with_defaults(reply)
    values = list(writer.events(reply)) if stream else [writer.body(reply)]
    if request:
        values = [writer.adapt(value, request.path) for value in values]
        framing = framing or dialect.framing_for(request)
    if not stream:
        return CONTENT_TYPES[Framing.DOCUMENT], [encode(values[0])]
    framing = framing or dialect.streams.framing
    return CONTENT_TYPES[framing], dialect.streams.events(framing, values)


def default_status(dialect: Dialect | None, kind: ErrorKind | None) -> int:
    """Return the status with which the provider reports this kind of error; 500 for no kind."""
    if kind is None:
        return 500
    return 502 if kind == "html" else or_default(dialect).errors.kinds[kind].status


def write_error(
    dialect: Dialect | None,
    status: int,
    message: str | None = None,
    *,
    code: str | None = None,
    kind: ErrorKind | None = None,
    retry_after: float | None = None,
) -> tuple[Headers, bytes]:
    """Return the headers, without Content-Length, and the body of an error response."""
    waiting, errors = retry_headers(retry_after), or_default(dialect).errors
    if kind == "html":
        return (("Content-Type", "text/html"), *waiting), gateway_page(status, message)
    wording = errors.wording(status, message, code, kind)
    headers = (("Content-Type", "application/json"), *errors.headers(wording), *waiting)
    return headers, encode(errors.body(wording, retry_after))


def write_stream_error(
    dialect: Dialect | None,
    status: int | None = None,
    message: str | None = None,
    *,
    code: str | None = None,
    kind: ErrorKind | None = None,
    framing: Framing | None = None,
    position: int = 0,
) -> bytes:
    """Return the event that ends a stream with an error, after `position` other events."""
    errors, streams = or_default(dialect).errors, or_default(dialect).streams
    framing = framing or streams.framing
    if framing is Framing.AWS:  # only Bedrock streams like this, whichever model's API is inside
        return aws_errors.stream_error(status, message, kind)
    wording = errors.wording(status or default_status(dialect, kind), message, code, kind)
    report = errors.event(wording, position) if errors.event else errors.body(wording, None)
    event = streams.event(framing, report, position)
    if errors.closing_event and framing is Framing.SSE:
        event += streams.event(framing, errors.closing_event(wording, position + 1), position + 1)
    return event + ARRAY_END if framing is Framing.ARRAY else event
