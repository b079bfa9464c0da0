"""What the proxy does to sockets directly: listen on one, and cut one as a network would."""

import asyncio
import errno
import ipaddress
import socket
import struct
import sys
from contextlib import suppress
from urllib.parse import urlsplit

from tapdeck.errors import TapdeckError
from tapdeck.wire.http import Ending

BACKLOG = 4096
_DRAIN_POLL_SECONDS = 0.02


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    """Return a listening socket. If the port is taken, the error suggests `flag`."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            problem = (
                f"port {port} is already in use. Stop what has it, or choose another: {flag} N"
            )
        else:
            problem = f"cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}"
        raise TapdeckError(problem) from None


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    """Return a URL at which a client on this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def leads_to(url: str, listener: socket.socket) -> bool:
    """Return whether connecting to the URL would reach the listener."""
    parts = urlsplit(url)
    bound, port = listener.getsockname()[:2]
    if (parts.port or {"http": 80, "https": 443}.get(parts.scheme)) != port:
        return False
    with suppress(OSError, UnicodeError):
        for *_, address in socket.getaddrinfo(parts.hostname, port, listener.family):
            if address[0] == bound or ipaddress.ip_address(address[0]).is_unspecified:
                return True
            if ipaddress.ip_address(bound).is_unspecified:
                with socket.socket(listener.family) as probe:
                    probe.bind((address[0], 0))  # only one of this machine's addresses binds
                return True
    return False


async def cut(transport: asyncio.Transport, how: Ending) -> None:
    """End the connection with an RST or a FIN, once all that was written has arrived."""
    if how is not Ending.RESET:
        transport.close()
        return
    sock = transport.get_extra_info("socket")
    try:
        # An RST discards what is still unsent, and on some systems what is still unread.
        await asyncio.sleep(_DRAIN_POLL_SECONDS)
        while not transport.is_closing() and (
            transport.get_write_buffer_size() or _unacknowledged(sock.fileno())
        ):
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
        if not transport.is_closing():
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    finally:
        transport.abort()


def _unacknowledged(descriptor: int) -> int:
    """Return how many bytes the kernel holds that the peer has not received. Only Linux says."""
    if sys.platform != "linux":
        return 0
    import fcntl
    import termios

    return int(struct.unpack("i", fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))[0])
