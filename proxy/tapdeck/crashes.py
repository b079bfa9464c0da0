"""Logs a bug in tapdeck so that it can be reported, without leaking the traffic that met it."""

import logging
import traceback


def log_crash(log: logging.Logger, what: str, error: BaseException) -> None:
    """Log the error's type and its stack frames. `what` says what failed: "a call failed".

    An error's message may quote a header or a body, so it is shown only at the debug level.
    """
    name = type(error).__name__
    if log.isEnabledFor(logging.DEBUG):
        log.error("%s: %s, which is a bug in tapdeck", what, name, exc_info=error)
        return
    frames = "".join(traceback.format_tb(error.__traceback__))
    hint = "Its message is left out, as it may hold a secret. --debug shows it."
    log.error("%s: %s, which is a bug in tapdeck\n%s%s", what, name, frames, hint)
