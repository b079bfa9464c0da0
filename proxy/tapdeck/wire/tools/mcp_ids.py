"""The ids by which an MCP server's message names the request that it is about.

A client chooses them, and they start again on each connection. So a replay gives back today's:

    recorded request    {"id": 3, "params": {"_meta": {"progressToken": 3}}}
    today's request     {"id": "a", "params": {"_meta": {"progressToken": "p"}}}
    served              {"method": "notifications/progress", "params": {"progressToken": "p"}}
                        {"id": "a", "result": ...}
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from msgspec.structs import replace

from tapdeck.wire.codecs.events import with_data
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.http import Response
from tapdeck.wire.lenient import Object, as_object, dumps, load_object

_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


def is_about(message: Object, request: Object) -> bool:
    """Return whether a server's message names this request, by id or by progress token."""
    return any(
        chosen is not None and type(holder[key]) is type(chosen) and holder[key] == chosen
        for holder, key, chosen in _references(message, request)
    )


def names_a_request(message: Object) -> bool:
    return any(True for _ in _references(message, {}))


def readdress(response: Response, recorded: Object, request: Object) -> Response:
    """Return the response with today's ids. If they are the recorded ones, it is the same object."""
    if response.opaque or _chosen(recorded) == _chosen(request):
        return response
    events, pieces = frame(response.body), []
    for event in events:
        message = load_object(event.data or b"")
        changed = is_about(message, recorded)
        for holder, key, chosen in _references(message, request) if changed else ():
            holder[key] = chosen
        if changed and as_object(message.get("params")).get("progressToken", "") is None:
            pieces.append(b"")  # progress, for which today's client has not asked
        else:
            pieces.append(with_data(event, dumps(message).encode()).raw if changed else event.raw)
    # Each event now is a chunk, which comes when its last byte did.
    ends = list(accumulate(size for _, size in response.timing))
    times = (
        response.timing[min(bisect_left(ends, end), len(ends) - 1)][0] if ends else 0
        for end in accumulate(len(event.raw) for event in events)
    )
    timing = tuple(zip(times, map(len, pieces), strict=True))
    return replace(response, body=b"".join(pieces), timing=timing)


def _chosen(request: Object) -> tuple[Any, Any]:
    """Return a request's id and its progress token."""
    meta = as_object(as_object(request.get("params")).get("_meta"))
    return request.get("id"), meta.get("progressToken")


def _references(message: Object, request: Object) -> Iterator[tuple[Object, str, Any]]:
    """Yield each place in which a message names a request, with what this request would put there."""
    id, token = _chosen(request)
    if "method" not in message and "id" in message:
        yield message, "id", id
    params = as_object(message.get("params"))
    if "progressToken" in params:
        yield params, "progressToken", token
    for holder in (params, as_object(message.get("result"))):
        if _SUBSCRIPTION in (meta := as_object(holder.get("_meta"))):
            yield meta, _SUBSCRIPTION, id
