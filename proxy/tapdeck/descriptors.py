"""Recognises that the process has run out of file descriptors, and says what to do about it."""

import errno
import os

ADVICE = (
    "tapdeck has run out of file descriptors, and each call under way takes two. "
    "Raise the limit with `ulimit -n` before you start it, or make fewer calls at once"
)


def caused(error: BaseException) -> bool:
    """Return whether the error says that no descriptor was to be had."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def exhausted() -> bool:
    """Return whether none is free now. SQLite and name look-ups fail then without saying why."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return caused(error)
    return False
