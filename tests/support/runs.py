"""Short ways to write down a run for the diagnosis: as messages, or as calls on a tape."""

import json
from itertools import count

from tapdeck.records import Recording
from tapdeck.store import Store
from tapdeck.wire.http import Ending, Request, Response
from tapdeck_inspector import diagnose

_ids = count(1)


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def calls(name, arguments="{}", id=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    function = {"name": name, "arguments": text}
    call = {"id": id or f"call_{next(_ids)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def result(asked, text):
    return {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": text}


def uses(name, text, **arguments):
    """A tool call and its result."""
    return [asked := calls(name, arguments), result(asked, text)]


def offer(name, **schema):
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def chat(*messages, tools=()):
    return diagnose({"messages": list(messages), "tools": list(tools)})


def codes(diagnosis):
    """What was found, less the hints."""
    return {finding.code for finding in diagnosis.findings if finding.confidence >= 0.5}


def found(diagnosis, code):
    [finding] = [finding for finding in diagnosis.findings if finding.code == code]
    return finding


def completion(message, finish="stop", **usage):
    body = {"choices": [{"index": 0, "message": message, "finish_reason": finish}]}
    return json.dumps({**body, "usage": usage} if usage else body).encode()


def events(*deltas, finish=None):
    choices = [{"delta": {"content": d} if isinstance(d, str) else d} for d in deltas]
    choices += [{"delta": {}, "finish_reason": finish}] if finish else []
    return b"".join(b"data: %s\n\n" % json.dumps({"choices": [c]}).encode() for c in choices)


def error(message="no", **fields):
    return json.dumps({"error": {"message": message, **fields}}).encode()


class Reel:
    """Chat completions, one after another on an imaginary clock, threaded by a real store."""

    def __init__(self):
        self.recordings, self.now = [], 1_800_000_000.0

    def add(
        self, messages, body, status=200, *, wait=0.5, took=0.2, ending=Ending.COMPLETE,
        headers=(), path="/v1/chat/completions", timing=None, **fields,
    ):  # fmt: skip
        body = completion(body) if isinstance(body, dict) else body
        asked = json.dumps({"model": "m", "messages": messages, **fields}).encode()
        request = Request("POST", path, f"http://127.0.0.1{path}", (), asked)
        took_us = int(took * 1e6)
        timing = timing or (((took_us, len(body)),) if body else ())
        response = Response(status, "", headers, body, timing=timing) if status else None
        self.recordings.append(
            Recording(self.now + wait, "upstream", request, response, ending, took_us)
        )
        self.now += wait + took
        return self

    def turns(self):
        with Store.in_memory() as store:
            store.add("reel", self.recordings)
            return store.turns()

    def diagnose(self):
        return diagnose(self.turns())
