"""Stages agent runs as recordings, in any of the four main dialects, on a clock of its own."""

import itertools
import json

from tapdeck.records import Mark, Recording
from tapdeck.store import Filter, Store
from tapdeck.wire.apis import DIALECTS, write_error, write_reply
from tapdeck.wire.http import Ending, Request, Response
from tapdeck.wire.lenient import load_object
from tapdeck.wire.model import Message, Reply, Stop, ToolCall, Usage

EPOCH = 1_790_000_000
MAIN_DIALECTS = ("openai-chat", "openai-responses", "anthropic-messages", "gemini")


def chat_request(model, instructions, history, tools):
    def item(m):
        if m.role == "tool":
            return {"role": "tool", "tool_call_id": m.tool_call_id, "content": m.text}
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in m.tool_calls
        ]
        return {"role": m.role, "content": m.text or None} | (
            {"tool_calls": calls} if calls else {}
        )

    return "/v1/chat/completions", {
        "model": model,
        "tools": [{"type": "function", "function": {"name": name}} for name in tools],
        "messages": [{"role": "system", "content": instructions}, *map(item, history)],
    }


def responses_request(model, instructions, history, tools):
    def items(m):
        if m.role == "tool":
            yield {"type": "function_call_output", "call_id": m.tool_call_id, "output": m.text}
        elif m.text:
            yield {"role": m.role, "content": m.text}
        for c in m.tool_calls:
            yield {
                "type": "function_call",
                "call_id": c.id,
                "name": c.name,
                "arguments": c.arguments,
            }

    return "/v1/responses", {
        "model": model,
        "instructions": instructions,
        "tools": [{"type": "function", "name": name} for name in tools],
        "input": [item for message in history for item in items(message)],
    }


def anthropic_request(model, instructions, history, tools):
    def item(m):
        if m.role == "tool":
            block = {"tool_use_id": m.tool_call_id, "content": m.text, "is_error": m.is_error}
            return {"role": "user", "content": [{"type": "tool_result", **block}]}
        text = [{"type": "text", "text": m.text}] if m.text else []
        calls = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.parsed}
            for c in m.tool_calls
        ]
        return {"role": m.role, "content": text + calls}

    messages = [item(message) for message in history]
    messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}  # moves on each turn
    return "/v1/messages", {
        "model": model,
        "max_tokens": 100,
        "system": instructions,
        "tools": [{"name": name, "input_schema": {"type": "object"}} for name in tools],
        "messages": messages,
    }


def gemini_request(model, instructions, history, tools):
    def item(m):
        if m.role == "tool":
            response = {"name": m.tool_name, "response": load_object(m.text) or {"result": m.text}}
            return {"role": "user", "parts": [{"functionResponse": response}]}
        text = [{"text": m.text}] if m.text else []
        calls = [{"functionCall": {"name": c.name, "args": c.parsed}} for c in m.tool_calls]
        return {"role": "model" if m.role == "assistant" else "user", "parts": text + calls}

    return f"/v1beta/models/{model}:generateContent", {
        "systemInstruction": {"parts": [{"text": instructions}]},
        "tools": [{"functionDeclarations": [{"name": name} for name in tools]}],
        "contents": [item(message) for message in history],
    }


REQUESTS = dict(
    zip(
        MAIN_DIALECTS,
        (chat_request, responses_request, anthropic_request, gemini_request),
        strict=True,
    )
)


class Stage:
    """A tape in the making. Each call takes one second, and costs a cent if it is answered."""

    def __init__(self, dialect="openai-chat"):
        self.dialect, self.now, self.recordings, self.marks = dialect, EPOCH, [], []
        self.ids = itertools.count(1)

    def agent(self, instructions="Help.", tools=(), model="gpt-test"):
        return Agent(self, instructions, tools, model)

    def wait(self, seconds):
        self.now += seconds

    def mark(self, name, **data):
        self.marks.append(Mark(self.now - 1e-3, name, data))

    def record(self, path, body, status, answer, **fields):
        headers = (("Content-Type", "application/json"),)
        request = Request("POST", path, f"http://model.test{path}", (), json.dumps(body).encode())
        response = Response(status, "", headers, answer, timing=((1_000_000, len(answer)),))
        fields = {"source": "upstream", "ending": Ending.COMPLETE, "duration_us": 10**6} | fields
        self.recordings.append(Recording(self.now, request=request, response=response, **fields))
        self.wait(1)

    def save(self, db, tape):
        with Store.open(db, write=True) as store:
            return store.add(tape, self.recordings, self.marks)

    def turns(self):
        with Store.in_memory() as store:
            store.add("staged", self.recordings)
            return store.turns(Filter())


class Agent:
    """Keeps a history as an agent would. Each method returns the agent."""

    def __init__(self, stage, instructions, tools, model):
        self.stage, self.instructions, self.tools, self.model = stage, instructions, tools, model
        self.history, self.parameters, self._asked = [], {}, ()

    def hears(self, text):
        self.history.append(Message("user", text))
        return self

    def says(self, text, **fields):
        return self.answers(Message("assistant", text), **fields)

    def calls(self, **tools):
        """Each keyword is a tool, and its value the arguments."""
        asked = [
            ToolCall(f"call_{next(self.stage.ids)}", name, json.dumps(value, ensure_ascii=False))
            for name, value in tools.items()
        ]
        return self.answers(Message("assistant", tool_calls=tuple(asked)))

    def answers(self, message, **fields):
        reply = Reply(message, stop=Stop.END, usage=Usage(100 * len(self.history), 10))
        _, (body,) = write_reply(DIALECTS[self.stage.dialect], reply)
        self.stage.record(*self._request(), 200, body, **({"cost_usd": 0.01} | fields))
        self.history.append(message)
        self._asked = message.tool_calls or self._asked
        return self

    def gets(self, *results, after=0, error=False):
        self.stage.wait(after)
        for call, text in zip(self._asked, results, strict=True):
            names = {"tool_call_id": call.id, "tool_name": call.name}
            self.history.append(Message("tool", text, is_error=error, **names))
        return self

    def fails(self, status, message=None, **fields):
        _, body = write_error(DIALECTS[self.stage.dialect], status, message)
        self.stage.record(*self._request(), status, body, **fields)
        return self

    def hands_off(self, name, instructions, tool="transfer_to_other"):
        self.calls(**{tool: {}}).gets(json.dumps({"assistant": name}))
        self.instructions = instructions
        return self

    def _request(self):
        write = REQUESTS[self.stage.dialect]
        path, body = write(self.model, self.instructions, self.history, self.tools)
        return path, body | self.parameters
