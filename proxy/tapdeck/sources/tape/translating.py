"""Writes a recorded answer anew for a caller that could not read its bytes.

Under `--match order`, the caller may use another API than the recording, or differ in whether it
streams. A call that was rebuilt from a trace is always written anew, since its body lacks whatever
the trace lacks.
"""

from msgspec.structs import replace

from tapdeck.pipeline import Answer, Exchange
from tapdeck.records import Recording
from tapdeck.sources.synthetic import synthesize_answer
from tapdeck.sources.tape.index import IndexedCall
from tapdeck.wire.apis import read_response, write_error
from tapdeck.wire.http import Ending
from tapdeck.wire.model import Reply


class Unservable(Exception):
    """The recording has no answer that this caller could take. The message says why."""

    def __init__(self, entry: IndexedCall, why: str) -> None:
        super().__init__(why)
        self.entry = entry


def translate(entry: IndexedCall, recording: Recording, exchange: Exchange) -> Answer | None:
    """Return the recording's answer in the caller's own form, or None if its bytes will do."""
    dialect, response = entry.read.dialect, recording.response
    if entry.rebuilt and _lacks_answer(recording):
        raise Unservable(entry, "the trace does not have its answer")
    if dialect is None or (response is None and not entry.rebuilt):
        return None
    reply, same_api = read_response(dialect, response), dialect is exchange.dialect
    said = reply.failure.message if reply.failure else recording.error
    if response and response.status >= 400:
        if same_api and not entry.rebuilt:
            return None
        return _error(entry, exchange, response.status, said, reply)
    if entry.rebuilt and (said or response is None):
        status = 502 if recording.ending is Ending.UNREACHABLE else 500
        return _error(entry, exchange, status, said, reply)
    if same_api and not entry.rebuilt and _is_framed_alike(entry, recording, reply, exchange):
        return None
    model = reply.model or exchange.prompt.model
    whole = not (entry.failed or reply.pending)
    if whole and (answer := synthesize_answer(exchange, replace(reply, model=model))):
        return answer
    form = "a stream" if exchange.prompt.stream else "one body"
    problem = "cannot" if whole else "is unfinished, so it cannot"
    raise Unservable(entry, f"its answer {problem} be written as {form} of {exchange.callee.name}")


def _lacks_answer(recording: Recording) -> bool:
    """Return whether a rebuilt call has neither an answer nor an error, as its trace had none."""
    response = recording.response
    if recording.ending is Ending.INTERRUPTED:
        return True
    succeeded = recording.ending is Ending.COMPLETE and (response is None or response.status < 400)
    return succeeded and (response is None or bool(recording.error))


def _is_framed_alike(
    entry: IndexedCall, recording: Recording, reply: Reply, exchange: Exchange
) -> bool:
    """Return whether the recorded body is streamed just if the caller asks, in the same framing."""
    # The answer is the better witness, as an imported call may lack its request's body.
    streamed = entry.read.prompt().stream or reply.streamed if entry.failed else reply.streamed
    if streamed != exchange.prompt.stream:
        return False
    dialect = exchange.dialect
    assert dialect is not None
    framings = {dialect.framing_for(one) for one in (recording.request, exchange.request)}
    return not streamed or len(framings) == 1


def _error(
    entry: IndexedCall, exchange: Exchange, status: int, message: str | None, reply: Reply
) -> Answer:
    code, wait = (reply.failure.code, reply.failure.retry_after) if reply.failure else ("", None)
    headers, body = write_error(
        exchange.dialect, status, message, code=code or None, retry_after=wait
    )
    if entry.is_last_error:
        headers = (*headers, ("x-should-retry", "false"))
    return Answer.of(status, headers, body)
