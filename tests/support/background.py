"""Recordings of responses that are made in the background, in OpenAI's and Gemini's forms."""

import json

from msgspec.structs import replace

from tests.support.recordings import START, recorded

RESPONSES, INTERACTIONS = "/v1/responses", "/v1beta/interactions"
ASK = {"model": "gpt-4o", "input": "Research", "background": True}


def response(status, text="", id="resp_1", tool=None):
    output = [{"type": "message", "role": "assistant", "content": text}] if text else []
    if tool:
        output.append(
            {"type": "function_call", "call_id": f"c_{id}", "name": tool, "arguments": "{}"}
        )
    usage = {"input_tokens": 1000, "output_tokens": 100} if output else None
    error = {"code": "server_error", "message": "It broke."} if status == "failed" else None
    fields = {"status": status, "output": output, "usage": usage, "error": error}
    return {"id": id, "object": "response", "model": "gpt-4o", **fields}


def stream(*pieces):
    """The events of a whole answer, one for each piece of its text and one at either end."""
    events = [
        {"type": "response.created", "response": response("queued")},
        *({"type": "response.output_text.delta", "delta": piece} for piece in pieces),
        {"type": "response.completed", "response": response("completed", "".join(pieces))},
    ]
    return sse({**event, "sequence_number": n} for n, event in enumerate(events))


def sse(events):
    return [b"data: %s\n\n" % json.dumps(event).encode() for event in events]


def _chunks(answer):
    return [json.dumps(answer).encode()] if isinstance(answer, dict) else answer


def start(answer=None, target=RESPONSES, ending=None, **asked):
    body, fields = json.dumps(ASK | asked).encode(), {"ending": ending} if ending else {}
    return recorded(body, _chunks(answer or response("queued")), target=target, **fields)


def fetch(answer, target=f"{RESPONSES}/resp_1", **fields):
    one = recorded(b"", _chunks(answer), target=target, **fields)
    method = "POST" if target.endswith("/cancel") else "GET"
    return replace(one, request=replace(one.request, method=method))


def polled(times=2, end=None):
    waiting = [fetch(response("in_progress"))] * times
    return [start(), *waiting, fetch(end or response("completed", "The report."))]


def in_order(recordings):
    return [replace(one, started_at=START + n) for n, one in enumerate(recordings)]
