"""Tells when the process at the other end of a pipe has read all that was written to it."""

import os
import stat
import struct
import sys
import time

_POLL_SECONDS = 0.001
_PAUSE_SECONDS = 0.02


def wait_until_read(descriptor: int, limit: float) -> None:
    """Wait for at most `limit` seconds. Only Linux tells the writer, so elsewhere this pauses."""
    if sys.platform != "linux":
        time.sleep(_PAUSE_SECONDS)
        return
    deadline = time.monotonic() + limit
    while _unread(descriptor) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _unread(descriptor: int) -> bool:
    import fcntl
    import termios

    try:
        # Node gives its children sockets where other programs give pipes.
        requests = {stat.S_IFSOCK: termios.TIOCOUTQ, stat.S_IFIFO: termios.FIONREAD}
        request = requests.get(stat.S_IFMT(os.fstat(descriptor).st_mode))
        return bool(request and struct.unpack("i", fcntl.ioctl(descriptor, request, bytes(4)))[0])
    except OSError:
        return False
