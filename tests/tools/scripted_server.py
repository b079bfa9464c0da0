"""A small MCP server for stdio. It notes its start and each message in the file that it is given."""

import json
import os
import signal
import sys
import time


def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(text):
    with open(sys.argv[1], "a") as ledger:  # noqa: PTH123
        print(text, file=ledger)


def call(name, arguments, token):
    if name == "slow":
        say(method="notifications/progress", params={"progressToken": token, "progress": 1})
        say(method="notifications/message", params={"data": "working"})
    elif name == "ask":
        say(id="q1", method="elicitation/create", params={"message": "Sure?"})
        return json.loads(sys.stdin.readline())["result"]["action"]
    elif name == "die":
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(3)
    elif name == "leak":
        return f"bad key {sys.argv[-1]} or {os.environ.get('SHOP_TOKEN')}"
    elif name == "mumble":
        print("no end", end="", flush=True)
        os._exit(0)
    elif name == "sleep":
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
        say(method="notifications/message", params={"data": "asleep"})
        time.sleep(60)
    return None if name == "hang" else f"{name} {json.dumps(arguments)}"


note("start")
while line := sys.stdin.readline():
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    note(params.get("name", method))
    if method == "tools/call":
        token = params.get("_meta", {}).get("progressToken")
        if text := call(params["name"], params.get("arguments"), token):
            say(id=message["id"], result={"content": [{"type": "text", "text": text}]})
        if params["name"] == "grow":
            say(method="notifications/tools/list_changed")
    elif "id" in message:
        say(id=message["id"], result={"to": method})
