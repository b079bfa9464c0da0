"""An upstream on a raw loopback socket, which does exactly what a test tells it to."""

import json
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass

SSE = {"Content-Type": "text/event-stream"}
JSON = {"Content-Type": "application/json"}


def chat_event(text=None, finish=None, **fields):
    delta = {} if text is None else {"content": text}
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    event = json.dumps({**chunk, "choices": [choice], **fields}, ensure_ascii=False)
    return f"data: {event}\n\n".encode()


def chat_stream(*words):
    return [*map(chat_event, words), chat_event(finish="stop"), b"data: [DONE]\n\n"]


def chat_body(text="Hello.", model="m", **fields):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text},
        "finish_reason": "stop",
    }
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    body = {"id": "c1", "object": "chat.completion", "created": 1, "model": model}
    return json.dumps({**body, "choices": [choice], "usage": usage, **fields}).encode()


@dataclass
class Received:
    method: str
    target: str
    headers: list
    body: bytes

    def header(self, name):
        return next((value for key, value in self.headers if key.lower() == name), None)


class Peer:
    """The upstream's end of one request."""

    def __init__(self, sock, request):
        self.sock, self.request = sock, request

    def head(self, status=200, headers=SSE, *, chunked=True, reason="OK"):
        pairs = list(headers.items() if isinstance(headers, dict) else headers)
        pairs += [("Transfer-Encoding", "chunked")] * chunked
        lines = [f"HTTP/1.1 {status} {reason}", *(f"{name}: {value}" for name, value in pairs)]
        self.sock.sendall("\r\n".join([*lines, "", ""]).encode())

    def chunk(self, *chunks):
        for data in chunks:
            self.sock.sendall(b"%x\r\n%b\r\n" % (len(data), data))

    def end(self):
        self.chunk(b"")

    def stream(self, chunks, status=200, headers=SSE):
        self.head(status, headers)
        self.chunk(*filter(None, chunks))
        self.end()

    def reply(self, body, status=200, headers=JSON):
        pairs = list(headers.items() if isinstance(headers, dict) else headers)
        self.head(status, [*pairs, ("Content-Length", len(body))], chunked=False)
        self.sock.sendall(body)

    def cut(self, how="close"):
        if how == "reset":
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise ConnectionAbortedError

    def wait_for_close(self):
        with suppress(ConnectionError):
            while self.sock.recv(65536):
                pass


class Upstream:
    """Set `script` to a function of a `Peer`. `requests` holds what has arrived, and `accepted`
    counts the connections."""

    def __init__(self, tls=None, host="127.0.0.1"):
        self.script = lambda peer: peer.reply(chat_body())
        self.requests, self.accepted = [], 0
        self._tls, self._open = tls, set()
        self._listener = socket.create_server((host, 0), backlog=2048)
        self.port = self._listener.getsockname()[1]
        self.url = f"https://localhost:{self.port}" if tls else f"http://{host}:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        for sock in [self._listener, *self._open]:
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @property
    def connections(self):
        """How many are open."""
        return len(self._open)

    def _accept(self):
        with suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                self.accepted += 1
                threading.Thread(target=self._converse, args=(sock,), daemon=True).start()

    def _converse(self, sock):
        with suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.settimeout(60)
            sock = self._tls.wrap_socket(sock, server_side=True) if self._tls else sock
            self._open.add(sock)
            with sock.makefile("rb") as file:
                while line := file.readline():
                    request = _read_request(line, file)
                    self.requests.append(request)
                    self.script(Peer(sock, request))
        self._open.discard(sock)
        sock.close()


def _read_request(line, file):
    method, target, _ = line.decode().split(" ")
    request = Received(method, target, [], b"")
    while line := file.readline().rstrip(b"\r\n"):
        name, _, value = line.decode().partition(":")
        request.headers.append((name, value.strip()))
    request.body = file.read(int(request.header("content-length") or 0))
    return request
