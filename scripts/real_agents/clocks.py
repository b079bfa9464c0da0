"""Two ways to give the recording and the replay different dates.

Each returns the environment variables for the recording, and those for the replay.
"""

import sys
from pathlib import Path

Clocks = tuple[dict[str, str], dict[str, str]]


def weeks_apart() -> Clocks:
    """Put the replay 23 days ahead with libfaketime, so that the weekday changes too."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        sys.exit("libfaketime is needed to change the date. On Debian: apt install libfaketime")
    return {}, {
        "LD_PRELOAD": str(library),
        "FAKETIME": "+23d",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
    }


def time_zones_apart() -> Clocks:
    """Use zones 26 hours apart, which never share a date. A static binary ignores libfaketime."""
    return {"TZ": "<-12>12"}, {"TZ": "<+14>-14"}
