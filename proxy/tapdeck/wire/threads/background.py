"""Puts an answer together from the call that asked for it and the calls that fetched it later.

With `background: true`, a provider answers at once that the work is queued. The client then polls
the response by its id, resumes its stream, or cancels it. Each of these requests is a *fetch*.

    call  request                    response              the answer so far
    1     POST /responses            resp_1: queued        pending
    2     GET  /responses/resp_1     resp_1: in_progress   pending
    3     GET  /responses/resp_1     HTTP 500              pending
    4     GET  /responses/resp_1     resp_1: "Done."       "Done.", which is final
    5     GET  /responses/resp_1     resp_1: "Done."       unchanged

All of it is the answer of call 1.
"""

from msgspec.structs import replace

from tapdeck.wire.model import Reply

_LEAST_OVERLAP = 8  # characters from which a repeat at the seam of two streams is no coincidence
_MOST_OVERLAP = 4096


def is_final(reply: Reply) -> bool:
    """Return whether the provider has said how the response ended, well or badly."""
    return reply.finish_reason is not None


def after_fetch(known: Reply, fetched: Reply) -> Reply:
    """Return the answer after one more fetch. It is `known` itself if the fetch changes nothing."""
    if is_final(known) or not (is_final(fetched) or fetched.pending or fetched.streamed):
        return known
    before, message = known.message, fetched.message
    if fetched.streamed:  # a resumed stream may have only the rest of the answer
        again = {call.id for call in message.tool_calls}
        message = replace(
            message,
            text=_joined(before.text, message.text),
            tool_calls=(*(c for c in before.tool_calls if c.id not in again), *message.tool_calls),
        )
    return replace(
        fetched, message=message, response_id=known.response_id, model=fetched.model or known.model
    )


def _joined(start: str, rest: str) -> str:
    """Join two texts. The client resumes where it stopped reading, so they may overlap."""
    if rest.startswith(start):
        return rest
    for size in range(min(len(start), len(rest), _MOST_OVERLAP), _LEAST_OVERLAP - 1, -1):
        if start.endswith(rest[:size]):
            return start + rest[size:]
    return start + rest
