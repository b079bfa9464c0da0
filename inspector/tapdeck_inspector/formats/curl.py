"""Writes one call as a curl command."""

from collections.abc import Iterator

from tapdeck.errors import SettingError
from tapdeck_inspector.curl import curl_command
from tapdeck_inspector.formats.base import Selection
from tapdeck_inspector.outgoing import IMPORTED


def write(selection: Selection) -> Iterator[bytes]:
    if len(selection.calls) > 1:
        count = len(selection.calls)
        raise SettingError(f"a curl command is one call, and there are {count}: add --call ID")
    for recording in selection.recordings():
        command = curl_command(recording, imported=IMPORTED in selection.tape().about)
        yield f"{command}\n".encode()
