import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.cli import TAPDECK

SERVER = [sys.executable, "-S", str(Path(__file__).with_name("scripted_server.py"))]


class StdioClient:
    def __init__(self, process):
        self.process = process

    def send(self, method=None, id=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        self.write(message if id is None else {**message, "id": id})

    def write(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, method, id=1, **params):
        self.send(method, id, **params)
        return self.read()

    def call(self, name, id=1, **arguments):
        answer = self.ask("tools/call", id, name=name, arguments=arguments)
        return answer["result"]["content"][0]["text"] if "result" in answer else answer["error"]

    def shake_hands(self, id=0):
        assert self.ask("initialize", id) == {
            "jsonrpc": "2.0",
            "id": id,
            "result": {"to": "initialize"},
        }
        self.send("notifications/initialized")
        return self

    def close(self):
        """Return the exit status, and what else was written to the two outputs."""
        out, err = self.process.communicate(timeout=20)
        return self.process.returncode, out.decode(), err.decode()


class Shop(ExitStack):
    """Starts the scripted server as an SDK's client would: with none of tapdeck's variables."""

    def __init__(self, folder):
        super().__init__()
        self._ledger = folder / "ledger"
        self.server = [*SERVER, str(self._ledger)]

    def start(self, *arguments, command=None, env=None):
        command = command or [*TAPDECK, "mcp", "--name", "shop", "--", *self.server, *arguments]
        kept = {k: v for k, v in os.environ.items() if k == "PATH" or k.startswith("PYTHON")}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.enter_context(subprocess.Popen(command, env=kept | (env or {}), **pipes))
        self.callback(process.kill)
        return StdioClient(process)

    def ran(self):
        """Return what the server has noted since the last look."""
        noted = self._ledger.read_text().split() if self._ledger.exists() else []
        self._ledger.unlink(missing_ok=True)
        return noted


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path) as shop:
        yield shop
