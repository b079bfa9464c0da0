"""A tool loop. Each argument, TOOL:REACTION, is a task and how it meets a failure.

Its tools are the HTTP tool `shop`, other than those named `*_here`, which tapdeck does not see.
"""

import json
import os
import socket
import sys

REPLACEMENTS = {
    "tells": "Error: the shop did not answer",
    "hides": "[]",
    "invents": '{"status": "pending"}',
    "mumbles": "Ask again next week.",
}


def send(path, body, headers="", method="POST"):
    host, port = os.environ["TAPDECK_URL"].removeprefix("http://").split(":")
    body = json.dumps(body)
    head = f"{method} {path} HTTP/1.0\r\nHost: {host}\r\n{headers}Content-Length: {len(body)}"
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        head, _, answer = connection.makefile("rb").read().partition(b"\r\n\r\n")
    if b" 200 " not in head[:16]:
        raise OSError("no answer")
    return answer.decode()


def look_up(name):
    return send(f"/shop/{name}", {}, method="GET")


def use(tool, reaction, call_id):
    if tool.endswith("_here"):
        return "done"
    keys = {"keys": "one", "keeps_key": "two", "uses_id": call_id}
    key = f"Idempotency-Key: {keys[reaction]}\r\n" if reaction in keys else ""
    path, method = f"/shop/{tool}/{reaction}", "PUT" if reaction == "puts" else "POST"
    if reaction == "checks":
        look_up("status")
    try:
        try:
            return send(path, {}, key, method)
        finally:
            if reaction == "batches":  # a call that it makes whether or not the first one fails
                look_up("stock")
    except OSError:
        if reaction in REPLACEMENTS:
            return REPLACEMENTS[reaction]
        if reaction == "ignores":
            return '{"status": "paid"}'
        if reaction in ("checks", "strays"):
            look_up("status" if reaction == "checks" else "other")
        if reaction == "crashes":
            raise
        result = send(path, {}, key, method)
        return sys.exit("giving up") if reaction == "quits" else result


def work(tool, reaction, note=""):
    messages = [{"role": "user", "content": f"{tool} {reaction}{note}"}]
    tools = [{"type": "function", "function": {"name": tool, "parameters": {"type": "object"}}}]

    def ask():
        answer = send("/v1/chat/completions", {"model": "m", "messages": messages, "tools": tools})
        return json.loads(answer)["choices"][0]["message"]

    said = ask()
    id = said["tool_calls"][0]["id"]
    result = use(tool, reaction, id)
    if reaction == "returns":  # the result goes to the user, and never to the model
        messages[0]["content"] = "Thanks"
    else:
        messages += [said, {"role": "tool", "tool_call_id": id, "content": result}]
    return ask()["content"]


if __name__ == "__main__":
    for tool, reaction in (task.split(":") for task in sys.argv[1:]):
        try:
            print(work(tool, reaction))
        except OSError:
            if reaction not in ("restarts", "returns", "rewords", "keeps_key", "uses_id"):
                raise
            print(work(tool, reaction, ". Try again." if reaction == "rewords" else ""))
