"""The connection between the proxy and a tool that does not speak HTTP.

It is one HTTP request whose body and response both stay open. Each direction is a series of frames:
a tag of one byte, a length of four, and the data. A call that is being recorded goes like this:

    agent's side                          proxy
    HELLO {"name": "shop", ...}    →
    CLIENT request                 →      guards, faults, the source
                                   ←      SERVER request      (a replay leaves these two out,
    SERVER result                  →                           so the tool does not run)
                                   ←      CLIENT result
"""

import json
import socket
import struct
import threading
from contextlib import suppress
from enum import Enum
from http.client import HTTPConnection, HTTPException
from typing import Any, Self
from urllib.parse import urlsplit

from tapdeck.errors import TapdeckError

PATH = "/_tapdeck/link"
HEAD = struct.Struct("!cI")
_CONNECT_SECONDS = 30


class Tag(Enum):
    HELLO = b"H"
    """The first frame to the proxy: which tool this is, as JSON."""
    CLIENT = b"C"
    """A message from the tool's client, or for it."""
    SERVER = b"S"
    """A message from the tool, or for it. With no data, it only asks to start the server."""
    DRAIN = b"W"
    """From the proxy: let the client read what it has been sent, before it is sent more."""
    INPUT_ENDED = b"I"
    """The client has closed its output. From the proxy: close the server's input."""
    EXITED = b"X"
    """The server has ended, and if there is data, that says what was wrong. From the proxy: the
    client has had everything."""
    CUT = b"D"
    """From the proxy: the connection to the tool breaks, for this reason."""
    REFUSED = b"R"
    """tapdeck cannot serve this, for this reason."""


def encode(tag: Tag, data: bytes = b"") -> bytes:
    return HEAD.pack(tag.value, len(data)) + data


class Link:
    """Any thread may send, and one receives."""

    def __init__(self, url: str, hello: dict[str, Any]) -> None:
        """Connect to the proxy at `url`, which may end in `/t/TAPE`."""
        if "@" in url.partition("/t/")[0]:  # an error would quote the password
            raise TapdeckError(
                f"{hello['name']} was not run, as tapdeck's URL cannot have a user or a password. "
                "Take them out of TAPDECK_URL or --url."
            )
        self._lock = threading.Lock()
        try:
            parts = urlsplit(url)
            if parts.scheme != "http":
                raise ValueError("the URL does not start with http://")
            # Unlike urllib, http.client knows nothing of HTTP_PROXY.
            connection = HTTPConnection(parts.netloc, timeout=_CONNECT_SECONDS)
            connection.putrequest("POST", parts.path.rstrip("/") + PATH)
            connection.putheader("Transfer-Encoding", "chunked")
            connection.endheaders()
            self._socket: socket.socket = connection.sock
            self.send(Tag.HELLO, json.dumps(hello, ensure_ascii=False).encode(errors="replace"))
            self._response = connection.getresponse()
            if self._response.status != 200:
                self.close()
                raise ValueError(f"it answered with status {self._response.status}")
        except (OSError, HTTPException, ValueError) as error:
            # Running the tool anyway would be worse: the proxy may have been meant to replay it.
            raise TapdeckError(
                f"{hello['name']} was not run, as no tapdeck answers at {url} ({error}). "
                "Start it there, or unset TAPDECK_URL."
            ) from None
        self._socket.settimeout(None)

    def send(self, tag: Tag, data: bytes = b"") -> None:
        """Send a frame. If the proxy has gone, `receive` is what says so."""
        frame = encode(tag, data)
        with self._lock, suppress(OSError):
            self._socket.sendall(b"%x\r\n%b\r\n" % (len(frame), frame))

    def receive(self) -> tuple[Tag, bytes]:
        """Return the next frame, or a `REFUSED` if the link has broken."""
        try:
            tag, size = HEAD.unpack(self._response.read(HEAD.size))
            return Tag(tag), self._response.read(size) if size else b""  # or it would wait
        except (OSError, HTTPException, ValueError, AttributeError, struct.error):
            return Tag.REFUSED, b"the proxy has stopped"

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # which wakes a thread that is receiving
        self._response.close()
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
